"""BPF and perf_event record the same moments, and must agree."""
import re
import struct
import subprocess
from collections import Counter, defaultdict

import pytest

from kvmlab.perf import newest
from support.lab import ARCH, Lab, perf_exits
from support.live import counts_by, totals
from support.recorder import HELPERS
from support.scheduling import culprits, shares
from support.tool import as_json, exits, kvmscope, perf

pytestmark = [pytest.mark.slow,
              pytest.mark.skipif(ARCH != "x86_64", reason="BPF records only there")]

KINDS = ["cpuid", "out", "in", "mmio-write", "mmio-read", "msr"]
SOURCES = ("bpf", "perf_event")
SWITCHES = 2000
IN_INTERRUPT, PERIOD = 0x18, 1 << 8


@pytest.fixture(scope="module")
def both(host):
    """The VM "web" waits behind sha1sum on CPU 1. Two host processes switch on CPU 2."""
    lab = Lab(host)
    lab.run(HELPERS + f"""
        cd $(mktemp -d)
        record='vcpu record -v --no-guest-memory'
        start bpf.log $record -o bpf; first=$recorder
        start perf_event.log $record --no-bpf -k monotonic -o perf_event
        kvmscope stat live --json -- sh -ec '
            for kind in {" ".join(KINDS)}; do
                tinyvm --exit $kind --count 100 --vcpus 2 --thread-names
            done' >live.json
        taskset -c 2 /build/lab/pingpong {SWITCHES}
        CPUS=1 tinyvm --exit none --count 0 --name web --thread-names & web=$!
        soon sh -c "grep -qs /KVM /proc/$web/task/*/comm"
        sleep 0.5
        timeout 1 taskset -c 1 sha1sum /dev/zero || true
        kill $web; wait $web || true
        kill $first $recorder; wait $first; wait $recorder
        mv ./* "$OLDPWD" """)
    return lab


def lines(path, program="perf"):
    """Each sample as perf prints it: its tid, CPU, event and fields."""
    # Without a guest's symbols, perf leaves out the samples of interrupts that hit a guest.
    text = subprocess.run([program, "--buildid-dir", "/dev/null", "script", "-f", "-i", path,
                           "--guestkallsyms", "/dev/null", "-F", "tid,cpu,event,trace"],
                          capture_output=True, text=True, check=True, timeout=120).stdout
    return re.findall(r"^ *(-?\d+) \[(\d+)\] +(\S+): +(.*)$", text, re.M)


def vcpu_tids(path):
    return {tid for tid, _, event, _ in lines(path) if event == "kvm:kvm_entry"}


def test_each_recorder_has_its_source(both):
    said = (both / "bpf.log").read_text()
    assert "events come from BPF" in said and "perf_event" not in said and "warning" not in said
    assert "entries are copied" not in said
    assert "events come from BPF" not in (both / "perf_event.log").read_text()


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_perf_prints_the_same_fields_for_kvm_s_events(both, age):
    def by_thread(source):
        threads = defaultdict(list)
        for tid, *rest in lines(both / source, "perf" if age == "oldest" else newest()):
            if rest[1].startswith("kvm:"):
                threads[tid].append(rest)
        return threads

    ours, theirs = map(by_thread, SOURCES)
    assert len(ours) == 2 * len(KINDS) + 1 and ours == theirs


def test_counts_are_exact_on_all_three_paths(both):
    ours, theirs = ({name: row["count"] for name, row in exits(both / source).items()}
                    for source in SOURCES)
    assert ours == theirs == perf_exits(perf("kvm", "-i", both / "bpf", "stat", "report"))
    live = counts_by(totals(both, "live", "bpf"), "name")
    for name, count in dict(cpuid=200, io=400, msr=200).items():
        assert ours[name] == live[name] == count
    for source in SOURCES:
        rows = exits(both / source, "--event", "mmio")
        assert [row["count"] for row in rows.values()] == [200, 200]


def without_last_cpu(line):
    """At sched_waking a task may still be queued, and move between the two recorders' looks."""
    tid, cpu, event, fields = line
    return tid, cpu, event, fields.split(" target_cpu")[0] if "waking" in event else fields


def test_the_scheduler_s_events_are_true_and_whole_for_vcpus(both):
    """perf_event has no tid for a task that has ended. Its recorder started second."""
    ours, theirs = (list(map(without_last_cpu, lines(both / source))) for source in SOURCES)
    entries = [at for at, line in enumerate(ours) if line[2] == "kvm:kvm_entry"]
    kept = Counter(line[1:] for line in ours[entries[0]:entries[-1]])
    assert {"sched:sched_switch", "sched:sched_waking", "sched:sched_wakeup",
            "timer:hrtimer_expire_entry", "timer:hrtimer_expire_exit"} <= {line[1] for line in kept}
    assert not kept - Counter(line[1:] for line in theirs)

    running, needed = set(), Counter()
    for tid, cpu, event, fields in theirs:
        running |= {tid} if event == "kvm:kvm_entry" else set()
        if event.startswith("sched:") and running & set(re.findall(r"(?:pid=|\w:)(\d+)", fields)):
            needed[cpu, event, fields] += 1
    assert needed and not needed - Counter(line[1:] for line in ours)


def interrupt_flags(path):
    """Counts the wake-ups by their CPU, their fields, and whether they came in an interrupt."""
    data = path.read_bytes()
    attr_size, attrs_at, _, at, size = struct.unpack_from("5Q", data, 16)
    attr_at = attrs_at + attr_size * perf("evlist", "-f", "-i", path).split().index(
        "sched:sched_waking")
    ids_at, ids_size = struct.unpack_from("2Q", data, attr_at + attr_size - 16)
    ids = struct.unpack_from(f"{ids_size // 8}Q", data, ids_at)
    raw_at = 52 + 8 * bool(struct.unpack_from("Q", data, attr_at + 24)[0] & PERIOD)
    found, end = Counter(), at + size
    while at < end:
        kind, _, length, sample_id, cpu = struct.unpack_from("IHHQ24xI", data, at)
        if kind == 9 and sample_id in ids:
            raw = data[at + raw_at:at + length]
            found[cpu, raw[4:8], raw[24:36], raw[2] & IN_INTERRUPT] += 1
        at += length
    return found


def test_a_wake_up_from_an_interrupt_is_marked(both):
    ours, theirs = (interrupt_flags(both / source) for source in SOURCES)
    wakes = {key[:3] for key in theirs}
    common = {key for key in ours if key[:3] in wakes}
    assert {0, 0x08} <= {key[3] for key in common}
    assert sum(ours[key] for key in common) > 0.9 * sum(ours.values())
    # BPF's recorder saw a little more, at both ends.
    assert sum(ours[key] for key in common - set(theirs)) < sum(ours.values()) / 100


def test_switches_that_bear_on_no_vm_are_left_out(both):
    ours, theirs = (sum("pingpong" in fields for *_, fields in lines(both / source))
                    for source in SOURCES)
    assert theirs > SWITCHES and ours < theirs / 10


def test_budgets_and_culprits_agree(both):
    reports = [as_json("vcpu", "report", "--vm", "web", "-i", both / source) for source in SOURCES]
    (ours,), (theirs,) = (report["vcpus"] for report in reports)
    assert ours["exits"] == theirs["exits"]
    assert shares(ours) == pytest.approx(shares(theirs), abs=0.05)
    blamed = [culprits(report, ours["tid"])["sha1sum"] for report in reports]
    assert blamed[0] > 200 and blamed[0] == pytest.approx(blamed[1], rel=0.05)


def test_delivered_and_lost_events_add_up(lab):
    """The recorder is stopped for the first VM, so its ring of one page has to overflow."""
    lab.run(HELPERS + """
        record='stat record -v -a --no-guest-memory'
        start all.log $record --no-bpf -o all.data; first=$recorder
        start log $record -m 1 -o x.data
        kill -STOP $recorder
        tinyvm --count 1000 --vcpus 2
        kill -CONT $recorder
        tinyvm --count 1000
        kill $first $recorder; wait $first; wait $recorder""")
    assert "events come from BPF" in (lab / "log").read_text()
    made, info = (as_json("info", "-i", lab / name) for name in ("all.data", "x.data"))
    assert made["lost_events"] == 0 and info["lost_events"] > 5000
    assert info["records"]["SAMPLE"] + info["lost_events"] == made["records"]["SAMPLE"]


def test_one_kind_of_a_command_and_its_children_beside_another_vm(lab):
    lab.run("""
        tinyvm --exit mmio-read --count 0 --name secret & trap "kill $!" EXIT
        kvmscope stat record -v --event VMEXIT -o x.data -- \\
            sh -c '(tinyvm --count 300 --vcpus 2; true); true' 2>log""")
    assert "events come from BPF" in (lab / "log").read_text()
    assert {event for _, _, event, _ in lines(lab / "x.data")} == {
        "kvm:kvm_entry", "kvm:kvm_exit", "kvm:kvm_userspace_exit"}
    assert len(vcpu_tids(lab / "x.data")) == 2 and b"secret" not in (lab / "x.data").read_bytes()
    samples = as_json("info", "-i", lab / "x.data")["records"]["SAMPLE"]
    assert samples > 1200 and f"wrote {samples} samples" in (lab / "log").read_text()
    assert "holds no kvm:kvm_mmio" in kvmscope("stat", "report", "--event", "mmio", "-i",
                                               lab / "x.data", status=1).stderr
