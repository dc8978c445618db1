"""A finding is about the vCPU that suffers most, and names what it suffers from."""
import pytest

from support.scheduling import ASLEEP, MS, QUOTA, SETUP, THROTTLE, Schedule

SCOPE = "/machine.slice/web.scope"


def beside_idle_vcpus(count):
    """vCPU 0 of `web` is left to the test, and the others are halted throughout."""
    rec = Schedule()
    rec.vm(100, "web")
    rec.chunk(SETUP, "II", 1, 0)
    for tid in range(102, 102 + count):
        rec.chunk(ASLEEP, "iiB", 100, tid, 1)
    return rec


def throttled(cgroups, idle_vcpus=1):
    """It is throttled for 70 of each 100 ms, by each of these cgroups in turn."""
    rec = beside_idle_vcpus(idle_vcpus)
    rec.chunk(QUOTA, "iI", 101, 7)
    for at, cgroup in zip(range(0, 1000, 100), cgroups):
        rec.enter(at, 101)
        rec.chunk(THROTTLE, f"IQQ{len(cgroup) + bool(cgroup)}s", 7, rec.ns(at + 100), 70 * MS,
                  cgroup.encode(), at=at)
        rec.leave(at + 30, 101)
        rec.switch(at + 30, 101, 0)
        rec.switch(at + 100, 0, 101)
    return rec


@pytest.mark.parametrize("idle_vcpus, subject", [(0, "web"), (1, "web vCPU 0"), (31, "web vCPU 0")])
def test_the_throttled_vcpu_and_the_cgroup_with_the_quota(tmp_path, idle_vcpus, subject):
    report = throttled([f"{SCOPE}/vcpu0"], idle_vcpus).report(tmp_path)
    assert report["findings"] == [
        f"{subject} is throttled 70% of the time by the CPU quota of the cgroup {SCOPE}/vcpu0."]
    assert [row["quota_cgroup"] for row in report["vcpus"] if row["quota_cgroup"]] == [
        f"{SCOPE}/vcpu0"]


def test_of_nested_quotas_the_one_that_throttled_most(tmp_path):
    rec = throttled([SCOPE, SCOPE, f"{SCOPE}/vcpu0"])
    assert rec.report(tmp_path)["findings"][0].endswith(f"{SCOPE}.")
    assert rec.report(tmp_path, "--time", "5.2,")["findings"][0].endswith(f"{SCOPE}/vcpu0.")


def test_a_recording_that_names_no_cgroup_leads_to_the_threads_own(tmp_path):
    [finding] = throttled([""]).report(tmp_path)["findings"]
    assert finding.startswith("web vCPU 0 is throttled 70%") and "/proc/101/cgroup" in finding


def test_idle_vcpus_hide_no_blocked_one(tmp_path):
    rec = beside_idle_vcpus(7)
    rec.enter(0, 101)
    rec.leave(10, 101)
    rec.switch(10, 101, 0, sleeps=True)
    rec.tick(100)
    assert rec.report(tmp_path)["findings"][0].startswith("web vCPU 0 is blocked 90% of the time")


def test_idle_vcpus_hide_no_polling_one(tmp_path):
    rec = beside_idle_vcpus(7)
    rec.enter(0, 101)
    rec.leave(40, 101, halt=True)
    rec.end_halt(100, 101, began=40, slept=False)
    assert rec.report(tmp_path)["findings"][0].startswith(
        "web vCPU 0 spends 60% of its time on halt polling")


@pytest.mark.parametrize("idle_vcpus, subject", [(0, "web"), (7, "web vCPU 0")])
def test_a_doorbell_that_only_fast_mmio_tells_of(tmp_path, idle_vcpus, subject):
    rec = beside_idle_vcpus(idle_vcpus)
    for at in range(0, 100, 10):
        rec.enter(at, 101)
        rec.leave(at + 2, 101)
        rec.mmio(at + 2, 101, 0xfe003004, fast=True)
    rec.enter(100, 101)
    [finding] = rec.report(tmp_path)["findings"]
    assert finding.startswith(f"{subject} spends 80% of its time on exits")
    assert finding.endswith("above all for the device at 0xfe003000.")
