"""What is measured. Both tools get the same arguments."""
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Dict, List, Sequence

from . import inputs


@dataclass(frozen=True)
class Case:
    recording: Path
    args: Sequence[str]
    perf_tool: Sequence[str] = ("kvm",)  # what `kvmscope` stands for, after `perf`


def _stat_report() -> Case:
    path = inputs.long_recording("stat.data", 150, "format-1-exits.data")
    return Case(path, ["-i", str(path), "stat", "report"])


def _report(path: Path, *options: str) -> Case:
    args: List[str] = ["--host", "--guest", *inputs.guest_symbols(), "-i", str(path), "report"]
    return Case(path, [*args, "--stdio", *inputs.host_symbols(), *options])


def _flat_report() -> Case:
    path = inputs.long_recording("profile.data", 350, "format-1-profile.data")
    return _report(path, "--no-children", "-g", "none")


CASES: Dict[str, Callable[[], Case]] = {
    "stat-report": _stat_report,
    "report": _flat_report,
}
