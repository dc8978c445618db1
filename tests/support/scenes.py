"""
Plants one cause after another on the lab's host, and watches them all at once in a recording, in
BPF and by perf_event. Starting those three takes longer than a scene does, so they start once.
"""
import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from .scheduling import PARTS, shares, summed_ns
from .tool import as_json, write

SUMMED = ["wall_ns", "wakeups_saved", *(f"{part}_ns" for part in PARTS)]

# A note has the kernel's own counts for each thread, between two readings of the clock: from
# schedstat how long it has run and waited, and from cpu.stat how long $limited was throttled.
SCENE = """(
    trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait; {then}' EXIT
    note() {{
        local task from to key value ran_ns waited_ns throttled_us=0
        for task in /proc/$vm/task/*; do
            read -r from _ </proc/uptime
            read -r ran_ns waited_ns _ <$task/schedstat || continue
            if [[ $limited ]]; then
                while read -r key value; do
                    [[ $key != throttled_usec ]] || throttled_us=$value
                done <$limited/cpu.stat
            fi
            read -r to _ </proc/uptime
            echo "${{task##*/}} $from $to $ran_ns $waited_ns $throttled_us"
        done >>/tmp/scenes/{name}.notes
    }}
    notes() {{
        for ((left = $1; left; left--)); do note; read -r -t 0.08 -u $never || true; done
    }}
    lines() {{ wc -l </tmp/scenes/$1; }}
    exec {{never}}<> <(:)
    {plant}
    until grep -qs /KVM /proc/$vm/task/*/comm; do kill -0 $vm; done
    sleep 0.3
    notes 2
    cat /proc/uptime >/tmp/scenes/{name}.span
    bpf=$(lines bpf) perf=$(lines perf_event)
    until (($(lines bpf) > bpf + {intervals} && $(lines perf_event) > perf + {intervals})); do
        notes 5
    done
    cat /proc/uptime >>/tmp/scenes/{name}.span
    notes 4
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
    """
    `plant` sets $vm to a VMM's pid, and $limited to the cgroup with its quota if it has one. Its
    jobs are killed afterwards, and `then` runs.
    """
    plant: str
    then: str = ""
    seconds: float = 3


class Ledger:
    """The kernel's counts for one thread. A wait is added to them only once the thread runs."""
    TICK_NS = 10**7  # of /proc/uptime

    def __init__(self, lines):
        self.notes = [dict(from_ns=float(begin) * 1e9, to_ns=float(end) * 1e9 + self.TICK_NS,
                           ran=int(ran), waited=int(waited), throttled=int(throttled) * 1000,
                           steal=int(waited) - int(throttled) * 1000)
                      for begin, end, ran, waited, throttled in lines]
        # A throttle that ends while a note is taken is in cpu.stat, but not yet in schedstat.
        for earlier, later in zip(self.notes, self.notes[1:]):
            later["steal"] = max(later["steal"], earlier["steal"])

    def _at(self, key, time_ns):
        """The least and the most that had passed by then."""
        earlier = [note[key] for note in self.notes if note["to_ns"] <= time_ns]
        later = [note for note in self.notes if note["from_ns"] >= time_ns]
        settled = [note[key] for note in later if note["ran"] > later[0]["ran"]]
        return max(earlier, default=0), min(settled, default=math.inf)

    def growth(self, key, from_ns, to_ns):
        """Bounds that hold however seldom the notes were taken."""
        start, end = self._at(key, from_ns), self._at(key, to_ns)
        return end[0] - start[1], end[1] - start[0]


class View:
    """What one source saw of a scene: a report, or the live intervals that lie within it."""

    def __init__(self, source, reports, ledgers):
        self.source, self.reports, self.ledgers = source, reports, ledgers
        self.from_ns, self.to_ns = reports[0]["start_ns"], reports[-1]["end_ns"]

    def __repr__(self):
        return f"<{self.source}: {[report['findings'] for report in self.reports]}>"

    def check(self, total, key, measured_ns):
        least, most = self.ledgers[total["tid"]].growth(key, self.from_ns, self.to_ns)
        # A live reading is taken a little off the time of its refresh.
        slack_ns = (0.02 * total["wall_ns"] + total["unknown_ns"]
                    + abs(self.to_ns - self.from_ns - total["wall_ns"]))
        assert least - slack_ns <= measured_ns <= most + slack_ns, (self, key)

    def vcpu(self, vm, vcpu=0):
        """Its sums, having checked them against the time that passed and the kernel's counts."""
        rows = [row for report in self.reports for row in report["vcpus"]
                if (row["vm"], row["vcpu"]) == (vm, vcpu)]
        assert len(rows) == len(self.reports)
        total = {**rows[0], **{key: sum(row[key] for row in rows) for key in SUMMED}}
        assert summed_ns(total) == sum(report["duration_ns"] for report in self.reports), self
        share = shares(total)
        assert share["unknown"] < 0.05, (self, [report["lost_events"] for report in self.reports])
        if total["tid"] in self.ledgers:
            self.check(total, "waited", total["steal_ns"] + total["throttled_ns"])
            self.check(total, "throttled", total["throttled_ns"])
            self.check(total, "steal", total["steal_ns"])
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

    def _ledgers(self, name):
        lines = defaultdict(list)
        for tid, *rest in map(str.split, (self.lab / f"{name}.notes").read_text().splitlines()):
            lines[int(tid)].append(rest)
        return {tid: Ledger(each) for tid, each in lines.items()}

    def span_s(self, name):
        return [float(line.split()[0])
                for line in (self.lab / f"{name}.span").read_text().splitlines()]

    def views(self, name):
        ledgers, (from_s, to_s) = self._ledgers(name), self.span_s(name)

        yield View("recording", [as_json("vcpu", "report", "-i", self.recording,
                                         "--time", f"{from_s},{to_s}")], ledgers)
        for source in ("bpf", "perf_event"):
            *steps, totals = map(json.loads, (self.lab / source).read_text().splitlines())
            assert totals["final"] and totals["source"] == source, totals["warnings"]
            steps = [step for step in steps
                     if from_s <= step["start_ns"] / 1e9 and step["end_ns"] / 1e9 <= to_s]
            assert steps
            yield View(source, steps, ledgers)
