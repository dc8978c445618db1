"""The time of a VMM's other threads, and the cause `backend`."""
import lzma

import pytest

from support.scheduling import MS, QUOTA, SETUP, THROTTLE
from support.tool import FIXTURES, as_json, kvmscope
from support.wakes import Wakes

VMM_THREAD = 56
VCPU, IOTHREAD, HOG = 101, 105, 700
PARTS = ["running", "sleeping", "blocked", "steal", "throttled", "unknown"]


def scene(name="IO io0", tid=IOTHREAD, by_perf=False):
    """The vCPU runs on CPU 0 throughout."""
    rec = Wakes()
    if not by_perf:
        rec.chunk(SETUP, "II", 1, 0)
    rec.vm(100, "web")
    rec.comm(tid // 100 * 100, tid, name)
    rec.names.update({tid: name, HOG: "sha1sum"})
    rec.enter(0, VCPU)
    return rec


def end(rec, at=100):
    rec.leave(at, VCPU)
    return rec


def threads(report):
    return {row["tid"]: {part: row[f"{part}_ns"] / MS for part in PARTS if row[f"{part}_ns"]}
            for row in report["threads"]}


def serve(rec, woken, starts, ends, tid=IOTHREAD, behind=HOG):
    rec.wakeup(woken, tid, 1)
    rec.switch(starts, behind, tid, cpu=1)
    rec.msi(ends, tid)
    rec.switch(ends, tid, behind, cpu=1, sleeps=True)


def causes(rec, folder):
    vm, = as_json("why", "-i", rec.save(folder))["vms"]
    return [(cause["subject"], round(cause["share"], 2), cause["evidence"])
            for cause in vm["causes"] if cause["cause"] == "backend"]


def test_every_part_and_the_culprit(tmp_path):
    rec = scene()
    rec.wakeup(10, IOTHREAD, 1)
    rec.switch(30, HOG, IOTHREAD, cpu=1)
    rec.switch(35, IOTHREAD, HOG, cpu=1)
    rec.switch(45, HOG, IOTHREAD, cpu=1)
    rec.switch(50, IOTHREAD, HOG, cpu=1, sleeps=2)
    serve(rec, 57, 58, 60)
    report = end(rec).report(tmp_path)
    assert threads(report) == {IOTHREAD: dict(running=12, sleeping=50, blocked=7, steal=31)}
    row, = report["threads"]
    assert [row[key] for key in ("vm", "thread", "role", "wall_ns", "wakeups", "interrupts")] == [
        "web", "IO io0", "io", 100 * MS, 2, 1]
    assert [(row["victim"], row["culprit"], row["time_ns"]) for row in report["thread_steal"]] == [
        ("IO io0 of web", "sha1sum", 31 * MS)]
    assert report["steal"] == [] and report["by_tid"] == {VCPU: {"guest": 100}}


@pytest.mark.parametrize("state, on_its_cpu, part", [
    ("S", HOG, "sleeping"), ("D", HOG, "blocked"), ("R", HOG, "steal"), ("R", IOTHREAD, "running"),
    ("R", None, "unknown")])
def test_a_thread_with_no_event(tmp_path, state, on_its_cpu, part):
    rec = scene()
    rec.chunk(VMM_THREAD, "iiIB", 100, IOTHREAD, 1, ord(state), at=1)
    if on_its_cpu:
        rec.timer(50, on_its_cpu)
    assert threads(end(rec).report(tmp_path)) == {IOTHREAD: {part: 100}}


@pytest.mark.parametrize("by_perf, part", [(False, "running"), (True, "unknown")])
def test_the_time_before_the_first_switch(tmp_path, by_perf, part):
    rec = scene(by_perf=by_perf)
    rec.switch(40, IOTHREAD, 0, cpu=1, sleeps=True)
    assert threads(end(rec).report(tmp_path)) == {IOTHREAD: {part: 40, "sleeping": 60}}


def test_a_thread_that_ends(tmp_path):
    rec = scene()
    serve(rec, 10, 10, 20)
    rec.end_thread(30, IOTHREAD)
    rec.switch(31, IOTHREAD, 0, cpu=1, sleeps=True)
    assert threads(end(rec).report(tmp_path)) == {IOTHREAD: dict(running=10, sleeping=20)}


@pytest.mark.parametrize("name", ["vhost-100", "vhost-101"])
def test_vhost_as_a_kernel_thread(tmp_path, name):
    """It is named after whichever thread set it up."""
    rec = scene(name, 800)
    rec.switch(0, 800, HOG, cpu=1, sleeps=True)
    serve(rec, 10, 60, 70, tid=800)
    row, = end(rec).report(tmp_path)["threads"]
    assert (row["vm"], row["role"], row["steal_ns"]) == ("web", "vhost", 50 * MS)
    assert causes(rec, tmp_path)[0][:2] == (name, 0.5)


def test_a_quota_of_its_own(tmp_path):
    rec = scene()
    rec.chunk(QUOTA, "iI", IOTHREAD, 1)
    rec.chunk(THROTTLE, "IQQ9s", 1, rec.ns(100), 80 * MS, b"/web/io0", at=0)
    rec.switch(10, IOTHREAD, 0, cpu=1)
    rec.switch(90, 0, IOTHREAD, cpu=1)
    assert threads(end(rec).report(tmp_path)) == {IOTHREAD: dict(running=20, throttled=80)}
    (subject, share, evidence), = causes(rec, tmp_path)
    assert (subject, share) == ("IO io0", 0.8) and "of the cgroup /web/io0" in evidence


def test_other_vms_threads_are_not_shown_and_not_exported(tmp_path):
    rec = scene()
    rec.vm(773100, "neighbour")
    rec.names[773105] = "nb-io"
    rec.enter(0, 773101, cpu=2)
    serve(rec, 10, 60, 70, behind=773105)
    rec.nap(80, 90, VCPU, lambda rec, at: rec.waking(at, VCPU, 773105))
    assert list(threads(end(rec).report(tmp_path, "--vm", "web"))) == [IOTHREAD]
    page = kvmscope("export", "--format", "html", "--vm", "web", "-i", rec.save(tmp_path)).stdout
    assert "IO io0" in page
    assert [word for word in ("neighbour", "nb-io", "7731") if word in page] == []


def test_a_starved_thread_is_a_cause(tmp_path):
    rec = scene("qemu-kvm")
    serve(rec, 10, 80, 81)
    (subject, share, evidence), = causes(end(rec), tmp_path)
    assert (subject, share) == ("qemu-kvm", 0.7) and "mostly behind sha1sum on CPU 1" in evidence


def test_a_real_starved_iothread_explains_its_slow_disk(tmp_path):
    """By `why -o` in the lab: dd reads vdb, whose iothread is SCHED_IDLE beside sha1sum."""
    path = tmp_path / "starved.data"
    path.write_bytes(lzma.decompress((FIXTURES / "format-4-starved-iothread.xz").read_bytes()))
    cause, = as_json("why", "-i", path)["vms"][0]["causes"]
    assert (cause["cause"], cause["subject"]) == ("backend", "IO fast") and cause["share"] > 0.95
    assert "behind sha1sum on CPU 2" in cause["evidence"] and "disk vdb" in cause["evidence"]
    report = as_json("vcpu", "report", "-i", path)
    assert {row["role"] for row in report["threads"]} >= {"main", "io", "vhost"}
    assert {row["woken_by_unknown"] for row in report["vcpus"]} == {0}
    reader = report["vcpus"][0]
    assert reader["idle_io_ns"] > reader["idle_ns"] / 2


def test_a_saturated_thread_is_a_cause(tmp_path):
    rec = scene()
    serve(rec, 2, 2, 97)
    (subject, share, evidence), = causes(end(rec), tmp_path)
    assert (subject, share) == ("IO io0", 0.95) and "is saturated" in evidence


@pytest.mark.parametrize("guest_waits", [False, True])
def test_a_busy_thread_with_few_requests_is_a_cause_if_the_guest_waits(tmp_path, guest_waits):
    rec = scene()
    rec.ring(1, VCPU, 0xfe803000, IOTHREAD)
    rec.wakeup(1, IOTHREAD, 1)
    rec.switch(1, 0, IOTHREAD, cpu=1)
    if guest_waits:
        rec.nap(2, 900, VCPU, lambda rec, at: rec.msi(at, IOTHREAD))
    assert len(causes(end(rec, 1000), tmp_path)) == guest_waits


@pytest.mark.parametrize("name, waits, runs, behind, interrupts", [
    ("IO io0", 10, 50, HOG, True),           # it keeps up
    ("IO io0", 50, 10, 0, True),             # its CPU is slow to wake
    ("IO io0", 0, 95, HOG, False),           # it polls
    ("vnc_worker", 90, 5, HOG, False),       # the guest does not wait for it
    ("live_migration", 0, 95, HOG, True)])   # that is another cause
def test_what_is_no_cause(tmp_path, name, waits, runs, behind, interrupts):
    rec = scene(name)
    rec.wakeup(1, IOTHREAD, 1)
    rec.switch(1 + waits, behind, IOTHREAD, cpu=1)
    if interrupts:
        rec.msi(1 + waits, IOTHREAD)
    rec.switch(1 + waits + runs, IOTHREAD, behind, cpu=1, sleeps=True)
    assert causes(end(rec), tmp_path) == []
