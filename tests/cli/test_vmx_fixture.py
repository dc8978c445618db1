"""A recording from the lab's Intel host, of the tiny VMs in tests/intel/test_exits.py."""
import pytest

from support.tool import FIXTURES, exits

PATH = FIXTURES / "vmx-exits.data"


def test_exits_and_which_reach_the_vmm():
    # A VM's first access to a device is an EPT violation. The others are 4 faults in each of 6 VMs.
    assert {name: (row["count"], row["vmm_count"]) for name, row in exits(PATH).items()} == {
        "CPUID": (432, 0), "IO_INSTRUCTION": (270, 270), "MSR_READ": (70, 0),
        "EPT_MISCONFIG": (68, 68), "EPT_VIOLATION": (26, 2)}


@pytest.mark.parametrize("kind, counts", [
    ("ioport", {"0x80:POUT": 150, "0x71:PIN": 120}), ("msr", {"0x1b:R": 70}),
    ("mmio", {"0x100000:W": 40, "0x100000:R": 30}), ("cpuid", {"0x0": 432})])
def test_causes(kind, counts):
    assert {name: row["count"] for name, row in exits(PATH, "--event", kind).items()} == counts
