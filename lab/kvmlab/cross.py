"""A Debian system for another architecture, and kvmscope built against it."""
import hashlib
import os
import shutil
from pathlib import Path
from typing import List, Sequence

from . import debian
from .common import BUILD, CHECKOUT, LabError, cached, progress, run

# What the lab's helpers and tests call. The rest comes from busybox.
PROGRAMS = ("bash", "binutils", "busybox-static", "coreutils", "dash", "grep", "kmod",
            "linux-perf", "sed", "util-linux")

TOOLCHAIN = """set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR {arch})
set(CMAKE_C_COMPILER {arch}-linux-gnu-gcc)
set(CMAKE_SYSROOT "{root}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-Wl,-rpath-link,{root}/usr/lib/{arch}-linux-gnu")
set(ENV{{PKG_CONFIG_SYSROOT_DIR}} "{root}")
set(ENV{{PKG_CONFIG_LIBDIR}} "{root}/usr/lib/{arch}-linux-gnu/pkgconfig:{root}/usr/share/pkgconfig")
"""


def _libraries() -> List[str]:
    rows = [line.split() for line in (CHECKOUT / "scripts/packages.txt").read_text().splitlines()]
    return [row[1] for row in rows
            if len(row) == 2 and row[0] in ("build", "test") and row[1].endswith("-dev")]


def _fetch(arch: str, packages: Sequence[str], folder: Path) -> None:
    progress(f"downloading Debian 12 for {arch}")
    with debian.Archive(("bookworm",), arch) as archive:
        debian.unpack_root(archive.download_with_dependencies("bookworm", *packages), folder)
    (folder / "etc/alternatives").mkdir(parents=True, exist_ok=True)


def system(debian_arch: str, emulator_package: str) -> Path:
    """Its root. A new library in scripts/packages.txt makes a new one."""
    packages = sorted({*PROGRAMS, *_libraries(), emulator_package})
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    return cached(f"debian-{debian_arch}-{digest}",
                  lambda folder: _fetch(debian_arch, packages, folder))


def build(arch: str, root: Path) -> Path:
    """Brings the build folder for `arch` up to date, and returns it."""
    if not shutil.which(f"{arch}-linux-gnu-gcc"):
        raise LabError(f"{arch}-linux-gnu-gcc is missing; run `scripts/install-packages cross`")
    folder = BUILD.with_name(f"{BUILD.name}-{arch}")
    toolchain, text = folder / "toolchain.cmake", TOOLCHAIN.format(arch=arch, root=root)
    progress(f"building {folder}")
    # CMake reads a toolchain only for a new folder.
    if not (folder / "build.ninja").exists() or toolchain.read_text() != text:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        toolchain.write_text(text)
        run(["cmake", "-S", CHECKOUT, "-B", folder, "-G", "Ninja", "--toolchain", toolchain])
    run(["cmake", "--build", folder, "-j", str(os.cpu_count() or 1)])
    return folder
