"""
Reading a guest's RAM moves none of it. NUMA balancing hides pages from their process to see who
touches them next, and moves them there. Linux 6.1 counts some ways of reading as such a touch.
"""
import re

import pytest

from support.guests import GENERATOR, WITHOUT_BPF, ram_of
from support.lab import Lab
from support.tool import samples_by

pytestmark = [pytest.mark.slow, pytest.mark.host(kernel="6.1", two_nodes=True, guests=["6.12"])]

OTHER_NODE = "taskset -c 2"

READ_ALL = """
import ctypes, sys
pid, start, end = map(int, sys.argv[1:])
word = ctypes.create_string_buffer(8)
for at in range(start, end, 1 << 20):
    ctypes.CDLL(None).process_vm_readv(pid, (ctypes.c_ulong * 2)(ctypes.addressof(word), 8), 1,
                                       (ctypes.c_ulong * 2)(at, 8), 1, 0)
"""


@pytest.fixture(scope="module")
def vms(host):
    """
    The pids of "linux" and of "other", whose firmware spins. Both have their RAM on node 0, and
    hidden. Then the hiding is switched off, so that our own pages cause no faults.
    """
    lab = Lab(host)
    (lab / "firmware").write_bytes(b"\xeb\xfe" * 32768)
    pids = lab.run("""
        # Every hinting fault asks this function where the page at an address belongs.
        echo 'p:hinting_fault mpol_misplaced address=$arg3:u64' >/sys/kernel/tracing/kprobe_events
        echo 0 >/proc/sys/kernel/numa_balancing
        start-guest linux --cpus 1
        wait-guest linux
        guest-run linux 'guestload urandom &'
        taskset -c 1 qemu-system-x86_64 -enable-kvm -name other -nodefaults -display none \\
            -m 256 -mem-prealloc -bios firmware >/dev/null 2>&1 &
        until grep -qs kvm-vcpu /proc/$!/maps; do sleep 0.1; done
        pids="$(guest-pid linux) $!"
        echo 4096 >/sys/kernel/debug/sched/numa_balancing/scan_size_mb
        echo 1 >/proc/sys/kernel/numa_balancing
        for pid in $pids; do
            # A single-threaded process would be spared the pages of its own node.
            until grep -qE '^mm->numa_scan_seq +: +([2-9]|[1-9][0-9])' /proc/$pid/sched; do
                sleep 0.2
            done
        done
        echo 0 >/proc/sys/kernel/numa_balancing
        echo $pids""", timeout_s=600).stdout.split()
    yield dict(zip(("linux", "other"), map(int, pids)))
    lab.run(f"kill -KILL {pids[1]}")


def disturbance(lab, pid, command):
    """The command's hinting faults in a guest's RAM, and the pages of that which move to node 1."""
    start, end = ram_of(lab, pid)
    job = lab.run(f"""
        grep ^{start:x} /proc/{pid}/numa_maps
        {OTHER_NODE} perf stat -x, -e kprobes:hinting_fault \\
            --filter 'address >= {start} && address < {end}' -- {command} >/dev/null
        grep ^{start:x} /proc/{pid}/numa_maps""")
    before, after = (sum(map(int, re.findall(r"N1=(\d+)", line)))
                     for line in job.stdout.splitlines())
    return int(re.search(r"^(\d+),,kprobes:", job.stderr, re.M)[1]), after - before


def test_recording_a_guest_moves_nothing(lab, vms):
    command = "kvmscope record --vm linux -g -F 300 sleep 2"
    assert disturbance(lab, vms["linux"], command) == (0, 0)
    assert GENERATOR.search(str(samples_by("symbol", "-i", lab / "perf.data.guest")))


@pytest.mark.parametrize("prefix", ["", WITHOUT_BPF], ids=["bpf", "no-bpf"])
def test_scanning_a_guest_that_is_not_linux_moves_nothing(lab, vms, prefix):
    command = f"{prefix} bash -c '! kvmscope kallsyms --vm other 2>reason'"
    assert disturbance(lab, vms["other"], command) == (0, 0)
    assert "it runs no 64-bit Linux" in (lab / "reason").read_text()


@pytest.mark.parametrize("name", ["linux", "other"])
def test_another_way_of_reading_would_have_moved_pages(lab, vms, name):
    """Else the tests above would show nothing."""
    (lab / "read_all.py").write_text(READ_ALL)
    start, end = ram_of(lab, vms[name])
    faults, moved = disturbance(lab, vms[name], f"python3 read_all.py {vms[name]} {start} {end}")
    assert faults > 10 and moved
