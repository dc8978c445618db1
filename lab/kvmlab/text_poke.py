"""
Makes an x86 host's patching of its own code safe under QEMU.

QEMU drops its translations of code before it stores to that code, and another CPU can translate
the old bytes again in between. If the old byte was the int3 that Linux puts on an instruction
while patching it, that CPU later runs an int3 which is no longer there, and the kernel dies.
Storing each byte twice closes the race: the second store drops whatever was translated during
the first, and from then on there are only new bytes to translate.
"""
from .debugger import Debugger

# Every patch goes through this function, from Linux 5.18 on.
FIND = "grep -m1 -w text_poke_memcpy /proc/kallsyms || true"

# The kernel expects to find these at the function's start: endbr64 or what seals it, and
# ftrace's nop.
PROLOGUES = ("f30f1efa0f1f440000", "660f1f000f1f440000", "0f1f40d60f1f440000", "0f1f440000")

# This fits the 16 bytes that the function has in Linux 6.1. Later kernels pad it with 16 more.
COPY_TWICE = bytes.fromhex(
    "ffca"  # next: dec edx
    "7806"  # js done
    "ac"  # lodsb
    "8807"  # mov [rdi], al
    "aa"  # stosb
    "ebf6"  # jmp next
    "c3")  # done: ret


def store_twice(debugger: Debugger, address: int) -> None:
    """Replaces the body of text_poke_memcpy(dst, src, len), which is at `address`."""
    with debugger.stopped():
        code = debugger.read(address, 16).hex()
        kept = next((len(start) // 2 for start in PROLOGUES if code.startswith(start)), 0)
        debugger.write(address + kept, COPY_TWICE)
