"""One emulated KVM host serves all lab tests. KVMSCOPE_LAB_KERNEL chooses its kernel."""
import shutil

import pytest

from support.lab import ARCH, GUEST_KERNELS, Lab, host_or_skip


@pytest.fixture(scope="session")
def host():
    with host_or_skip(arch=ARCH, guests=GUEST_KERNELS) as machine:
        yield machine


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
