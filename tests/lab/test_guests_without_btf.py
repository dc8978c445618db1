"""Programs, cgroups and sleeping tasks in kernels whose struct offsets have to be worked out."""
import json
import os
import re

import pytest

from support.guest_tasks import read_listing
from support.lab import ARCH, Lab
from support.stock import StockGuest, assert_named, assert_whole_and_true, in_user_code
from support.tool import samples_by

KINDS = os.environ.get("KVMSCOPE_LAB_WITHOUT_BTF",
                       "fp-modules,orc-modules,fp-bare,orc-bare").split(",")

pytestmark = [pytest.mark.slow, pytest.mark.kernels, pytest.mark.host(guests=KINDS),
              pytest.mark.skipif(ARCH != "x86_64", reason="the lab builds these for x86-64")]


@pytest.fixture(scope="module", params=KINDS)
def guest(host, request):
    lab = Lab(host)
    lab.run(f"start-guest plain --kernel {request.param} --programs; wait-guest plain",
            timeout_s=600)
    try:
        yield StockGuest(lab, "plain")
    finally:
        lab.run("stop-guest plain")


def tasks_in(stats):
    return {int(tid): (comm, state)
            for tid, comm, state in re.findall(r"^(\d+) \((.*)\) (\S) ", stats, re.M)}


def test_ps_equals_the_guest_s_proc(guest):
    stats = "cat /proc/[0-9]*/task/*/stat 2>/dev/null || true"
    sleeper = int(guest.run("sleep 9999 & echo $!; sleep 1"))
    before = tasks_in(guest.run(stats))
    printed = guest.lab.run("kvmscope ps --vm plain --stacks --json").stdout
    listed = read_listing(json.loads(printed))
    after = tasks_in(guest.run(stats))
    # A worker that serves the shared folder changes its name and state with each command.
    steady = {tid: task for tid, task in before.items()
              if after.get(tid) == task and not re.match(r"kworker/u?\d+:\d+[-+]", task[0])}
    assert len(steady) > 12
    assert {tid: listed[tid].comm for tid in steady} == {
        tid: comm for tid, (comm, _) in steady.items()}
    assert [listed[tid].state for tid in (1, 2, 3, sleeper)] == [
        steady[tid][1] for tid in (1, 2, 3, sleeper)]
    frames = re.findall(r"\] ([^+\s]+)\+", guest.run(f"cat /proc/{sleeper}/stack"))
    assert frames and listed[sleeper].stack[-len(frames):] == frames


def test_a_stripped_program_has_names_stacks_and_its_cgroup(guest):
    guest.load("redis")
    samples = in_user_code(guest.samples(100, ["redis-server"]), "redis-server")
    guest.load()
    assert_named(samples)
    assert_whole_and_true(samples)
    counts = samples_by(("guest_comm", "guest_cgroup"), "-i", guest.recordings[-1], "--no-children",
                        "--sort", "guest-comm,guest-cgroup")
    assert {cgroup for comm, cgroup in counts if comm == "redis-server"} == {"/load/redis"}
