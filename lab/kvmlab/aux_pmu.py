"""The module of lab/aux_pmu, which stands in for hardware tracers on the lab's host."""
import contextlib
import hashlib
import re
import shutil
from pathlib import Path
from typing import Iterator

from . import debian, kernels
from .common import LAB, LabError, cached, progress, run
from .debugger import Debugger

KERNEL = "6.12"
SOURCES = LAB / "aux_pmu"
MACHINES = {"amd64": ("x86", "x86_64"), "arm64": ("arm64", "aarch64")}


def _fetch_headers(release: str, arch: str, folder: Path) -> None:
    progress(f"downloading the headers of Linux {release}")
    suites, _ = kernels.SOURCES[KERNEL]
    version = release.removesuffix(f"-{arch}")
    with debian.Archive(suites, arch) as archive:
        debian.unpack(archive.download(f"linux-headers-{release}",
                                       f"linux-headers-{version}-common"), folder)
    # These are the programs that the build runs, so they are for this machine.
    with debian.Archive(suites, debian.native_arch()) as archive:
        debian.unpack(archive.download(f"linux-kbuild-{version}"), folder)


def _build(release: str, arch: str, folder: Path) -> None:
    headers = cached(f"headers-{release}", lambda to: _fetch_headers(release, arch, to)) / "usr/src"
    progress(f"building the stand-in PMU for Linux {release}")
    shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
    kernel_arch, machine = MACHINES[arch]
    # The headers' own Makefile only includes the common one, from where Debian would install it.
    run(["make", "-C", headers / f"linux-headers-{release}",
         "-f", next(headers.glob("*-common")) / "Makefile", f"M={folder}", f"ARCH={kernel_arch}",
         f"CROSS_COMPILE={machine}-linux-gnu-", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])


def module(arch: str) -> Path:
    """Builds it for the host's kernel, and returns the path that the host has for it."""
    release = kernels.get(KERNEL, arch).modules.name
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir())))
    folder = cached(f"aux-pmu-{release}-{digest.hexdigest()[:8]}",
                    lambda to: _build(release, arch, to))
    return Path("/cache") / folder.name / "stand_in.ko"


def _set_vendor(debugger: Debugger, vendor: str) -> None:
    with debugger.stopped():
        for cpu in re.findall(r'qom_path: "(.*)"', debugger.monitor("info hotpluggable-cpus")):
            if refusal := debugger.monitor(f"qom-set {cpu} vendor {vendor}"):
                raise LabError(f"QEMU keeps its CPU's vendor: {refusal}")


@contextlib.contextmanager
def intel_vendor(debugger: Debugger) -> Iterator[None]:
    """
    perf records Intel PT only where CPUID names Intel, so QEMU's CPUs do that meanwhile. The
    kernel has read their vendor already, and goes on using AMD-V.
    """
    _set_vendor(debugger, "GenuineIntel")
    yield
    _set_vendor(debugger, "AuthenticAMD")
