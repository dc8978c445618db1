"""Records the stock programs of a guest, and judges the samples by the programs' own files."""
import collections
import functools
import math
import os
import re
import subprocess
from os.path import basename

from kvmlab import debian, stock_programs
from kvmlab.platforms import PLATFORMS

from .binaries import binary

# The task that each of `stockload`'s programs runs as.
COMMS = {"redis": "redis-server", "python": "python3", "xz": "xz", "go": "gojq"}
USUAL_SAMPLES_PER_S, MIN_SECONDS, MAX_SECONDS, MAX_RECORDINGS = 80, 3, 60, 6
# How much of a file is resident depends on this. Linux's default is 128.
READ_AHEAD_KB = os.environ.get("KVMSCOPE_LAB_READ_AHEAD_KB")
PYTHON_FRAMES, KERNEL_SPACE = 1 << 60, 1 << 63

# `binary` is None where no file is known, and `address` where the file has no code there.
Frame = collections.namedtuple("Frame", "symbol path binary address")
# `frames` are the user ones, from the innermost. A caller's address is the last byte of its call.
Sample = collections.namedtuple("Sample", "comm is_user frames")

DUMP_VDSO = r"""
    set -- $(sed -n 's/-/ /; /vdso/p' /proc/$$/maps)
    dd if=/proc/$$/mem of='/share/[vdso]' bs=4096 skip=$((0x$1 >> 12)) count=$((0x$2 - 0x$1 >> 12))
    test -s '/share/[vdso]'
"""
FRAME = re.compile(r"^\s+(\w+) (.*) \((.*?)(?:\+0x(\w+))?\)$", re.M)


class StockGuest:
    """A running guest that was started with --programs. Its recordings go to `lab`'s folder."""

    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        self._arch = PLATFORMS[lab.host.arch].debian_arch
        self.root = stock_programs.get(self._arch) / "root"
        # A test that copies a file in the guest notes its original here, by task and path.
        self.copies = {}
        self.recordings = []
        if READ_AHEAD_KB:
            self.run(f"echo {READ_AHEAD_KB} >/sys/block/vda/queue/read_ahead_kb")

    def run(self, script):
        """Runs it in the guest's own shell, and returns its output."""
        (self.lab / "script").write_text(script)
        return self.lab.run(f'guest-run {self.name} "$(<script)"', timeout_s=600).stdout

    def load(self, *names):
        """Replaces the loads that are running with these of `stockload`."""
        self.run(f"stockload stop; stockload start {' '.join(names)}")

    @functools.cached_property
    def _vdso(self):
        self.run(DUMP_VDSO)
        self.lab.run(f"cp '/run/guests/{self.name}/share/[vdso]' .")
        return binary(self.lab / "[vdso]")

    @functools.lru_cache(maxsize=None)
    def _binary(self, comm, path):
        if path == "[vdso]":
            return self._vdso
        path = path.removeprefix("/programs")
        file = self.copies.get((comm, path), self.root / path.lstrip("/"))
        return binary(file) if file.is_file() else None

    def _frame(self, comm, symbol, path, offset):
        file = self._binary(comm, path) if offset is not None else None
        return Frame(None if symbol == "[unknown]" else symbol, path, file,
                     file and file.address_of(offset))

    def _user_frames(self, comm, text):
        frames = [(int(ip, 16), *rest) for ip, *rest in FRAME.findall(text)]
        is_caller = False
        for ip, symbol, path, shown in frames:
            # This leaves out the kernel, Python's own functions and the root of a cut stack.
            if not 0 < ip < PYTHON_FRAMES:
                continue
            # The offset that is shown may be that of the return address, or of the byte before.
            offset = int(shown, 16) + (ip - int(shown, 16)) % 4096 if shown else None
            exact = self._frame(comm, symbol, path, offset)
            is_sigreturn = exact.address and exact.binary.is_sigreturn(exact.address)
            frame = (self._frame(comm, symbol, path, offset - 1)
                     if offset and is_caller and not is_sigreturn else exact)
            yield frame
            # A signal or Go's preemption interrupts a function, maybe at its first instruction.
            is_caller = not is_sigreturn and "runtime.asyncPreempt" not in true_names(frame)

    def record(self, command, options="-F 99"):
        """
        The guest's samples while a command of the host runs. Beside the newest of `recordings` lie
        the recorder's messages as .log, and the output of `script` as .text.
        """
        path = self.lab / f"{len(self.recordings)}.data"
        self.recordings.append(path)
        name = path.stem
        self.lab.run(f"""
            without-debug-files /busybox/time -f %M -o {name}.peak kvmscope record -v \\
                --vm {self.name} -g {options} -o /tmp/stock.data -- {command} 2>{name}.log ||
                {{ cat {name}.log; false; }}
            without-debug-files kvmscope script -i /tmp/stock.data \\
                -F guest_comm,misc,ip,sym,dso,dsoff >/tmp/stock.text
            mv /tmp/stock.data {name}.data
            mv /tmp/stock.text {name}.text""", timeout_s=900)
        samples = []
        for text in filter(str.strip, path.with_suffix(".text").read_text().split("\n\n")):
            comm, mode = text.strip().split("\n")[0].rsplit(maxsplit=1)
            if mode in "Gg":
                samples.append(Sample(comm, int(FRAME.search(text)[1], 16) < KERNEL_SPACE,
                                      tuple(self._user_frames(comm, text))))
        return samples

    def samples(self, least, comms=(None,), options="-F 99"):
        """Records until each of these tasks has so many user samples. None stands for any task."""
        return _until_enough(lambda seconds: self.record(f"sleep {seconds}", options), least, comms)

    def perf_samples(self, least, comm, rate_hz=199):
        """The user samples of that task by `perf record --call-graph dwarf` inside the guest."""
        return _until_enough(lambda seconds: self._perf(comm, rate_hz, seconds), least, [comm])

    def _perf(self, comm, rate_hz, seconds):
        # It compresses, because a guest writes to its share one page at a time.
        self.run(f"""in-programs perf record -qzBN --no-bpf-event -e cpu-clock:u -F {rate_hz} \\
            --call-graph dwarf -p $(grep -lx {comm} /proc/[0-9]*/comm | cut -d/ -f3) \\
            -o inside.data sleep {seconds}
            mv /programs/tmp/inside.data /share""")
        self.lab.run(f"mv /run/guests/{self.name}/share/inside.data .")
        script = "perf --buildid-dir /dev/null script -fi inside.data --no-inline -F ip,dso --symfs"
        # perf unwinds only its own architecture, and is far quicker outside the emulator.
        if self._arch == debian.native_arch():
            text = subprocess.run([*script.split(), self.root], cwd=self.lab.folder, text=True,
                                  stdout=subprocess.PIPE, check=True).stdout
        else:
            text = self.lab.run(f"{script} /control/programs/root >/tmp/inside; cat /tmp/inside",
                                timeout_s=900).stdout
        stacks = (re.findall(r"(\w+) \((.*)\)", stack) for stack in text.split("\n\n"))
        return [Sample(comm, True, tuple(self._frame(comm, "[unknown]", path, int(offset, 16))
                                         for offset, path in stack)) for stack in stacks if stack]


def peak_mib(recording):
    """The recorder's. The arm64 host has only busybox's `time`, which takes KiB for pages."""
    return int(recording.with_suffix(".peak").read_text()) / 4 / 1024


def _until_enough(record, least, comms):
    """A slower emulator spends more of a guest's time in its kernel, and so needs longer."""
    samples, spent, wanted_s = [], 0, least * len(comms) / USUAL_SAMPLES_PER_S
    for _ in range(MAX_RECORDINGS):
        seconds = min(max(math.ceil(wanted_s), MIN_SECONDS), MAX_SECONDS)
        samples += record(seconds)
        spent += seconds
        fewest = min(len(in_user_code(samples, comm)) for comm in comms)
        if fewest >= least:
            return samples
        wanted_s = spent * (1.3 * least / max(fewest, 1) - 1)
    raise AssertionError(f"{spent} s gave only {fewest} user samples of one of {comms}")


def in_user_code(samples, comm=None):
    return [sample for sample in samples if sample.is_user and comm in (None, sample.comm)]


def share_of(what, items, is_wanted):
    """Prints the share too, and the commonest of the rest."""
    rest = [item for item in items if not is_wanted(item)]
    assert items, f"{what}: there is nothing to judge"
    print(f"{what}: {1 - len(rest) / len(items):.1%} of {len(items)}")
    for text, count in collections.Counter(map(describe, rest)).most_common(3):
        print(f"    {count} x {text}")
    return 1 - len(rest) / len(items)


def describe(item):
    if isinstance(item, Frame):
        return f"{item.symbol} ({basename(item.path)} {item.address or 0:#x})"
    return " <- ".join(map(describe, item.frames[-4:] if isinstance(item, Sample) else item))


def true_names(frame):
    return frame.binary.names_at(frame.address) if frame.address else set()


def has_its_name(frame):
    return frame.symbol in true_names(frame)


def has_no_wrong_name(frame):
    return not frame.symbol or has_its_name(frame) or bool(frame.address) and (
        frame.symbol in frame.binary.other_names_at(frame.address, basename(frame.path)))


def passes_through(sample, *names):
    """Whether the stack has these functions in this order, from the outermost."""
    frames = reversed(sample.frames)
    return all(any(name in true_names(frame) for frame in frames) for name in names)


def is_whole(sample):
    return any(frame.address and frame.binary.is_outermost(frame.address)
               for frame in sample.frames[-1:])


def calls_of(sample):
    """Each frame with its caller."""
    return list(zip(sample.frames, sample.frames[1:]))


def functions_of(call):
    return tuple(frame.address and (frame.binary, (frame.binary.function_at(frame.address) or
                                                   [frame.address])[0]) for frame in call)


def _can_reach(file, address, callee):
    """Whether code that is called at that address can jump on to the frame `callee`."""
    for function, jumps_through_pointer in file.reached_from(address):
        if jumps_through_pointer or (file is callee.binary
                                     and function.start <= callee.address < function.end):
            return True
        for stub in (name for name in function.names if name.endswith("@plt")):
            entries = ([None] if "*ABS*" in stub and file is callee.binary
                       else callee.binary.entries_of(stub.removesuffix("@plt")))
            # A function that the callee's file lacks may be in a third one, which jumps on.
            if (not entries and file is not callee.binary) or any(
                    entry is None or (file, entry) != (callee.binary, address)
                    and _can_reach(callee.binary, entry, callee) for entry in entries):
                return True
    return False


@functools.lru_cache(maxsize=None)
def is_possible(call):
    """Whether the caller's return address follows a call that can lead to the callee."""
    callee, caller = call
    if not (callee.address and caller.address):
        return False
    # The kernel makes up the calls around a signal, and Go those of goroutines and preemption.
    if (any(frame.binary.is_sigreturn(frame.address) for frame in call)
            or "runtime.goexit" in true_names(caller)
            or "runtime.asyncPreempt" in true_names(callee)):
        return True
    branch = caller.binary.call_before(caller.address + 1)
    return bool(branch) and (not branch.target or _can_reach(caller.binary, branch.target, callee))


def is_true(sample):
    return all(map(is_possible, calls_of(sample)))


def assert_named(samples):
    frames = [frame for sample in samples for frame in sample.frames]
    not_wrong = share_of("frames with no wrong name", frames, has_no_wrong_name)
    named = share_of("frames with the name that the file has", list(filter(true_names, frames)),
                     has_its_name)
    assert not_wrong == 1 and named >= 0.95


def assert_whole_and_true(samples, least_whole=0.9):
    whole = share_of("whole stacks", samples, is_whole)
    share_of("possible calls in all stacks", [call for sample in samples
                                              for call in calls_of(sample)], is_possible)
    true = share_of("true stacks among the whole", list(filter(is_whole, samples)), is_true)
    assert whole >= least_whole and true >= 0.99
