"""Generates recordings that have something for every analysis, and that grow in one dimension."""
import random
from pathlib import Path
from typing import Callable, Dict, List, Sequence

from support import jitdump
from support.kmem import SLAB_FIELDS
from support.recording import CALLCHAIN, GUEST_KERNEL, GUEST_USER, USER, Event
from support.wakes import Wakes

BEGIN, END, VM, SYMBOLS, TASK, MAPPING = 1, 2, 4, 6, 7, 8
WAIT, WAIT_SAMPLES, WAIT_WALK = 32, 33, 34
DEVICES, DEVICE, RANGE, READING, COUNTS = range(40, 45)
MEMORY_SETUP, HOST_MEMORY, FAULTS, SIZES = 48, 49, 50, 52
IN_KERNEL, IN_USER = 2 ** 64 - 128, 2 ** 64 - 512
TEXT, CODE, BELL, PAGE, MIB = 0xffffffff81000000, 0x7f0000000000, 0xfe803000, 4096, 1 << 20
NPF, STEP_MS, RECORDS_PER_ROUND = 0x400, 10, 10_000
FIRST_VM, FIRST_PROCESS, HOG = 100_000, 1_000_000_000, 500


class Host(Wakes):
    """One thing happens after the other. A VM's vCPU is thread pid + 1, and its backend pid + 2."""

    def __init__(self) -> None:
        super().__init__()
        self.rng, self.now, self.round_start = random.Random(1), 0.0, 0
        self.kinds["kvm_exit"].fields["guest_rip"] = "Q"
        self.kinds["kvm_page_fault"] = self.tracepoint(
            "kvm:kvm_page_fault", {"fault_address": "Q", "error_code": "Q"})
        self.kinds["kmalloc"] = self.tracepoint("kmem:kmalloc", {**SLAB_FIELDS, "node": "i"})
        self.kinds["kfree"] = self.tracepoint("kmem:kfree", {"call_site": "Q", "ptr": "Q"})
        self.clock = self.event(extra=CALLCHAIN)
        for event in self.events:
            event.flags = (jitdump.USE_CLOCKID,)
        self.chunk(BEGIN, "I", 4)
        self.chunk(MEMORY_SETUP, "IBBx", PAGE, 1, 1)

    def attr(self, event: Event) -> bytes:
        """Its clock is that of jitdump files."""
        raw, at = super().attr(event), jitdump.CLOCKID_AT
        return bytes(raw[:at] + self.pack("i", jitdump.MONOTONIC) + raw[at + 4:])

    def later(self) -> float:
        self.now += STEP_MS
        return self.now

    def put(self, kind: int, layout: str, *values: object) -> None:
        """A "z" in the layout takes a string of any length."""
        packed = [value.encode() if isinstance(value, str) else value for value in values]
        texts = iter(value for value in values if isinstance(value, str))
        layout = "".join(f"{len(next(texts)) + 1}s" if code == "z" else code for code in layout)
        self.chunk(kind, layout, *packed, at=self.later())

    def boot(self, pid: int, functions: int = 8) -> int:
        time = self.ns(self.later())
        self.comm(pid, pid, "qemu", time)
        for tid, name in (pid + 1, "CPU 0/KVM"), (pid + 2, "IO disk"):
            self.fork(pid, tid, pid, time)
            self.comm(pid, tid, name, time)
        self.put(VM, "iIQzz", pid, 0, 1, f"vm-{pid}", "qemu")
        self.kernel(pid, TEXT, 0x100 * functions, self.ns(self.later()))
        symbols = [value for at in range(functions)
                   for value in (TEXT + 0x100 * at, 0x100, f"function_{at}")]
        self.put(SYMBOLS, "iIQIBB20sz" + "QQz" * functions, pid, 0, 1, functions, 1, 0, b"",
                 "[guest]", *symbols)
        self.put(DEVICES, "iz", pid, "")
        self.put(DEVICE, "iBBBzzz", pid, 0, 0, 1, "vda", "virtio", "00:04")
        self.put(RANGE, "iQQBBz", pid, BELL, 2, 0, 1, "queue 0 doorbell")
        self.put(DEVICE, "iBBBzzz", pid, 1, 0, 1, "vda", "virtio", "00:04")
        self.task(pid, 1)
        self.readings(pid)
        return pid

    def task(self, pid: int, guest_pid: int) -> None:
        self.put(TASK, "iiiiIzBz", pid, pid + 1, guest_pid, guest_pid, guest_pid,
                 f"task-{guest_pid}", 0, f"/unit-{guest_pid}")

    def guest_mapping(self, pid: int, guest_pid: int, start: int, number: int) -> None:
        self.put(MAPPING, "iIQQQB20szI", pid, guest_pid, start, start + PAGE, 0, 0, b"",
                 f"/lib/lib{number}.so", number)

    def readings(self, pid: int) -> None:
        """Of the VM's memory and of its disk, which is slow."""
        count, span_ns = int(self.now), 300_000_000
        self.put(FAULTS, "iiQQ", pid, pid + 1, count, 0)
        self.put(HOST_MEMORY, "QQ", 0, 0)
        self.put(SIZES, "i6Qz", pid, 100 * MIB + count * PAGE, 0, 0, 0, 0, 0, "")
        self.put(READING, "iQQBI", pid, span_ns, 300, 1, 1)
        self.put(COUNTS, "iI7QII", pid, 1, 1, 0, 0, PAGE, 0, span_ns, 300, 1, 1)

    def wait(self, pid: int, guest_tid: int, ips: Sequence[int]) -> None:
        self.put(WAIT, f"iiiIBBHHH{len(ips)}Qzz", pid, guest_tid, guest_tid, guest_tid, 0, 1,
                 len(ips), len(ips), 0, *ips, f"task-{guest_tid}", "")
        self.put(WAIT_SAMPLES, "iIiQ", pid, 1, guest_tid, 1_000_000)

    def walk(self, pid: int) -> None:
        self.put(WAIT_WALK, "iQBBz", pid, 1_000_000, 7, 0, "")

    def hit(self, pid: int, ips: Sequence[int], mode: int = GUEST_KERNEL) -> None:
        chain = [IN_KERNEL if mode == GUEST_KERNEL else IN_USER, *ips, IN_USER]
        self.sample(self.clock, self.ns(self.later()), pid, pid + (mode != USER), ip=ips[0],
                    mode=mode, period=250_000, chain=chain)
        if len(self.records) - self.round_start > RECORDS_PER_ROUND:
            self.round()
            self.round_start = len(self.records)

    def code(self, depth: int, functions: int = 8) -> List[int]:
        return [TEXT + 0x100 * at + 8 for at in self.rng.choices(range(functions), k=depth)]

    def fault(self, pid: int, gpa: int, ip: int) -> None:
        self.emit("kvm_exit", self.later(), pid + 1, 0,
                  {"exit_reason": NPF, "isa": 2, "guest_rip": ip})
        self.emit("kvm_page_fault", self.now, pid + 1, 0,
                  {"fault_address": gpa, "error_code": 0x100000006})
        self.now += STEP_MS * self.rng.lognormvariate(0, 1)
        self.enter(self.now, pid + 1)

    def allocate(self, tid: int, site: int, ptr: int) -> None:
        self.emit("kmalloc", self.later(), tid, 0,
                  {"call_site": site, "ptr": ptr, "bytes_req": 60, "bytes_alloc": 64, "node": -1})

    def turn(self, pid: int, rival: int = HOG) -> None:
        """`rival` wakes the vCPU, which faults, rings its disk, loses its CPU to it, and halts."""
        vcpu, backend = pid + 1, pid + 2
        self.waking(self.later(), vcpu, rival)
        self.wakeup(self.now, vcpu, 0)
        self.switch(self.later(), 0, vcpu)
        self.enter(self.later(), vcpu)
        self.hit(pid, self.code(2))
        self.fault(pid, PAGE * self.rng.randrange(16), TEXT + 8)
        self.ring(self.later(), vcpu, BELL, backend)
        self.leave(self.later(), vcpu)
        self.allocate(vcpu, TEXT + 8, 64 * pid)
        self.switch(self.later(), vcpu, rival)
        self.now += 10 * STEP_MS
        self.switch(self.now, rival, vcpu)
        self.enter(self.later(), vcpu)
        self.leave(self.later(), vcpu, halt=True)
        self.switch(self.later(), vcpu, backend, sleeps=True)
        self.emit("kfree", self.later(), backend, 0, {"ptr": 64 * pid})
        self.msi(self.later(), backend)
        self.switch(self.later(), backend, 0, sleeps=True)

    def visit(self, pid: int) -> None:
        self.turn(pid)
        self.wait(pid, 1, self.code(2))
        self.walk(pid)
        self.readings(pid)


def events(host: Host, count: int, _folder: Path) -> None:
    pids = [host.boot(FIRST_VM + 100 * at) for at in range(4)]
    while len(host.records) < count:
        host.visit(host.rng.choice(pids))


def vms(host: Host, count: int, _folder: Path) -> None:
    """Every other one ends before the next starts."""
    for at in range(count):
        pid = host.boot(FIRST_VM + 100 * at)
        host.visit(pid)
        for tid in (pid + 2, pid + 1, pid) * (at % 2):
            host.end_thread(host.later(), tid)


def processes(host: Host, count: int, _folder: Path) -> None:
    """So many of the host, which each take the vCPU's CPU, and so many of the guest."""
    pid = host.boot(FIRST_VM)
    for at in range(count):
        rival, time = FIRST_PROCESS + 100 * at, host.ns(host.later())
        host.fork(rival, rival, HOG, time)
        host.comm(rival, rival, f"task{rival}", time)
        host.mmap2(rival, CODE, PAGE, "/bin/job", time=time)
        host.hit(rival, [CODE + 8], USER)
        host.allocate(rival, TEXT + 8, 64 * rival)
        host.task(pid, 2 + at)
        host.guest_mapping(pid, 2 + at, CODE, 1)
        host.turn(pid, rival)
        host.wait(pid, 2 + at, host.code(2))
    host.visit(pid)


def _mappings(host: Host, slots: Sequence[int]) -> None:
    pid = host.boot(FIRST_VM)
    for slot in slots:
        start = CODE + 2 * PAGE * slot
        host.mmap2(HOG, start, PAGE, f"/lib/lib{slot % 100}.so", time=host.ns(host.later()))
        host.hit(HOG, [start + 8], USER)
        host.guest_mapping(pid, 1, start, 1 + slot % 100)
        host.hit(pid, [start + 8], GUEST_USER)
    host.visit(pid)


def mappings(host: Host, count: int, _folder: Path) -> None:
    """Of one process of the host and one of a guest, at falling addresses as mmap(2) gives them."""
    _mappings(host, range(count, 0, -1))


def scattered_mappings(host: Host, count: int, _folder: Path) -> None:
    _mappings(host, host.rng.sample(range(count), count))


def stacks(host: Host, count: int, _folder: Path) -> None:
    """Of 127 random frames, so that they share next to nothing. Every tenth is also a wait's."""
    pid = host.boot(FIRST_VM, 1000)
    for at in range(count):
        ips = host.code(127, 1000)
        host.hit(pid, ips)
        if at % 10 == 0:
            host.wait(pid, 1, ips)
    host.visit(pid)


def addresses(host: Host, count: int, _folder: Path) -> None:
    """Faults of random code on random pages, and allocations that are never freed."""
    pid = host.boot(FIRST_VM, 1000)
    host.visit(pid)
    host.enter(host.later(), pid + 1)
    for at in range(count):
        ip = TEXT + host.rng.randrange(0x100 * 1000)
        host.fault(pid, PAGE * host.rng.randrange(1 << 24), ip)
        host.hit(pid, [ip])
        host.allocate(pid + 1, ip, 64 * (at + 1))


def compiled_functions(host: Host, count: int, folder: Path) -> None:
    """Of a JIT compiler on the host, in random order. Each is sampled once."""
    dump = jitdump.Dump()
    host.visit(host.boot(FIRST_VM))
    host.mmap2(jitdump.PID, jitdump.HEAP, jitdump.HEAP_BYTES, "//anon", jitdump.HEAP)
    host.mmap2(jitdump.PID, PAGE, PAGE, str(folder / f"jit-{jitdump.PID}.dump"))
    for slot in host.rng.sample(range(count), count):
        address = jitdump.HEAP + 64 * slot
        dump.load(host.ns(host.later()), address, 32, f"function_{slot}")
        host.hit(jitdump.PID, [address + 8], USER)
    dump.save(folder)


Dimension = Callable[[Host, int, Path], None]
DIMENSIONS: Dict[str, Dimension] = {
    dimension.__name__.replace("_", "-"): dimension
    for dimension in (events, vms, processes, mappings, scattered_mappings, stacks, addresses,
                      compiled_functions)}


def generate(path: Path, dimension: str, count: int, folder: Path) -> None:
    """Files that the recording refers to go in `folder`."""
    host = Host()
    DIMENSIONS[dimension](host, count, folder)
    host.chunk(END, "")
    path.write_bytes(host.as_file())
