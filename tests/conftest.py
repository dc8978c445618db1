"""What all tests share: signals as on a terminal, and the fixtures `host` and `lab`."""
import shutil
import signal

import pytest

from support.hosts import Hosts
from support.lab import Lab


def pytest_configure(config):
    config.pluginmanager.register(Hosts())
    # A shell's background job ignores these, and so would the programs that tests send them to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture
def lab(host):
    """The host, with a fresh working folder."""
    lab = Lab(host)
    yield lab
    shutil.rmtree(lab.folder, ignore_errors=True)
