"""Recordings by BPF leave out the switches that bear on no VM, and say so in chunks."""
import re

import pytest

from support.scheduling import MS, SETUP, culprits
from support.tool import as_json
from support.wakes import Wakes

UNWATCHED, WATCHED, UNWATCHED_IDLE, FOLLOWED = 66, 67, 68, 69
VCPU, HOG, BYSTANDER = 101, 700, 800


def scene():
    rec = Wakes()
    rec.chunk(SETUP, "II", 1, 0)
    rec.vm(100, "web")
    rec.names[HOG] = "backup"
    rec.enter(0, VCPU)
    return rec


def test_a_wait_is_blamed_on_what_runs_when_the_watch_resumes(tmp_path):
    """The vCPU leaves CPU 1 before that has another event, and a tick saw someone else there."""
    rec = scene()
    rec.leave(1, VCPU, halt=True)
    rec.switch(1, VCPU, 0, sleeps=True)
    rec.chunk(UNWATCHED, "i", 1, at=2)
    rec.timer(5, BYSTANDER)
    rec.timer(5, BYSTANDER, ends=True)
    rec.chunk(WATCHED, "ii7s", 1, HOG, b"backup", at=10)
    rec.wakeup(10, VCPU, 1)
    rec.migrate(40, VCPU, 0)
    rec.switch(40, 0, VCPU)
    rec.enter(40, VCPU)
    assert culprits(rec.report(tmp_path), VCPU) == {"backup": 30}


@pytest.mark.parametrize("window, percent", [([], 80), (["--time", "5.05,5.2"], 90)])
def test_an_unwatched_cpu_is_idle_for_as_long_as_its_chunks_say(tmp_path, window, percent):
    """Neither a tick in the idle task nor a switch out of it may add to that."""
    rec = scene()
    rec.chunk(UNWATCHED, "i", 1, at=0)
    rec.leave(1, VCPU)
    rec.switch(1, VCPU, HOG)
    rec.timer(2, 0)
    rec.chunk(UNWATCHED_IDLE, "iQQ", 1, 50 * MS, 25 * MS, at=50)
    rec.chunk(UNWATCHED_IDLE, "iQQ", 1, 150 * MS, 135 * MS, at=200)
    rec.switch(200, 0, BYSTANDER, cpu=1)
    rec.switch(200, HOG, VCPU)
    rec.enter(200, VCPU)
    vm, = as_json("why", "-i", rec.save(tmp_path), *window)["vms"]
    assert re.search(rf"CPU 1 is {percent}% idle", str(vm["causes"]))


def test_a_new_vmm_s_earlier_events_are_not_trusted(tmp_path):
    """Its thread was seen to be preempted, and then ran and fell asleep unseen."""
    rec = scene()
    rec.comm(200, 200, "qemu")
    rec.switch(5, 200, HOG, cpu=1)
    rec.chunk(FOLLOWED, "i", 200, at=50)
    rec.vm(200, "late", at=50)
    rec.enter(55, 201, cpu=2)
    rec.wakeup(70, 200, 1)
    rec.switch(72, HOG, 200, cpu=1)
    rec.leave(100, VCPU)
    thread, = rec.report(tmp_path)["threads"]
    assert [thread[f"{part}_ns"] / MS for part in ("wall", "sleeping", "steal", "running")] == [
        50, 20, 2, 28]
