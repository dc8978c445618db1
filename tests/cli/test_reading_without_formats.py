"""perf writes tracepoint formats last, so the file of a host that crashed has none."""
import struct

import pytest

from support.exits import CPUID, IO, VM, Arm64, counts, times
from support.recording import Recording
from support.tool import as_json, exits, kvmscope, write

GUEST_IP = 0xffffffff81000000


class X86(Recording):
    """The events as the kernel lays them out, padding and all."""

    def __init__(self, entry_has_ip=True, with_entries=True):
        super().__init__()
        self.now, self.with_entries = 0, with_entries
        self.pio = self.tracepoint("kvm:kvm_pio", dict.fromkeys(
            ["rw", "port", "size", "count", "val"], "I"))
        self.exit = self.tracepoint("kvm:kvm_exit", {
            "exit_reason": "I", "pad": "I", "guest_rip": "Q", "isa": "I", "pad2": "I",
            "info1": "Q", "info2": "Q"})
        self.entry = self.tracepoint("kvm:kvm_entry", {
            "vcpu_id": "I", **({"pad": "I", "rip": "Q"} if entry_has_ip else {})})
        self.enter(0)

    def at(self, after_ns, event, **values):
        self.now += after_ns
        self.sample(event, self.now, VM, VM + 1, **values)

    def enter(self, after_ns):
        if self.with_entries:
            self.at(after_ns, self.entry, vcpu_id=3,
                    **({"rip": GUEST_IP + 2} if "rip" in self.entry.fields else {}))

    def run(self, reason, duration_ns, count, isa=2):
        for _ in range(count):
            self.at(5000, self.exit, exit_reason=reason, guest_rip=GUEST_IP, isa=isa)
            if reason == IO:
                self.at(0, self.pio, rw=1, port=0x80, size=1, count=1)
            self.enter(duration_ns)
        return self


def unfinished(folder, rec, cut=0):
    """As a killed perf leaves it; or, with `cut`, a copy that lacks so many bytes of events."""
    data = bytearray(rec.as_file())
    start, size = struct.unpack_from("<QQ", data, 40)
    if not cut:
        data[48:56] = bytes(8)
    return write(folder / "cut.data", bytes(data[:start + size - cut]))


@pytest.mark.parametrize("entry_has_ip", [False, True])
@pytest.mark.parametrize("cut", [0, 1])
def test_x86_exits(tmp_path, entry_has_ip, cut):
    path = unfinished(tmp_path, X86(entry_has_ip).run(CPUID, 100, 4).run(IO, 700, 20), cut)
    assert times(exits(path, "--vcpu", "3", status=3)) == {"cpuid": 400, "io": 700 * (20 - cut)}
    warnings = as_json("stat", "report", "-i", "-", stdin=path.read_bytes(), status=3)["warnings"]
    assert "recognised by their content" in warnings[0]


def test_vmx_is_still_told_from_svm(tmp_path):
    assert counts(exits(unfinished(tmp_path, X86().run(10, 100, 9, isa=1)), status=3)) == {
        "CPUID": 9}


def test_arm64_exits(tmp_path):
    rec = Arm64()
    for _ in range(10):
        rec.at(5000, rec.exit, ret=2, esr_ec=0x16, vcpu_pc=GUEST_IP)
        rec.at(300, rec.entry, vcpu_pc=GUEST_IP + 4)
    assert times(exits(unfinished(tmp_path, rec), status=3)) == {"HVC64": 3000}


@pytest.mark.parametrize("rec", [X86(with_entries=False).run(IO, 700, 20), X86().run(IO, 700, 3)],
                         ids=["another event alternates with the exits", "too few"])
def test_nothing_is_guessed(tmp_path, rec):
    said = kvmscope("stat", "report", "-i", unfinished(tmp_path, rec, 1), status=1).stderr
    assert "cut short" in said and "formats" in said


@pytest.mark.parametrize("command", ["kmem stat", "stat report --event ioport", "vcpu report"])
def test_what_needs_other_tracepoints_blames_the_damage(tmp_path, command):
    path = unfinished(tmp_path, X86().run(IO, 700, 20))
    assert "did not finish" in kvmscope(*command.split(), "-i", path, status=1).stderr
