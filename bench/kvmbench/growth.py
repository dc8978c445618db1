"""How each reading command's CPU time and peak memory grow with ten times the input."""
import functools
import sys
from pathlib import Path
from typing import Callable, Dict, List, Optional

from . import full_host, large_host
from .inputs import BUILD, CACHE, SCRATCH, made
from .runs import Runs

# Ten times the input may cost this many times the CPU time, and the memory.
LIMIT = 12

# The smaller size of each dimension.
SIZES = {"events": 50_000, "vms": 2_000, "processes": 2_000, "mappings": 20_000,
         "scattered-mappings": 20_000, "stacks": 5_000, "addresses": 30_000,
         "compiled-functions": 10_000}

# Each gets `-i FILE`, unless it has {} for the file.
COMMANDS = [
    "report --host --guest --stdio",
    "report --host --guest --stdio --no-children -g none",
    "report --host --guest --json --no-children -g none",
    "report --off-cpu --stdio",
    "diff --host --guest {} {}",
    "script --host --guest",
    "buildid-list",
    "info",
    "stat report --stdio",
    "stat report --stdio --by vcpu",
    "stat report --stdio --by guest-sym,cause",
    "stat report --stdio --event fault",
    "stat diff {} {}",
    "vcpu report --stdio",
    "vcpu diff {} {}",
    "io report",
    "memory report",
    "why",
    "kmem stat --caller --alloc",
    *(f"export --host --guest --format {name}"
      for name in ("folded", "svg", "pprof", "trace", "html")),
    f"inject -b --jit -o {SCRATCH}",
]

# Memory can grow in proportion and still be far too much. These bound it at the larger size.
MAX_MIB = {
    **{("stacks", f"export --host --guest --format {name}"): 200
       for name in ("folded", "svg", "pprof", "html")},
    ("addresses", "stat report --stdio --by guest-sym,cause"): 250,
}
MAX_GUESTMOUNT_MIB = 64


def recording(dimension: str, count: int) -> Path:
    name = f"growth-{dimension}-{count}"
    return made(f"{name}.data",
                lambda path: full_host.generate(path, dimension, count, CACHE / name))


def arguments(command: str, path: Path) -> List[str]:
    words = command.split()
    return [word.format(path) for word in (words if "{}" in words else [*words, "-i", "{}"])]


def _compare(label: str, small: List[str], large: List[str], turns: int,
             max_mib: Optional[int]) -> None:
    pair = [Runs([str(BUILD / "kvmscope"), *args]) for args in (small, large)]
    for _ in range(turns):
        for runs in pair:
            runs.once()
            if runs.failure:
                sys.exit(f"{' '.join(runs.argv)} failed with {runs.failure}")
    # A busy machine only ever adds to CPU time, so the least is the best estimate.
    seconds = [min(runs.cpu_seconds) for runs in pair]
    mib = [runs.peak_kib / 1024 for runs in pair]
    time_growth, memory_growth = seconds[1] / seconds[0], mib[1] / mib[0]
    print(f"  {label:52}{seconds[0]:6.3f} {seconds[1]:6.3f} s {time_growth:5.1f}x"
          f" {mib[0]:6.1f} {mib[1]:6.1f} MiB {memory_growth:4.1f}x"
          + f"  over {LIMIT}x" * (max(time_growth, memory_growth) > LIMIT)
          + f"  over {max_mib} MiB" * (max_mib is not None and mib[1] > max_mib), flush=True)


def measure(dimension: str, _perfs: Dict[str, str], turns: int) -> None:
    count = SIZES[dimension]
    small, large = recording(dimension, count), recording(dimension, 10 * count)
    print(f"growth-{dimension}: CPU time and peak memory at {count:,} and {10 * count:,}")
    for command in COMMANDS:
        _compare(command.split(" -o ")[0].replace(" {}", ""), arguments(command, small),
                 arguments(command, large), turns, MAX_MIB.get((dimension, command)))


def measure_guestmount(_perfs: Dict[str, str], turns: int) -> None:
    def report(count: int) -> List[str]:
        folder = made(f"growth-guestmount-{count}", lambda to: large_host.guestmount(to, count))
        return ["--guestmount", str(folder), "report", "--stdio", "-i", str(folder / "perf.data")]

    small, large = report(30), report(300)
    print("growth-guestmount: CPU time and peak memory at 30 and 300 guests with one kernel")
    _compare("report --guestmount", small, large, turns, MAX_GUESTMOUNT_MIB)


CASES: Dict[str, Callable[[Dict[str, str], int], None]] = {
    **{f"growth-{dimension}": functools.partial(measure, dimension) for dimension in SIZES},
    "growth-guestmount": measure_guestmount,
}
