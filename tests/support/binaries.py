"""The truth about a stripped ELF file, from binutils and from Go's own table."""
import bisect
import collections
import functools
import re
import struct

from .programs import run

Function = collections.namedtuple("Function", "start end names")
# `target` is None for a branch through a pointer.
Branch = collections.namedtuple("Branch", "is_call target")

MACHINES = {62: "x86_64", 183: "aarch64"}
# These are the instructions that ask for rt_sigreturn, where a signal's handler returns to.
SIGRETURN = {"x86_64": bytes.fromhex("48c7c00f0000000f05"),
             "aarch64": bytes.fromhex("681180d2010000d4")}
# The groups are the address, the mark of a call, a direct target, and the next address.
BRANCH = {
    "x86_64": r"^ *(\w+):\t(?:(?:bnd|notrack|addr32|data16|rex\.W) )*(?:(call)|j\w+) +"
              r"(?:\*|(?:0x)?([0-9a-f]+)\b).*(?=\n(?: *(\w+):)?)",
    "aarch64": r"^ *(\w+):\t(?:(blr?)|br?|b\.\w+|[ct]bn?z)\t(?:(?:\w+, )(?:#\w+, )?)?"
               r"(?:x\d+$|(?:0x)?([0-9a-f]+)\b).*(?=\n(?: *(\w+):)?)",
}
GO_1_18 = 0xfffffff0
# A goroutine's stack begins at the first of these, and a thread's own stack at the others.
GO_ROOTS = {"runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.clone", "runtime.mcall",
            "runtime.morestack"}


def go_functions(table):
    magic, count, text, names_at, functions_at = struct.unpack_from("<I4xQ8xQQ24xQ", table)
    assert magic == GO_1_18
    for number in range(count):
        start, at, end = struct.unpack_from("<3I", table, functions_at + 8 * number)
        name_at = names_at + struct.unpack_from("<i", table, functions_at + at + 4)[0]
        name = table[name_at:table.index(0, name_at)].decode()
        yield Function(text + start, text + end, {name})


class Ranges:
    """Functions that do not overlap, except that those with one start are one."""

    def __init__(self, functions):
        self._by_start = {}
        for start, end, names in functions:
            known = self._by_start.get(start, Function(start, end, set()))
            self._by_start[start] = Function(start, max(end, known.end), known.names | names)
        self._starts = sorted(self._by_start)

    def at(self, address):
        after = bisect.bisect(self._starts, address)
        function = self._by_start[self._starts[after - 1]] if after else None
        return function if function and address < function.end else None

    @functools.lru_cache(maxsize=None)
    def starts_of(self, name):
        return [start for start, _, names in self._by_start.values() if name in names]


class Binary:
    """Its methods take addresses as the file is linked."""

    def __init__(self, path):
        self.path, self._bytes = path, path.read_bytes()
        machine, self._entry = struct.unpack_from("<H4xQ", self._bytes, 18)
        self._arch = MACHINES[machine]
        facts = run("readelf", "--wide", "--segments", "--sections", "--syms", path)
        self._code = [[int(number, 16) for number in segment] for segment in
                      re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R.E", facts)]
        self._sections = {name: [int(number, 16) for number in place] for name, *place in
                          re.findall(r"\] (\.\S+) +\w+ +(\w{16}) (\w+) (\w+)", facts)}
        # Code in assembly, such as the sigreturn of arm64's vdso, may have a size but no type.
        symbols = [(kind, Function(int(start, 16), int(start, 16) + int(size, 0), {name}))
                   for start, size, kind, name in
                   re.findall(r": (\w{16}) +(\w+) (I?FUNC|NOTYPE) .* \d+ ([^@\s]+)", facts)
                   if kind != "NOTYPE" or int(size, 0)]
        self._resolvers = [function for kind, function in symbols if kind == "IFUNC"]
        self._symbols = Ranges([*(function for _, function in symbols), *self._go_functions()])
        self._stubs = Ranges(self._plt())
        frames = run("readelf", "--debug-dump=frames,no-follow-links", path).split("\n\n")
        self._read_frames(frames)

    def _disassemble(self, *options):
        return run(f"{self._arch}-linux-gnu-objdump", "-d", "--no-show-raw-insn", *options,
                   "--dwarf=no-follow-links", self.path)

    def _go_functions(self):
        _, offset, size = self._sections.get(".gopclntab", (0, 0, 0))
        return go_functions(self._bytes[offset:offset + size]) if size else ()

    def _plt(self):
        for section in (name for name in self._sections if name.startswith(".plt")):
            address, _, size = self._sections[section]
            labels = re.findall(r"^(\w+) <(.*)>:$", self._disassemble("-j", section), re.M)
            starts = [int(start, 16) for start, _ in labels] + [address + size]
            for start, end, (_, name) in zip(starts, starts[1:], labels):
                if name.endswith("@plt"):
                    yield Function(start, end, {name})

    def _read_frames(self, entries):
        """An FDE is outermost if it, or its CIE, says that there is no return address."""
        ends = re.compile(r"DW_CFA_undefined: r(16 \(rip\)|30 \(x30\))")
        ending_cies = {entry[:8] for entry in map(str.strip, entries)
                       if " CIE" in entry and ends.search(entry)}
        fdes, self._outermost = [], set()
        for entry in entries:
            if fde := re.search(r"FDE cie=(\w+) pc=(\w+)\.\.(\w+)", entry):
                fdes.append(Function(int(fde[2], 16), int(fde[3], 16), set()))
                if fde[1] in ending_cies or ends.search(entry):
                    self._outermost.add(fdes[-1].start)
        self._fdes = Ranges(fdes)

    @functools.cached_property
    def _branches(self):
        """All branches by their address, those addresses in order, and calls by their end."""
        branches, calls = {}, {}
        for at, call, target, after in re.findall(BRANCH[self._arch], self._disassemble(), re.M):
            branch = branches[int(at, 16)] = Branch(bool(call), int(target, 16) if target else None)
            if call:
                # Where a label follows, the call never returns, and is a direct one.
                size = 5 if self._arch == "x86_64" else 4
                calls[int(after, 16) if after else int(at, 16) + size] = branch
        return branches, sorted(branches), calls

    def address_of(self, offset):
        """Returns None for an offset that is not in code."""
        return next((address + offset - start for start, address, size in self._code
                     if start <= offset < start + size), None)

    def offset_of(self, address):
        return next(start + address - at for start, at, size in self._code
                    if at <= address < at + size)

    def function_at(self, address):
        return self._stubs.at(address) or self._symbols.at(address) or self._fdes.at(address)

    def names_at(self, address):
        """objdump has no name for the stub of a function that the file itself chooses."""
        function = self.function_at(address)
        return {name for name in (function.names if function else ()) if "*ABS*" not in name}

    def other_names_at(self, address, file_name):
        """What else is true of that code: the start of its FDE, or the function of such a stub."""
        fde, stub = self._fdes.at(address), self._stubs.at(address)
        names = {f"{file_name}+{self.offset_of(fde.start):#x}"} if fde else set()
        return names | {f"{name}@plt" for resolver in self._resolvers for name in resolver.names
                        if stub and f"*ABS*+{resolver.start:#x}@plt" in stub.names}

    def is_outermost(self, address):
        """The loader's entry has no FDE on x86-64, and is a few instructions long."""
        function = self.function_at(address)
        if not function:
            return 0 < self._entry <= address < self._entry + 96
        return (function.start in self._outermost or function.start == self._entry
                or bool(function.names & GO_ROOTS))

    def is_sigreturn(self, address):
        return self._bytes.startswith(SIGRETURN[self._arch], self.offset_of(address))

    def call_before(self, return_address):
        return self._branches[2].get(return_address)

    @functools.lru_cache(maxsize=None)
    def reached_from(self, address):
        """
        The functions that a call of that address can be in without a further call, and for each
        whether it jumps through a pointer.
        """
        branches, in_order, _ = self._branches
        reached, waiting = {}, [address]
        while waiting:
            function = self.function_at(waiting.pop())
            if function and function.start not in reached:
                first, last = (bisect.bisect_left(in_order, at) for at in function[:2])
                jumps = [branches[at].target for at in in_order[first:last]
                         if not branches[at].is_call]
                # A stub's own jump is known by its name.
                is_stub = function is self._stubs.at(function.start)
                reached[function.start] = function, None in jumps and not is_stub
                waiting += [] if is_stub else filter(None, jumps)
        return list(reached.values())

    def entries_of(self, name):
        """Where calls of that name begin. None stands for a function chosen at load time."""
        if any(name in resolver.names for resolver in self._resolvers):
            return [None]
        return self._symbols.starts_of(name)


@functools.lru_cache(maxsize=None)
def binary(path):
    return Binary(path)
