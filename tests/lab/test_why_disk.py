"""`io`, the names of devices, and the cause `disk`, against the guest's own /proc."""
import json
import os
import re
import shutil

import pytest

from support.devices import NULL_DISK, boot, tap
from support.lab import ARCH, Lab
from support.tool import as_json, write
from support.why import KEEP, Guest, ask

pytestmark = pytest.mark.why

GUEST_KERNEL = os.environ.get("KVMSCOPE_LAB_IO_GUEST", "6.12")
# vda is fast, vdb is throttled, and vdc is slow.
DEVICES = f"""
    -drive {NULL_DISK},if=none,id=a -device virtio-blk-pci,drive=a
    -drive {NULL_DISK},if=none,id=b,throttling.iops-total=10 -device virtio-blk-pci,drive=b
    -object iothread,id=slow -blockdev {NULL_DISK},node-name=c,latency-ns=30000000
    -device virtio-blk-pci,drive=c,iothread=slow
    {tap(0)} {tap(1, ",vhost=on")}""".replace("\n", " ")


@pytest.fixture(scope="module")
def db(host):
    lab = Lab(host)
    boot(lab, "db", "", DEVICES, taps=2, kernel=GUEST_KERNEL)
    yield Guest(lab, "db")
    if KEEP:
        shutil.copytree(lab.folder, KEEP, dirs_exist_ok=True, ignore=shutil.ignore_patterns("of-*"))


def dd(disk, count=1000000):
    return f"dd if=/dev/{disk} of=/dev/null bs=4k count={count} iflag=direct 2>/dev/null"


def counters(text):
    """Requests, bytes and milliseconds by device, from /proc/diskstats and /proc/net/dev."""
    found = {}
    for name, rest in re.findall(r"\b(vd[a-z]|eth\d):? +([\d ]+)$", text, re.M):
        n = list(map(int, rest.split()))
        found[name] = ((n[0] + n[4], 512 * (n[2] + n[6]), n[3] + n[7]) if name[0] == "v"
                       else (n[1] + n[9], n[0] + n[8], 0))
    return found


def by_name(document):
    return {row["device"]: row for row in document["devices"]}


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def known_load(db):
    """Runs it under `io live` and `record --full` at once. Gives both results, and the truth."""
    lab = db.lab
    write(lab / "load.sh", f"""guest-run db '
        cat /proc/diskstats /proc/net/dev
        {dd("vdb", 20)} & {dd("vdc", 40)} & {dd("vdc", 40)} &
        dd if=/dev/zero of=/dev/vda bs=8k count=50 oflag=direct 2>/dev/null; {dd("vda", 100)}
        ping -qAc 60 10.9.0.1 >/dev/null; ping -qAc 90 -s 1000 10.9.1.1 >/dev/null
        wait; echo ---; cat /proc/diskstats /proc/net/dev' >truth""")
    lab.run("taskset -c 0 kvmscope io live --json "
            "kvmscope record --full -F 20 -z --vm db -o load.data sh load.sh >load.json")
    before, after = map(counters, (lab / "truth").read_text().split("---"))
    truth = {name: [b - a for a, b in zip(before[name], after[name])] for name in before}
    return [by_name(lines_of(lab / "load.json")[-1]),
            by_name(as_json("io", "report", "-i", lab / "load.data"))], truth


def test_the_figures_are_the_guests_own(known_load):
    results, truth = known_load
    assert [truth[name][0] for name in ("vda", "vdb", "vdc")] == [150, 20, 80]
    for devices in results:
        assert list(devices) == [*truth, "9pnet_virtio"]
        for name, (requests, size, time_ms) in truth.items():
            row = devices[name]
            print(name, row["requests"], requests, row["mean_ns"], 1e6 * time_ms / requests)
            assert row["requests"] == pytest.approx(requests, rel=0.1), row
            assert row["bytes"] == pytest.approx(size, rel=0.1), row
            if row["kind"] == "disk":
                assert row["mean_ns"] == pytest.approx(1e6 * time_ms / requests, rel=0.1), row


def test_doorbells_interrupts_and_backends(known_load):
    for devices in known_load[0]:
        # With one request at a time, each has its own doorbell and interrupt.
        assert (devices["vdb"]["kicks"], devices["vdb"]["interrupts"]) == (20, 20)
        assert 40 <= devices["vdc"]["kicks"] <= 80
        assert devices["eth0"]["kicks"] >= 30 and devices["eth1"]["interrupts"] >= 45
        assert devices["vdb"]["backend_tid"] == devices["vdb"]["vm_pid"]
        assert devices["vdc"]["backend"] == "IO slow"
        assert devices["eth1"]["backend"] == f"vhost-{devices['eth1']['vm_pid']}"


def test_the_intervals_add_up_to_the_totals(db, known_load):
    *intervals, total = map(by_name, lines_of(db.lab / "load.json"))
    for field in ("requests", "kicks", "interrupts"):
        assert sum(one["vdc"][field] or 0 for one in intervals) == total["vdc"][field]


def test_doorbells_are_named_and_without_guest_memory_counted(db):
    lab = db.lab
    write(lab / "names.sh", f"guest-run db '{dd('vdc', 25)}'")
    write(lab / "inner.sh", "kvmscope io live --json --no-guest-memory --vm db -d 99 sh -c '"
          "kvmscope io live --json --no-guest-memory --no-bpf -d 99 "
          "kvmscope stat record --vm db -o names.data sh names.sh >perf_event.json' >bpf.json")
    lab.run("taskset -c 0 kvmscope stat live --json --event mmio -d 99 sh inner.sh >names.json")
    for result in (lines_of(lab / "names.json")[-1],
                   as_json("stat", "report", "--event", "mmio", "-i", lab / "names.data")):
        rows = [row for row in result["rows"] if row["meaning"] == "vdc queue 0 doorbell"]
        assert [row["count"] for row in rows] == [25], result
    for source in ("bpf", "perf_event"):
        result = lines_of(lab / f"{source}.json")[-1]
        row = by_name(result)[rows[0]["address"]]
        assert (result["source"], row["kind"], row["requests"], row["kicks"], row["backend"]) == (
            source, "unknown", None, 25, "IO slow")
        assert row["interrupts"] == (25 if ARCH == "x86_64" else None)


def ask_about(db, scene, *loads, **more):
    plant = "; ".join(f"{load} & echo $! >>/tmp/{scene}" for load in loads)
    return ask(db, scene, plant=f"guest-run db '{plant}'",
               then=f"guest-run db 'kill $(cat /tmp/{scene})'", **more)


def test_a_throttled_disk_among_two(db):
    beside = f"while :; do {dd('vda', 3)}; sleep 0.3; done"
    for answer in ask_about(db, "throttled", dd("vdb"), beside):
        cause = answer.first("disk")
        assert cause["subject"] == "vdb" and cause["share"] > 0.7, answer
        assert answer.kinds.count("disk") == 1 and "waits for" in cause["evidence"], answer


def test_a_slow_disk_on_an_iothread(db):
    for answer in ask_about(db, "slow", dd("vdc")):
        cause = answer.first("disk")
        assert cause["subject"] == "vdc" and "IO slow" in cause["evidence"], answer
        assert "backend" not in answer.kinds, answer


def test_a_disk_whose_requests_the_guest_does_not_count(db):
    switch = "guest-run db 'echo {} >/sys/block/vdc/queue/iostats'"
    db.lab.run(switch.format(0))
    try:
        for answer in ask_about(db, "uncounted", dd("vdc"), during="sleep 2", full=False):
            assert "disk" not in answer.kinds and "iostats" in answer.unchecked["disk"], answer
    finally:
        db.lab.run(switch.format(1))


def test_without_guest_memory_the_disk_is_unchecked(db):
    for answer in ask_about(db, "unseen", dd("vdb"), options="--no-guest-memory",
                            during="sleep 1", full=False):
        assert "--no-guest-memory" in answer.unchecked["disk"], answer
