"""
What each way of watching adds to an exit, beside perf and bpftrace, on the AMD and Intel hosts.

Both emulators advance their clock by a fixed step for each instruction, on one CPU. So the CPU time
that the emulated kernel charges to a process counts its instructions, whatever else this machine is
doing.
"""
import json
import re
import statistics
from dataclasses import dataclass, field
from typing import Dict, List, Optional, Sequence

from kvmlab import bochs, platforms
from kvmlab.host import Host

EXITS = 20000
WARMING_EXITS = 4000
SWITCHES = 10000
MAX_TURNS = 3
# The rate of samples is scaled, so that as many instructions lie between two as on a real core.
REAL_INSTRUCTIONS_PER_S = 3e9
SAMPLES_PER_S = 499

# The same table as `stat live` makes: count, mean, extremes and a histogram, by thread and reason.
BPFTRACE = """
    tracepoint:kvm:kvm_exit { @start[tid] = nsecs; @reason[tid] = args->exit_reason; }
    tracepoint:kvm:kvm_entry /@start[tid]/ {
        $took = nsecs - @start[tid]; $reason = @reason[tid];
        @stats[tid, $reason] = stats($took); @hist[tid, $reason] = hist($took);
        @min[tid, $reason] = min($took); @max[tid, $reason] = max($took);
    }
    interval:ms:200 { printf("ready\\n"); }
"""

# perf polls its standard input for a key, and would spin on one that has ended. Its recorder
# empties a ring that is less than half full only when something else wakes it. What a tool does
# once, such as reading the host's symbols for its first sample, counts as its start.
SCRIPT = r"""
    cpu_ns() { awk '{ sum += $1 } END { printf "%.0f\n", sum }' /proc/$1/task/*/schedstat; }
    signs() { grep -c "$sign" log || true; }
    await_signs() {
        until (($(signs) >= $1)); do kill -0 $tool || { cat log >&2; exit 1; }; sleep 0.3; done
    }
    catch_up() {
        if [[ $sign == Analyze* ]]; then await_signs $(($(signs) + 1)); return; fi
        echo ping >&3
        while was=$(cpu_ns $tool); sleep 0.5; (($(cpu_ns $tool) - was > 200000000)); do :; done
    }
    folder=$(mktemp -d); cd $folder
    mkfifo keys control
    exec 3<>control
    touch log
    echo "$bpftrace" >table.bt
    if [[ $watcher ]]; then
        $watcher <>keys >log 2>&1 & tool=$!
        await_signs 1
        /build/lab/tinyvm --count $warming
        catch_up
        started=$(cpu_ns $tool)
    fi
    TIMEFORMAT='%3U %3S'
    for _ in $(seq $turns); do
        [[ $watcher ]] && before=$(cpu_ns $tool)
        vm=$({ time /build/lab/tinyvm --count $exits; } 2>&1)
        [[ $watcher ]] && catch_up && after=$(cpu_ns $tool)
        pair=$({ time /build/lab/pingpong $switches; } 2>&1)
        [[ $watcher ]] && catch_up
        echo "[${vm/ /, }, ${pair/ /, }, $((after - before)), ${started:-0}]"
    done
    if [[ $watcher ]]; then
        catch_up
        kill $tool
        wait $tool || true
    fi
    if [[ -e exits.data ]]; then
        echo "$(stat -c %s exits.data) bytes" >&2
        kvmscope stat report -i exits.data >&2
    else
        sed '/^Totals of/,$d' log >&2
    fi
    rm -r $folder
"""

# A row of perf's table or of ours. Only ours has a median, which unlike the mean leaves out the
# exits in which the tool itself had the one CPU.
CPUID_ROW = re.compile(r"^ *cpuid +(\d+) .*\( \+-.*?\)(?: +([\d.]+)us)?", re.M | re.I)
BPFTRACE_ROW = re.compile(r"^@stats\[\d+, (?:114|10)\]: count (\d+)()", re.M)


@dataclass
class Watcher:
    label: str
    command: str
    sign: str = "ready"  # what it prints once it watches, or at each refresh
    peer: str = ""  # the label of the perf that it is compared with
    # In instructions: for each exit and turn, and once.
    in_vm: List[float] = field(default_factory=list)
    own: List[float] = field(default_factory=list)
    switch: List[float] = field(default_factory=list)  # for each switch of two host processes
    start: float = 0
    # Where it tells them: the share of the exits that it counted, and their median time.
    counted: Optional[float] = None
    exit_time: Optional[float] = None
    bytes_per_exit: Optional[float] = None

    def run(self, host: Host, turns: int) -> None:
        job = host.run(f"watcher='{self.command}' sign='{self.sign}' bpftrace='{BPFTRACE}' "
                       f"turns={turns} exits={EXITS} warming={WARMING_EXITS} switches={SWITCHES}\n"
                       f"{SCRIPT}", 900)
        if job.status:
            raise SystemExit(f"{self.label} failed in the lab:\n{job.stderr}")
        step_ns = ns_per_instruction(host)
        for line in job.stdout.splitlines():
            user_s, system_s, pair_user_s, pair_system_s, own_ns, start_ns = json.loads(line)
            self.in_vm.append((user_s + system_s) * 1e9 / step_ns / EXITS)
            self.switch.append((pair_user_s + pair_system_s) * 1e9 / step_ns / SWITCHES)
            self.own.append(own_ns / step_ns / EXITS)
            self.start = start_ns / step_ns
        made = WARMING_EXITS + turns * EXITS
        rows = CPUID_ROW.findall(job.stderr) + BPFTRACE_ROW.findall(job.stderr)
        if rows:
            self.counted = sum(int(count) for count, _ in rows) / made
        if medians := [float(median_us) for _, median_us in rows if median_us]:
            self.exit_time = statistics.median(medians) * 1000 / step_ns
        if size := re.search(r"^(\d+) bytes$", job.stderr, re.M):
            self.bytes_per_exit = int(size[1]) / made


def ns_per_instruction(host: Host) -> int:
    return bochs.NS_PER_INSTRUCTION if host.intel else platforms.NS_PER_INSTRUCTION


def watchers_for(host: Host) -> List[Watcher]:
    hz = round(SAMPLES_PER_S * 1e9 / ns_per_instruction(host) / REAL_INSTRUCTIONS_PER_S)
    refresh, recording = "Analyze events", "Ctrl-C"
    record = "kvmscope stat record -a -o exits.data"
    return [
        Watcher("empty BPF", "/build/lab/emptybpf kvm_exit kvm_entry", peer="perf live"),
        Watcher("  with the clock", "/build/lab/emptybpf --clock kvm_exit kvm_entry",
                peer="perf live"),
        Watcher("stat live", "kvmscope stat live", refresh, "perf live"),
        Watcher("vcpu live", "kvmscope vcpu live --json", "schema", "perf live"),
        Watcher("bpftrace", "bpftrace -B line table.bt", peer="perf live"),
        Watcher("perf live", "perf kvm stat live", refresh),
        Watcher("stat record", record, recording, "perf record"),
        Watcher("  --event vmexit", f"{record} --event vmexit", recording, "perf record"),
        Watcher("  --no-bpf", f"{record} --no-bpf", recording, "perf record"),
        Watcher("flight recorder", f"kvmscope record --keep 10s --trigger stall=5s -F {hz}",
                recording, "perf record"),
        Watcher("perf record", "perf kvm -o exits.data stat record -a --control fifo:control -D 1",
                "Events enabled"),
    ]


def _spread(values: List[float], less: float = 0) -> str:
    return (f"{statistics.median(values) - less:6.0f} "
            f"({min(values) - less:.0f} to {max(values) - less:.0f})").ljust(23)


def _cell(value: Optional[float], width: int, form: str) -> str:
    return ("" if value is None else format(value, form)).rjust(width)


def show(watchers: Sequence[Watcher], alone: Watcher) -> None:
    bare, bare_switch = statistics.median(alone.in_vm), statistics.median(alone.switch)
    added = {watcher.label: statistics.median(watcher.in_vm) - bare for watcher in watchers}
    total = {watcher.label: added[watcher.label] + statistics.median(watcher.own)
             for watcher in watchers}
    print(f"  {'':18}{'added in the VM':23}{'in the tool':23}"
          "of perf's  with own  its time  bytes  counted  a switch  to start")
    for watcher in watchers:
        shares = [costs[watcher.label] / costs[watcher.peer] if watcher.peer in costs else None
                  for costs in (added, total)]
        print(f"  {watcher.label:18}{_spread(watcher.in_vm, bare)}{_spread(watcher.own)}"
              f"{_cell(shares[0], 9, '.2f')}{_cell(shares[1], 10, '.2f')}"
              f"{_cell(watcher.exit_time, 10, '.0f')}{_cell(watcher.bytes_per_exit, 7, '.0f')}"
              f"{_cell(watcher.counted, 9, '.1%')}"
              f"{statistics.median(watcher.switch) - bare_switch:10.0f}"
              f"{watcher.start / 1e6:8.0f} M", flush=True)


def measure_on(host: Host, watchers: Sequence[Watcher], turns: int) -> None:
    # The first VM of a boot pays for what later ones find ready.
    Watcher("warming up", "").run(host, 1)
    alone = Watcher("nothing", "")
    for watcher in (alone, *watchers):
        watcher.run(host, turns)
    print(f"live: instructions for each of {EXITS} cpuid exits, in {turns} turns, "
          f"on an emulated {'Intel' if host.intel else 'AMD'} host with Linux {host.kernel}")
    print(f"  {'unwatched':18}{_spread(alone.in_vm)}"
          f"and {statistics.median(alone.switch):.0f} for a switch")
    show(watchers, alone)


def measure(_perfs: Dict[str, str], turns: int) -> None:
    for intel in (False, True):
        with Host(guests=(), counts_instructions=not intel, intel=intel) as host:
            measure_on(host, watchers_for(host), min(turns, MAX_TURNS))
