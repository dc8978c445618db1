"""Bochs, which provides Intel's VMX with EPT. It has one CPU, and its clock counts instructions."""
import contextlib
import os
import shutil
import subprocess
import tty
from pathlib import Path
from typing import Iterator, List, Tuple

from . import debian, disk_shares
from .common import cached, progress, run
from .machine import Boot, Machine, running

PACKAGES = ("bochs", "bochs-term", "bochsbios", "vgabios", "diod", "isolinux", "syslinux-common")

# The instructions a second of SETTINGS come to this.
NS_PER_INSTRUCTION = 5

# Later models turn APICv on, and Bochs then refuses to enter QEMU's guests.
# The only other display, rfb, would listen on a port.
SETTINGS = """
cpu: model=corei7_haswell_4770, count=1, ips=200000000, ignore_bad_msrs=1, reset_on_triple_fault=0
memory: guest=2048, host=2048
clock: sync=none, time0=utc
pci: enabled=1, chipset=i440fx
romimage: file="{root}/usr/share/bochs/BIOS-bochs-latest", options=fastboot
vgaromimage: file="{root}/usr/share/vgabios/vgabios.bin"
display_library: term
vga: update_freq=1
sound: driver=dummy
speaker: enabled=0
ata0-master: type=disk, mode=flat, path=shares.img
ata1-master: type=cdrom, status=inserted, path=boot.iso
boot: cdrom
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=term, dev={keyboard}
parport1: enabled=1, file=doorbell
panic: action=fatal
error: action=ignore
info: action=ignore
"""

# The kernel hands words that it does not know to init, as its environment.
COMMAND_LINE = "nosoftlockup tsc=reliable KEYBOARD=/dev/ttyS1"


def _fetch(folder: Path) -> None:
    progress("downloading Bochs from trixie")
    with debian.Archive(("trixie",), debian.native_arch()) as archive:
        debian.unpack_root(archive.download_with_dependencies("trixie", *PACKAGES), folder)


class Bochs:
    modules: Tuple[str, ...] = ("9pnet_fd", "9p")
    programs: Tuple[str, ...] = ("diskshare",)
    boot_timeout_s = 400

    def __init__(self) -> None:
        self._root = cached(f"bochs-{debian.native_arch()}", _fetch)
        self._libraries = next(self._root.glob("usr/lib/*-linux-gnu"))

    def _program(self, path: str) -> List[str]:
        """The command that runs a program of trixie with the libraries of trixie."""
        return [str(next(self._libraries.glob("ld-linux-*.so.?"))),
                "--library-path", str(self._libraries), str(self._root / path)]

    def _write_cd(self, boot: Boot) -> None:
        """Bochs cannot load a kernel by itself."""
        files = boot.scratch / "cd"
        files.mkdir()
        for path in ("ISOLINUX/isolinux.bin", "syslinux/modules/bios/ldlinux.c32"):
            shutil.copy(self._root / "usr/lib" / path, files)
        (files / "kernel").symlink_to(boot.kernel)
        (files / "initrd").symlink_to(boot.initrd)
        (files / "isolinux.cfg").write_text(
            "default lab\nlabel lab\nlinux kernel\n"
            f"append initrd=initrd {COMMAND_LINE} {boot.command_line}\n")
        run(["genisoimage", "-quiet", "-follow-links", "-o", boot.scratch / "boot.iso",
             "-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table",
             files])

    @contextlib.contextmanager
    def start(self, boot: Boot) -> Iterator[Machine]:
        self._write_cd(boot)
        (boot.scratch / "console").symlink_to(boot.console)
        with contextlib.ExitStack() as stack:
            keyboard, port = (stack.enter_context(open(end, "wb", buffering=0))
                              for end in os.openpty())
            tty.setraw(port.fileno())
            (boot.scratch / "bochsrc").write_text(
                SETTINGS.format(root=self._root, keyboard=os.ttyname(port.fileno())))
            log = stack.enter_context(open(boot.console, "ab"))
            stack.enter_context(disk_shares.served(
                boot.shares, self._program("usr/sbin/diod"), boot.scratch / "shares.img",
                boot.scratch / "doorbell", log))
            environment = dict(os.environ, TERM="vt100",
                               LTDL_LIBRARY_PATH=str(self._libraries / "bochs/plugins"))
            yield Machine(stack.enter_context(running(
                [*self._program("usr/bin/bochs-bin"), "-q", "-f", "bochsrc"], cwd=boot.scratch,
                env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                stderr=log)), keyboard)
