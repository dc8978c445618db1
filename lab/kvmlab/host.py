"""An emulated KVM host, which runs any number of scripts in one boot."""
import contextlib
import itertools
import re
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, List, Optional, Sequence, Type

from . import initramfs, kernels, platforms, stock_programs, text_poke
from .bochs import Bochs
from .common import CACHE, CHECKOUT, LAB, LabError, locked, progress
from .debugger import Debugger
from .machine import Boot, Emulator, Machine, Share
from .qemu import Qemu

BOOT_ATTEMPTS = 3
EMULATOR_CHATTER = re.compile("TCG doesn't support|failed to initialize module|Only modules from")
# Now and then QEMU loses a CPU's timer interrupt early on, and the kernel never gets going.
STALL = "detected stalls"
# The race of text_poke.py, which stays open while the host boots, and in Linux 5.10.
STALE_INT3 = re.compile(r"\] (Oops: )?int3: 0000 \[#1\]")


class HostLost(LabError):
    """The host died, or did not answer in time. It is now switched off."""


class HostHung(HostLost):
    """The host did not answer in time."""


class EmulatorFault(HostLost):
    """The host died of a known fault of the emulator, and not of what it ran."""


@dataclass(frozen=True)
class Job:
    status: int
    stdout: str
    stderr: str


class Host:
    """
    Boots on entering a `with` block, and is switched off on leaving it. `out` is the folder
    that scripts see as /out, their working directory. `guests` names the kernels that
    start-guest may be asked for. With `counts_instructions` it has one CPU, and its clock moves
    on by platforms.NS_PER_INSTRUCTION with each instruction. With `intel` it has VMX and one
    CPU. With `two_nodes`, CPUs 0 and 1 are on NUMA node 0, and CPU 2 is on node 1.
    """

    def __init__(self, kernel: str = "6.12", arch: str = "x86_64",
                 guests: Optional[Sequence[str]] = None, out: Optional[Path] = None,
                 append: str = "", counts_instructions: bool = False, intel: bool = False,
                 two_nodes: bool = False):
        if intel and arch != "x86_64":
            raise LabError(f"an Intel host cannot be {arch}")
        if two_nodes and (intel or counts_instructions):
            raise LabError("this host has one CPU, and so cannot have two NUMA nodes")
        self.kernel, self.arch, self.intel = kernel, arch, intel
        self._platform = platforms.PLATFORMS[arch]
        self._guests = self._platform.guests if guests is None else guests
        self._append = append
        self._counts_instructions, self._two_nodes = counts_instructions, two_nodes
        self._files = tempfile.TemporaryDirectory(prefix="kvmscope-lab-")
        self._scratch = Path(self._files.name)
        self.out = (out or self._scratch / "out").resolve()
        self._jobs = self._scratch / "control/jobs"
        self._job_numbers = itertools.count()
        self.false_starts: List[str] = []  # why each boot that was started again had failed
        self._lock = contextlib.ExitStack()
        self._power = contextlib.ExitStack()
        self._machine: Optional[Machine] = None

    def __enter__(self) -> "Host":
        try:
            self._boot = self._prepare()
            # Two labs at once starve each other into timeouts.
            self._lock.enter_context(locked("boot", "waiting for another lab to finish"))
            self.switch_on()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.switch_off()
        self._lock.close()
        self._files.cleanup()

    @property
    def is_on(self) -> bool:
        return self._machine is not None

    @property
    def debugger(self) -> Optional[Debugger]:
        return self._machine.debugger if self._machine else None

    def switch_on(self) -> None:
        """Boots afresh. Only /out is left of an earlier boot."""
        self.switch_off()
        for attempts_left in reversed(range(BOOT_ATTEMPTS)):
            try:
                return self._start()
            except (EmulatorFault, HostHung) as error:
                if not attempts_left:
                    raise
                self.false_starts.append(str(error).splitlines()[0])
                progress(f"{self.false_starts[-1]}; starting it again")

    def switch_off(self) -> None:
        self._machine = None
        self._power.close()
        of_guests = self._scratch / "control/false-starts"
        if of_guests.exists():
            self.false_starts += of_guests.read_text().splitlines()
            of_guests.unlink()

    def run(self, script: str, timeout_s: float = 300, echo: bool = False) -> Job:
        """Runs a bash script, with -e and pipefail. `echo` shows its output as it comes."""
        if not self._machine:
            raise HostLost("the host is switched off")
        job = self._jobs / str(next(self._job_numbers))
        job.mkdir()
        (job / "script").write_text(script)
        outputs = {job / "stdout": sys.stdout, job / "stderr": sys.stderr}
        shown = dict.fromkeys(outputs, 0)
        for path in outputs:
            path.touch()

        def finished() -> bool:
            done = (job / "status").exists()
            for path, stream in outputs.items() if echo else ():
                fresh = path.read_bytes()[shown[path]:]
                shown[path] += len(fresh)
                stream.buffer.write(fresh)
                stream.flush()
            return done

        with contextlib.suppress(BrokenPipeError):
            self._machine.keyboard.write(f"{job.name}\n".encode())
        try:
            self._wait(finished, timeout_s, "finish the script")
        except HostLost as error:
            said = "".join(path.read_text(errors="replace")[-2000:] for path in outputs)
            raise type(error)(f"{error}\n--- script output\n{said}") from None
        return Job(int((job / "status").read_text()),
                   *(path.read_text(errors="replace") for path in outputs))

    def console(self, lines: int = 60) -> str:
        """The end of what the host's kernel and init have printed in this boot."""
        printed = self._boot.console.read_text(errors="replace").splitlines()
        return "\n".join([line for line in printed if not EMULATOR_CHATTER.search(line)][-lines:])

    def _lose(self, kind: Type[HostLost], how: str) -> HostLost:
        # A script that is still running would disturb every later one.
        self.switch_off()
        if STALE_INT3.search(self.console(lines=400)):
            return EmulatorFault("the host died of a stale int3, a fault of QEMU\n"
                                 f"{self.console(lines=120)}")
        return kind(f"the host {how}\n{self.console()}")

    def _wait(self, condition: Callable[[], bool], timeout_s: float, what: str) -> None:
        assert self._machine
        deadline = time.monotonic() + timeout_s
        while not condition():
            if self._machine.process.poll() is not None:
                raise self._lose(HostLost, f"died before it could {what}")
            if time.monotonic() > deadline:
                raise self._lose(HostHung, f"did not {what} in {timeout_s:g} s")
            time.sleep(0.05)

    def _write_images(self, kernel: kernels.Kernel, system: Path, build: Path) -> None:
        busybox = system / "bin/busybox"
        if not busybox.exists():
            raise LabError(f"{busybox} is missing; run `make deps`")

        def write(target: Path, kernel: kernels.Kernel, role: str, modules: Sequence[str],
                  programs: Sequence[str], scripts: Sequence[str] = ()) -> None:
            built = {f"boot/{name}": build / "lab" / name for name in programs}
            for program in built.values():
                if not program.exists():
                    raise LabError(f"{program} is missing; run `make`")
            built.update({f"boot/{name}": LAB / role / name for name in scripts})
            initramfs.write(target, kernel, modules,
                            {"init": LAB / role / "init", "boot/busybox": busybox, **built})

        write(self._scratch / "initrd", kernel, "host", self._emulator.modules,
              self._emulator.programs)
        for version in self._guests:
            guest = kernels.get(version, self._platform.debian_arch)
            folder = self._scratch / "control/guests" / version
            folder.mkdir(parents=True)
            (folder / "root").symlink_to(Path("/cache") / guest.root.name)
            write(folder / "initrd", guest, "guest", Qemu.modules, ["guestload"])
            write(folder / "initrd-programs", guest, "guest",
                  [*Qemu.modules, *stock_programs.MODULES], ["guestload"],
                  ["in-programs", "stockload"])
        if self._guests:
            programs = stock_programs.get(self._platform.debian_arch)
            (self._scratch / "control/programs").symlink_to(Path("/cache") / programs.name)
        (self._scratch / "control/root").symlink_to(Path("/cache") / kernel.root.name)

    def _choose_emulator(self) -> Emulator:
        if self.intel:
            return Bochs()
        return Qemu(self._platform, self._counts_instructions, self._two_nodes)

    def _prepare(self) -> Boot:
        self._emulator = self._choose_emulator()
        self.out.mkdir(parents=True, exist_ok=True)
        self._jobs.mkdir(parents=True)
        kernel = kernels.get(self.kernel, self._platform.debian_arch)
        system, build = self._platform.prepare()
        self._write_images(kernel, system, build)
        shares = {"usr": Share(system / "usr"), "alternatives": Share(system / "etc/alternatives"),
                  "src": Share(CHECKOUT), "build": Share(build), "cache": Share(CACHE),
                  "control": Share(self._scratch / "control", writable=True),
                  "out": Share(self.out, writable=True)}
        return Boot(kernel.image, self._scratch / "initrd",
                    f"console={self._platform.console} quiet panic=-1 oops=panic "
                    f"mitigations=off cryptomgr.notests no_timer_check no5lvl {self._append}",
                    shares, self._scratch / "console", self._scratch / "emulator")

    def _start(self) -> None:
        ready = self._jobs / "ready"
        ready.unlink(missing_ok=True)
        self._boot.console.write_bytes(b"")
        self._boot.scratch.mkdir()
        self._power.callback(shutil.rmtree, self._boot.scratch)
        progress(f"booting an emulated {'Intel' if self.intel else self.arch} KVM host "
                 f"with Linux {self.kernel}")
        self._machine = self._power.enter_context(self._emulator.start(self._boot))
        self._wait(lambda: ready.exists() or STALL in self.console(),
                   self._emulator.boot_timeout_s, "boot")
        if STALL in self.console():
            raise self._lose(HostHung, "stalled while it booted")
        if self.arch == "x86_64" and self.debugger:
            for line in self.run(text_poke.FIND, self._emulator.boot_timeout_s).stdout.splitlines():
                text_poke.store_twice(self.debugger, int(line.split()[0], 16))
