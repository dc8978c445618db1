"""Faults by cause, balloons and migrations, on recordings whose true values are known."""
import lzma

import pytest

from support.memory import MIB, faults_of, memory_report
from support.memory_scene import (ADVICE, BEGINS, CPUS, ENDS, IS_ON, KWORKER, PAGE, READ,
                                  RINGS_READ, SIZES, THREAD, Scene, migrate)
from support.scheduling import ASLEEP, MS, VM, Schedule
from support.tool import FIXTURES, as_json, kvmscope
from support.why import answer_from


def costs(report):
    return {cause: (sums["count"], sums["time_ns"] / MS)
            for cause, sums in faults_of(report).items()}


@pytest.mark.parametrize("cpu", CPUS)
def test_the_slowest_faults_are_the_major_ones(tmp_path, cpu):
    scene = Scene(cpu)
    scene.faults(1, 10, 0.125)
    scene.faults(10, 5, 4)
    scene.faults(50, 20, 0.5)
    scene.faults(80, 3, 0.25, protected=True)
    scene.reading(99, minor=20, major=5, grown=25 * PAGE, swapped=MIB, swap_ins=5, cgroup=b"/vms")
    report, answer = scene.judge(tmp_path, 100)
    assert costs(report) == {"swap-in": (5, 20), "first-touch": (20, 10), "remap": (10, 1.25),
                             "dirty-logging": (3, 0.75)}
    assert answer.kinds[:2] == ["host-swap", "first-touch"]
    assert (answer.causes[0]["subject"], answer.causes[0]["share"]) == ("/vms", 0.2)
    sizes, = report["vms"]
    assert (sizes["huge_page_bytes"], sizes["swapped_bytes"]) == (64 * MIB, MIB)


@pytest.mark.parametrize("counters, cause, first", [
    (dict(minor=20, numa=500), "numa-balancing", None),
    (dict(minor=20, numa=500, grown=20 * PAGE), "first-touch", "first-touch"),
    (dict(major=20, swap_ins=500), "file", "first-touch"),
    (dict(major=20, swapped=MIB), "file", "first-touch"),
    (dict(major=20, swap_ins=20, shared=200 * MIB), "swap-in", "host-swap"),
])
def test_the_hosts_counters_give_the_cause(tmp_path, counters, cause, first):
    scene = Scene()
    scene.faults(1, 20, 1)
    scene.reading(99, **counters)
    report, answer = scene.judge(tmp_path, 100)
    assert costs(report) == {cause: (20, 20)}
    assert [kind for kind in answer.kinds if kind != "exits"] == [first] * bool(first)


def test_a_fault_that_ends_after_the_reading_that_counts_it(tmp_path):
    scene = Scene()
    scene.begin_fault(10)
    scene.reading(11, minor=1, grown=PAGE)
    scene.enter(12, 101)
    scene.reading(99, minor=1, grown=PAGE)
    assert costs(scene.judge(tmp_path, 100)[0]) == {"first-touch": (1, 2)}


def test_a_write_to_the_zero_page_is_no_dirty_logging(tmp_path):
    scene = Scene()
    for at, protected in (10, False), (12, True), (14, False):
        scene.begin_fault(at, protected, gpa=0x5000)
        scene.enter(at + 1, 101)
    scene.reading(99, minor=2, grown=PAGE)
    assert costs(scene.judge(tmp_path, 100)[0]) == {"first-touch": (2, 3)}


def test_an_access_to_a_device_is_no_fault(tmp_path):
    scene = Scene()
    scene.begin_fault(10)
    scene.mmio(10, 101, 0xfed00000)
    scene.sleep(11, 20)
    scene.enter(21, 101)
    assert not scene.judge(tmp_path, 100)[0]["faults"]
    assert scene.report(tmp_path)["vcpus"][0]["blocked_memory_ns"] == 0


def test_a_halt_in_an_asynchronous_fault_is_blocked(tmp_path):
    scene = Scene()
    scene.async_fault(10, 52)
    scene.halt(60, 90)
    scene.enter(90, 101)
    scene.reading(99, swapped=MIB, swap_ins=1)
    report, answer = scene.judge(tmp_path, 100)
    assert costs(report) == {"swap-in": (1, 41)}
    assert answer.kinds == ["host-swap"]
    budget = scene.report(tmp_path, "--interval", "50ms")
    assert budget["by_tid"][101] == {"guest": 29, "kvm": 1, "blocked": 40, "idle": 30}
    assert {budget[table][0]["blocked_memory_ns"] for table in ("vcpus", "vms")} == {40 * MS}
    assert [row["blocked_memory_ns"] / MS for row in budget["intervals"]] == [38, 2]


@pytest.mark.parametrize("token, at", [(0xffffffff, 20), (None, 11_000)])
def test_a_reset_drops_the_outstanding_faults(tmp_path, token, at):
    scene = Scene()
    for start in 10, 12:
        scene.begin_fault(start)
        scene.emit("kvm_async_pf_not_present", start, 101, 0, {"token": start})
        scene.enter(start + 1, 101)
    scene.leave(at, 101)
    if token:
        scene.emit("kvm_async_pf_ready", at, 101, 0, {"token": token})
    scene.enter(at, 101)
    scene.halt(at + 1, at + 51)
    assert scene.report(tmp_path)["by_tid"][101]["idle"] == 50


def test_without_kvms_events_the_kworker_shows_the_fault(tmp_path):
    scene = Scene(counters=False, async_events=False)
    scene.switch(1, KWORKER, 0, cpu=1, sleeps=True)
    scene.begin_fault(10)
    scene.emit("sched_waking", 10, 101, 0, {"pid": KWORKER, "target_cpu": 1})
    scene.switch(10, 0, KWORKER, cpu=1)
    scene.enter(11, 101)
    scene.emit("sched_switch", 11, KWORKER, 1, {"prev_pid": KWORKER, "prev_state": 2})
    scene.leave(12, 101, halt=True)
    scene.switch(12, 101, 0, sleeps=True)
    scene.switch(60, 0, KWORKER, cpu=1)
    scene.emit("sched_switch", 62, KWORKER, 1, {"prev_pid": KWORKER, "prev_state": 0x80})
    scene.resume(70)
    _, answer = scene.judge(tmp_path, 100)
    assert scene.report(tmp_path)["by_tid"][101] == {
        "guest": 41, "kvm": 1, "blocked": 50, "idle": 8}
    assert answer.kinds == ["host-swap"]
    assert {"first-touch", "balloon", "guest-memory"} <= answer.unchecked.keys()


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("ending", ["exits", "sleeps"])
def test_a_migration(tmp_path, cpu, ending):
    scene = Scene(cpu)
    migrate(scene)
    if ending == "exits":
        scene.end_thread(250, THREAD)
    else:
        scene.switch(250, THREAD, 0, sleeps=True)
    report, answer = scene.judge(tmp_path, 2000)
    source, = report["migrations"]
    assert [source[key] for key in ("role", "state", "rounds", "log_reads", "faults")] == [
        "source", "sent", 4, 4, 40]
    assert [source[key] for key in ("start_ns", "stop_start_ns", "end_ns")] == [
        scene.ns(10), scene.ns(200), scene.ns(250)]
    assert (source["stop_ns"], source["throttled_ns"]) == (50 * MS, 40 * MS)
    assert [(row["duration_ns"] / MS, row["faults"], row["throttled_ns"] / MS)
            for row in report["rounds"]] == [(90, 30, 0), (50, 10, 0), (55, 0, 40), (45, 0, 0)]
    assert answer.kinds == ["migration"]
    assert answer.causes[0]["share"] == pytest.approx((40 + 40 + 50) / 250)


def test_the_destination_is_told_from_the_source(tmp_path):
    scene = Scene()
    scene.vm(200, "web")
    scene.records.insert(0, scene.records.pop())
    scene.chunk(ASLEEP, "iiB", 200, 201, False)
    scene.records.insert(1, scene.records.pop())
    scene.reading(1, pid=200)
    migrate(scene)
    scene.reading(240, pid=200, grown=64 * MIB)
    scene.end_thread(250, THREAD)
    scene.resume(260, 201)
    report, answer = scene.judge(tmp_path, 300)
    assert [(row["vm_pid"], row["role"], row["source_pid"]) for row in report["migrations"]] == [
        (100, "source", None), (200, "destination", 100)]
    assert {vm["vm_pid"]: [(cause["cause"], cause["subject"]) for cause in vm["causes"]]
            for vm in answer.vms} == {100: [("migration", "source")],
                                      200: [("migration", "destination")]}
    assert answer.vms[0]["causes"][0]["share"] == pytest.approx(260 / 300)


def test_a_running_vm_that_grows_is_no_destination(tmp_path):
    scene = Scene()
    for step in range(1, 6):
        scene.reading(step * 10, grown=step * 64 * MIB)
    assert not scene.judge(tmp_path, 100)[0]["migrations"]


def test_a_migration_that_began_earlier_and_is_cancelled(tmp_path):
    scene = Scene()
    scene.log(None, IS_ON, tid=0)
    scene.log(20, READ)
    scene.faults(30, 2, 1, protected=True)
    scene.log(50, ENDS)
    report, answer = scene.judge(tmp_path, 100)
    source, = report["migrations"]
    assert [source[key] for key in ("state", "start_ns", "end_ns", "rounds", "stop_ns")] == [
        "cancelled", None, scene.ns(50), 2, None]
    assert answer.kinds == ["migration"]


def test_a_log_that_only_ends_is_not_called_cancelled(tmp_path):
    scene = Scene()
    scene.log(None, IS_ON, tid=0)
    scene.faults(30, 2, 1, protected=True)
    scene.log(50, ENDS)
    report, answer = scene.judge(tmp_path, 100)
    assert report["migrations"][0]["state"] == "ended"
    assert "cancelled" not in answer.first("migration")["advice"]


def test_no_fault_falls_in_the_final_stop(tmp_path):
    scene = Scene()
    scene.log(10, BEGINS)
    scene.faults(600, 5, 1)
    scene.interrupt(700)
    scene.log(705, READ)
    scene.reading(720)
    scene.end_thread(750, THREAD)
    assert [row["faults"] for row in scene.judge(tmp_path, 800)[0]["rounds"]] == [5, 0]


def test_a_source_that_was_stopped_earlier_is_not_to_be_resumed(tmp_path):
    scene = Scene()
    scene.log(None, IS_ON, tid=0)
    scene.to_vmm(0.1, 101)
    scene.switch(0.2, 101, 0, sleeps=True)
    _, answer = scene.judge(tmp_path, 1000)
    assert answer.kinds == ["migration"] and "Do not resume" in answer.causes[0]["advice"]


def test_only_the_migrations_own_thread_ends_a_round_of_dirty_rings(tmp_path):
    scene = Scene()
    scene.log(10, BEGINS)
    for at, tid in (600, 101), (700, THREAD + 1), (800, THREAD):
        scene.log(at, RINGS_READ, tid)
    report, _ = scene.judge(tmp_path, 1000)
    assert [row["duration_ns"] / MS for row in report["rounds"]] == [790, 200]


@pytest.mark.parametrize("vmm", [b"qemu", b"firecracker"])
def test_a_log_that_is_not_read_and_costs_little(tmp_path, vmm):
    scene = Scene()
    scene.chunk(VM, "iIQ4s12s", 100, 0, 1, b"web", vmm)
    scene.log(None, IS_ON, tid=0)
    scene.faults(30, 2, 1, protected=True)
    report, answer = scene.judge(tmp_path, 100)
    assert report["migrations"][0]["state"] == "logging"
    assert ("migration" in answer.kinds) == (vmm == b"qemu")


@pytest.mark.parametrize("watches_slots", [True, False])
def test_protected_faults_stand_for_a_migration_that_could_not_be_seen(tmp_path, watches_slots):
    scene = Scene(watches_slots=watches_slots)
    scene.faults(1, 30, 1, protected=True)
    scene.reading(99)
    _, answer = scene.judge(tmp_path, 100)
    assert ("migration" in answer.kinds) != watches_slots
    assert answer.unchecked.get("balloon") == (None if watches_slots else "no BPF")


@pytest.mark.parametrize("by", ["host", "guest"])
def test_a_balloon_takes_the_exits_of_the_time_in_which_it_moves(tmp_path, by):
    scene = Scene()
    scene.faults(1, 2, 1)
    scene.reading(100, minor=2, grown=2 * PAGE)
    scene.pressure(100, 0)
    scene.faults(110, 30, 1)
    if by == "host":
        scene.chunk(ADVICE, "i3Q", 100, 40 * MIB, 0, 0, at=199)
    scene.reading(199, minor=32, grown=32 * PAGE)
    scene.pressure(199, 0, inflated=40 * MIB * (by == "guest"))
    report, answer = scene.judge(tmp_path, 200)
    balloon, = report["balloons"]
    assert (balloon["inflated_bytes"], balloon["counted_by"]) == (40 * MIB, by)
    assert answer.first("balloon")["share"] == 0.15 and "first-touch" not in answer.kinds


def test_free_page_reporting_is_no_balloon(tmp_path):
    scene = Scene()
    scene.chunk(ADVICE, "i3Q", 100, 0, 0, 400 * MIB, at=99)
    scene.reading(99)
    report, answer = scene.judge(tmp_path, 100)
    assert report["balloons"][0]["discarded_bytes"] == 400 * MIB and "balloon" not in answer.kinds


@pytest.mark.parametrize("stalled_ms, scanned, share, is_unchecked", [
    (60, 900, 0.6, False), (2, 900, None, False), (None, 900, None, True), (None, 0, None, False)])
def test_a_guests_own_pressure(tmp_path, stalled_ms, scanned, share, is_unchecked):
    scene = Scene()
    scene.pressure(99, stalled_ms, scanned)
    report, answer = scene.judge(tmp_path, 100)
    assert report["guests"][0]["scanned_pages"] == scanned
    assert {row["cause"]: row["share"] for row in answer.causes}.get("guest-memory") == share
    assert ("guest-memory" in answer.unchecked) == is_unchecked


def test_a_span_of_time(tmp_path):
    scene = Scene()
    for step in range(3):
        scene.faults(100 * step + 1, 10, 1)
        scene.reading(100 * step + 99, minor=10 * (step + 1), grown=10 * (step + 1) * PAGE)
    report, _ = scene.judge(tmp_path, 300, "--time", "5.1,5.2")
    assert costs(report) == {"first-touch": (10, 10)}
    sizes, = report["vms"]
    assert sizes["resident_bytes"] - sizes["start_resident_bytes"] == 10 * PAGE


def test_a_chunk_that_is_cut_short(tmp_path):
    scene = Scene()
    scene.chunk(SIZES, "i", 100, at=5)
    scene.tick(100)
    assert "malformed" in as_json("memory", "report", "-i", scene.save(tmp_path))["warnings"][0]


def test_a_recording_without_the_schedulers_events(tmp_path):
    scene = Schedule(without=["sched_switch"])
    scene.enter(0, 101)
    failed = kvmscope("memory", "report", "-i", scene.save(tmp_path), status=1)
    assert "vcpu record" in failed.stderr


def from_the_lab(folder, name):
    path = folder / f"{name}.data"
    path.write_bytes(lzma.decompress((FIXTURES / f"{name}.data.xz").read_bytes()))
    return path


def test_a_real_guest_that_the_host_swaps_to_a_slow_device(tmp_path):
    path = from_the_lab(tmp_path, "slow-swap")
    assert answer_from(path, "app").first("host-swap")["share"] == pytest.approx(0.6, abs=0.05)
    vcpu, = as_json("vcpu", "report", "-i", path)["vcpus"]
    assert vcpu["idle_ns"] < 0.01 * vcpu["wall_ns"]
    waits = sum(row["waiting_ns"] for row in memory_report(path)["faults"])
    assert waits == vcpu["blocked_memory_ns"] > 0.3 * vcpu["wall_ns"]


def test_a_real_migration_that_qemu_throttles_by_half(tmp_path):
    cause = answer_from(from_the_lab(tmp_path, "throttled-migration"), "tiny").first("migration")
    assert cause["share"] == pytest.approx(0.5, abs=0.05) and "throttles" in cause["evidence"]
