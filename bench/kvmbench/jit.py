"""`inject --jit` beside perf's at a size that perf finishes, and alone at a far larger one."""
import random
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Dict

from support import jitdump

from .inputs import BUILD, CACHE, made
from .runs import Runs

COMPARED, LARGE = 5_000, 200_000
FUNCTION_BYTES = 128


def generate(folder: Path, count: int, final_folder: Path) -> None:
    """Each function is sampled once. They lie in random order."""
    rng, dump = random.Random(1), jitdump.Dump()
    rec = jitdump.Compiling(final_folder / f"jit-{jitdump.PID}.dump")
    for number, slot in enumerate(rng.sample(range(count), count)):
        time, address = 1000 * (number + 1), jitdump.HEAP + 2 * FUNCTION_BYTES * slot
        index = dump.load(time, address, FUNCTION_BYTES, f"function_{number}")
        # perf 7.3's inject crashes on a move.
        if count == LARGE and number % 10 == 0:
            dump.move(time + 1, index, address, address + FUNCTION_BYTES, FUNCTION_BYTES)
            address += FUNCTION_BYTES
        rec.hit(time + 2, address + 8)
    dump.save(folder)
    rec.save(folder, "perf.data")


def _input(count: int) -> Path:
    name = f"jit-{count}"
    return made(name, lambda folder: generate(folder, count, CACHE / name))


def _time(runs: Runs, folder: Path) -> None:
    """Each run starts without the files of the last, as a user's does."""
    for pattern in "jitted-*.so", "jitdump-*.so", "out.data*":
        for path in folder.glob(pattern):
            path.unlink()
    shutil.rmtree(folder / "cache", ignore_errors=True)
    runs.once()


def _check_names(argv: list[str], count: int) -> None:
    found = subprocess.check_output([*argv, "-F", "ip,sym", "-G"], text=True).split()[1::2]
    if found != [f"function_{number}" for number in range(count)]:
        sys.exit(f"{' '.join(argv)} gives wrong names")


def measure(perfs: Dict[str, str], turns: int) -> None:
    kvmscope, small, large = str(BUILD / "kvmscope"), _input(COMPARED), _input(LARGE)

    def inject(folder: Path, *program: str) -> Runs:
        return Runs([*program, "inject", "--jit", "-i", f"{folder}/perf.data",
                     "-o", f"{folder}/out.data"])

    def report(name: str) -> Runs:
        return Runs([kvmscope, "--host", "report", "--stdio", "-g", "none", "-i",
                     str(large / name)])

    ours, at_size = inject(small, kvmscope), inject(large, kvmscope)
    peers = {label: inject(small, perf, "--buildid-dir", str(small / "cache"))
             for label, perf in perfs.items()}
    direct, injected = report("perf.data"), report("out.data")
    for _ in range(turns + 1):
        for runs in *peers.values(), ours:
            _time(runs, small)
        _time(at_size, large)
        direct.once()
        injected.once()
    for runs in ours, at_size, direct, injected:
        if runs.failure:
            sys.exit(f"{' '.join(runs.argv)} failed with {runs.failure}")
    _check_names([kvmscope, "--host", "script", "-i", str(large / "perf.data")], LARGE)
    _check_names(["perf", "script", "-i", str(large / "out.data")], LARGE)

    print(f"jit: inject --jit, {COMPARED:,} functions")
    ours.show("kvmscope")
    for label, peer in peers.items():
        if peer.failure:
            print(f"  {label:12}failed with {peer.failure!r}")
        else:
            peer.show(label, f"kvmscope is {peer.median / ours.median:.1f}x as fast")
    print(f"jit: {LARGE:,} functions, all of which kvmscope and perf have named rightly")
    at_size.show("inject", f"{LARGE // COMPARED} times the functions take "
                 f"{at_size.median / ours.median:.1f}x the time")
    direct.show("report", "from the jitdump file")
    injected.show("report", "after inject")
