"""What `stat report` adds to perf's table: meanings, causes, the course of an exit, findings."""
import json

import pytest

from support.exits import CPUID, HLT, IO, MSR, NPF, VCPU0, VM, Svm, counts, times
from support.recording import kallsyms
from support.tool import SHARED, as_json, exits, kvmscope, needs_shared, write

TEXT = 0xffffffff81000000
HPET = 0xfed000f0
MS = 1_000_000


def report(rec, folder, *args):
    return as_json("stat", "report", "-i", rec.save(folder), *args)


def read(rec, gpa):
    return rec.mmio, {"type": 1, "gpa": gpa}


def test_accesses_keep_perfs_name_and_gain_a_meaning(tmp_path):
    rec = Svm()
    for port in 0x71, 0x3fd, 0xc050:
        rec.run(IO, 100, (rec.pio, {"port": port}))
    for msr in 0x6e0, 0x830, 0x400000b1, 0x4b564d03:
        rec.run(MSR, 100, (rec.msr, {"ecx": msr, "write": 1}))
    for gpa in HPET, 0xfee000b0, 0xfec00010, 0x1fed000f0:
        rec.run(NPF, 100, read(rec, gpa))
    rec.run(CPUID, 100, (rec.cpuid, {"function": 0x40000000}))
    path = rec.save(tmp_path)
    assert {name: row["meaning"] for kind in ("ioport", "msr", "mmio", "cpuid")
            for name, row in exits(path, "--event", kind).items()} == {
        "0x71:PIN": "RTC data", "0x3fd:PIN": "serial port COM1 line status", "0xc050:PIN": None,
        "0x6e0:W": "APIC IA32_TSC_DEADLINE", "0x830:W": "APIC ICR (IPI)",
        "0x400000b1:W": "Hyper-V timer HV_STIMERx", "0x4b564d03:W": "KVM_STEAL_TIME",
        "0xfed000f0:R": "HPET main counter", "0xfee000b0:R": "APIC EOI",
        "0xfec00010:R": "IOAPIC data", "0x1fed000f0:R": None, "0x40000000": "hypervisor signature"}


def test_a_cause_belongs_to_one_exit(tmp_path):
    rec = Svm()
    rec.run(NPF, 100, read(rec, HPET), times=2).run(NPF, 100)
    rows = report(rec, tmp_path, "--by", "cause")["rows"]
    assert {row["cause"]: row["count"] for row in rows} == {
        "0xfed000f0:R HPET main counter": 2, None: 1}


def test_by_guest_function(tmp_path):
    rec = Svm()
    rec.run(IO, 100, rip=TEXT + 0x110).run(IO, 100, rip=TEXT + 0x120).run(IO, 100, rip=TEXT + 0x200)
    rec.run(CPUID, 100, rip=0x401000).run(CPUID, 100, rip=0x402000)
    rec.run(CPUID, 100, rip=TEXT + 0x10000000)
    symbols = write(tmp_path / "kallsyms", kallsyms(TEXT, ["write_port", "read_port"]))
    rows = report(rec, tmp_path, "--by", "guest-sym", "--guestkallsyms", symbols)["rows"]
    assert {(r["name"], r["symbol"], r["mode"], r["guest_ip"]): r["count"] for r in rows} == {
        ("io", "write_port", "guest-kernel", None): 2, ("io", "read_port", "guest-kernel", None): 1,
        ("cpuid", None, "guest-user", None): 2,
        ("cpuid", None, "guest-kernel", hex(TEXT + 0x10000000)): 1}


def test_exits_to_the_vmm_and_busy_time(tmp_path):
    rec = Svm()
    rec.run(IO, 500, (rec.to_vmm, {}), (rec.pio, {"port": 0x71})).run(IO, 100).run(HLT, 9000)
    result = report(rec, tmp_path)
    assert (result["time_ns"], result["busy_ns"]) == (9600, 600)
    assert {row["name"]: row["vmm_count"] for row in result["rows"]} == {"io": 1, "hlt": 0}
    assert report(rec, tmp_path, "--event", "ioport")["rows"][0]["vmm_count"] == 1


def test_what_was_not_recorded_is_unknown(tmp_path):
    result = report(Svm(more=False).run(IO, 100), tmp_path, "--slowest", "1")
    row = result["rows"][0]
    assert [row["vmm_count"], row["waiting_ns"], result["slowest"][0]["doing"]] == [None] * 3


class Scheduled(Svm):
    def __init__(self, wakeup="sched:sched_waking"):
        super().__init__()
        self.switch = self.tracepoint("sched:sched_switch", {
            "prev_pid": "i", "prev_state": "q", "next_pid": "i"})
        self.wakeup = self.tracepoint(wakeup, {"woken": "i"})
        # sample() has an argument of its own that is named like the field.
        text = self.wakeup.format_text().replace(b"woken", b"pid")
        self.wakeup.format_text = lambda: text

    def course(self, reason, *steps):
        """An exit with steps of (ns since the last, what happens), and an entry 10 ns later."""
        self.at(100, self.exit, exit_reason=reason, isa=self.SVM)
        for ns, step in steps:
            if step == "woken":
                self.at(ns, self.wakeup, 99, woken=VCPU0)
            elif step == "runs":
                self.at(ns, self.switch, 99, prev_pid=99, next_pid=VCPU0)
            else:
                state = {"preempted": 0x100, "yields": 0, "sleeps": 1}[step]
                self.at(ns, self.switch, prev_pid=VCPU0, prev_state=state, next_pid=99)
        self.at(10, self.entry)
        return self


def parts(row):
    return [row[f"{part}_ns"] for part in ("handling", "waiting", "sleeping", "unsplit")]


@pytest.mark.parametrize("wakeup", ["sched:sched_waking", "sched:sched_wakeup"])
@pytest.mark.parametrize("steps, expected, doing", [
    ([], [10, 0, 0, 0], "running in the kernel"),
    ([(20, "preempted"), (620, "runs"), (5, "yields"), (80, "runs")], [35, 700, 0, 0],
     "waiting for a CPU"),
    ([(20, "sleeps"), (900, "woken"), (70, "runs")], [30, 70, 900, 0], "asleep"),
    ([(20, "woken"), (1, "sleeps"), (70, "runs")], [31, 70, 0, 0], "waiting for a CPU"),
    # As when only the VMM was recorded, and so no switch to its threads.
    ([(20, "preempted")], [0, 0, 0, 30], "in the kernel"),
    ([(20, "runs")], [0, 0, 0, 30], "in the kernel"),
])
def test_waiting_for_a_cpu_is_no_handling(tmp_path, wakeup, steps, expected, doing):
    result = report(Scheduled(wakeup).course(IO, *steps).course(CPUID), tmp_path, "--slowest", "1")
    rows = {row["name"]: row for row in result["rows"]}
    assert (parts(rows["io"]), parts(rows["cpuid"])) == (expected, [10, 0, 0, 0])
    assert result["slowest"][0]["doing"] == doing


def test_an_event_that_was_recorded_twice_counts_once(tmp_path):
    rec = Scheduled()
    again = rec.tracepoint(rec.switch.name, rec.switch.fields)
    rec.at(100, rec.exit, exit_reason=IO, isa=rec.SVM)
    for ns, values in (20, {"prev_pid": VCPU0}), (70, {"next_pid": VCPU0}):
        rec.at(ns, rec.switch, **values)
        rec.at(0, again, **values)
    rec.at(10, rec.entry)
    assert parts(report(rec, tmp_path)["rows"][0]) == [30, 70, 0, 0]


@needs_shared
def test_the_share_of_waiting_in_a_real_recording():
    vcpus = json.loads((SHARED / "svm-6.12/expected.json").read_text())["sched.data"]["vcpus"]
    preempted_ns = vcpus["510"]["preempted_ns"] + vcpus["511"]["preempted_ns"]
    result = as_json("stat", "report", "-i", SHARED / "svm-6.12/sched.data", "-p", "502")
    assert round(100 * preempted_ns / result["time_ns"]) == 62
    # The waits after wake-ups come on top.
    assert 1 <= sum(row["waiting_ns"] for row in result["rows"]) / preempted_ns < 1.02


def test_slowest_and_duration_list_exits_and_leave_the_table_whole(tmp_path):
    rec = Svm()
    for ns in 3000, 1000, 9000, 2000, 4000, 8000, 1500:
        rec.run(IO, ns, (rec.to_vmm, {}), (rec.pio, {"port": 0x80, "rw": 1}), rip=TEXT + 0x100)
    rec.run(HLT, 99000)
    symbols = write(tmp_path / "kallsyms", kallsyms(TEXT, ["write_port"]))
    first, second = report(rec, tmp_path, "--slowest", "2", "--guestkallsyms", symbols)["slowest"]
    assert second["time_ns"] == 8000
    expected = {"start_ns": 20000, "time_ns": 9000, "vm_pid": VM, "vcpu": 0, "name": "io",
                "symbol": "write_port", "doing": "in the VMM",
                "cause": "0x80:POUT POST port (I/O delay)"}
    assert {key: first[key] for key in expected} == expected
    result = report(rec, tmp_path, "--duration", "3")
    assert ([row["time_ns"] for row in result["slowest"]], result["count"]) == (
        [9000, 8000, 4000], 8)


def test_a_cut_list_says_so(tmp_path):
    result = report(Svm().run(IO, 2000, times=1001), tmp_path, "--duration", "1")
    assert len(result["slowest"]) == 1000 and "1001 exits are over" in result["warnings"][0]


def test_histogram(tmp_path):
    rec = Svm().run(IO, 1024, times=3).run(IO, 2047).run(IO, 4096)
    assert report(rec, tmp_path, "--histogram")["rows"][0]["histogram"] == [
        {"from_ns": 1024, "to_ns": 2048, "count": 4}, {"from_ns": 2048, "to_ns": 4096, "count": 0},
        {"from_ns": 4096, "to_ns": 8192, "count": 1}]
    text = kvmscope("stat", "report", "-i", rec.save(tmp_path), "--histogram").stdout
    assert "\nio\n" in text and "4  " + "#" * 40 + "\n" in text and "1  " + "#" * 10 + "\n" in text


def test_faults_by_range_and_over_time(tmp_path):
    rec = Svm()
    for gpa, guest_ns in (0x1000, 0), (0x1ff000, 0), (0x200000, 2_000_000):
        rec.run(NPF, 100, (rec.fault, {"fault_address": gpa}), guest_ns=guest_ns)
    rec.run(NPF, 100, (rec.fault, {"fault_address": HPET}), read(rec, HPET))
    rec.run(0x4e, 100, (rec.fault, {"fault_address": TEXT}))  # shadow paging: a virtual address
    path = rec.save(tmp_path)
    assert times(exits(path, "--event", "fault")) == {"0x0-0x1fffff": 200, "0x200000-0x3fffff": 100}
    assert counts(exits(path, "--event", "fault", "--range", "1G")) == {"0x0-0x3fffffff": 3}
    timeline = as_json("stat", "report", "-i", path, "--event", "fault")["timeline"]
    assert [(row["start_ns"], row["count"]) for row in timeline] == [
        (1000, 2), (1_001_000, 0), (2_001_000, 1)]


def test_many_faults_fit_on_a_screen(tmp_path):
    rec = Svm()
    for at in range(512):
        rec.run(NPF, 100, (rec.fault, {"fault_address": at << 21}), guest_ns=1_000_000)
    result = report(rec, tmp_path, "--event", "fault", "-k", "ev_name")
    assert [(row["address"], row["count"]) for row in result["rows"]] == [
        (hex(at << 25), 16) for at in range(32)]
    assert len(result["timeline"]) <= 32 and sum(r["count"] for r in result["timeline"]) == 512
    assert len(report(rec, tmp_path, "--event", "fault", "--interval", "100ms")["timeline"]) == 6


def test_a_device_is_found_over_all_its_registers(tmp_path):
    rec = Svm()
    rec.comm(VM, VM, "web")
    rec.run(NPF, MS, read(rec, HPET), times=40).run(NPF, MS, read(rec, 0xfed00000), times=35)
    rec.run(IO, MS, (rec.pio, {"port": 0x80}), times=50).run(HLT, MS, times=125)
    assert report(rec, tmp_path)["findings"] == [
        "web:10 spends 50% of its time on exits, above all for the HPET."]


def test_a_wait_for_a_cpu_is_not_the_cost_of_an_exit(tmp_path):
    rec = Scheduled()
    for _ in range(100):
        rec.course(CPUID, (MS // 10, "preempted"), (9 * MS // 10, "runs"))
    assert report(rec, tmp_path)["findings"][0].startswith("vm:10 vCPU 0 waits 90% of the time")


@pytest.mark.parametrize("reason, exit_ns, guest_ns, found", [
    (MSR, 400_000, 600_000, False),  # ticks, in an emulator
    (MSR, 2000, 3000, True),
    (CPUID, 400_000, 600_000, True),
    (CPUID, 2000, 98_000, False),
])
def test_exits_are_a_finding_only_if_they_cost_time_and_are_no_ticks(tmp_path, reason, exit_ns,
                                                                     guest_ns, found):
    rec = Svm()
    inside = [(rec.msr, {"ecx": 0x6e0, "write": 1})] if reason == MSR else []
    rec.run(reason, exit_ns, *inside, guest_ns=guest_ns, times=55 * MS // (exit_ns + guest_ns))
    findings = report(rec, tmp_path)["findings"]
    assert len(findings) == found
    assert ("the APIC" in "".join(findings)) == (found and reason == MSR)


@pytest.mark.parametrize("args, cause", [
    (["--by", "guest"], "is not one of"), (["--range", "2M"], "works only with --event fault"),
    (["--event", "fault", "--range", "3M"], "power of two"), (["--slowest", "999999"], "at most"),
    (["--event", "msr", "--by", "cause"], "works only with --event vmexit"),
])
def test_wrong_usage(args, cause):
    assert cause in kvmscope("stat", "report", *args, status=2).stderr
