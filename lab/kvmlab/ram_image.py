"""The RAM of one of the lab's guests. Reading that needs no KVM, so the guest runs with no host."""
import subprocess
import time
from pathlib import Path

from . import debian, initramfs, kernels, qemu, stock_programs
from .common import LAB, LabError, cached
from .machine import running
from .platforms import Platform

TIMEOUT_S = 300


def _busybox(arch: str) -> Path:
    def fetch(folder: Path) -> None:
        with debian.Archive(("bookworm",), arch) as archive:
            debian.unpack(archive.download("busybox-static"), folder)

    return cached(f"busybox-{arch}", fetch) / "bin/busybox"


def take(kind: str, platform: Platform, script: str, folder: Path) -> Path:
    """
    Boots a guest with the stock programs, runs the script in it, and returns the image. The guest's
    /share is kept in the folder, with its /proc/kallsyms under share/root.
    """
    arch = platform.debian_arch
    kernel = kernels.get(kind, arch)
    image, jobs, console = folder / "ram", folder / "share/jobs", folder / "console"
    (jobs / "only").mkdir(parents=True)
    (jobs / "only/script").write_text(script)
    initramfs.write(folder / "initrd", kernel, [*qemu.Qemu.modules, *stock_programs.MODULES],
                    {"init": LAB / "guest/init", "boot/busybox": _busybox(arch),
                     "boot/in-programs": LAB / "guest/in-programs"})
    command, environment = qemu.program(platform)
    command += [
        *platform.machine, "-smp", "2", "-m", "256", "-machine", "memory-backend=ram",
        "-object", f"memory-backend-file,id=ram,size=256M,mem-path={image},share=on",
        "-virtfs", f"local,path={folder / 'share'},mount_tag=share,security_model=none",
        "-drive", f"file={stock_programs.get(arch) / 'disk'},file.locking=off,format=raw,"
                  "if=virtio,snapshot=on",
        "-kernel", str(kernel.image), "-initrd", str(folder / "initrd"),
        "-append", f"console={platform.console} quiet panic=-1 cryptomgr.notests no_timer_check"]
    deadline = time.monotonic() + TIMEOUT_S
    with open(console, "wb") as output, running(command, env=environment, stdin=subprocess.PIPE,
                                                stdout=output, stderr=output) as process:
        def wait_for(path: Path) -> None:
            while not path.exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise LabError(f"the guest {kind} did not get to write {path.name}\n"
                                   f"{console.read_text(errors='replace')[-2000:]}")
                time.sleep(0.2)

        wait_for(jobs / "ready")
        assert process.stdin
        process.stdin.write(b"only\n")
        wait_for(jobs / "only/status")
    if int((jobs / "only/status").read_text()):
        raise LabError(f"the script failed in {kind}:\n{(jobs / 'only/stderr').read_text()}")
    return image
