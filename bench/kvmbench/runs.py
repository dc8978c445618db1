"""The times and the peak memory of one command line."""
import resource
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from typing import List, Optional

from .inputs import SCRATCH

# A program that has taken this long for one case is not run again.
PATIENCE_S = 30


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Runs:
    argv: List[str]
    seconds: List[float] = field(default_factory=list)
    cpu_seconds: List[float] = field(default_factory=list)
    peak_kib: int = 0
    failure: Optional[str] = None

    def once(self) -> None:
        if self.failure or sum(self.seconds) > PATIENCE_S:
            return
        # GNU time is the parent, since a child's peak starts at that of whatever forked it.
        with tempfile.NamedTemporaryFile("r") as peak:
            start, cpu_before = time.perf_counter(), _children_cpu_seconds()
            done = subprocess.run(["/usr/bin/time", "-f", "%M", "-o", peak.name, *self.argv],
                                  stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                  stderr=subprocess.PIPE, text=True)
            self.seconds.append(time.perf_counter() - start)
            self.cpu_seconds.append(_children_cpu_seconds() - cpu_before)
            SCRATCH.unlink(missing_ok=True)
            if done.returncode:
                self.failure = f"exit status {done.returncode}: {done.stderr.strip()[-200:]}"
            else:
                self.peak_kib = max(self.peak_kib, int(peak.read()))

    @property
    def timed(self) -> List[float]:
        """Without the first run, which fills caches, if there is another."""
        return self.seconds[1:] or self.seconds

    @property
    def median(self) -> float:
        return statistics.median(self.timed)

    def show(self, label: str, remark: str = "") -> None:
        timed = self.timed
        print(f"  {label:12}{self.median:7.3f} s ({min(timed):.3f} to {max(timed):.3f})"
              f" {min(self.cpu_seconds):7.3f} s of CPU"
              f" {self.peak_kib / 1024:7.1f} MiB  {remark}".rstrip(), flush=True)
