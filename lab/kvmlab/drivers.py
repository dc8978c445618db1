"""The network and SCSI drivers that the lab's kernels are unpacked without."""
import shutil
from pathlib import Path
from typing import Sequence

from . import debian, kernels
from .common import cached, progress, run

KEPT = ("virtio_net", "net_failover", "e1000", "tun", "tap", "scsi_mod", "scsi_common", "sd_mod",
        "virtio_scsi")


def _fetch(version: str, arch: str, folder: Path) -> None:
    progress(f"downloading the drivers of Linux {version} for {arch}")
    kernel = kernels.get(version, arch)
    release = kernel.modules.name
    suites, pattern = kernels.SOURCES[version]
    is_split = pattern.startswith("linux-binary")
    whole, modules = folder / "whole", folder / "lib/modules" / release
    whole.mkdir()
    with debian.Archive(suites, arch) as archive:
        debian.unpack(archive.download(
            f"linux-modules-{release}" if is_split else f"linux-image-{release}-unsigned"), whole)
    modules.mkdir(parents=True)
    (modules / "kernel").symlink_to(kernel.modules / "kernel")
    for path in whole.rglob("*.ko*"):
        if path.name.split(".")[0] in KEPT:
            path.rename(modules / path.name)
    shutil.rmtree(whole)
    run(["/sbin/depmod", "--basedir", folder, release])


def with_drivers(version: str, arch: str) -> kernels.Kernel:
    """The kernel's modules together with those drivers. It has no image."""
    return kernels.Kernel(cached(f"drivers-{version}-{arch}",
                                 lambda folder: _fetch(version, arch, folder)))


def copy(version: str, arch: str, names: Sequence[str], folder: Path) -> None:
    """Fills `folder` with these modules and those they need, to be loaded in the files' order."""
    folder.mkdir(parents=True)
    for number, (name, module) in enumerate(with_drivers(version, arch).load_order(names)):
        (folder / f"{number:02}-{name}.ko").write_bytes(module)
