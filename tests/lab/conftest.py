"""One emulated KVM host serves all lab tests. KVMSCOPE_LAB_KERNEL chooses its kernel."""
import os
import shutil

import pytest

from kvmlab.common import LabError
from kvmlab.host import Host
from support.lab import ARCH, GUEST_KERNELS, Lab


@pytest.fixture(scope="session")
def host():
    machine = Host(kernel=os.environ.get("KVMSCOPE_LAB_KERNEL", "6.12"), arch=ARCH,
                   guests=GUEST_KERNELS)
    try:
        machine.__enter__()
    except LabError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the lab cannot run here: {error}")
    yield machine
    machine.__exit__()


@pytest.fixture(scope="module", autouse=True)
def no_guest_outlives_its_module(host):
    """Not even after a failure: later tests would count it among their own."""
    yield
    Lab(host).run("stop-guest $(ls /run/guests 2>/dev/null)")


@pytest.fixture
def lab(host):
    """The host, with a fresh working folder."""
    lab = Lab(host)
    yield lab
    shutil.rmtree(lab.folder, ignore_errors=True)
