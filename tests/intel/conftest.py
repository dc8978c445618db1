"""Each module here has `pytestmark = ON_INTEL`. They share one boot of the host and of a guest."""
import pytest

from support.lab import Lab


@pytest.fixture(scope="module")
def guest(host):
    """
    The pid of "seen", which runs Linux 6.12 on one vCPU. Its own files are in /run/guestmount.
    A module ends the loads that it starts. Between modules the guest is stopped, and makes no exit.
    """
    lab = Lab(host)
    pid = int(lab.run("""
        [[ -d /run/guests/seen ]] || start-guest seen
        kill -CONT $(guest-pid seen)
        wait-guest seen
        guest-pid seen""", timeout_s=900).stdout)
    yield pid
    if host.is_on:
        lab.run(f"kill -STOP {pid}")
