"""Exits by task, snapshots, many VMs, DIMMs and swap. Each test restores the same boot."""
import json
import re

import pytest

from support.guests import GENERATOR, is_true_for_urandom, ram_of, share, stacks_of
from support.lab import Lab
from support.tool import as_json, samples_by

pytestmark = pytest.mark.slow

UUID = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
LOAD = "guestload urandom & until pidof urandom >/dev/null; do sleep 0.1; done"
WRITERS = 10
# Each dd is a process that writes once to a port which nothing else uses. Their task_structs reuse
# each other's memory, and each begins with its shell's name.
STORM = f"""guest-run busy 'for i in $(seq {WRITERS}); do
    dd if=/dev/zero of=/dev/port bs=1 seek=$((0x2e8)) count=1 2>/dev/null &
    echo $!; wait $!
done' >$1"""


@pytest.fixture(scope="module", autouse=True)
def snapshot(host):
    Lab(host).run("snapshot-guest save", timeout_s=600)
    yield
    if host.is_on:
        Lab(host).run("rm -f /tmp/snapshot.*")


def share_with_task(path, *options):
    counts = samples_by("guest_comm", "-i", path, "--sort", "guest-comm", "--no-children", *options)
    print(path.name, counts)
    return share(counts.items(), lambda name: name is not None)


def share_of_true_stacks(path):
    stacks = [(stack, count) for stack, count in stacks_of(path) if GENERATOR.search(stack[-1])]
    print(path.name, "true stacks:", share(stacks, is_true_for_urandom))
    return share(stacks, is_true_for_urandom)


def resident_kib_around(lab, name, command):
    """The VMM stands still during the command, so any growth is the command's doing."""
    before, after = map(int, re.findall(r"\d+", lab.run(f"""
        pid=$(guest-pid {name}) padding=/sys/kernel/mm/transparent_hugepage/khugepaged/max_ptes_none
        trap "kill -CONT $pid; echo $(<$padding) >$padding" EXIT
        echo 0 >$padding  # else the host itself fills gaps, to make huge pages
        kill -STOP $pid
        while grep -q '^State:.[^T]' /proc/$pid/task/*/status; do sleep 0.1; done
        grep ^Rss /proc/$pid/smaps_rollup
        ({command}) >&2
        grep ^Rss /proc/$pid/smaps_rollup""").stdout))
    print(f"{before} KiB are resident, then {after}")
    return before, after


def assert_writers(rows, pids):
    pids = pids.read_text().split()
    assert len(pids) == WRITERS
    assert {(row["guest_pid"], row["guest_comm"]): row["count"] for row in rows
            if row["name"] == "0x2e8:POUT"} == {(int(pid), "dd"): 1 for pid in pids}


def test_each_exit_has_its_process_in_a_vm_chosen_by_uuid(lab):
    (lab / "storm").write_text(STORM)
    lab.run(f"""
        trap 'stop-guest busy' EXIT
        snapshot-guest restore busy share=off -smbios type=1,uuid={UUID.upper()}
        kvmscope list --json --vm {UUID} >list.json
        kvmscope stat record --vm {UUID} bash -e storm recorded
        kvmscope stat live --vm 'b*' --event ioport --by guest-pid,guest-comm --json \\
            -- bash -e storm live >live.json""")
    vm, = json.loads((lab / "list.json").read_text())["vms"]
    assert (vm["name"], vm["uuid"], vm["id"]) == ("busy", UUID, None)

    report = ("stat", "report", "-i", lab / "perf.data.guest", "--vm", UUID.upper())
    assert_writers(as_json(*report, "--event", "ioport", "--by", "guest-pid,guest-comm")["rows"],
                   lab / "recorded")
    assert_writers(json.loads((lab / "live.json").read_text().splitlines()[-1])["rows"],
                   lab / "live")
    rows = as_json(*report, "--by", "guest-comm")["rows"]
    assert sum(row["count"] for row in rows) == as_json(*report)["count"]
    print({row["guest_comm"]: row["count"] for row in rows if row["name"] == "hlt"})
    assert share([(row["guest_comm"], row["count"]) for row in rows], bool) >= 0.99


def test_a_snapshot_is_read_from_its_file_and_many_vms_lose_no_task_uncounted(lab):
    (lab / "later").write_text(f"""
        snapshot-guest restore web-later; guest-run web-later '{LOAD}'; sleep 2""")
    lab.run("snapshot-guest restore web-1; cp /tmp/snapshot.kallsyms truth")
    before, after = resident_kib_around(lab, "web-1", "kvmscope kallsyms --vm web-1 >kallsyms")
    notes = lab.run(f"""
        trap 'kill $(jobs -p); stop-guest web-1 web-later' EXIT
        for number in $(seq 20); do tinyvm --name web-tiny$number --gate /never & done
        guest-run web-1 '{LOAD}'
        kvmscope record -a --vm 'web-*' -g -F 200 bash -e later""").stderr
    assert after <= before < 100 << 10
    found, truth = ({line for line in (lab / name).read_text().splitlines() if "[" not in line}
                    for name in ("kallsyms", "truth"))
    assert found == truth

    path = lab / "perf.data.guest"
    counts = samples_by(("vm", "guest_comm"), "-i", path, "--sort", "vm,guest-comm",
                        "--no-children")
    print(counts, notes)
    assert counts["web-1", "urandom"] > 100 and ("web-1", None) not in counts
    assert counts["web-later", "urandom"] > 50
    for text in notes, " ".join(as_json("report", "-i", path)["warnings"]):
        early, = re.findall(r"(?<!of )\b(\d+) samples of VM web-later have no task", text)
        assert 0 < int(early) <= counts["web-later", None]
    assert share_of_true_stacks(path) >= 0.9


def test_forty_dimms_that_are_plugged_in_during_a_recording(lab):
    """Only the last is online, so the load's stack and page tables must lie in it."""
    commands = " ".join(f"'object_add memory-backend-ram,id=m{number},size=128M' "
                        f"'device_add pc-dimm,memdev=m{number}'" for number in range(40))
    (lab / "plug").write_text(f"""
        guest-monitor --no-wait dimms {commands}
        guest-run dimms 'block=/sys/devices/system/memory/memory71
            until [ -e $block ]; do sleep 0.5; done
            echo online_kernel >$block/state
            {LOAD}'
        sleep 2""")
    lab.run("""
        trap 'stop-guest dimms' EXIT
        snapshot-guest restore dimms
        kvmscope record --vm dimms -g -F 200 -o plugged.data bash -e plug
        kvmscope record --vm dimms -g -F 200 -o forty.data sleep 2""")
    for name in "plugged.data", "forty.data":
        assert share_with_task(lab / name) >= 0.95
        assert share_of_true_stacks(lab / name) >= 0.9


def test_a_guest_that_was_swapped_out_gets_its_names_as_it_comes_back(lab):
    """The VMM has its own copy of every page, so the snapshot's file must not stand in for any."""
    pid = int(lab.run(f"""
        snapshot-guest restore cold share=off,prealloc=on
        guest-run cold '{LOAD}'
        guest-pid cold""").stdout)
    start, end = ram_of(lab, pid)
    (lab / "return").write_text("""
        sleep 2
        guest-run cold 'cat /proc/kallsyms /sys/kernel/btf/vmlinux >/dev/null'
        for _ in $(seq 30); do
            sleep 2
            kvmscope report --no-children -g none --sort guest-comm &>so-far || :
            ! grep -q urandom so-far || break
        done
        sleep 3""")
    swapped_kib = int(lab.run(f"""
        modprobe zram
        echo 1G >/sys/block/zram0/disksize
        mkswap /dev/zram0 >/dev/null
        swapon /dev/zram0
        /build/lab/pageout {pid} {start} {end}
        grep VmSwap /proc/{pid}/status""").stdout.split()[1])
    before, after = resident_kib_around(lab, "cold", "kvmscope kallsyms --vm cold &>out || true")
    print(lab.run("""
        trap 'stop-guest cold; swapoff /dev/zram0; rmmod zram' EXIT
        kvmscope record --vm cold -g -F 200 bash -e return""").stderr)
    assert swapped_kib > 200 << 10 and after <= before
    told = (lab / "out").read_text()
    print(swapped_kib, "KiB were swapped out:", told[:500])
    assert "swapped out" in told and "CONFIG" not in told
    path = lab / "perf.data.guest"
    names = samples_by(("mode", "symbol"), "-i", path, "--no-children", "--sort", "mode,sym")
    named = share([(key, count) for key, count in names.items() if key[0] == "guest-kernel"],
                  lambda key: key[1] is not None)
    print("named:", named)
    assert named >= 0.95
    end = as_json("info", "-i", path)["last_sample_ns"] / 1e9
    last = "--time", f"{end - 2:.6f},{end:.6f}"
    assert share_with_task(path, *last) >= 0.95
    # Neither ORC tables nor the program's symbols have come back. The kernel's code gives its part.
    stacks = [row for row in stacks_of(path, *last) if GENERATOR.search(row[0][-1])]
    true = share(stacks, lambda stack: is_true_for_urandom(stack, callers="(?=entry_SYSCALL)"))
    print("true kernel stacks:", true, stacks)
    assert true >= 0.9
