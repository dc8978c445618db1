"""The newest perf that Debian has, with the libraries of its own release."""
from pathlib import Path

from . import debian
from .common import cached, progress

WRAPPER = """#!/bin/sh
root=$(dirname "$(readlink -f "$0")")
libraries=$root/usr/lib/$(uname -m)-linux-gnu
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$root/usr/bin/perf" "$@"
"""


def _fetch(arch: str, folder: Path) -> None:
    progress(f"downloading perf for {arch} from trixie-backports")
    with debian.Archive(("trixie", "trixie-backports"), arch) as archive:
        debian.unpack_root(archive.download_with_dependencies("trixie-backports", "linux-perf"),
                           folder)
    (folder / "perf").write_text(WRAPPER)
    (folder / "perf").chmod(0o755)


def newest(arch: str = "") -> Path:
    """A program to run in place of perf. From then on the lab has it too, as `perf-new`."""
    arch = arch or debian.native_arch()
    return cached(f"perf-newest-{arch}", lambda folder: _fetch(arch, folder)) / "perf"
