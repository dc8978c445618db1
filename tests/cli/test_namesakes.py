"""VMs that have one name, as in a migration, or one pid in turn, are told apart everywhere."""
import json

import pytest

from support.recording import GUEST_KERNEL
from support.scheduling import Schedule
from support.tool import as_json, kvmscope


def run(rec, tid, start, exits):
    """The vCPU makes so many exits and has so many samples, a millisecond apart."""
    rec.enter(start, tid)
    for at in range(start + 1, start + exits + 1):
        rec.sample(rec.clock, rec.ns(at - 0.5), tid // 100 * 100, tid, mode=GUEST_KERNEL,
                   ip=0xffffffff81000100)
        rec.leave(at - 0.25, tid)
        rec.enter(at, tid)


def twins(folder, pids=(100, 200), name="test.data"):
    rec = Schedule()
    rec.clock = rec.event()
    for pid in pids:
        rec.vm(pid, "a")
    first, second = (pid + 1 for pid in pids)
    run(rec, first, 0, 5)
    rec.leave(6, first)
    rec.switch(6, first, second)
    run(rec, second, 6, 7)
    return rec.save(folder, name)


def one_pid(folder, commands, recorded_name=None):
    """VMs of pid 100 make 5 and 7 exits, and each keeps the vCPU of VM 200 waiting."""
    rec = Schedule()
    rec.clock = rec.event()
    rec.enter(0, 201)
    rec.leave(0, 201)
    rec.switch(0, 201, 0)
    for start, exits, command in zip((1, 20), (5, 7), commands):
        rec.fork(100, 100, 1, rec.ns(start))
        rec.comm(100, 100, command, rec.ns(start))
        rec.fork(100, 101, 100, rec.ns(start))
        if recorded_name:
            rec.vm(100, recorded_name, start, at=start)
        rec.switch(start + 1, 0, 101)
        run(rec, 101, start + 1, exits)
        rec.switch(start + 1 + exits, 101, 0, sleeps=True)
        rec.end_thread(start + 2 + exits, 101)
        rec.end_thread(start + 2 + exits, 100)
    rec.switch(40, 0, 201)
    return rec.save(folder)


@pytest.fixture(params=["one name", "one pid", "one pid and command", "one pid and name"])
def case(request, tmp_path):
    """A recording, and the name, pid and label of its VM with 5 exits, then of that with 7."""
    if request.param == "one name":
        return twins(tmp_path), [("a", 100, "a:100"), ("a", 200, "a:200")]
    commands, recorded_name, names = {
        "one pid": ("xy", None, ["x:100", "y:100"]),
        "one pid and command": ("xx", None, ["x:100", "x:100#2"]),
        "one pid and name": ("xx", "a", ["a", "a#2"]),
    }[request.param]
    return one_pid(tmp_path, commands, recorded_name), [(name, 100, name) for name in names]


def by_vm(rows, key):
    found = {(row["vm"], row["vm_pid"]): row[key] for row in rows}
    assert len(found) == len(rows)
    return found


def test_each_has_its_own_row(case):
    path, (five, seven) = case
    expected = {five[:2]: 5, seven[:2]: 7}
    assert by_vm(as_json("stat", "report", "--by", "vm", "-i", path)["rows"], "count") == expected
    assert by_vm(as_json("report", "-s", "vm", "-i", path)["events"][-1]["rows"],
                 "samples") == expected
    assert set(by_vm(as_json("vcpu", "report", "-i", path)["vms"], "wall_ns")) >= set(expected)


@pytest.mark.parametrize("command", [
    "report -s vm", "stat report --by vm", "stat report --slowest 20", "vcpu report",
    "script -F vm,ip", "diff -s vm {path}", "export --format svg"])
def test_text_has_their_labels(case, command):
    path, vms = case
    where = [path] if command.startswith("diff") else ["-i", path]
    words = kvmscope(*command.format(path=path).split(), *where).stdout.replace(">", " ")
    assert {label for _, _, label in vms} <= set(words.replace("<", " ").split())


def test_exports_keep_them_apart(case):
    path, (five, seven) = case
    lines = kvmscope("export", "--format", "folded", "-i", path).stdout.splitlines()
    assert {line.split(";")[0]: int(line.split()[-1]) for line in lines} == {
        five[2]: 5, seven[2]: 7}
    events = json.loads(kvmscope("export", "--format", "trace", "-i", path).stdout)["traceEvents"]
    pids = {event["args"]["name"]: event["pid"] for event in events
            if event["name"] == "process_name"}
    assert [sum(event["name"] == "cpuid" and event["pid"] == pids[label] for event in events)
            for _, _, label in (five, seven)] == [5, 7]


def test_a_label_chooses_its_vm(case):
    path, (_, seven) = case
    assert as_json("stat", "report", "--vm", seven[2], "-i", path)["count"] == 7


def test_a_name_chooses_all_that_have_it(tmp_path):
    assert as_json("stat", "report", "--vm", "a", "-i", twins(tmp_path))["count"] == 12
    assert as_json("stat", "report", "--vm", "a", "-i", one_pid(tmp_path, "xx", "a"))["count"] == 12


def test_culprits_of_one_pid_are_two(tmp_path):
    steal = as_json("vcpu", "report", "-i", one_pid(tmp_path, "xy"))["steal"]
    assert {row["culprit"]: row["time_ns"] for row in steal if row["culprit_tid"]} == {
        "x:100 vCPU 0": 5_000_000, "y:100 vCPU 0": 7_000_000}


def test_a_namesake_at_another_time_changes_no_finding(tmp_path):
    rec = Schedule()
    rec.vm(100, "a")
    rec.vm(200, "a")
    rec.enter(0, 101)
    rec.end_thread(5, 101)
    rec.enter(10, 201)
    rec.leave(20, 201)
    rec.switch(20, 201, 700)
    rec.tick(100)
    assert rec.report(tmp_path)["findings"][0].startswith("a:200 vCPU 0 waits")
    assert rec.report(tmp_path, "--time", "5.01,")["findings"][0].startswith("a vCPU 0 waits")


def test_a_guest_that_reboots_stays_one_vm(tmp_path):
    rec = Schedule()
    rec.clock = rec.event()
    for boot in range(2):
        rec.chunk(4, "iIQ2s1s", 100, boot, 1, b"a", b"", at=10 * boot)
        run(rec, 101, 10 * boot + 1, 3)
    rows = as_json("report", "-s", "vm", "-i", rec.save(tmp_path))["events"][-1]["rows"]
    assert by_vm(rows, "samples") == {("a", 100): 6}


def test_diff_matches_twins_by_their_pids(tmp_path):
    files = twins(tmp_path), twins(tmp_path, (200, 300), "after.data")
    [event] = [each for each in as_json("diff", "-s", "vm", *files)["events"]
               if each["name"] == "cpu-clock"]
    assert {(row["vm"], row["vm_pid"]): (row["baseline_samples"], row["samples"])
            for row in event["rows"]} == {
        ("a", 100): (5, 0), ("a", 200): (7, 5), ("a", 300): (0, 7)}
