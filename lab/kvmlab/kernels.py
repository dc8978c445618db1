"""Stock Debian kernels, unpacked into the cache and never installed."""
import lzma
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Sequence, Tuple

from . import built_kernels, debian
from .common import LabError, cached, progress, run

# Versions move, so packages are found by pattern.
SOURCES = {
    "5.10": (("bullseye",), r"linux-image-(5\.10\.0-\d+-{arch})-unsigned"),
    "6.1": (("bookworm",), r"linux-image-(6\.1\.0-\d+-{arch})-unsigned"),
    "6.12": (("bookworm", "bookworm-security"),
             r"linux-image-(6\.12\.\d+\+deb12-{arch})-unsigned"),
    "7": (("trixie-backports",), r"linux-binary-unsigned-(7\.[\d.]+\+deb13-{arch})"),
}

UNUSED_MODULES = ["*/kernel/sound"] + [
    f"*/kernel/drivers/{name}"
    for name in "gpu net media staging scsi infiniband usb iio comedi hid input hwmon".split()
]


@dataclass(frozen=True)
class Kernel:
    root: Path

    @property
    def image(self) -> Path:
        return self.root / "vmlinuz"

    @property
    def modules(self) -> Path:
        """The folder that holds modules.dep."""
        return next((self.root / "lib/modules").iterdir())

    def load_order(self, wanted: Sequence[str]) -> List[Tuple[str, bytes]]:
        """The named modules, uncompressed, each after those it needs. Built-in ones drop out."""
        if not (self.root / "lib/modules").exists():
            return []
        needs: Dict[str, List[str]] = {}
        for line in (self.modules / "modules.dep").read_text().splitlines():
            path, _, rest = line.partition(":")
            needs[_module_name(path)] = [*reversed(rest.split()), path]
        paths = dict.fromkeys(path for name in wanted for path in needs.get(name, []))
        return [(_module_name(path), _read_module(self.modules / path)) for path in paths]


def _module_name(path: str) -> str:
    return Path(path).name.split(".")[0].replace("-", "_")


def _read_module(path: Path) -> bytes:
    return lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()


def _fetch(version: str, arch: str, folder: Path) -> None:
    progress(f"downloading Linux {version} for {arch}")
    suites, pattern = SOURCES[version]
    pattern = pattern.format(arch=arch)
    (folder / "usr/lib").mkdir(parents=True)
    (folder / "lib").symlink_to("usr/lib")
    with debian.Archive(suites, arch) as archive:
        package = archive.newest(pattern)
        release = re.sub(pattern, r"\1", package)
        split = [f"linux-modules-{release}"] if package.startswith("linux-binary") else []
        debian.unpack(archive.download(package, *split), folder, UNUSED_MODULES)
    image = next(path for path in folder.rglob("vmlinuz*") if not path.is_symlink())
    image.rename(folder / "vmlinuz")
    run(["/sbin/depmod", "--basedir", folder, release])


def get(version: str, arch: str) -> Kernel:
    known = [*SOURCES, *(built_kernels.KINDS if arch == "amd64" else ())]
    if version not in known:
        raise LabError(f"no kernel {version}; choose from {', '.join(known)}")
    if version in built_kernels.KINDS:
        return Kernel(built_kernels.get(version))
    return Kernel(cached(f"linux-{version}-{arch}", lambda folder: _fetch(version, arch, folder)))
