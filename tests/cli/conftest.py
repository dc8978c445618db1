import subprocess

import pytest


@pytest.fixture(scope="module")
def may_record():
    """perf decides, so that a kvmscope which wrongly refuses fails these tests."""
    probe = subprocess.run(["perf", "stat", "-e", "cpu-clock:u", "true"], capture_output=True)
    if probe.returncode:
        pytest.skip("perf_event is not open to this user here")
