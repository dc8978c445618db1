"""`stat report --by guest-comm` and `--by guest-pid`: the guest task behind each exit."""
import subprocess

import pytest

from support.exits import CPUID, HLT, IO, Svm, VCPU0, VCPU1, VM
from support.tool import FIXTURES, as_json, kvmscope

GUEST_STATE, EXIT_TASK = 9, 36


class Tasks(Svm):
    def switch(self, pid, comm="", tid=VCPU0, after_ns=1):
        self.chunk(EXIT_TASK, f"iii{len(comm) + 1}s", VM, tid, pid, comm.encode(),
                   time=self.now + after_ns)
        return self


def report(recording, tmp_path, by, *more):
    return as_json("stat", "report", "-i", recording.save(tmp_path), "--by", by, *more)


def counts(result, *keys):
    return {tuple(row[key] for key in ("name", *keys)): row["count"] for row in result["rows"]}


@pytest.fixture
def busy():
    recording = Tasks().switch(70, "dd").run(IO, 900, times=5).run(CPUID, 100)
    recording.switch(0, "swapper/0").run(HLT, 5000, times=2)
    return recording.switch(71, "dd").run(IO, 900, times=3).switch(71, "sh").run(IO, 900)


def test_rows_by_name_and_by_pid(busy, tmp_path):
    result = report(busy, tmp_path, "guest-comm")
    assert counts(result, "guest_comm") == {
        ("io", "dd"): 8, ("io", "sh"): 1, ("cpuid", "dd"): 1, ("hlt", "swapper/0"): 2}
    assert not result["warnings"] and "guest_pid" not in result["rows"][0]
    assert counts(report(busy, tmp_path, "guest-pid"), "vm_pid", "guest_pid") == {
        ("io", VM, 70): 5, ("io", VM, 71): 4, ("cpuid", VM, 70): 1, ("hlt", VM, 0): 2}
    assert counts(report(busy, tmp_path, "guest-pid,guest-comm"), "guest_pid", "guest_comm")[
        "io", 71, "dd"] == 3


def test_a_real_guest_s_processes(tmp_path):
    """A shell in the lab ran five dd in turn, and printed these pids. Each wrote once to a port."""
    path = tmp_path / "exits.data"
    subprocess.run(["zstd", "-qd", FIXTURES / "exit-tasks.data.zst", "-o", path], check=True)
    ports = as_json("stat", "report", "-i", path, "--event", "ioport", "--by",
                    "guest-pid,guest-comm")
    assert {key[1:]: count for key, count in counts(ports, "guest_pid", "guest_comm").items()
            if key[0] == "0x2e8:POUT"} == {(pid, "dd"): 1 for pid in range(171, 176)}
    split = as_json("stat", "report", "-i", path, "--by", "vcpu,guest-comm,guest-sym")
    # Once, init waited for a paravirtual spinlock, until the other vCPU's kvm_kick_cpu.
    assert {key[1:] for key in counts(split, "vcpu", "guest_comm", "symbol")
            if key[0] == "hlt"} == {(0, "swapper/0", "pv_native_safe_halt"),
                                    (1, "swapper/1", "pv_native_safe_halt"),
                                    (0, "init", "native_halt")}
    total = as_json("stat", "report", "-i", path)["count"]
    assert sum(row["count"] for row in split["rows"]) == total
    assert not split["warnings"]


def test_the_note_may_come_just_after_its_exit(tmp_path):
    recording = Tasks().switch(1, "old").run(IO, 900)
    recording.switch(2, "new", after_ns=5001).run(IO, 900, guest_ns=5000)
    assert counts(report(recording, tmp_path, "guest-comm"), "guest_comm") == {
        ("io", "old"): 1, ("io", "new"): 1}


def test_each_vcpu_has_its_own_task_even_from_before_its_first_entry(tmp_path):
    recording = Tasks().switch(1, "a").switch(2, "b", tid=VCPU1)
    recording.at(10, recording.entry, VCPU1)
    recording.run(IO, 900, times=2).run(IO, 900, times=3, tid=VCPU1)
    assert counts(report(recording, tmp_path, "guest-comm"), "guest_comm") == {
        ("io", "a"): 2, ("io", "b"): 3}


def test_an_exit_that_ends_on_another_cpu_keeps_its_task(tmp_path):
    """It is counted only at the end, once its first CPU is known to have lost nothing."""
    recording = Tasks().switch(1, "moved")
    recording.at(100, recording.exit, exit_reason=IO, isa=recording.SVM, cpu=3)
    recording.at(100, recording.entry)
    recording.switch(2, "next").run(IO, 900)
    assert counts(report(recording, tmp_path, "guest-comm"), "guest_comm") == {
        ("io", "moved"): 1, ("io", "next"): 1}


def test_exits_without_a_task_are_counted_and_explained(tmp_path):
    recording = Tasks().run(IO, 900, times=2)
    result = report(recording, tmp_path, "guest-comm")
    assert counts(result, "guest_comm") == {("io", None): 2}
    assert "record with `kvmscope stat record`" in result["warnings"][0]

    recording.switch(1, "a").run(IO, 900, times=4).switch(-1).run(IO, 900)
    result = report(recording, tmp_path, "guest-comm")
    assert counts(result, "guest_comm") == {("io", None): 3, ("io", "a"): 4}
    assert result["warnings"][0].startswith("3 of the 7 exits of VM")

    recording.chunk(GUEST_STATE, "iB4s1s15s", VM, 1, b"6.1", b"", b"BPF needs root", time=1)
    assert report(recording, tmp_path, "guest-comm")["warnings"][0].endswith("BPF needs root")
    assert not report(recording, tmp_path, "vm")["warnings"]


def test_a_name_stays_text(tmp_path):
    path = Tasks().switch(1, "\x1b[2J\n" + "x" * 40).run(IO, 900).save(tmp_path)
    text = kvmscope("stat", "report", "-i", path, "--by", "guest-comm", "--stdio").stdout
    assert "\x1b" not in text and r"\x1b[2J\x0a" + "x" * 10 + " " in text.replace("\n", " ")


def test_the_slowest_exits_have_their_tasks(busy, tmp_path):
    slowest = as_json("stat", "report", "-i", busy.run(IO, 4000).save(tmp_path), "--slowest", "1")
    assert [(row["guest_pid"], row["guest_comm"]) for row in slowest["slowest"]] == [(71, "sh")]
