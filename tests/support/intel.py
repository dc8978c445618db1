"""What the tests on the Intel host share."""
import pytest

ON_INTEL = pytest.mark.host(intel=True, arch="x86_64", guests=["6.12"])
