"""Runs the cases, and prints the table."""
import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from typing import Dict, List

from .cases import CASES, Case
from .inputs import BUILD


@dataclass
class Runs:
    argv: List[str]
    seconds: List[float] = field(default_factory=list)
    peak_kib: int = 0

    def once(self) -> None:
        # GNU time is the parent, since a child's peak starts at that of whatever forked it.
        with tempfile.NamedTemporaryFile("r") as peak:
            start = time.perf_counter()
            done = subprocess.run(["/usr/bin/time", "-f", "%M", "-o", peak.name, *self.argv],
                                  stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                  stderr=subprocess.PIPE, text=True)
            self.seconds.append(time.perf_counter() - start)
            if done.returncode:
                sys.exit(f"{' '.join(self.argv)} failed:\n{done.stderr}")
            self.peak_kib = max(self.peak_kib, int(peak.read()))

    @property
    def median(self) -> float:
        """Without the first run, which fills the page cache."""
        return statistics.median(self.seconds[1:])

    def describe(self) -> str:
        timed = self.seconds[1:]
        return (f"{self.median:7.3f} s ({min(timed):.3f} to {max(timed):.3f})"
                f" {self.peak_kib / 1024:7.1f} MiB")


def measure(name: str, case: Case, turns: int) -> None:
    ours = Runs([str(BUILD / "kvmscope"), *case.args])
    others: Dict[str, Runs] = {
        "perf": Runs(["perf", *case.perf_tool, *case.args]),
        "reading": Runs(["dd", f"if={case.recording}", "of=/dev/null", "bs=128K"]),
    }
    for _ in range(turns + 1):
        for runs in (ours, *others.values()):
            runs.once()

    print(f"{name}: {case.recording.name}, {case.recording.stat().st_size / 1e6:.0f} MB")
    print(f"  {'kvmscope':10}{ours.describe()}")
    for label, runs in others.items():
        ratio = (f"kvmscope takes {ours.median / runs.median:.1f}x this floor" if label == "reading"
                 else f"kvmscope is {runs.median / ours.median:.1f}x as fast, "
                 f"in {ours.peak_kib / runs.peak_kib:.2f}x the memory")
        print(f"  {label:10}{runs.describe()}  {ratio}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--turns", type=int, default=5, help="timed runs of each (default: 5)")
    args = parser.parse_args()
    for name in args.cases or CASES:
        if name not in CASES:
            parser.error(f"there is no case {name}")
        measure(name, CASES[name](), args.turns)
    return 0
