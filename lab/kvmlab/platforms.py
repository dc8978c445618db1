"""The emulated machines, and the emulator that provides them."""
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Tuple

from . import debian
from .common import BUILD, cached, progress, run


@dataclass(frozen=True)
class Platform:
    debian_arch: str
    emulator_package: str
    emulator: str
    machine: Tuple[str, ...]
    console: str

    def system(self) -> Path:
        """The root whose /usr the emulated host runs."""
        return Path("/")

    def build(self) -> Path:
        """The build folder with kvmscope and the lab's programs for this machine."""
        return BUILD


PLATFORMS = {
    "x86_64": Platform("amd64", "qemu-system-x86", "qemu-system-x86_64",
                       ("-cpu", "EPYC,+svm,+npt", "-smp", "3", "-vga", "none"), "ttyS0"),
}


def _fetch_emulator(package: str, folder: Path) -> None:
    progress(f"downloading {package} from bookworm-backports")
    native = run(["dpkg", "--print-architecture"]).strip()
    suites = ("bookworm", "bookworm-security", "bookworm-backports")
    with debian.Archive(suites, native, on_top_of_machine=True) as archive:
        debian.unpack(archive.download_with_dependencies(
            "bookworm-backports", package, "qemu-system-common", "qemu-system-data", "seabios"),
            folder)


def emulator(platform: Platform) -> Tuple[List[str], Dict[str, str]]:
    """The command and the environment that start QEMU 10. Debian 12's own 7.2 is less steady."""
    root = cached(platform.emulator_package,
                  lambda folder: _fetch_emulator(platform.emulator_package, folder))
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    environment = dict(os.environ,
                       LD_LIBRARY_PATH=":".join(map(str, libraries)),
                       QEMU_MODULE_DIR=str(libraries[0] / "qemu"))
    command = [str(root / "usr/bin" / platform.emulator),
               "-L", str(root / "usr/share/qemu"), "-L", str(root / "usr/share/seabios"),
               "-accel", "tcg,thread=multi", *platform.machine]
    return command, environment
