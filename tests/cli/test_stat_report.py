import csv
import random

import pytest

from support.exits import CPUID, HLT, IO, counts
from support.recording import Recording, X86Exits
from support.tool import as_json, exits, kvmscope


@pytest.fixture
def two_vms(tmp_path):
    rec = X86Exits()
    rec.exits(10, 11, 0, [(CPUID, 1000), (CPUID, 3000), (CPUID, 2000), (HLT, 9000)], cpu=0)
    rec.exits(10, 12, 1, [(IO, 4000), (IO, 6000)], cpu=1)
    rec.exits(20, 21, 0, [(CPUID, 500)], cpu=2)
    return rec.save(tmp_path)


def test_counts_and_times(two_vms):
    result = as_json("stat", "report", "-i", two_vms)
    assert (result["event"], result["count"], result["time_ns"]) == ("vmexit", 7, 25500)
    row = result["rows"][0]
    assert [row[key] for key in ("name", "count", "time_ns", "min_ns", "max_ns", "mean_ns")] == [
        "cpuid", 4, 6500, 500, 3000, 1625]
    assert row["p50_ns"] == pytest.approx(1000, rel=0.02)
    assert row["p99_ns"] == 3000


def test_text_has_perfs_columns_in_perfs_order(two_vms):
    lines = [" ".join(line.split())
             for line in kvmscope("stat", "report", "-i", two_vms).stdout.splitlines() if line]
    assert lines[:2] == ["Analyze events for all VMs, all VCPUs:",
                         "VM-EXIT Samples Samples% Time% Min Time Max Time Avg time p50 p99"]
    assert lines[3] == "io 2 28.57% 39.22% 4.00us 6.00us 5.00us ( +- 20.00% ) 4.00us 6.00us"
    assert lines[-2:] == ["Total Samples:7, Total events handled time:25.50us.",
                          "Busy time, without idle halts:16.50us."]


def test_csv(two_vms):
    text = kvmscope("stat", "report", "-i", two_vms, "--csv").stdout
    assert [(row["name"], row["time_ns"]) for row in csv.DictReader(text.splitlines())] == [
        ("cpuid", "6500"), ("io", "10000"), ("hlt", "9000")]


@pytest.mark.parametrize("selection, expected", [
    (["-p", "20"], {"cpuid": 1}),
    (["-p", "10,20"], {"cpuid": 4, "io": 2, "hlt": 1}),
    (["--vcpu", "1"], {"io": 2}),
    (["--vcpu", "-1"], {"cpuid": 4, "io": 2, "hlt": 1}),
    (["--vcpu=0", "--pid=10"], {"cpuid": 3, "hlt": 1}),
    (["--time", "0.000005,"], {"cpuid": 1, "io": 1, "hlt": 1}),
])
def test_selection(two_vms, selection, expected):
    assert counts(exits(two_vms, *selection)) == expected


def test_vcpu_keeps_its_minimum(two_vms):
    assert exits(two_vms, "--vcpu", "1")["io"]["min_ns"] == 4000


def test_by_vcpu(two_vms):
    rows = as_json("stat", "report", "-i", two_vms, "--by", "vcpu")["rows"]
    assert {(r["vm_pid"], r["vcpu"], r["name"]): r["count"] for r in rows} == {
        (10, 0, "cpuid"): 3, (10, 0, "hlt"): 1, (10, 1, "io"): 2, (20, 0, "cpuid"): 1}


@pytest.mark.parametrize("key, order", [
    ("sample", "cpuid io hlt"), ("time", "io hlt cpuid"), ("max_t", "hlt io cpuid"),
    ("min_t", "hlt io cpuid"), ("mean_t", "hlt io cpuid"), ("ev_name", "cpuid hlt io"),
])
def test_sort_keys(two_vms, key, order):
    assert list(exits(two_vms, "-k", key)) == order.split()


def test_empty_selection_names_the_vms(two_vms):
    assert "pids: 20 10" in kvmscope("stat", "report", "-i", two_vms, "-p", "99").stderr
    assert "vCPUs: 0 1" in kvmscope("stat", "report", "-i", two_vms, "--vcpu", "9").stderr


def test_vmx_is_told_by_isa_and_flags_stand_apart(tmp_path):
    rec = X86Exits()  # whose CPU id says AMD
    rec.exits(10, 11, 0, [(48, 10), (48 | 1 << 26, 10), (33 | 1 << 31, 10), (10, 10)], isa=rec.VMX)
    rows = exits(rec.save(tmp_path))
    assert counts(rows) == {"EPT_VIOLATION": 2, "INVALID_STATE": 1, "CPUID": 1}
    assert rows["EPT_VIOLATION"]["flags"] == [{"name": "BUS_LOCK_DETECTED", "count": 1}]
    assert rows["INVALID_STATE"]["flags"] == [{"name": "FAILED_VMENTRY", "count": 1}]


@pytest.mark.parametrize("isa, hlt, mwait", [(1, 12, 36), (2, HLT, 0x8b)])
def test_mwait_is_no_idle_halt(tmp_path, isa, hlt, mwait):
    rec = X86Exits()
    rec.exits(10, 11, 0, [(hlt, 9000), (mwait, 700)], isa=isa)
    assert as_json("stat", "report", "-i", rec.save(tmp_path))["busy_ns"] == 700


def test_each_unknown_code_has_its_own_row(tmp_path):
    rec = X86Exits()
    rec.exits(10, 11, 0, [(0x3f0, 10), (0x3f1, 10), (0x3f1, 10), (0xffffffff, 10)])
    assert counts(exits(rec.save(tmp_path))) == {
        "UNKNOWN(0x3f0)": 1, "UNKNOWN(0x3f1)": 2, "invalid_guest_state": 1}


@pytest.mark.parametrize("big_endian", [False, True])
def test_mmio_ports_and_msrs(tmp_path, big_endian):
    rec = X86Exits(big_endian=big_endian)
    rec.sample(rec.entry, 1, 10)
    for time, event, values in [
            (1000, rec.mmio, {"type": 2, "gpa": 0xfee000b0}),
            (2000, rec.mmio, {"type": 1, "gpa": 0xfed000f0}),
            (3000, rec.pio, {"rw": 1, "port": 0x80}), (4000, rec.pio, {"port": 0x71}),
            (5000, rec.msr, {"write": 1, "ecx": 0x6e0})]:
        rec.sample(rec.exit, time, 10, isa=rec.SVM)
        rec.sample(event, time + 10, 10, **values)
        rec.sample(rec.entry, time + 100, 10)
    path = rec.save(tmp_path)

    def times(kind):
        return {name: row["time_ns"] for name, row in exits(path, "--event", kind).items()}

    assert times("mmio") == {"0xfee000b0:W": 90, "0xfed000f0:R": 10}
    assert times("ioport") == {"0x80:POUT": 90, "0x71:PIN": 90}
    assert times("msr") == {"0x6e0:W": 90}


def test_an_exit_before_the_first_entry_is_not_counted(tmp_path):
    rec = X86Exits()
    rec.sample(rec.exit, 10, 10, 11, exit_reason=HLT, isa=rec.SVM)
    rec.exits(10, 11, 0, [(CPUID, 10)])
    assert counts(exits(rec.save(tmp_path))) == {"cpuid": 1}


@pytest.mark.parametrize("entry_cpu, entry_time", [(0, 9100), (1, 8000)])
def test_no_interval_spans_lost_events(tmp_path, entry_cpu, entry_time):
    """Also when the thread has moved on before its old CPU reports the loss."""
    rec = X86Exits()
    rec.exits(10, 11, 0, [(CPUID, 10)])
    rec.sample(rec.exit, 2000, 10, 11, exit_reason=HLT, isa=rec.SVM)
    rec.lost(7, 9000)
    rec.sample(rec.entry, entry_time, 10, 11, entry_cpu)
    result = as_json("stat", "report", "-i", rec.save(tmp_path))
    assert (result["lost_events"], result["count"]) == (7, 1)
    assert "7 events were lost" in result["warnings"][0]


def test_a_thread_may_move_between_cpus(tmp_path):
    rec = X86Exits()
    rec.sample(rec.entry, 100, 10, cpu=1)
    rec.sample(rec.entry, 700, 10, cpu=1)
    rec.round()
    rec.sample(rec.exit, 200, 10, cpu=0, exit_reason=HLT, isa=rec.SVM)
    assert exits(rec.save(tmp_path))["hlt"]["time_ns"] == 500


def test_a_recording_without_the_events(tmp_path):
    rec = Recording()
    rec.sample(rec.event(), 1, 1)
    stderr = kvmscope("stat", "report", "-i", rec.save(tmp_path), status=1).stderr
    assert "no kvm:kvm_entry events" in stderr and "kvmscope stat record" in stderr


@pytest.mark.parametrize("seed", range(5))
def test_any_interleaving_gives_what_was_played(tmp_path, seed):
    """Threads whose tids collide in the pairing's cache move among CPUs, which lose events."""
    rng, rec = random.Random(seed), X86Exits()
    opened, played, losses = {}, [], []
    for time in range(10, 20000, 10):
        tid, cpu = 11 + 32768 * rng.randrange(6), rng.randrange(4)
        if rng.random() < 0.01:
            rec.lost(1, time, cpu)
            losses.append(time)
        elif tid in opened and not opened[tid]:
            opened[tid] = time, cpu, rng.choice([CPUID, HLT, IO])
            rec.sample(rec.exit, time, 10, tid, cpu, exit_reason=opened[tid][2], isa=rec.SVM)
        else:
            if opened.get(tid):
                start, first_cpu, reason = opened[tid]
                played.append((start, time, reason))
                # Its old CPU is heard from, and so has lost nothing.
                rec.sample(rec.pio, time + 1, 99, cpu=first_cpu)
            opened[tid] = None
            rec.sample(rec.entry, time, 10, tid, cpu)
    rows = exits(rec.save(tmp_path))
    for name, code in ("cpuid", CPUID), ("hlt", HLT), ("io", IO):
        whole = [end - start for start, end, reason in played
                 if reason == code and not any(start < loss < end for loss in losses)]
        assert [rows[name][key] for key in ("count", "time_ns", "min_ns", "max_ns")] == [
            len(whole), sum(whole), min(whole), max(whole)]
