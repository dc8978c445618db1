"""Debian 12's own stripped programs on an ext4 disk, for guests that run what tenants run."""
import hashlib
from pathlib import Path

from . import debian
from .common import cached, progress, run

PACKAGES = ("bash", "coreutils", "dash", "gojq", "grep", "linux-perf", "perl", "python3",
            "redis-server", "sed", "xz-utils")
# What a guest needs to mount the disk. Before Linux 6.14, ext4 asks for crc32c only as it mounts.
MODULES = ("virtio_blk", "crc32c_generic", "ext4")
DISK_SIZE = "1G"


def _make(arch: str, folder: Path) -> None:
    progress(f"downloading the guests' programs for {arch}")
    root = folder / "root"
    with debian.Archive(("bookworm",), arch) as archive:
        debian.unpack_root(archive.download_with_dependencies("bookworm", *PACKAGES), root)
    for name in ("dev", "proc", "share", "sys", "tmp"):
        (root / name).mkdir(exist_ok=True)
    # With a journal or with inode tables left to fill, the guest would write to it on its own.
    run(["/sbin/mke2fs", "-q", "-t", "ext4", "-b", "4096", "-O", "^has_journal",
         "-E", "lazy_itable_init=0", "-d", root, folder / "disk", DISK_SIZE])


def get(arch: str) -> Path:
    """A folder with the image `disk`, and with the same files under `root`."""
    digest = hashlib.sha256(" ".join(PACKAGES).encode()).hexdigest()[:8]
    return cached(f"programs-{arch}-{digest}", lambda folder: _make(arch, folder))
