import json
import os
import subprocess

import pytest

from kvmlab.common import CHECKOUT
from support.stepped_clock import LIBRARY, SteppedClock
from support.tool import KVMSCOPE, SANITIZERS, write
from support.waiting import PATIENCE_S, await_work


@pytest.fixture(scope="module")
def may_record():
    """perf decides, so that a kvmscope which wrongly refuses fails these tests."""
    probe = subprocess.run(["perf", "stat", "-e", "cpu-clock:u", "true"], capture_output=True)
    if probe.returncode:
        pytest.skip("perf_event is not open to this user here")


@pytest.fixture(scope="session")
def clock_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("clock") / "clock.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-"], input=LIBRARY.encode(),
                   check=True)
    return path


@pytest.fixture
def clock(clock_library, tmp_path_factory):
    return SteppedClock({
        "STEPPED_CLOCK": str(write(tmp_path_factory.mktemp("clock") / "shared", bytes(16))),
        "LD_PRELOAD": str(clock_library), "PYTHONPATH": str(CHECKOUT / "tests"),
        "ASAN_OPTIONS": SANITIZERS["ASAN_OPTIONS"] + ":verify_asan_link_order=0"})


@pytest.fixture
def top_intervals(clock):
    """Runs `top --json` on a busy process. Each interval lasts until that has worked for 0.1 s."""
    def run(pid, count, *options):
        words = [KVMSCOPE, "--host", "top", "--json", "-p", pid, "--iterations", count, *options]
        with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE,
                              env={**os.environ, **SANITIZERS, **clock.env}) as top:
            try:
                for _ in range(count):
                    clock.await_rounds()
                    await_work(pid, 0.1)
                    clock.move(1)
                lines = top.communicate(timeout=PATIENCE_S)[0].splitlines()
            finally:
                top.kill()
        assert top.returncode == 0
        return [json.loads(line) for line in lines]
    return run
