"""Small x86-64 kernels, built from Debian's source, that stand for other families of guests."""
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, Tuple

from . import debian
from .common import CACHE, LAB, LabError, cached, locked, progress, run

BUILD_TIMEOUT_S = 3 * 3600

# Headers that every file includes mention these two settings, but only such code depends on them.
LATE_SETTINGS = ("DEBUG_INFO_BTF", "KALLSYMS_ALL")
USES_LATE_SETTING = re.compile("|".join([*LATE_SETTINGS, "is_ksym_addr", "BTF_(ID|SET|KFUNCS)"]))


@dataclass(frozen=True)
class Tree:
    """Object files, which kinds share if they differ only in what is linked in at the end."""
    name: str
    version: str
    files: Tuple[str, ...]  # of lab/kernels
    settings: str


FP = Tree("fp", "6.12", ("base", "modules"),
          "UNWINDER_FRAME_POINTER PREEMPT_VOLUNTARY FTRACE FUNCTION_TRACER DYNAMIC_FTRACE "
          "MITIGATION_RETPOLINE MITIGATION_RETHUNK MITIGATION_PAGE_TABLE_ISOLATION")
# Before Linux 6.10, only KALLSYMS_ALL lists the bounds of BTF, ORC tables and exports.
ORC = Tree("orc", "6.1", ("base", "modules"),
           "UNWINDER_ORC PREEMPT_NONE RETPOLINE RETHUNK PAGE_TABLE_ISOLATION")
FP_BARE = Tree("fp-bare", "6.1", ("base",),
               "UNWINDER_FRAME_POINTER SCHED_OMIT_FRAME_POINTER PREEMPT_NONE NO_HZ_IDLE MEMCG "
               "CPU_MITIGATIONS RETPOLINE SCHED_STACK_END_CHECK")
ORC_BARE = Tree("orc-bare", "6.1", ("base",),
                "UNWINDER_ORC PREEMPT_NONE NO_HZ_FULL RANDOMIZE_BASE RANDOMIZE_MEMORY "
                "CPU_MITIGATIONS RETPOLINE RETHUNK PAGE_TABLE_ISOLATION")

# docs/lab.md says which family each kind stands for.
KINDS = {
    "fp-btf": (FP, "DEBUG_INFO_BTF KALLSYMS_ALL"),
    "orc-btf": (ORC, "DEBUG_INFO_BTF"),
    "fp-modules": (FP, ""),
    "orc-modules": (ORC, ""),
    "fp-bare": (FP_BARE, ""),
    "orc-bare": (ORC_BARE, ""),
}


def _unpack_source(version: str, folder: Path) -> None:
    progress(f"downloading the source of Linux {version}")
    (folder / "package").mkdir()
    with debian.Archive(("bookworm", "bookworm-security"), "amd64") as archive:
        debian.unpack(archive.download(f"linux-source-{version}"), folder / "package")
    run(["tar", "-xf", folder / f"package/usr/src/linux-source-{version}.tar.xz",
         "--strip-components=1", "-C", folder])
    shutil.rmtree(folder / "package")
    # We build without TCP/IP. 9p of Linux 6.1 asks for it in vain, and one file does not link.
    for name, old, new in (("fs/9p/Kconfig", "INET && NET_9P", "NET_9P"),
                           ("net/core/Makefile", " request_sock.o", "")):
        (folder / name).write_text((folder / name).read_text().replace(old, new))


def _settings_in(path: Path) -> Dict[str, str]:
    lines = [line for line in path.read_text().splitlines() if line.startswith("CONFIG_")]
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _wanted_settings(kind: str) -> Dict[str, str]:
    tree, own = KINDS[kind]
    settings: Dict[str, str] = {}
    for name in tree.files:
        settings.update(_settings_in(LAB / f"kernels/{name}.config"))
    settings.update({f"CONFIG_{name}": "y" for name in f"{tree.settings} {own}".split()})
    return settings


def _keep_unaffected_objects(source: Path, objects: Path) -> None:
    """Kbuild would compile everything again when a late setting changes."""
    for name in LATE_SETTINGS:
        if (objects / "include/config" / name).exists():
            os.utime(objects / "include/config" / name, (0, 0))
    (objects / "arch/x86/kernel/vmlinux.lds").unlink(missing_ok=True)
    for built in list(objects.rglob("*.o")):
        code = source / built.relative_to(objects).with_suffix(".c")
        if code.exists() and USES_LATE_SETTING.search(code.read_text(errors="replace")):
            built.unlink()


def _build(kind: str, objects: Path, folder: Path) -> None:
    version = KINDS[kind][0].version
    source = cached(f"linux-source-{version}", lambda into: _unpack_source(version, into))
    jobs = os.environ.get("KVMSCOPE_LAB_JOBS") or os.cpu_count()

    def make(*words: str) -> None:
        run(["env", "-u", "MAKEFLAGS", "make", "-s", f"-j{jobs}", "-C", source, f"O={objects}",
             "KBUILD_BUILD_USER=kvmscope", "KBUILD_BUILD_HOST=lab", *words],
            timeout_s=BUILD_TIMEOUT_S)

    progress(f"building the kernel {kind} from Linux {version}")
    wanted = _wanted_settings(kind)
    objects.mkdir(exist_ok=True)
    (objects / "wanted").write_text("".join(f"{name}={value}\n" for name, value in wanted.items()))
    make("allnoconfig", f"KCONFIG_ALLCONFIG={objects / 'wanted'}")
    dropped = sorted(name for name, _ in wanted.items() - _settings_in(objects / ".config").items())
    if dropped:
        raise LabError(f"Linux {version} does not take {', '.join(dropped)}; "
                       "`scripts/install-packages kernels` installs what its build needs")
    make("syncconfig")
    _keep_unaffected_objects(source, objects)
    make("bzImage")
    if "CONFIG_MODULES" in wanted:
        make("modules")
        make("modules_install", f"INSTALL_MOD_PATH={folder}", "INSTALL_MOD_STRIP=1",
             "DEPMOD=/sbin/depmod")
    shutil.copy(objects / "arch/x86/boot/bzImage", folder / "vmlinuz")
    shutil.copy(objects / ".config", folder / "config")


def get(kind: str) -> Path:
    """A folder with vmlinuz, its config, and lib/modules if it has any."""
    tree = KINDS[kind][0]
    objects = CACHE / f"linux-objects-{tree.name}"

    def fill(folder: Path) -> None:
        with locked(objects.name, f"waiting for another build in {objects}"):
            _build(kind, objects, folder)
            if all((CACHE / f"linux-{other}-amd64").exists()
                   for other, (its, _) in KINDS.items() if its == tree and other != kind):
                shutil.rmtree(objects)

    return cached(f"linux-{kind}-amd64", fill)
