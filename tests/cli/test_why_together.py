"""`why` where two things happen at once, or where only a part of a recording is chosen."""
import pytest

from support.memory import MIB
from support.memory_scene import ADVICE, PAGE, THREAD, Scene, migrate
from support.scheduling import ASLEEP, MS
from support.why import answer_from

DEVICES, DEVICE, RANGE, READING, COUNTS = range(40, 45)
CONTROLLER, DISK = 0, 1
BELL, HPET = 0xfe803000, 0xfed000f0


def why(scene, folder, end, since=None, until=None):
    scene.tick(end)
    window = [] if since is None else ["--time", f"{scene.ns(since) / 1e9},{scene.ns(until) / 1e9}"]
    return answer_from(scene.save(folder), "web", *window)


def shares(answer):
    return {cause["cause"]: round(cause["share"], 2) for cause in answer.causes}


def with_second_vcpu(halted):
    """vCPU 102 sleeps from the start."""
    scene = Scene()
    scene.chunk(ASLEEP, "iiB", 100, 102, halted)
    scene.records.insert(-1, scene.records.pop())
    return scene


def call_out(scene, at):
    """vCPU 102 returns to its VMM without having run, and sleeps again."""
    scene.switch(at, 0, 102, cpu=1)
    scene.to_vmm(at, 102, cpu=1)
    scene.switch(at, 102, 0, cpu=1, sleeps=True)


# ---- A vCPU that its guest never starts ----

@pytest.mark.parametrize("is_seen_at_the_end", [False, True])
def test_an_unstarted_vcpu_is_not_in_an_exit(tmp_path, is_seen_at_the_end):
    scene = with_second_vcpu(halted=False)
    call_out(scene, 1)
    scene.tick(200)
    if is_seen_at_the_end:
        scene.chunk(ASLEEP, "iiB", 100, 102, True, at=200)
    answer = why(scene, tmp_path, 200)
    assert answer.kinds == [] and "exits" not in answer.unchecked
    budget = scene.report(tmp_path)["by_tid"][102]
    assert budget.get("idle") == (199 if is_seen_at_the_end else None)


def test_a_vcpu_that_sleeps_in_its_vmm_throughout_is_not_called_healthy(tmp_path):
    answer = why(with_second_vcpu(halted=False), tmp_path, 200)
    assert answer.kinds == [] and "hung in its VMM" in answer.unchecked["exits"]


def test_a_vcpu_that_hangs_in_an_exit_from_before_the_chosen_time(tmp_path):
    scene = with_second_vcpu(halted=True)
    scene.interrupt(10)
    assert shares(why(scene, tmp_path, 300, 100, 200)) == {"exits": 1}


def test_an_unstarted_vcpu_does_not_hide_a_pause(tmp_path):
    scene = with_second_vcpu(halted=True)
    scene.interrupt(100)
    call_out(scene, 100)
    assert shares(why(scene, tmp_path, 400)) == {"paused": 0.75}


# ---- Parts of a migration ----

@pytest.mark.parametrize("since, until, share, said, unsaid", [
    (0, 100, 0.3, ["is being migrated", "began", "2 times", "If the rounds"], "final stop"),
    (190, 240, 0.8, ["is being migrated", "1 time.", "50 ms, of which 40 ms"], "began"),
    (220, 2000, 1, ["was migrated", "of RAM.", "50 ms, of which 30 ms"], "began"),
    (300, 900, 1, ["because it was migrated away", "Do not resume"], "final stop"),
])
def test_a_part_of_a_migration(tmp_path, since, until, share, said, unsaid):
    scene = with_second_vcpu(halted=True)
    migrate(scene)
    scene.switch(250, THREAD, 0, sleeps=True)
    answer = why(scene, tmp_path, 2000, since, until)
    text = "{evidence} {advice}".format(**answer.first("migration"))
    assert shares(answer) == {"migration": share}
    assert all(words in text for words in said) and unsaid not in text, text


def test_a_source_that_runs_on_has_lost_all_the_time_that_it_stood(tmp_path):
    scene = Scene()
    migrate(scene)
    scene.end_thread(250, THREAD)
    scene.resume(520)
    assert shares(why(scene, tmp_path, 1000)) == {"migration": (40 + 40 + 320) / 1000}


def test_faults_have_their_cause_though_its_reading_comes_after_the_chosen_time(tmp_path):
    scene = Scene()
    scene.faults(1, 40, 1)
    scene.reading(150, major=40, swapped=MIB, swap_ins=40)
    assert shares(why(scene, tmp_path, 200, 0, 100)) == {"host-swap": 0.4}


def test_a_small_rate_does_not_read_as_none(tmp_path):
    scene = Scene()
    scene.faults(1, 1, 20_000)
    scene.reading(40_000, major=1, swapped=MIB, swap_ins=1)
    assert "0.02 faults a second" in why(scene, tmp_path, 50_000).first("host-swap")["evidence"]


def test_the_rate_of_a_short_lived_vm_is_that_of_its_own_time(tmp_path):
    scene = Scene()
    scene.faults(1, 40, 1)
    scene.reading(99, major=40, swapped=MIB, swap_ins=40)
    scene.end_thread(100, 101)
    assert "400 faults a second" in why(scene, tmp_path, 10_000).first("host-swap")["evidence"]


# ---- A balloon ----

def inflate(scene, at, mib):
    scene.chunk(ADVICE, "i3Q", 100, mib * MIB, 0, 0, at=at)
    scene.reading(at)


def read_the_hpet(scene, start, count):
    for at in range(start, start + 2 * count, 2):
        scene.begin_fault(at)
        scene.mmio(at, 101, HPET)
        scene.enter(at + 1, 101)


@pytest.mark.parametrize("mib, faults, expected", [
    (4, 40, {"balloon": 0.4}), (4, 5, {}), (40, 5, {"balloon": 0.05})])
def test_a_slow_balloon_is_listed_if_it_is_dear(tmp_path, mib, faults, expected):
    scene = Scene()
    scene.faults(1, faults, 1)
    inflate(scene, 100, mib)
    assert shares(why(scene, tmp_path, 100)) == expected


@pytest.mark.parametrize("by", ["host", "guest"])
def test_a_balloon_that_is_read_only_after_the_chosen_time(tmp_path, by):
    scene = Scene()
    scene.faults(0, 40, 1)
    if by == "host":
        inflate(scene, 100, 40)
    else:
        scene.pressure(100, 0, inflated=40 * MIB)
    answer = why(scene, tmp_path, 100, 10, 70)
    assert shares(answer) == {"balloon": 0.5} and "by 24 MiB" in answer.causes[0]["evidence"]


def test_a_balloon_leaves_the_hpet_its_exits(tmp_path):
    scene = Scene()
    scene.faults(0, 10, 1)
    read_the_hpet(scene, 20, 40)
    inflate(scene, 100, 40)
    answer = why(scene, tmp_path, 100)
    assert shares(answer) == {"exits": 0.4, "balloon": 0.1}
    assert answer.first("exits")["subject"] == "HPET"


def test_dearer_faults_do_not_hide_the_hpet(tmp_path):
    scene = Scene()
    for step in range(20):
        scene.faults(5 * step, 1, 3)
        scene.begin_fault(5 * step + 3.5)
        scene.mmio(5 * step + 3.5, 101, HPET)
        scene.enter(5 * step + 4.75, 101)
    scene.reading(100, minor=20, grown=20 * PAGE)
    answer = why(scene, tmp_path, 100)
    assert shares(answer) == {"first-touch": 0.6, "exits": 0.25}
    assert answer.cause("exits")["subject"] == "HPET"


def test_a_balloon_that_leaves_the_guest_short_says_that_share_first(tmp_path):
    scene = Scene()
    scene.faults(1, 5, 1)
    scene.pressure(99, 60, inflated=40 * MIB)
    answer = why(scene, tmp_path, 100)
    assert shares(answer) == {"balloon": 0.6}
    assert "60%" in answer.causes[0]["evidence"].split(". ")[0]


# ---- Disks ----

def describe_disk(scene):
    for kind, layout, numbers, texts in [
            (DEVICES, "i", [], b""), (DEVICE, "iBBB", [CONTROLLER, 0, 1], b"vda\0virtio\0pci4"),
            (RANGE, "iQQBB", [BELL, 2, 0, 1], b"doorbell"),
            (DEVICE, "iBBB", [DISK, 0, 1], b"vda\0virtio\0pci4")]:
        scene.chunk(kind, f"{layout}{len(texts) + 1}s", 100, *numbers, texts, at=0)


def use_disk(scene, reads, in_flight=1):
    """For the first 100 ms, a task waits while it reads so many pages."""
    scene.chunk(READING, "iQQBI", 100, 100 * MS, 100, True, 1, at=100)
    scene.chunk(COUNTS, "iI7QII", 100, 2, reads, 0, 0, PAGE * reads, 0, in_flight * 100 * MS, 100,
                0, in_flight, at=100)


@pytest.mark.parametrize("counters, kinds", [
    (dict(), ["disk", "guest-memory"]),
    (dict(swap_ins=9), ["guest-memory"]),
    (dict(refaults=10), ["guest-memory"]),
    (dict(swap_ins=5000), ["disk", "guest-memory"]),  # from zram, or another disk
])
def test_a_shortage_of_memory_explains_only_the_disk_that_has_its_pages(tmp_path, counters, kinds):
    scene = Scene()
    describe_disk(scene)
    use_disk(scene, 10)
    scene.pressure(100, 34, **counters)
    assert why(scene, tmp_path, 100).kinds == kinds


def start_iothread(scene, tid, name, runs=True):
    """vCPU 101 wakes it, and it then runs or waits for the rest of the time."""
    scene.names[tid] = name
    scene.switch(0, tid, 0, cpu=tid % 2 + 1, sleeps=True)
    scene.emit("sched_waking", 1, 101, 0, {"pid": tid, "target_cpu": tid % 2 + 1})
    scene.switch(1, 0, tid if runs else 700 + tid, cpu=tid % 2 + 1)


@pytest.mark.parametrize("reads, in_flight, is_saturated", [
    (4000, 1, False), (4000, 32, True), (50, 1, True)])
def test_an_iothread_that_polls_between_fast_requests_keeps_up(tmp_path, reads, in_flight,
                                                               is_saturated):
    scene = Scene()
    describe_disk(scene)
    start_iothread(scene, 110, "IO io0")
    use_disk(scene, reads, in_flight)
    assert why(scene, tmp_path, 100).kinds == (["backend"] if is_saturated else ["disk"])


@pytest.mark.parametrize("server, kinds", [(110, ["backend"]), (111, ["disk", "backend"])])
def test_threads_of_one_name_are_told_apart(tmp_path, server, kinds):
    scene = Scene()
    describe_disk(scene)
    start_iothread(scene, 110, "qemu-kvm", runs=False)
    scene.names[111] = "qemu-kvm"
    scene.switch(2, 111, 0, cpu=2, sleeps=True)
    scene.leave(3, 101)
    scene.emit("kvm_mmio", 3, 101, 0, {"gpa": BELL, "type": 2})
    scene.emit("sched_waking", 3, 101, 0, {"pid": server, "target_cpu": server % 2 + 1})
    scene.switch(3, 0, 111, cpu=2)
    scene.switch(3, 111, 0, cpu=2, sleeps=True)
    scene.enter(3, 101)
    use_disk(scene, 2)
    assert why(scene, tmp_path, 100).kinds == kinds
