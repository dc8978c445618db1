"""Tasks, mappings and guests, as the records beside the samples describe them."""
from collections import Counter

import pytest

from support.recording import (GUEST_KERNEL, GUEST_USER, ID_INDEX, KERNEL, KSYMBOL,
                               SWITCH_CPU_WIDE, USER, Recording, X86Exits, c_string, kallsyms)
from support.tool import as_json, kvmscope, samples_by, write

TEXT = 0xffffffff81000000
EXEC = SWITCH_OUT = 1 << 13


def by(keys, rec, folder, *args):
    result = as_json("report", "-i", rec.save(folder), "--host", "-s",
                     ",".join(key.replace("_", "-") for key in keys), *args)
    sums = Counter()
    for row in (row for event in result["events"] for row in event["rows"]):
        sums[tuple(row[key] for key in keys)] += row["samples"]
    return sums


def test_fork_exec_and_exit(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.comm(1, 1, "shell")
    rec.mmap(1, 0x1000, 0x1000, "/gone/shell")
    rec.fork(2, 2, 1, time=10)
    rec.sample(clock, 11, 2, ip=0x1000, mode=USER)
    rec.comm(2, 2, "tool", time=20, misc=EXEC)
    rec.sample(clock, 21, 2, ip=0x1000, mode=USER)
    rec.mmap(2, 0x1000, 0x1000, "/gone/tool", time=30)
    rec.sample(clock, 31, 1, ip=0x1000, mode=USER)
    rec.end_task(2, 2, time=40)
    rec.sample(clock, 41, 2, ip=0x1000, mode=USER)
    rec.fork(2, 2, 1, time=50)
    rec.sample(clock, 51, 2, ip=0x1000, mode=USER)
    assert by(("pid", "comm", "dso"), rec, tmp_path) == {
        (2, "shell", "shell"): 2, (2, "tool", None): 1, (2, "tool", "tool"): 1,
        (1, "shell", "shell"): 1}


def test_a_process_outlives_its_first_thread(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.mmap(1, 0x1000, 0x1000, "/gone/daemon")
    rec.fork(1, 2, 1, time=1)
    rec.end_task(1, 1, time=2)
    for pid in range(10, 3000):
        rec.fork(pid, pid, 5, time=pid)
        rec.end_task(pid, pid, time=pid)
    rec.sample(clock, 5000, 1, 2, ip=0x1000, mode=USER)
    assert by(("dso",), rec, tmp_path) == {("daemon",): 1}


def test_a_mapping_replaces_the_middle_of_another(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.mmap(1, 0x1000, 0x3000, "/gone/old", time=1)
    rec.sample(clock, 2, 1, ip=0x2000, mode=USER)
    rec.mmap2(1, 0x2000, 0x1000, "/gone/new", time=3)
    for ip in 0x1fff, 0x2000, 0x3000:
        rec.sample(clock, 4, 1, ip=ip, mode=USER)
    assert by(("dso",), rec, tmp_path) == {("old",): 3, ("new",): 1}


def test_code_that_the_kernel_generates(tmp_path):
    rec, address, name = Recording(), 0xffffffffc0001000, "bpf_prog_0123_filter"
    clock = rec.event()
    for time, unregister in (10, 0), (20, 1):
        rec.add_stamped(KSYMBOL, rec.pack("QIHH", address, 0x40, 1, unregister) + c_string(name),
                        time=time)
    for time, offset in (5, 0), (15, 0x3f), (15, 0x40), (25, 0):
        rec.sample(clock, time, 1, ip=address + offset, mode=KERNEL)
    assert by(("symbol",), rec, tmp_path) == {(name,): 1, (None,): 3}


def injected(big_endian=False, with_machines=True):
    """Pid 7 is a process of the host, and another in the guest of VMM 10."""
    rec = Recording(big_endian=big_endian)
    host, guest = rec.event(), rec.event("guest-clock")
    rec.add(ID_INDEX, rec.pack("9q", 2, host.id, 0, 0, -1, guest.id, 1, -1, 11)
            + rec.pack("4q", 0, 0, 10, 3) * with_machines)
    rec.comm(7, 7, "on-host")
    rec.mmap(7, 0x1000, 0x1000, "/gone/on-host")
    rec.stamp = guest
    rec.comm(7, 7, "in-guest", misc=GUEST_USER)
    rec.mmap(7, 0x1000, 0x1000, "/gone/in-guest", mode=GUEST_USER)
    return rec, host, guest


@pytest.mark.parametrize("big_endian", [False, True])
def test_events_injected_from_a_guest(tmp_path, big_endian):
    rec, _, guest = injected(big_endian)
    rec.mmap(-1, TEXT, 0x100000, "[kernel.kallsyms]_text", TEXT, GUEST_KERNEL)
    rec.sample(guest, 1, 7, ip=0x1000, mode=GUEST_USER)
    rec.sample(guest, 2, 7, ip=TEXT + 0x110, mode=GUEST_KERNEL)
    write(tmp_path / "mount/10/proc/kallsyms", kallsyms(TEXT - 0x200000, ["work"]))
    assert by(("vcpu", "guest_comm", "dso", "symbol"), rec, tmp_path,
              "--guestmount", tmp_path / "mount") == {
        (3, "in-guest", "in-guest", None): 1,
        (3, "in-guest", "[guest.kernel.kallsyms.10]", "work"): 1}


def test_a_guests_switches_name_the_hosts_samples_of_it(tmp_path):
    rec, host, _ = injected()
    rec.sample(host, 1, 7, ip=0x1000, mode=USER)
    rec.sample(host, 1, 10, 11, ip=0x1000, mode=GUEST_USER)
    rec.add_stamped(SWITCH_CPU_WIDE, rec.pack("ii", 7, 7), SWITCH_OUT | GUEST_KERNEL, time=2)
    rec.sample(host, 3, 10, 11, ip=0x1000, mode=GUEST_USER)
    assert by(("pid", "guest_comm", "dso"), rec, tmp_path) == {
        (7, None, "on-host"): 1, (10, None, None): 1, (10, "in-guest", "in-guest"): 1}


def test_the_older_id_index_names_no_machine(tmp_path):
    rec, host, _ = injected(with_machines=False)
    rec.sample(host, 1, 7, ip=0x1000, mode=USER)
    assert by(("comm",), rec, tmp_path) == {("in-guest",): 1}


def test_a_vmm_is_known_by_its_threads_before_its_guest_is_sampled(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.comm(10, 10, "qemu")
    rec.comm(10, 11, "CPU 2/KVM")
    rec.sample(clock, 1, 10, 11)
    rec.sample(clock, 2, 20)
    assert samples_by(("vm", "vcpu"), "-i", rec.save(tmp_path), "--vm", "10", "-s", "vm,vcpu") == {
        ("qemu:10", 2): 1}


def test_a_vmm_and_its_vcpus_are_known_by_their_entries(tmp_path):
    rec = X86Exits()
    rec.exits(10, 11, 0, [(0x72, 100)])
    rec.exits(10, 12, 1, [(0x72, 100)] * 2)
    done = kvmscope("script", "-i", rec.save(tmp_path), "--vm", "10", "--vcpu", "1", "-F", "vm,tid")
    assert [line.split() for line in done.stdout.splitlines()] == [["vm:10", "12"]] * 5


def test_what_an_entry_tells_holds_for_the_threads_other_events(tmp_path):
    rec = X86Exits()
    rec.exits(10, 11, 0, [])
    rec.sample(rec.exit, 1500, 10, 12)
    rec.exits(10, 12, 1, [(0x72, 100)] * 2, time=2000)
    rows = as_json("report", "-i", rec.save(tmp_path), "-s", "vcpu")["events"][1]["rows"]
    assert {row["vcpu"]: row["samples"] for row in rows} == {None: 1, 1: 2}
