"""Measures kvmscope beside perf, in turns."""
import argparse
import subprocess
import sys
from typing import Dict

from . import growth, guest_stacks, guest_symbols, jit, live
from .cases import CASES, Case
from .inputs import BUILD, CACHE, CHECKOUT, SCRATCH
from .runs import Runs

# Cases that measure something else than one command line of both tools.
OTHER_CASES = {"guest-symbols": guest_symbols.measure, "live": live.measure,
               "guest-stacks": guest_stacks.measure, "jit": jit.measure, **growth.CASES}


def find_perfs() -> Dict[str, str]:
    """The installed one, and the newest if the lab can fetch it; by their versions."""
    newest = subprocess.run([CHECKOUT / "lab/newest-perf"], stdout=subprocess.PIPE, text=True)
    programs = ["perf"] + ([] if newest.returncode else [newest.stdout.strip()])
    versions = [subprocess.check_output([perf, "--version"], text=True) for perf in programs]
    return {"perf " + ".".join(version.split()[2].split(".")[:2]): perf
            for version, perf in zip(versions, programs)}


def measure(name: str, case: Case, perfs: Dict[str, str], turns: int) -> None:
    kvmscope = str(BUILD / "kvmscope")
    ours = Runs([kvmscope, *case.args])
    tenth = Runs([kvmscope, *case.tenth.args]) if case.tenth else None
    # perf would file this machine's kallsyms in ~/.debug under the recorded kernel's build-id.
    args = ["--buildid-dir", str(CACHE / "perf-build-ids"), *case.perf_tool, *case.args]
    peers = {label: Runs([perf, *args]) for label, perf in perfs.items() if case.perf_can}
    copy = SCRATCH if case.writes else "/dev/null"
    floor = Runs(["dd", f"if={case.recording}", f"of={copy}", "bs=128K"])
    for _ in range(turns + 1):
        for runs in filter(None, (ours, tenth, *peers.values(), floor)):
            runs.once()

    print(f"{name}: {case.recording.name}, {case.recording.stat().st_size / 1e6:.0f} MB")
    if ours.failure:
        sys.exit(f"{' '.join(ours.argv)} failed with {ours.failure}")
    ours.show("kvmscope")
    for label, peer in peers.items():
        if peer.failure:
            print(f"  {label:12}failed with {peer.failure!r}")
        else:
            peer.show(label, f"kvmscope is {peer.median / ours.median:.1f}x as fast, "
                      f"in {ours.peak_kib / peer.peak_kib:.2f}x the memory")
    floor.show("copying" if case.writes else "reading",
               f"kvmscope takes {ours.median / floor.median:.1f}x this floor")
    if tenth:
        tenth.show("a tenth", f"ten times the events take {ours.median / tenth.median:.1f}x the "
                   f"time, in {ours.peak_kib / tenth.peak_kib:.2f}x the memory")


def main() -> int:
    names = [*CASES, *OTHER_CASES]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(names)}")
    parser.add_argument("--turns", type=int, default=5, help="timed runs of each (default: 5)")
    args = parser.parse_args()
    for name in args.cases:
        if name not in names:
            parser.error(f"there is no case {name}")
    perfs = find_perfs()
    for name in args.cases or names:
        if name in CASES:
            measure(name, CASES[name](), perfs, args.turns)
        else:
            OTHER_CASES[name](perfs, args.turns)
    return 0
