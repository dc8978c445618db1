"""
What `stat live` costs beside `perf kvm stat live`, in the lab.

The emulator is told to advance its clock by a fixed step for each instruction, on one CPU. So the
CPU time that the emulated kernel charges to a process counts its instructions, whatever else this
machine is doing.
"""
import json
import re
import statistics
from dataclasses import dataclass, field
from typing import Dict, List, Optional

from kvmlab.host import Host
from kvmlab.platforms import NS_PER_INSTRUCTION

EXITS = 50000
MAX_TURNS = 3

# perf polls its standard input for a key, and would spin on one that has ended.
SCRIPT = r"""
    cpu_ns() { awk '{ sum += $1 } END { printf "%.0f\n", sum }' /proc/$1/task/*/schedstat; }
    refreshes() { grep -c '^Analyze events' log || true; }
    await_refreshes() {
        until (($(refreshes) >= $1)); do kill -0 $tool || { cat log >&2; exit 1; }; sleep 0.2; done
    }
    cd $(mktemp -d)
    mkfifo keys
    touch log
    if [[ $watcher ]]; then
        $watcher <>keys >log 2>&1 & tool=$!
        await_refreshes 1
        started=$(cpu_ns $tool)
    fi
    TIMEFORMAT='%3U %3S'
    for _ in $(seq $turns); do
        [[ $watcher ]] && before=$(cpu_ns $tool)
        vm=$({ time /build/lab/tinyvm --count $exits; } 2>&1)
        [[ $watcher ]] && await_refreshes $(($(refreshes) + 1)) && after=$(cpu_ns $tool)
        echo "[${vm/ /, }, $((after - before)), ${started:-0}]"
    done
    if [[ $watcher ]]; then
        await_refreshes $(($(refreshes) + 1))
        kill $tool
        wait $tool || true
    fi
    sed '/^Totals of/,$d' log >&2
"""


@dataclass
class Watcher:
    label: str
    command: str
    # In instructions: for each exit and turn, and once.
    in_vm: List[float] = field(default_factory=list)
    own: List[float] = field(default_factory=list)
    start: float = 0
    counted: int = 0

    def run(self, host: Host, turns: int) -> None:
        job = host.run(f"watcher='{self.command}' turns={turns} exits={EXITS}\n{SCRIPT}", 900)
        if job.status:
            raise SystemExit(f"{self.label} failed in the lab:\n{job.stderr}")
        for line in job.stdout.splitlines():
            user_s, system_s, own_ns, start_ns = json.loads(line)
            self.in_vm.append((user_s + system_s) * 1e9 / NS_PER_INSTRUCTION / EXITS)
            self.own.append(own_ns / NS_PER_INSTRUCTION / EXITS)
            self.start = start_ns / NS_PER_INSTRUCTION
        self.counted = sum(map(int, re.findall(r"^ *cpuid +(\d+) ", job.stderr, re.M)))


def _spread(values: List[float], less: float = 0) -> str:
    return (f"{statistics.median(values) - less:6.0f} "
            f"({min(values) - less:.0f} to {max(values) - less:.0f})").ljust(24)


def _shares(watcher: Watcher, perf: Optional[Watcher], bare: float) -> str:
    if not perf:
        return ""
    added = (statistics.median(watcher.in_vm) - bare) / (statistics.median(perf.in_vm) - bare)
    own = statistics.median(watcher.own) / statistics.median(perf.own)
    return f"  {added:.2f}x perf's added cost, {own:.3f}x its own"


def measure(_perfs: Dict[str, str], turns: int) -> None:
    turns = min(turns, MAX_TURNS)
    alone = Watcher("nothing", "")
    perf = Watcher("perf", "perf kvm stat live")
    ours = [Watcher("kvmscope", "kvmscope stat live"),
            Watcher("--no-bpf", "kvmscope stat live --no-bpf")]
    with Host(guests=(), counts_instructions=True) as host:
        for watcher in (alone, perf, *ours):
            watcher.run(host, turns)

    bare = statistics.median(alone.in_vm)
    print(f"live: instructions for each of {EXITS} cpuid exits, in {turns} turns, "
          f"on an emulated host with Linux {host.kernel}")
    print(f"  {'unwatched':12}{_spread(alone.in_vm)}".rstrip())
    print(f"  {'':12}{'added in the VM':24}{'in the tool':24}to start  counted")
    for watcher in (*ours, perf):
        print(f"  {watcher.label:12}{_spread(watcher.in_vm, bare)}{_spread(watcher.own)}"
              f"{watcher.start / 1e6:6.0f} M  {watcher.counted / turns / EXITS:7.1%}"
              f"{_shares(watcher, None if watcher is perf else perf, bare)}", flush=True)
