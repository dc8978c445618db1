"""The fixtures `host` and `lab`, for every test that runs in the lab."""
import shutil

import pytest

from support.hosts import Hosts
from support.lab import Lab


def pytest_configure(config):
    config.pluginmanager.register(Hosts())


@pytest.fixture
def lab(host):
    """The host, with a fresh working folder."""
    lab = Lab(host)
    yield lab
    shutil.rmtree(lab.folder, ignore_errors=True)
