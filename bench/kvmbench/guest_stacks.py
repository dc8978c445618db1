"""
What a sample of a guest's program costs with its stack, beside perf's of that program on the host.

The emulator counts instructions, as in live.py. The program does a fixed piece of work, so what it
takes longer under a recorder is the cost of the samples themselves.
"""
import json
import re
import statistics
from dataclasses import dataclass
from typing import Dict, List

from kvmlab.host import Host
from kvmlab.platforms import NS_PER_INSTRUCTION

RATE_HZ = 299
MAX_TURNS = 2

SET_UP = r"""
    # An idle vCPU would poll, and that would count as its work.
    echo 0 >/sys/module/kvm/parameters/halt_poll_ns
    start-guest bench --programs
    cat >/run/guests/bench/share/work.py <<'END'
for _ in range(60):
    sorted(range(2000), key=lambda n: str(n * n % 97))
END
    cat >/tmp/turns <<'END'
        cpu_ns() { awk '{ sum += $1 } END { printf "%.0f\n", sum }' "$@"; }
        guest() {
            vcpu=$(grep -l KVM /proc/$(guest-pid bench)/task/*/comm)
            began=$(cpu_ns ${vcpu%comm}schedstat)
            guest-run bench in-programs PYTHONHASHSEED=0 python3 -S /share/work.py
            echo $(($(cpu_ns ${vcpu%comm}schedstat) - began))
        }
        host() {
            TIMEFORMAT='%3U %3S'
            { time PYTHONHASHSEED=0 chroot /control/programs/root python3 -S - \
                </run/guests/bench/share/work.py; } 2>&1 |
                awk '{ printf "%.0f\n", ($1 + $2) * 1e9 }'
        }
        for _ in $(seq $2); do
            before=$(cpu_ns /proc/$PPID/task/*/schedstat)
            work=$($1)
            sleep 0.5
            echo "[$work, $(($(cpu_ns /proc/$PPID/task/*/schedstat) - before))]"
        done
END
    wait-guest bench
"""


@dataclass
class Turn:
    work_ns: int
    recorder_ns: int


def _run(host: Host, script: str) -> str:
    job = host.run(f"cd /tmp\n{script}", 900)
    if job.status:
        raise SystemExit(f"guest-stacks failed in the lab:\n{job.stderr}")
    return job.stdout


def _turns(host: Host, recorder: str, place: str, turns: int) -> List[Turn]:
    """One more turn comes first, in which files and their tables are read."""
    lines = _run(host, f"{recorder} bash -e turns {place} {turns + 1}").splitlines()
    return [Turn(*json.loads(line)) for line in lines[1:]]


def _show(host: Host, label: str, place: str, record: str, report: str, turns: int) -> None:
    alone = _turns(host, "", place, 1)[0]
    watched = _turns(host, f"without-debug-files {record} -F {RATE_HZ} -o {place}.data --", place,
                     turns)
    facts = _run(host, f"""
        kvmscope -q --{place} report --json --no-children -g none --sort mode -i {place}.data
        stat -c %s {place}.data
        TIMEFORMAT='%3U %3S'
        {{ time without-debug-files {report} -i {place}.data >/dev/null 2>&1; }} 2>&1""")
    found = re.fullmatch(r"(.*)\n(\d+)\n(\S+) (\S+)\n", facts, re.S)
    assert found, facts
    info = json.loads(found[1])
    samples = info["events"][0]["samples"]
    per_sample = (turns + 1) / samples / NS_PER_INSTRUCTION
    in_sample = (statistics.mean(turn.work_ns for turn in watched) - alone.work_ns) * per_sample
    in_recorder = statistics.mean(turn.recorder_ns for turn in watched) * per_sample
    in_report = (float(found[3]) + float(found[4])) * 1e9 / NS_PER_INSTRUCTION / samples
    print(f"  {label:24}{in_sample:13,.0f}{in_recorder:17,.0f}{in_report:15,.0f}"
          f"{int(found[2]) / samples:8,.0f}{samples:9}{info['lost_events']:6}", flush=True)


def measure(_perfs: Dict[str, str], turns: int) -> None:
    turns = min(turns, MAX_TURNS)
    with Host(guests=["6.12"], counts_instructions=True) as host:
        _run(host, SET_UP)
        print(f"guest-stacks: instructions for each sample of python3 with its stack, at {RATE_HZ} "
              f"Hz, on an emulated host with Linux {host.kernel}")
        print(f"  {'':24}in the sample  in the recorder  in the report   bytes  samples  lost")
        _show(host, "kvmscope, in a guest", "guest", "kvmscope record --vm bench -g",
              "kvmscope report", turns)
        _show(host, "perf, on the host", "host", "perf record -N -e cpu-clock --call-graph dwarf",
              "perf report --stdio --no-inline --symfs /control/programs/root", turns)
