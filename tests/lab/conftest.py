"""The lab's tests share one boot of a host; see tests/support/hosts.py."""
import pytest

from support.lab import Lab


@pytest.fixture(scope="module", autouse=True)
def no_guest_outlives_its_module(host):
    """Later tests would count it among their own."""
    yield
    if host.is_on:
        Lab(host).run("stop-guest $(ls /run/guests 2>/dev/null)")
