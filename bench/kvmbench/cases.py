"""What is measured. Both tools get the same arguments."""
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence

from . import inputs, large_host

FLAT = ("--no-children", "-g", "none")
EXITS, SAMPLES, STACKS = 5_000_000, 3_000_000, 1_000_000


@dataclass(frozen=True)
class Case:
    recording: Path
    args: Sequence[str]
    perf_tool: Sequence[str] = ("kvm",)  # what `kvmscope` stands for, after `perf`
    tenth: Optional["Case"] = None  # the same work on a tenth of the events
    writes: bool = False  # as much as it reads, so that copying the file is its floor
    perf_can: bool = True  # perf has no sort key for VMs, and refuses one with status 0


def _stat_report(path: Path) -> Case:
    return Case(path, ["-i", str(path), "stat", "report"])


def _report(path: Path, *options: str) -> Case:
    args: List[str] = ["--host", "--guest", *inputs.guest_symbols(), "-i", str(path), "report"]
    return Case(path, [*args, "--stdio", *inputs.host_symbols(), *options])


def _long_exits() -> Path:
    return inputs.long_recording("stat.data", 150, "format-1-exits.data")


def _long_profile() -> Path:
    return inputs.long_recording("profile.data", 350, "format-1-profile.data")


def _kmem() -> Case:
    path = inputs.long_recording("kmem-slab.data", 400, "format-1-kmem.data")
    return Case(path, ["kmem", "-i", str(path), "--caller", "stat"], perf_tool=())


def _dwarf() -> Case:
    """Without --no-inline, perf would also look for inlined functions, and kvmscope never does."""
    path = inputs.stack_dumps()
    return Case(path, ["--host", "-i", str(path), "report", "--stdio", "--no-inline"])


def _inject(path: Path) -> Case:
    return Case(path, ["inject", "-b", "-i", str(path), "-o", str(inputs.SCRATCH)],
                perf_tool=(), writes=True)


def _name(kind: str, count: int, compressed: bool) -> str:
    return f"large-host-{kind}-{count}{'-zstd' * compressed}.data"


def _large_exits(count: int, compressed: bool = False) -> Case:
    return _stat_report(inputs.made(_name("exits", count, compressed),
                                    lambda path: large_host.exits(path, count, compressed)))


def _large_symbols(side: str, text: int) -> str:
    return str(inputs.made(f"large-host-{side}.kallsyms",
                           lambda path: large_host.kallsyms(path, text)))


def _large_report(path: Path, *options: str, sort: Sequence[str] = ("--sort", "sym")) -> Case:
    guest = ["--guestkallsyms", _large_symbols("guest", large_host.GUEST_TEXT)]
    host = ["--kallsyms", _large_symbols("host", large_host.HOST_TEXT)]
    return Case(path, ["--host", "--guest", *guest, "-i", str(path), "report", "--stdio", *host,
                       *sort, *options])


def _large_samples(count: int, compressed: bool = False) -> Path:
    return inputs.made(_name("profile", count, compressed),
                       lambda path: large_host.profile(path, count, compressed))


def _large_report_by_vcpu() -> Case:
    case = _large_report(_large_samples(SAMPLES), *FLAT, sort=("--sort", "vm,comm,dso,sym"))
    return replace(case, perf_can=False)


def _large_stacks() -> Case:
    path = inputs.made(_name("stacks", STACKS, False), lambda to: large_host.stacks(to, STACKS))
    return _large_report(path)


CASES: Dict[str, Callable[[], Case]] = {
    "stat-report": lambda: _stat_report(_long_exits()),
    "report": lambda: _report(_long_profile(), *FLAT),
    "call-graphs": lambda: _report(_long_profile()),
    "dwarf": _dwarf,
    "start-up": lambda: _report(inputs.original("profile.data", "format-1-profile.data"), *FLAT),
    "kmem": _kmem,
    "inject": lambda: _inject(_long_profile()),
    "large-stat-report": lambda: replace(_large_exits(EXITS), tenth=_large_exits(EXITS // 10)),
    "large-stat-report-zstd": lambda: _large_exits(EXITS, True),
    "large-report": lambda: replace(_large_report(_large_samples(SAMPLES), *FLAT),
                                    tenth=_large_report(_large_samples(SAMPLES // 10), *FLAT)),
    "large-report-by-vm": lambda: _large_report(_large_samples(SAMPLES), *FLAT, sort=()),
    "large-report-by-vcpu": _large_report_by_vcpu,
    "large-report-zstd": lambda: _large_report(_large_samples(SAMPLES, True), *FLAT),
    "large-call-graphs": _large_stacks,
}
