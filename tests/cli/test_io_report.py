"""`io report`, the names of devices in `stat report`, and the cause `disk`."""
import lzma

import pytest

from support.recording import X86Exits
from support.tool import FIXTURES, as_json, kvmscope

DEVICES, DEVICE, RANGE, READING, COUNTS = range(40, 45)
CONTROLLER, DISK, NET = range(3)
MS, BELL, VM, VCPU, IOTHREAD = 1000000, 0xfe803000, 10, 11, 12


class Devices(X86Exits):
    def __init__(self, **options):
        super().__init__(**options)
        self.fast = self.tracepoint("kvm:kvm_fast_mmio", {"gpa": "Q"})
        self.waking = self.tracepoint("sched:sched_waking", {"comm": "16s", "pid": "i"})
        self.msi = self.tracepoint("kvm:kvm_msi_set_irq", {"address": "Q"})
        self.now = 1000

    def text_chunk(self, kind, layout, numbers, *texts):
        tail = b"".join(text.encode() + b"\0" for text in texts)
        self.chunk(kind, f"{layout}{len(tail)}s", *numbers, tail, time=self.now)

    def describe(self, *disks, pid=VM, obstacle="", stacked=()):
        """Device 1 is a controller with two doorbells, and its disks follow."""
        self.text_chunk(DEVICES, "i", [pid], obstacle)
        if obstacle:
            return
        self.text_chunk(DEVICE, "iBBB", [pid, CONTROLLER, 0, 1], ",".join(disks), "virtio", "00:04")
        for queue in range(2):
            self.text_chunk(RANGE, "iQQBB", [pid, BELL + 4 * queue, 2, 0, 1],
                            f"queue {queue} doorbell")
        self.text_chunk(RANGE, "iQQBB", [pid, BELL - 0x3000, 0x4000, 0, 0], "BAR 4")
        for name in disks:
            self.text_chunk(DEVICE, "iBBB", [pid, DISK, 0, 1], name, "virtio", "00:04")
        for name in stacked:
            self.text_chunk(DEVICE, "iBBB", [pid, DISK, 1, 1], name, "", "")

    def read(self, span_ms=200, waiters=1, **by_number):
        """
        Each keyword, such as n2, has reads, milliseconds of waiting, and requests in flight. So
        many `waiters` sleep for I/O, which is unknown with None.
        """
        self.now += span_ms * MS
        self.exits(VM, VCPU, 0, [(0x78, 100)], time=self.now)
        self.chunk(READING, "iQQBI", VM, span_ms * MS, span_ms, waiters is not None, waiters or 0,
                   time=self.now)
        for number, (reads, wait_ms, in_flight) in by_number.items():
            self.chunk(COUNTS, "iI7QII", VM, int(number[1:]), reads, 0, 0, 4096 * reads, 0,
                       wait_ms * MS, min(wait_ms, span_ms), reads, in_flight, time=self.now)

    def ring(self, gpa, wakes=None, fast=False, pid=VM):
        """One exit, in which a fast write is traced after its wake-up."""
        steps = [(self.fast, dict(gpa=gpa)) if fast else (self.mmio, dict(gpa=gpa, type=2))]
        if wakes:
            steps.insert(not fast, (self.waking, dict(comm=wakes[0].encode())))
        for event, values in [(self.entry, {}), (self.exit, dict(exit_reason=0x400, isa=2)), *steps,
                              (self.entry, {})]:
            self.now += 100
            if event is self.waking:
                self.wake(pid, wakes[1], **values)
            else:
                self.sample(event, self.now, pid, pid + 1, **values)

    def wake(self, pid, woken, comm):
        # The field has the name of a parameter of sample().
        self.waking.fields = {"comm": "16s", "woken": "i"}
        self.sample(self.waking, self.now, pid, pid + 1, comm=comm, woken=woken)
        self.waking.fields = {"comm": "16s", "pid": "i"}


def devices_of(rec, folder, *options):
    rows = as_json("io", "report", "-i", rec.save(folder), *options)["devices"]
    return {row["device"]: row for row in rows}


def disk_verdict(rec, folder):
    vm = as_json("why", "-i", rec.save(folder))["vms"][0]
    return ({row["subject"]: row["share"] for row in vm["causes"] if row["cause"] == "disk"},
            [row["reason"] for row in vm["unchecked"] if row["cause"] == "disk"])


@pytest.mark.parametrize("fast, big_endian", [(False, False), (True, True)])
def test_a_disk_has_its_controllers_doorbells_and_backend(tmp_path, fast, big_endian):
    rec = Devices(big_endian=big_endian)
    rec.describe("vda", stacked=["dm-0"])
    rec.ring(BELL, ("IO one", IOTHREAD), fast)
    rec.ring(BELL + 4, None, fast)
    rec.ring(BELL + 4, ("ksoftirqd/1", 5), fast)
    rec.ring(BELL - 0x3000, ("qemu", VM))
    rec.read(n1=(3, 0, 0), n2=(4, 100, 0))
    devices = devices_of(rec, tmp_path)
    assert list(devices) == ["vda"]
    assert devices["vda"].items() >= dict(
        kind="disk", requests=4, bytes=16384, mean_ns=25 * MS, in_flight=0.5, busy_percent=50,
        kicks=3, interrupts=3, backend="IO one", backend_tid=IOTHREAD, vm_pid=VM).items()
    assert len(devices["vda"]["backends"]) == 1
    assert "25.000ms" in kvmscope("io", "report", "-i", rec.save(tmp_path)).stdout.split()


@pytest.mark.parametrize("active, kicks", [
    (["n3"], {"sda": 0, "sdb": 1}),
    (["n2", "n3"], {"sda": None, "sdb": None, "sda,sdb": 1}),
])
def test_a_shared_controller_is_counted_once(tmp_path, active, kicks):
    rec = Devices()
    rec.describe("sda", "sdb")
    rec.ring(BELL)
    rec.read(**dict.fromkeys(active, (1, 1, 0)))
    assert {name: row["kicks"] for name, row in devices_of(rec, tmp_path).items()} == kicks


def test_without_a_description_doorbells_go_by_their_addresses(tmp_path):
    rec = Devices()
    rec.describe(obstacle="its memory is encrypted")
    for gpa, wakes in [(BELL, ("IO one", IOTHREAD)), (BELL + 4, None), (0xfec00000, ("qemu", VM)),
                       (0xfd000000, None), (0xfc000000, ("qemu", VM)), (0xfb000000, ("qemu", VM))]:
        rec.ring(gpa, wakes)
    for tid in (IOTHREAD, VM):
        rec.sample(rec.msi, rec.now, VM, tid)
    assert {name: (row["kind"], row["requests"], row["kicks"], row["interrupts"])
            for name, row in devices_of(rec, tmp_path).items()} == {
        hex(BELL): ("unknown", None, 2, 1), "0xfc000000": ("unknown", None, 1, None),
        "0xfb000000": ("unknown", None, 1, None)}
    assert "is encrypted" in kvmscope("io", "report", "-i", rec.save(tmp_path)).stdout
    assert disk_verdict(rec, tmp_path) == ({}, ["its memory is encrypted"])


@pytest.mark.parametrize("readings, share", [
    ([(4, 200, 1)] * 10, 1),
    ([(0, 0, 2)] * 10, 0.9),  # it hangs, which the first reading cannot tell yet
    ([(0, 0, 1), (0, 0, 1), (1, 600, 1)] * 4, 1),
    ([(2, 60, 0)] * 9 + [(2, 60, 1)], 0.3),
    ([(300, 60, 0)] * 9 + [(300, 60, 1)], None),  # as busy, but fast
    ([(0, 0, 0)] * 8 + [(0, 0, 1), (1, 1, 0)], None),
])
def test_when_a_disk_is_a_cause(tmp_path, readings, share):
    rec = Devices()
    rec.describe("vda", stacked=["dm-0"])
    for counts in readings:
        rec.read(n2=counts, n3=counts)
    assert disk_verdict(rec, tmp_path) == ({"vda": pytest.approx(share)} if share else {}, [])


@pytest.mark.parametrize("reads, wait_ms, waiters, said", [
    (8, 48, [1], "waits for its disk vda 24%"),
    (8, 48, [0], None),  # writeback
    (8, 200, [0, 1], "waits for its disk vda 50%"),
    (8, 200, [0], "keeps its disk vda busy 100%"),  # asynchronous requests to a slow disk
    (2000, 200, [0], None),  # and to a fast one
    (8, 200, [None], "keeps its disk vda busy 100%"),
    (8, 48, [None], "nothing shows whether a task waits"),
])
def test_a_guest_waits_for_a_disk_only_if_a_task_does(tmp_path, reads, wait_ms, waiters, said):
    rec = Devices()
    rec.describe("vda")
    for count in waiters * 10:
        rec.read(waiters=count, n2=(reads, wait_ms, 1))
    vm, = as_json("why", "-i", rec.save(tmp_path))["vms"]
    told = [row.get("evidence") or row["reason"] for row in vm["causes"] + vm["unchecked"]
            if row["cause"] == "disk"]
    assert [said in text for text in told] == [True] * bool(said), told


@pytest.mark.parametrize("readings, is_counted", [
    ([dict(n1=(5, 0, 0), n2=(0, 0, 1))] * 10, False),  # its controller interrupts
    ([dict(n2=(0, 0, 4)), dict(n2=(0, 0, 3))] * 5, False),  # its requests get fewer
    ([dict(n1=(5, 0, 0), n2=(0, 0, 1), n3=(5, 1, 0))] * 10, True),  # it hangs beside another
])
def test_a_disk_with_iostats_off_does_not_hang(tmp_path, readings, is_counted):
    rec = Devices()
    rec.describe("sda", "sdb")
    for reading in readings:
        rec.read(**reading)
    causes, unchecked = disk_verdict(rec, tmp_path)
    assert list(causes) == ["sda"] * is_counted
    assert ["/sys/block/sda/queue/iostats" in text for text in unchecked] == [True] * (
        not is_counted)
    assert (devices_of(rec, tmp_path)["sda"]["busy_percent"] is not None) == is_counted


def test_a_backend_is_known_from_before_the_chosen_time(tmp_path):
    rec = Devices()
    rec.describe("vda")
    rec.ring(BELL, ("IO one", IOTHREAD))
    rec.read(n2=(4, 100, 0))
    rec.ring(BELL)
    rec.read(n2=(4, 100, 0))
    disk = devices_of(rec, tmp_path, "--time", "0.1,1")["vda"]
    assert (disk["kicks"], disk["backends"]) == (1, [dict(comm="IO one", tid=IOTHREAD, wakes=0)])


def test_a_disk_keeps_its_sums_when_another_is_plugged_in(tmp_path):
    rec = Devices()
    rec.describe("sdb")
    rec.read(n2=(5, 1, 0))
    rec.describe("sda", "sdb")
    rec.read(n2=(1, 1, 0), n3=(7, 1, 0), n9=(1, 1, 0), n0=(1, 1, 0))
    devices = devices_of(rec, tmp_path)
    assert [(devices[name]["requests"], devices[name]["span_ns"]) for name in ("sda", "sdb")] == [
        (1, 200 * MS), (12, 400 * MS)]


def from_the_lab(folder, name):
    path = folder / f"{name}.data"
    path.write_bytes(lzma.decompress((FIXTURES / f"{name}.data.xz").read_bytes()))
    return path


def test_a_real_guest_has_the_figures_of_its_own_proc(tmp_path):
    """The known load of tests/lab/test_why_disk.py. The expected values are the guest's."""
    path = from_the_lab(tmp_path, "known-io")
    rows = {row["device"]: row for row in as_json("io", "report", "-i", path)["devices"]}
    for name, requests, sectors, wait_ms in [("vda", 150, 1600, 464), ("vdb", 20, 160, 1703),
                                             ("vdc", 80, 640, 2817)]:
        assert (rows[name]["requests"], rows[name]["bytes"]) == (requests, 512 * sectors)
        assert rows[name]["mean_ns"] * requests == pytest.approx(wait_ms * MS, abs=2 * MS)
    # The recording lasts a little longer than the time between the guest's two readings.
    assert [rows[name]["requests"] for name in ("eth0", "eth1")] == pytest.approx([122, 182], abs=1)
    assert [rows[name]["backend"] for name in ("vdc", "eth1")] == ["IO slow", "vhost-196"]
    causes = as_json("why", "-i", path)["vms"][0]["causes"]
    assert sorted(cause["subject"] for cause in causes) == ["vdb", "vdc"]
    assert all("waits for its disk" in cause["evidence"] for cause in causes)


@pytest.mark.parametrize("window", ["0%-40%", "40%-60%", "60%-80%"])
def test_a_real_iothread_that_never_sleeps_explains_its_disk(tmp_path, window):
    path = from_the_lab(tmp_path, "saturated-iothread")
    cause, = as_json("why", "-i", path, "--time", window)["vms"][0]["causes"]
    assert (cause["cause"], cause["subject"]) == ("backend", "IO fast")
    assert "its disk vdc" in cause["evidence"]


def test_a_recording_without_accesses_is_refused():
    done = kvmscope("io", "report", "-i", FIXTURES / "format-1-profile.data", status=1)
    assert "record --full" in done.stderr


def test_an_address_is_named_only_where_its_vms_agree(tmp_path):
    rec = Devices()
    for pid, disk in [(10, "vda"), (20, "vda"), (30, "vdb")]:
        rec.describe(disk, pid=pid)
        rec.ring(BELL + 4, pid=pid)
    path = rec.save(tmp_path)

    def shown(field, *options):
        return sorted(row[field] for row in as_json("stat", "report", "-i", path, *options)["rows"])

    assert shown("meaning", "--event", "mmio") == [None]
    assert shown("meaning", "--event", "mmio", "-p", "10,20") == ["vda queue 1 doorbell"]
    assert shown("meaning", "--event", "mmio", "--by", "vm")[-1] == "vdb queue 1 doorbell"
    assert shown("cause", "--by", "cause", "-p", "30") == ["0xfe803004:W vdb queue 1 doorbell"]
    slowest = as_json("stat", "report", "-i", path, "--slowest", "1", "-p", "30")["slowest"]
    assert slowest[0]["cause"] == "0xfe803004:W vdb queue 1 doorbell"


def test_a_span_between_two_readings_is_said_to_be_too_short(tmp_path):
    rec = Devices()
    rec.describe("vda")
    rec.read()
    rec.exits(VM, VCPU, 0, [(0x78, 100)], time=300 * MS)
    rec.read()
    [vm] = as_json("why", "-i", rec.save(tmp_path), "--time", "0.25,0.35")["vms"]
    [reason] = [row["reason"] for row in vm["unchecked"] if row["cause"] == "disk"]
    assert reason.endswith("no reading fell in this time; choose a longer span")
