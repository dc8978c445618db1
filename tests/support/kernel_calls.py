"""Judges the stacks of an x86-64 kernel with frame pointers by the calls in its own file."""
import bisect
import re
import struct
import zlib

from .tool import kvmscope

# What is called at such a place is decided as the kernel boots.
PATCHED = re.compile(r"__x86_indirect_|__SCT__|__fentry__|clear_page_|copy_user_|mem(cpy|set)")


class KernelText:
    """The text of a bzImage that is compressed with gzip, and the names that one boot gave it."""

    def __init__(self, image, kallsyms):
        packed = image.read_bytes()
        elf = zlib.decompressobj(31).decompress(packed[packed.index(b"\x1f\x8b\x08"):])
        offset, = struct.unpack_from("<Q", elf, struct.unpack_from("<Q", elf, 32)[0] + 8)
        symbols = [(int(address, 16), name) for address, _, name, *_ in
                   map(str.split, kallsyms.read_text().splitlines())]
        bounds = {name: address for address, name in symbols if name in ("_stext", "_etext")}
        self._start = bounds["_stext"]
        self._text = elf[offset:offset + bounds["_etext"] - self._start]
        self._symbols = sorted(symbols)

    def _function(self, address):
        name = self._symbols[bisect.bisect(self._symbols, (address, "~")) - 1][1]
        return name.removesuffix(".cold")

    def _leads_to(self, return_address, name):
        """Such a kernel's C code makes no tail calls. Only a direct call can refute a frame."""
        at = return_address - self._start
        if not 5 <= at <= len(self._text) or self._text[at - 5] != 0xe8:
            return True
        called = self._function(return_address + struct.unpack_from("<i", self._text, at - 4)[0])
        return (called in (name, f"{name}_asm") or bool(PATCHED.match(called))
                or name.endswith("return_thunk"))

    def false_step(self, stack):
        """The first callee whose caller's call cannot have led to it, with that caller; or None."""
        was_stopped = True
        for address, caller in zip(stack, stack[1:]):
            name = self._function(address if was_stopped else address - 1)
            was_stopped = name.startswith("asm_") or name.endswith("_entries_start")
            if not was_stopped and not self._leads_to(caller, name):
                return name, self._function(caller - 1)
        return None


def kernel_stacks(path):
    """The kernel's addresses in the stack of each guest sample that has any, the leaf first."""
    samples = kvmscope("script", "-F", "ip", "-i", path).stdout.split("\n\n")
    stacks = ([int(ip, 16) for ip in sample.split() if re.fullmatch(r"ffff\w{12}", ip)]
              for sample in samples)
    return [stack for stack in stacks if stack]
