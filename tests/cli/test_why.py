"""`why` on recordings: its answers, what it leaves unchecked, and that other reports agree."""
import pytest

from support.recording import GUEST_KERNEL, GUEST_USER
from support.scheduling import ASLEEP, MS, SETUP, Schedule
from support.tool import FIXTURES, as_json, kvmscope
from support.why import answer_from

GUEST_TASK = 7
OF_VCPU_TIME = {"steal", "quota", "paused", "polling"}


def web(**options):
    rec = Schedule(**options)
    rec.clock = rec.event()
    rec.vm(100, "web")
    rec.chunk(SETUP, "II", 1, 0)
    return rec


def why(rec, folder, *options):
    return answer_from(rec.save(folder), "web", *options)


def work(rec, start, end, task=None, mode=GUEST_USER):
    """vCPU 0 runs its guest, with a tick and a sample in each 4 ms. `task` is a pid and a name."""
    if task:
        rec.chunk(GUEST_TASK, "iiiiI16s", 100, 101, task[0], task[0], 0, task[1].encode(), at=start)
    for at in range(start, end, 4):
        rec.enter(at, 101)
        rec.sample(rec.clock, rec.ns(at + 1), 100, 101, 0,
                   0x401000 if mode == GUEST_USER else 0xffffffff81000000, mode)
        rec.emit("kvm_exit", at + 3.99, 101, 0, {"exit_reason": 0x60, "isa": 2})
    rec.enter(end, 101)


def test_the_busiest_task_of_a_guest_that_never_idles(tmp_path):
    rec = web()
    work(rec, 0, 40, (7, "cron"))
    work(rec, 40, 200, (9, "miner"))
    cause = why(rec, tmp_path).first("guest-cpu")
    assert (cause["subject"], cause["share"]) == ("miner", 1)
    assert "miner (pid 9 in the guest) takes 80%" in cause["evidence"]


def test_a_guest_that_idles_without_halting_is_healthy(tmp_path):
    rec = web()
    work(rec, 0, 200, (0, "swapper/0"), GUEST_KERNEL)
    answer = why(rec, tmp_path)
    assert answer.kinds == [] and "guest-cpu" not in answer.unchecked


def test_without_tasks_only_user_space_is_surely_work(tmp_path):
    rec = web()
    work(rec, 0, 200)
    assert why(rec, tmp_path).first("guest-cpu")["subject"] == "vCPU 0"
    rec = web()
    work(rec, 0, 200, mode=GUEST_KERNEL)
    answer = why(rec, tmp_path)
    assert answer.kinds == [] and "idle loop" in answer.unchecked["guest-cpu"]


def test_a_busy_guest_does_not_outrank_what_steals_from_it(tmp_path):
    rec = web()
    rec.names[700] = "backup"
    work(rec, 0, 176, (9, "miner"))
    rec.leave(176, 101)
    rec.switch(176, 101, 700)
    rec.switch(200, 700, 101)
    answer = why(rec, tmp_path)
    assert answer.kinds == ["steal"] and answer.causes[0]["subject"] == "backup"


def test_steal_on_one_vcpu_does_not_hide_the_work_of_another(tmp_path):
    rec = web()
    rec.names[700] = "backup"
    rec.enter(0, 102, 1)
    rec.leave(100, 102, 1)
    rec.switch(100, 102, 700, 1)
    rec.switch(130, 700, 102, 1)
    rec.leave(131, 102, 1, halt=True)
    rec.switch(131, 102, 0, 1, sleeps=True)
    work(rec, 0, 200, (9, "miner"))
    assert why(rec, tmp_path).kinds == ["guest-cpu", "steal"]


def test_a_culprit_on_several_cpus_is_on_none_in_particular(tmp_path):
    rec = web()
    rec.vm(200, "db")
    for cpu, at in enumerate((0, 100)):
        rec.switch(at, 0, 101, cpu)
        rec.enter(at, 101, cpu)
        rec.leave(at + 50, 101, cpu)
        rec.switch(at + 50, 101, 201, cpu)
        rec.enter(at + 50, 201, cpu)
        rec.leave(at + 100, 201, cpu, halt=True)
        rec.switch(at + 100, 201, 0, cpu, sleeps=True)
        rec.migrate(at + 100, 101, 1)
    evidence = why(rec, tmp_path).first("steal")["evidence"]
    assert "mostly behind db vCPU 0" in evidence and " on CPU" not in evidence


@pytest.mark.parametrize("arch, halt_ms, kinds", [
    ("x86_64", 0.15, []), ("x86_64", 0.5, ["polling"]),
    ("aarch64", 0.5, []), ("aarch64", 2, ["polling"])])
def test_polling_is_a_cause_only_where_a_wake_up_costs_far_less(tmp_path, arch, halt_ms, kinds):
    rec = web(arch=arch)
    for turn in range(int(40 / halt_ms)):
        at = 2 * halt_ms * turn
        rec.enter(at, 101)
        rec.leave(at + halt_ms, 101, halt=True)
        rec.end_halt(at + 2 * halt_ms, 101, began=at + halt_ms, slept=False)
    assert why(rec, tmp_path).kinds == kinds


def called_out():
    """After 100 ms of a halt, a signal calls the vCPU out to its VMM, and it sleeps again."""
    rec = web()
    rec.enter(0, 101)
    rec.leave(0, 101, halt=True)
    rec.switch(0, 101, 0, sleeps=True)
    rec.switch(100, 0, 101)
    rec.end_halt(100, 101, began=0, slept=True)
    rec.to_vmm(100, 101)
    rec.switch(100, 101, 0, sleeps=True)
    return rec


@pytest.mark.parametrize("was_halt", [False, True])
@pytest.mark.parametrize("wakes", [False, True])
def test_an_idle_vm_is_paused_only_if_its_sleep_is_no_halt(tmp_path, wakes, was_halt):
    rec = called_out()
    if wakes:
        rec.switch(400, 0, 101)
        if was_halt:
            rec.end_halt(400, 101, began=100, slept=True)
        rec.enter(400, 101)
    else:
        rec.tick(400)
        rec.chunk(ASLEEP, "iiB", 100, 101, was_halt, at=400)
    assert [(cause["cause"], cause["share"]) for cause in why(rec, tmp_path).causes] == (
        [] if was_halt else [("paused", 0.75)])
    assert rec.report(tmp_path)["vcpus"][0]["blocked_ns"] == (0 if was_halt else 300 * MS)


def test_many_short_sleeps_in_the_vmm_are_exits_and_no_pause(tmp_path):
    rec = web()
    for at in range(0, 200, 5):
        rec.enter(at, 101)
        rec.leave(at + 1, 101)
        rec.mmio(at + 1, 101, 0xfed000f0)
        rec.to_vmm(at + 1, 101)
        rec.switch(at + 1, 101, 0, sleeps=True)
        rec.switch(at + 5, 0, 101)
    rec.enter(200, 101)
    answer = why(rec, tmp_path)
    assert answer.kinds == ["exits"] and answer.causes[0]["subject"] == "HPET"


def test_too_short_a_time_is_not_taken_for_health(tmp_path):
    rec = web()
    work(rec, 0, 20)
    answer = why(rec, tmp_path)
    assert answer.kinds == [] and all("50 ms" in answer.unchecked[kind] for kind in OF_VCPU_TIME)


@pytest.mark.parametrize("name, lacks", [("exits", "sched_switch"), ("guest", "kvm_entry")])
def test_an_older_recording_says_what_it_lacks(name, lacks):
    vms = as_json("why", "-i", FIXTURES / f"format-1-{name}.data")["vms"]
    assert vms
    for vm in vms:
        reasons = {row["cause"]: row["reason"] for row in vm["unchecked"]}
        assert all(lacks in reasons[kind] and "why -o" in reasons[kind] for kind in OF_VCPU_TIME)


def test_the_other_reports_have_the_costliest_causes_as_findings():
    path = FIXTURES / "format-1-full.data"
    causes = sorted((cause for vm in as_json("why", "-i", path)["vms"] for cause in vm["causes"]),
                    key=lambda cause: -cause["share"])
    findings = as_json("vcpu", "report", "-i", path)["findings"]
    assert len(findings) == 3 and as_json("stat", "report", "-i", path)["findings"] == findings
    assert all(cause["evidence"].startswith(finding) for cause, finding in zip(causes, findings))


def test_text_has_the_same_sentences_and_no_control_character(tmp_path):
    rec = web()
    work(rec, 0, 200, (9, "evil\x1b[2J"))
    cause = why(rec, tmp_path).first("guest-cpu")
    text = kvmscope("why", "-i", rec.save(tmp_path)).stdout
    assert "\x1b" not in text and "1. guest-cpu, 100%: evil\\x1b[2J\n" in text
    assert f"Next: {cause['advice']}" in " ".join(text.split())


@pytest.mark.parametrize("words, status, said", [
    ("-i {full} sleep 1", 2, "cannot be used with -i"),
    ("-i {full} -o other", 2, "--output has no effect with --input"),
    ("--time 1,2", 2, "a part of a recording"),
    ("-o -", 2, "name a file"),
    ("-i {full} --vm typo", 1, "no VM that matches the selection ran"),
    ("-i {kmem}", 1, "no VM ran in"),
])
def test_wrong_usage(tmp_path, words, status, said):
    words = words.format(full=FIXTURES / "format-1-full.data", kmem=FIXTURES / "format-1-kmem.data")
    assert said in kvmscope("why", *words.split(), status=status, cwd=tmp_path).stderr
