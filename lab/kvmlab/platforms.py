"""The emulated machines, and the emulator that provides them."""
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Tuple

from . import cross, debian
from .common import BUILD, cached, progress

# Where the clock counts instructions. A power of two, near the emulator's real speed.
NS_PER_INSTRUCTION = 16


@dataclass(frozen=True)
class Platform:
    arch: str
    debian_arch: str
    emulator_package: str
    machine: Tuple[str, ...]
    console: str
    guests: Tuple[str, ...]  # the kernels that start-guest has by default

    def prepare(self) -> Tuple[Path, Path]:
        """The root whose /usr the emulated host runs, and the folder with our programs for it."""
        if self.debian_arch == debian.native_arch():
            return Path("/"), BUILD
        system = cross.system(self.debian_arch, self.emulator_package)
        return system, cross.build(self.arch, system)


PLATFORMS = {platform.arch: platform for platform in (
    Platform("x86_64", "amd64", "qemu-system-x86", ("-cpu", "EPYC,+svm,+npt,+la57", "-vga", "none"),
             "ttyS0", ("6.1", "6.12")),
    Platform("aarch64", "arm64", "qemu-system-arm",
             ("-M", "virt,virtualization=on,gic-version=3", "-cpu", "neoverse-n1"),
             "ttyAMA0", ("6.12",)),
)}


def _fetch_emulator(package: str, folder: Path) -> None:
    progress(f"downloading {package} from bookworm-backports")
    suites = ("bookworm", "bookworm-security", "bookworm-backports")
    with debian.Archive(suites, debian.native_arch(), on_top_of_machine=True) as archive:
        debian.unpack(archive.download_with_dependencies(
            "bookworm-backports", package, "qemu-system-common", "qemu-system-data", "seabios"),
            folder)


def emulator(platform: Platform,
             counts_instructions: bool = False) -> Tuple[List[str], Dict[str, str]]:
    """The command and the environment that start QEMU 10. Debian 12's own 7.2 is less steady."""
    root = cached(platform.emulator_package,
                  lambda folder: _fetch_emulator(platform.emulator_package, folder))
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    environment = dict(os.environ,
                       LD_LIBRARY_PATH=":".join(map(str, libraries)),
                       QEMU_MODULE_DIR=str(libraries[0] / "qemu"))
    cpus = (["-accel", "tcg", "-icount", f"shift={NS_PER_INSTRUCTION.bit_length() - 1}"]
            if counts_instructions else ["-accel", "tcg,thread=multi", "-smp", "3"])
    command = [str(root / f"usr/bin/qemu-system-{platform.arch}"),
               "-L", str(root / "usr/share/qemu"), "-L", str(root / "usr/share/seabios"),
               *cpus, *platform.machine]
    return command, environment
