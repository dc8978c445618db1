"""The architectures that the lab's host can have."""
from dataclasses import dataclass
from pathlib import Path
from typing import Tuple

from . import cross, debian
from .common import BUILD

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
