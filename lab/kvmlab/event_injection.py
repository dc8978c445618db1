"""
Keeps QEMU from giving a guest of the emulated host the same interrupt twice.

When VMRUN injects an external interrupt, QEMU delivers it and also leaves its vector as the
CPU's pending exception. If anything kicks that CPU before the next exit, the vector is delivered
again, even while the guest has interrupts disabled. The guest then deadlocks on a spinlock that it
holds. So the lab's own copy of QEMU loses the instruction that stores the vector.
"""
import re
import subprocess
from pathlib import Path

from .common import LabError

# The CPU's generic state lies below its x86 state, so only this store has a negative offset.
STORE = re.compile(r"^ *(\w+):\t((?:\w\w )+) *\tmov +%\w+,-0x\w+\(%r\w+\)$", re.M)
NOP = b"\x90"


def deliver_once(qemu: Path) -> None:
    """Changes helper_vmrun() in an amd64 build of qemu-system-x86_64."""
    listing = subprocess.check_output(
        ["objdump", "--file-offsets", "--disassemble=helper_vmrun", qemu], text=True)
    start = re.search(r"^(\w+) <helper_vmrun.*File Offset: (\w+)", listing, re.M)
    before_delivery = listing.partition("<do_interrupt_x86_hardirq")[0].splitlines()[-16:]
    stores = STORE.findall("\n".join(before_delivery))
    if not start or len(stores) != 1:
        raise LabError(f"{qemu} injects interrupts in an unknown way; adapt {__file__} to it")
    [(address, code)] = stores
    with open(qemu, "r+b") as file:
        file.seek(int(address, 16) - int(start[1], 16) + int(start[2], 16))
        file.write(NOP * len(code.split()))
