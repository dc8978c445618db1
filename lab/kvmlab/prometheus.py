"""Debian's Prometheus, unpacked into the cache. Installing it would start a service."""
from pathlib import Path

from . import debian
from .common import cached, progress


def _fetch(arch: str, folder: Path) -> None:
    progress(f"downloading Prometheus for {arch} from bookworm")
    with debian.Archive(("bookworm",), arch) as archive:
        debian.unpack(archive.download("prometheus"), folder)


def programs() -> Path:
    """The folder of `prometheus` and `promtool`."""
    arch = debian.native_arch()
    return cached(f"prometheus-{arch}", lambda folder: _fetch(arch, folder)) / "usr/bin"
