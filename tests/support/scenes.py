"""
Plants one cause after another on the lab's host, and watches them all at once in a recording, in
BPF and by perf_event. Starting those three takes longer than a scene does, so they start once.
"""
import json
from collections import Counter
from dataclasses import dataclass

import pytest

from .scheduling import PARTS, parts, shares
from .tool import as_json, write

SUMMED = ["wall_ns", "wakeups_saved", *(f"{part}_ns" for part in PARTS)]

# The second field of schedstat is the kernel's own count of a thread's waiting.
SCENE = """(
    trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait; {then}' EXIT
    note() {{
        local task now delay_ns
        for task in /proc/$vm/task/*; do
            read -r _ delay_ns _ <$task/schedstat && read -r now _ </proc/uptime &&
                echo "${{task##*/}} $delay_ns $now" || true
        done
    }}
    {plant}
    until grep -qs /KVM /proc/$vm/task/*/comm; do kill -0 $vm; done
    sleep 0.3
    note >/tmp/scenes/{name}.before
    lines() {{ wc -l </tmp/scenes/$1; }}
    bpf=$(lines bpf) perf=$(lines perf_event)
    sleep {seconds}
    until (($(lines bpf) >= bpf + {intervals} && $(lines perf_event) >= perf + {intervals})); do
        sleep 0.2
    done
    note >/tmp/scenes/{name}.after
)
"""

WATCH = """
taskset -pc 0 $$
mkdir /tmp/scenes
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait; rm -r /tmp/scenes' EXIT
{before}
kvmscope vcpu live --json -d 0.5 >/tmp/scenes/bpf & bpf=$!
taskset -c 2 kvmscope vcpu live --json -d 0.5 --no-bpf >/tmp/scenes/perf_event & perf=$!
until [[ -s /tmp/scenes/bpf && -s /tmp/scenes/perf_event ]]; do kill -0 $bpf $perf; sleep 0.2; done
kvmscope vcpu record -k monotonic -o /tmp/scenes/vcpu.data bash -e play
kill $bpf $perf
wait $bpf $perf
cp /tmp/scenes/* .
"""


@dataclass
class Scene:
    """`plant` sets $vm to a VMM's pid. Its jobs are killed afterwards, and `then` runs."""
    plant: str
    then: str = ""
    seconds: float = 3


class View:
    """What one source saw of a scene: a report, or the live intervals that lie within it."""

    def __init__(self, source, reports, waited):
        self.source, self.reports, self.waited = source, reports, waited

    def __repr__(self):
        return f"<{self.source}: {[report['findings'] for report in self.reports]}>"

    def vcpu(self, vm, vcpu=0):
        """Its sums, having checked them against the kernel's, where those were noted."""
        rows = [row for report in self.reports for row in report["vcpus"]
                if (row["vm"], row["vcpu"]) == (vm, vcpu)]
        assert len(rows) == len(self.reports) and all(map(parts, rows))
        total = {**rows[0], **{key: sum(row[key] for row in rows) for key in SUMMED}}
        share = shares(total)
        assert share["unknown"] < 0.05
        if total["vm_pid"] in self.waited:
            assert share["steal"] + share["throttled"] == pytest.approx(
                self.waited[total["tid"]], abs=0.05)
        return {**total, **share}

    def culprit(self, victim):
        stolen = Counter()
        for report in self.reports:
            stolen.update({row["culprit"]: row["time_ns"] for row in report["steal"]
                           if row["victim_tid"] == victim["tid"]})
        return stolen.most_common(1)[0][0]

    def leads_with(self, text):
        """Whether that is in the first finding of the report, or of most intervals."""
        return sum(text in "".join(report["findings"][:1])
                   for report in self.reports) > len(self.reports) / 2


class Play:
    def __init__(self, lab, scenes, before=""):
        self.lab, self.recording = lab, lab / "vcpu.data"
        write(lab / "play", "".join(
            SCENE.format(name=name, intervals=int(scene.seconds * 2), **vars(scene))
            for name, scene in scenes.items()))
        lab.run(WATCH.format(before=before), timeout_s=600)

    def _notes(self, file):
        return {int(tid): (int(delay_ns) / 1e9, float(time_s)) for tid, delay_ns, time_s
                in map(str.split, (self.lab / file).read_text().splitlines())}

    def views(self, name):
        before, after = self._notes(f"{name}.before"), self._notes(f"{name}.after")
        waited = {tid: (after[tid][0] - delay_s) / (after[tid][1] - time_s)
                  for tid, (delay_s, time_s) in before.items() if tid in after}
        from_s = max(time_s for _, time_s in before.values())
        to_s = min(time_s for _, time_s in after.values())

        yield View("recording", [as_json("vcpu", "report", "-i", self.recording,
                                         "--time", f"{from_s},{to_s}")], waited)
        for source in ("bpf", "perf_event"):
            *steps, totals = map(json.loads, (self.lab / source).read_text().splitlines())
            assert totals["final"] and totals["source"] == source, totals["warnings"]
            steps = [step for step in steps
                     if from_s <= step["start_ns"] / 1e9 and step["end_ns"] / 1e9 <= to_s]
            assert steps
            yield View(source, steps, waited)
