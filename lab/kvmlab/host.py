"""One boot of the emulated KVM host, which runs any number of scripts."""
import contextlib
import itertools
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence

from . import initramfs, kernels, platforms
from .common import CACHE, CHECKOUT, LAB, LabError, locked, progress

BOOT_TIMEOUT_S = 180
# Now and then the emulator loses a CPU's timer interrupt early on, and the kernel never gets going.
BOOT_ATTEMPTS = 3
STALL = "detected stalls"
EMULATOR_CHATTER = re.compile("TCG doesn't support|failed to initialize module|Only modules from")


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
    on by platforms.NS_PER_INSTRUCTION with each instruction.
    """

    def __init__(self, kernel: str = "6.12", arch: str = "x86_64",
                 guests: Optional[Sequence[str]] = None, out: Optional[Path] = None,
                 append: str = "", counts_instructions: bool = False):
        self.kernel, self.arch = kernel, arch
        self._platform = platforms.PLATFORMS[arch]
        self._guests = self._platform.guests if guests is None else guests
        self._append = append
        self._counts_instructions = counts_instructions
        self._cleanup = contextlib.ExitStack()
        self._scratch = Path(self._cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="kvmscope-lab-")))
        self.out = (out or self._scratch / "out").resolve()
        self._jobs = self._scratch / "control/jobs"
        self._job_numbers = itertools.count()

    def __enter__(self) -> "Host":
        try:
            self._boot()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, script: str, timeout_s: float = 300, echo: bool = False) -> Job:
        """Runs a bash script, with -e and pipefail. `echo` shows its output as it comes."""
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

        assert self._qemu.stdin
        with contextlib.suppress(BrokenPipeError):
            self._qemu.stdin.write(f"{job.name}\n".encode())
        try:
            self._wait(finished, timeout_s, "finish the script")
        except LabError as error:
            # A script that is still running would disturb every later one.
            self._qemu.kill()
            said = "".join(path.read_text(errors="replace")[-2000:] for path in outputs)
            raise LabError(f"{error}\n--- script output\n{said}") from None
        return Job(int((job / "status").read_text()),
                   *(path.read_text(errors="replace") for path in outputs))

    def console(self) -> str:
        """The end of what the host's kernel and init have printed."""
        lines = (self._scratch / "console").read_text(errors="replace").splitlines()
        return "\n".join([line for line in lines if not EMULATOR_CHATTER.search(line)][-60:])

    def _wait(self, condition: Callable[[], bool], timeout_s: float, what: str) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if self._qemu.poll() is not None:
                raise LabError(f"the host died before it could {what}\n{self.console()}")
            if time.monotonic() > deadline:
                raise LabError(f"the host did not {what} in {timeout_s:g} s\n{self.console()}")
            time.sleep(0.05)

    def _write_images(self, kernel: kernels.Kernel, system: Path, build: Path) -> None:
        busybox = system / "bin/busybox"
        load = build / "lab/guestload"
        for program, remedy in ((busybox, "make deps"), (load, "make")):
            if not program.exists():
                raise LabError(f"{program} is missing; run `{remedy}`")
        initramfs.write(self._scratch / "initrd", kernel,
                        {"init": LAB / "host/init", "boot/busybox": busybox})
        for version in self._guests:
            guest = kernels.get(version, self._platform.debian_arch)
            folder = self._scratch / "control/guests" / version
            folder.mkdir(parents=True)
            (folder / "root").symlink_to(Path("/cache") / guest.root.name)
            initramfs.write(folder / "initrd", guest, {
                "init": LAB / "guest/init", "boot/busybox": busybox, "boot/guestload": load})
        (self._scratch / "control/root").symlink_to(Path("/cache") / kernel.root.name)

    def _shares(self, system: Path, build: Path) -> List[str]:
        read_only = {"usr": system / "usr", "alternatives": system / "etc/alternatives",
                     "src": CHECKOUT, "build": build, "cache": CACHE}
        writable = {"control": self._scratch / "control", "out": self.out}
        options = []
        for tag, path in {**read_only, **writable}.items():
            escaped = str(path).replace(",", ",,")
            options += ["-virtfs", f"local,path={escaped},mount_tag={tag},security_model=none,"
                        f"multidevs=remap,readonly={'on' if tag in read_only else 'off'}"]
        return options

    def _boot(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        self._jobs.mkdir(parents=True)
        kernel = kernels.get(self.kernel, self._platform.debian_arch)
        command, environment = platforms.emulator(self._platform, self._counts_instructions)
        system, build = self._platform.prepare()
        self._write_images(kernel, system, build)

        # Two labs at once starve each other into timeouts.
        self._cleanup.enter_context(locked("boot", "waiting for another lab to finish"))
        progress(f"booting an emulated {self.arch} KVM host with Linux {self.kernel}")
        command += ["-m", "4096", "-nic", "none", "-display", "none", "-monitor", "none",
                    "-serial", "stdio", "-no-reboot", *self._shares(system, build),
                    "-kernel", str(kernel.image), "-initrd", str(self._scratch / "initrd"),
                    "-append", f"console={self._platform.console} quiet panic=-1 mitigations=off "
                    f"cryptomgr.notests no_timer_check no5lvl {self._append}"]
        for _ in range(BOOT_ATTEMPTS):
            if self._start(command, environment):
                return
            progress("the emulator stalled while booting; starting it again")
        raise LabError(f"the host stalled in each of {BOOT_ATTEMPTS} boots\n{self.console()}")

    def _start(self, command: List[str], environment: Dict[str, str]) -> bool:
        with open(self._scratch / "console", "wb") as console:
            self._qemu = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command], env=environment, bufsize=0,
                stdin=subprocess.PIPE, stdout=console, stderr=subprocess.STDOUT)
        self._cleanup.enter_context(self._qemu)
        self._cleanup.callback(self._qemu.kill)
        ready = self._jobs / "ready"
        self._wait(lambda: ready.exists() or STALL in self.console(), BOOT_TIMEOUT_S, "boot")
        if STALL not in self.console():
            return True
        self._qemu.kill()
        self._qemu.wait()
        ready.unlink(missing_ok=True)
        return False
