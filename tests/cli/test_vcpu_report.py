import json
import random

import pytest

from support.scheduling import (ASLEEP, MS, PARTS, QUOTA, SETUP, THROTTLE, Schedule, culprits,
                                parts, summed_ns)
from support.tool import SHARED, as_json, kvmscope, needs_shared


def every_part(**options):
    """A vCPU that goes through all that a recording by perf can show."""
    rec = Schedule(**options)
    rec.comm(100, 101, "CPU 0/KVM")
    rec.tick(0)
    rec.enter(1, 101)
    rec.leave(11, 101)
    rec.to_vmm(13, 101)
    rec.switch(16, 101, 0, sleeps=True)
    rec.wake(20, 101)
    rec.switch(21, 0, 101)
    rec.enter(22, 101)
    rec.leave(30, 101, halt=True)
    rec.end_halt(36, 101, began=31, slept=False)
    rec.enter(37, 101)
    rec.leave(40, 101, halt=True)
    rec.switch(44, 101, 700, sleeps=True)
    rec.wake(60, 101)
    rec.switch(67, 700, 101)
    rec.end_halt(68, 101, began=42, slept=True)
    rec.enter(69, 101)
    rec.tick(70)
    return rec


EVERY_PART = dict(guest=22, kvm=8, vmm=4, poll=7, idle=16, blocked=4, steal=8, unknown=1)


@pytest.mark.parametrize("options", [{}, {"big_endian": True}, {"arch": "aarch64"}])
def test_every_part(tmp_path, options):
    report = every_part(**options).report(tmp_path)
    [row] = report["vcpus"]
    assert summed_ns(row) == row["wall_ns"] == 70 * MS
    assert parts(row) == EVERY_PART and row["throttled_ns"] is None
    assert (row["vm_pid"], row["vcpu"], row["tid"]) == (100, 0, 101)
    assert culprits(report, 101) == {"task700": 7, "idle CPU": 1}
    assert (row["wakeups"], row["wakeup_max_ns"]) == (2, 7 * MS)
    assert row["wakeup_p50_ns"] == pytest.approx(MS, rel=0.02)
    assert (row["halts"], row["wakeups_saved"], row["poll_wasted_ns"]) == (2, 1, 2 * MS)
    assert parts(report["vms"][0]) == EVERY_PART and not report["warnings"]


@pytest.mark.parametrize("event, changes", [
    ("sched_waking", dict(blocked=5, idle=23, steal=0)),
    ("kvm_userspace_exit", dict(kvm=12, vmm=0)),
    ("kvm_vcpu_wakeup", dict(kvm=4, poll=11)),
])
def test_a_missing_event_is_named(tmp_path, event, changes):
    report = every_part(without=[event]).report(tmp_path)
    assert report["by_tid"][101] == {k: v for k, v in {**EVERY_PART, **changes}.items() if v}
    assert event in report["warnings"][0]


def test_without_switches_there_is_no_budget(tmp_path):
    path = every_part(without=["sched_switch"]).save(tmp_path)
    assert "vcpu record" in kvmscope("vcpu", "report", "-i", path, status=1).stderr


def test_time_range_and_intervals(tmp_path):
    assert every_part().report(tmp_path, "--time", "5.005,5.014")["by_tid"] == {
        101: dict(guest=6, kvm=2, vmm=1)}
    rows = every_part().report(tmp_path, "--interval", "30ms")["intervals"]
    assert [parts(row) for row in rows] == [
        dict(guest=18, kvm=2, vmm=4, blocked=4, steal=1, unknown=1),
        dict(guest=3, kvm=4, poll=7, idle=16), dict(guest=1, kvm=2, steal=7)]
    assert [row["end_ns"] - row["start_ns"] for row in rows] == [30 * MS, 30 * MS, 10 * MS]
    assert "longer --interval" in kvmscope("vcpu", "report", "-i", tmp_path / "test.data",
                                           "--interval", "1ns", status=1).stderr


def test_a_halt_that_no_exit_reason_shows(tmp_path):
    rec = Schedule()
    rec.enter(0, 101)
    rec.leave(1, 101)
    rec.switch(4, 101, 0, sleeps=True)
    rec.wake(10, 101)
    rec.switch(10, 0, 101)
    rec.end_halt(11, 101, began=2, slept=True)
    assert rec.report(tmp_path)["by_tid"][101] == dict(guest=1, kvm=2, poll=2, idle=6)


def preempted(**options):
    rec = Schedule(**options)
    rec.enter(0, 101)
    rec.leave(10, 101)
    rec.switch(10, 101, 700)
    return rec


def test_culprits_follow_a_migration(tmp_path):
    rec = preempted()
    rec.switch(12, 700, 800)
    rec.migrate(15, 101, 1)
    rec.switch(19, 900, 101, cpu=1)
    assert culprits(rec.report(tmp_path), 101) == {"task900": 4, "task800": 3, "task700": 2}


def test_a_woken_vcpu_waits_where_it_then_runs(tmp_path):
    rec = Schedule(without=["sched_migrate_task"])
    rec.enter(0, 101)
    rec.leave(1, 101, halt=True)
    rec.switch(1, 101, 700, sleeps=True)
    rec.wake(5, 101, target=0)
    rec.switch(8, 900, 101, cpu=1)
    assert culprits(rec.report(tmp_path), 101) == {"task900": 3}


def test_a_wake_up_that_overtakes_the_sleep(tmp_path):
    rec = Schedule()
    rec.enter(0, 101)
    rec.leave(1, 101)
    rec.wake(2, 101)
    rec.switch(3, 101, 700, sleeps=True)
    rec.switch(9, 700, 101)
    assert rec.report(tmp_path)["by_tid"][101] == dict(guest=1, kvm=2, steal=6)


def test_a_wait_behind_thousands_of_tasks_finds_the_late_big_one(tmp_path):
    rec, prev = preempted(), 700
    for turn in range(3000):
        task = 800 if turn >= 2000 and turn % 2 else 1000 + turn
        rec.switch(11 + turn, prev, task)
        prev = task
    rec.switch(3011, prev, 101)
    found = culprits(rec.report(tmp_path), 101)
    assert found["task800"] == 500 and sum(found.values()) == 3001 and len(found) <= 33


def test_the_wait_before_a_thread_shows_itself_as_a_vcpu(tmp_path):
    rec = Schedule()
    rec.switch(0, 101, 700)
    rec.switch(6, 700, 101)
    rec.enter(7, 101)
    assert culprits(rec.report(tmp_path), 101) == {"task700": 6}


def test_wall_time_is_a_threads_own_life(tmp_path):
    rec = Schedule()
    rec.tick(0)
    for born in (10, 30):
        rec.fork(100, 101, 100, rec.ns(born))
        rec.wake(born, 101)
        rec.switch(born + 1, 0, 101)
        rec.enter(born + 3, 101)
        rec.leave(born + 7, 101)
        rec.end_thread(born + 8, 101)
        rec.switch(born + 9, 101, 0, sleeps=True)
    rec.tick(50)
    assert [parts(row) for row in rec.report(tmp_path)["vcpus"]] == [
        dict(steal=1, vmm=2, guest=4, kvm=1)] * 2


def test_an_exit_at_the_time_of_its_threads_end_starts_no_new_vcpu(tmp_path):
    rec = Schedule()
    rec.enter(0, 101)
    rec.end_thread(5, 101)
    rec.leave(5, 101)
    rec.to_vmm(5, 101)
    rec.switch(6, 101, 0, sleeps=True)
    rec.tick(50)
    assert [parts(row) for row in rec.report(tmp_path)["vcpus"]] == [dict(guest=5)]


def test_a_gap_is_unknown_but_for_those_that_run_elsewhere(tmp_path):
    rec = preempted()
    rec.enter(10, 201, cpu=1)
    rec.switch(12, 700, 800)
    rec.lost(50, rec.ns(40))
    rec.leave(40, 101)
    rec.enter(41, 101)
    report = rec.report(tmp_path)
    assert report["by_tid"] == {101: dict(guest=10, steal=2, unknown=28, kvm=1),
                                201: dict(unknown=10, guest=31)}
    assert report["lost_events"] == 50


def test_a_vcpu_that_moves_before_its_gap_is_reported(tmp_path):
    rec = Schedule()
    rec.enter(0, 101)
    rec.leave(20, 101, cpu=1)
    rec.enter(21, 101, cpu=1)
    assert rec.report(tmp_path)["by_tid"][101] == dict(unknown=20, kvm=1)


def test_one_process_recorded_alone_is_warned_of(tmp_path):
    rec = Schedule()
    for at in range(0, 50, 10):
        rec.enter(at, 101)
        rec.leave(at + 4, 101)
        rec.switch(at + 4, 101, 700)
    report = rec.report(tmp_path)
    assert report["by_tid"][101] == dict(guest=20, steal=24) and "-a" in report["warnings"][0]


def under_quota(tids):
    rec = Schedule()
    rec.chunk(SETUP, "II", 1, 0)
    for tid in tids:
        rec.chunk(QUOTA, "iI", tid, 7)
    return rec


@pytest.mark.parametrize("other, reading, expected", [
    (0, 50, dict(throttled=60)), (700, 45, dict(throttled=45, steal=15)), (700, 0, dict(steal=60))])
def test_throttling_is_no_steal(tmp_path, other, reading, expected):
    rec = under_quota([101])
    rec.enter(0, 101)
    rec.chunk(THROTTLE, "IQQ", 7, rec.ns(100), reading * MS, at=0)
    rec.leave(40, 101)
    rec.switch(40, 101, other)
    rec.switch(100, other, 101)
    report = rec.report(tmp_path)
    assert report["by_tid"][101] == dict(guest=40, **expected)
    assert sum(culprits(report, 101).values()) == expected.get("steal", 0)


def test_one_throttled_queue_holds_back_all_its_vcpus(tmp_path):
    rec = under_quota([101, 102])
    rec.enter(0, 101)
    rec.chunk(THROTTLE, "IQQ", 7, rec.ns(100), 50 * MS, at=0)
    rec.leave(20, 101)
    rec.switch(20, 101, 102)
    rec.enter(20, 102)
    rec.leave(50, 102)
    rec.switch(50, 102, 700)
    rec.switch(100, 700, 101)
    report = rec.report(tmp_path)
    assert report["by_tid"] == {101: dict(guest=20, steal=30, throttled=50),
                                102: dict(unknown=20, guest=30, throttled=50)}


def test_sleepers_and_the_recorders_choice(tmp_path):
    rec = Schedule()
    rec.chunk(SETUP, "IIi", 1, 1, 100)
    for tid, halted in [(101, 1), (102, 0), (103, 1), (201, 1)]:
        rec.chunk(ASLEEP, "iiB", tid // 100 * 100, tid, halted)
    rec.tick(0)
    rec.enter(4, 103)
    rec.tick(10)
    assert rec.report(tmp_path)["by_tid"] == {
        101: dict(idle=10), 102: dict(blocked=10), 103: dict(unknown=4, guest=6)}
    assert list(rec.report(tmp_path, "-p", "200")["by_tid"]) == [201]
    assert "(pid 200)" in rec.report(tmp_path, "--vm", "none")["warnings"][0]


def taking_turns(rival):
    rec = Schedule()
    rec.comm(100, 100, "vmm")
    rec.names[700] = "hog\x1b[2J"
    rec.switch(0, 0, 101)
    for at in range(0, 200, 20):
        for start, tid, to in [(at, 101, rival), (at + 10, rival, 101)]:
            if tid % 100:
                rec.enter(start, tid)
                rec.leave(start + 10, tid)
            rec.switch(start + 10, tid, to)
    rec.switch(200, 0, 900, cpu=2)
    return rec


@pytest.mark.parametrize("rival, finding", [
    (102, "vmm:100 vCPU 0 and vmm:100 vCPU 1 share CPU 0, and wait 50% and 45% of the time, "
          "while CPU 2 is 100% idle."),
    (700, "vmm:100 vCPU 0 waits 50% of the time, mostly behind the host task hog\x1b[2J "
          "(thread 700) on CPU 0, while CPU 2 is 100% idle."),
    (0, "vmm:100 vCPU 0 waits 50% of the time, mostly for a CPU that is idle, as happens under "
        "a CPU quota."),
])
def test_findings_name_the_culprit(tmp_path, rival, finding):
    assert taking_turns(rival).report(tmp_path)["findings"] == [finding]
    text = kvmscope("vcpu", "report", "-i", tmp_path / "test.data").stdout
    assert "[GGGGGGGGGGSSSSSSSSSS]" in text and "\x1b" not in text
    assert text.endswith(finding.replace("\x1b", "\\x1b") + "\n")


@pytest.mark.parametrize("rivals, names, blamed", [
    ([102, 103, 104], "abc", ", mostly behind other threads of its own VM"),
    ([201, 202, 203], "abc", ", mostly behind the VM vm:200"),
    ([701, 702, 703], "abc", ", mostly behind threads of the host process 700, such as a"),
    ([700, 800, 900], "aab", ", mostly behind host tasks named a"),
    ([700, 800, 900], "abc", " behind several tasks, with 33% of that due to a"),
])
def test_findings_name_culprits_that_belong_together(tmp_path, rivals, names, blamed):
    rec = Schedule()
    rec.names.update(zip(rivals, names))
    rec.enter(0, 209, cpu=1)
    rec.enter(0, 101)
    rec.leave(25, 101)
    for turn, (prev, to) in enumerate(zip([101, *rivals], [*rivals, 101]), 1):
        rec.switch(25 * turn, prev, to)
    assert rec.report(tmp_path)["findings"] == [f"vm:100 vCPU 0 waits 75% of the time{blamed}."]


def test_a_vmms_other_thread_is_named_with_its_vm(tmp_path):
    rec = preempted()
    rec.enter(10, 201, cpu=1)
    rec.switch(10, 700, 205)
    rec.switch(15, 205, 101)
    [theft] = rec.report(tmp_path)["steal"]
    assert (theft["culprit"], theft["culprit_vm"], theft["culprit_vcpu"]) == (
        "task205 of vm:200", "vm:200", None)


@pytest.mark.parametrize("guest_ms, findings", [(9.5, []), (2, [
    "vm:100 spends 72% of its time on exits, above all for the HPET."])])
def test_findings_name_a_device_or_say_nothing(tmp_path, guest_ms, findings):
    """One of the ten exits is for the APIC, which is part of any work."""
    rec = Schedule()
    for at in range(0, 100, 10):
        rec.enter(at, 101)
        rec.leave(at + guest_ms, 101)
        rec.mmio(at + guest_ms, 101, 0xfed000f0 if at % 40 else 0xfee00000 + at * 4096)
        rec.to_vmm(at + guest_ms + 0.2, 101)
    rec.enter(100, 101)
    assert rec.report(tmp_path)["findings"] == findings


@pytest.mark.parametrize("seed", range(12))
def test_parts_sum_to_wall_time_whatever_the_events(tmp_path, seed):
    """Events at random, so most of them contradict the one before, and some run backwards."""
    dice = random.Random(seed)
    rec = under_quota([101, 102]) if seed % 2 else Schedule(without=["sched_migrate_task"])
    vcpus, at = [101, 102, 201, 202], 0
    rec.tick(at)
    for tid in vcpus:
        rec.enter(at, tid)
    for _ in range(1500):
        at += dice.choice([0, dice.randrange(1000) / 1000, dice.randrange(1000) / 100])
        tid, cpu = dice.choice(vcpus), dice.randrange(1 + seed % 3)
        prev, to = dice.choices(vcpus + [0, 700], k=2)
        dice.choices([
            lambda: rec.enter(at, tid, cpu),
            lambda: rec.leave(at, tid, cpu, halt=dice.random() < 0.4),
            lambda: rec.switch(at, prev, to, cpu, sleeps=dice.random() < 0.5),
            lambda: rec.wake(at, tid, cpu),
            lambda: rec.migrate(at, tid, cpu),
            lambda: rec.to_vmm(at, tid, cpu),
            lambda: rec.end_halt(at, tid, at - dice.randrange(9000) / 100, dice.randrange(2), cpu),
            lambda: rec.chunk(THROTTLE, "IQQ", 7, rec.ns(at + 50), dice.randrange(50 * MS), at=at),
            lambda: rec.lost(1, rec.ns(at), dice.choice([cpu, 2**32 - 1])),
            lambda: rec.enter(max(at - 30, 0), tid, cpu),
            rec.round,
        ], weights=[9, 9, 14, 6, 2, 3, 4, 1, 1, 1, 1])[0]()
    rec.tick(at)

    report = rec.report(tmp_path, "--interval", "70ms")
    assert [summed_ns(row) for row in report["vcpus"]] == [rec.ns(at) - rec.ns(0)] * len(vcpus)
    for row in report["vcpus"]:
        course = [step for step in report["intervals"] if step["tid"] == row["tid"]]
        assert all(summed_ns(step) == step["end_ns"] - step["start_ns"] for step in course)
        for key in (f"{part}_ns" for part in PARTS):
            assert sum(step[key] or 0 for step in course) == (row[key] or 0)
        assert row["steal_ns"] == sum(theft["time_ns"] for theft in report["steal"]
                                      if theft["victim_tid"] == row["tid"])


@needs_shared
def test_perfs_recording_of_two_vcpus_on_one_cpu():
    folder = SHARED / "svm-6.12"
    expected = json.loads((folder / "expected.json").read_text())["sched.data"]["vcpus"]
    report = as_json("vcpu", "report", "-i", folder / "sched.data")
    assert {str(row["tid"]) for row in report["vcpus"]} == set(expected)
    for row in report["vcpus"]:
        assert row["guest_ns"] == expected[str(row["tid"])]["guest_ns"]
        assert row["steal_ns"] >= expected[str(row["tid"])]["preempted_ns"]
    assert {(row["victim_tid"], row["culprit_tid"]) for row in report["steal"][:2]} == {
        (510, 511), (511, 510)}
    assert "share CPU 2" in report["findings"][0]
