"""Recordings of faults, and of the chunks about memory."""
from support.memory import MIB, memory_report
from support.scheduling import MS, Schedule
from support.why import answer_from

SETUP, HOST, FAULTS, ADVICE, SIZES, LOG, PRESSURE = range(48, 55)
BEGINS, ENDS, READ, RINGS_READ, IS_ON = range(1, 6)
NONE = 2 ** 64 - 1
PAGE = 4096
THREAD, KWORKER = 150, 7001

# The exit and the fault's code, for a page that is absent and for one that is write-protected.
CPUS = {
    "amd": ({"exit_reason": 0x400, "isa": 2}, 0x100000006, 0x100000007),
    "intel": ({"exit_reason": 48, "isa": 1}, 0x182, 0x1aa),
    "arm64": ({"ret": 2, "esr_ec": 0x24}, 0x92000047, 0x9200004f),
}


class Scene(Schedule):
    """VM 100, whose vCPU 101 runs from 0 ms on. Its counters are running totals."""

    def __init__(self, cpu="amd", counters=True, async_events=True, watches_slots=True):
        super().__init__(without=["kvm_userspace_exit"],
                         **({"arch": "aarch64"} if cpu == "arm64" else {}))
        self.cpu = cpu
        formats = {"kvm_userspace_exit": {"reason": "I", "errno": "i"}}
        if self.arm:
            formats["kvm_guest_fault"] = {"hsr": "Q", "ipa": "Q"}
        else:
            formats["kvm_page_fault"] = {"fault_address": "Q", "error_code": "Q"}
        if async_events and not self.arm:
            formats.update(kvm_async_pf_not_present={"token": "Q"},
                           kvm_async_pf_ready={"token": "Q"})
        self.kinds.update({name: self.tracepoint(f"kvm:{name}", fields)
                           for name, fields in formats.items()})
        self.names[KWORKER] = "kworker/0:1"
        self.vm(100, "web")
        if counters:
            self.chunk(SETUP, "IBB7s", PAGE, watches_slots, watches_slots, b"no BPF")
            self.reading(None)
        self.enter(0, 101)

    def reading(self, at, minor=0, major=0, grown=0, swapped=0, swap_ins=0, numa=0, shared=0,
                cgroup=b"", pid=100):
        self.chunk(FAULTS, "iiQQ", pid, pid + 1, minor, major, at=at)
        self.chunk(HOST, "QQ", swap_ins, numa, at=at)
        self.chunk(SIZES, f"i6Q{len(cgroup) + 1}s", pid, 100 * MIB + grown, shared, 0, swapped,
                   64 * MIB, 32 * MIB, cgroup, at=at)

    def begin_fault(self, at, protected=False, gpa=None):
        reason, absent, write = CPUS[self.cpu]
        code, gpa = write if protected else absent, gpa or round(at * 1000) * PAGE
        self.emit("kvm_exit", at, 101, 0, reason)
        self.emit("kvm_guest_fault", at, 101, 0, {"hsr": code, "ipa": gpa})
        self.emit("kvm_page_fault", at, 101, 0, {"fault_address": gpa, "error_code": code})

    def faults(self, at, count, each, protected=False):
        """One in every 2 * `each` ms."""
        for i in range(count):
            self.begin_fault(at + 2 * i * each, protected)
            self.enter(at + (2 * i + 1) * each, 101)

    def sleep(self, at, until, tid=101):
        self.switch(at, tid, 0, sleeps=True)
        self.wake(until, tid)
        self.switch(until, 0, tid)

    def halt(self, at, until):
        self.leave(at, 101, halt=True)
        self.sleep(at, until)
        self.end_halt(until, 101, at, True)

    def async_fault(self, at, until):
        self.begin_fault(at)
        self.emit("kvm_async_pf_not_present", at, 101, 0, {"token": 0x1000})
        self.enter(at + 1, 101)
        self.halt(at + 2, until)
        self.emit("kvm_async_pf_ready", until, 101, 0, {"token": 0x1000})
        self.enter(until, 101)

    def interrupt(self, at):
        """The VMM makes the vCPU return, and keeps it asleep."""
        self.leave(at, 101)
        self.emit("kvm_userspace_exit", at, 101, 0, {"reason": 10, "errno": -4})
        self.switch(at, 101, 0, sleeps=True)

    def resume(self, at, tid=101):
        self.wake(at, tid)
        self.switch(at, 0, tid)
        self.enter(at, tid)

    def log(self, at, action, tid=THREAD):
        self.chunk(LOG, "iiBQ", 100, tid, action, 128 * MIB, at=at)

    def pressure(self, at, stalled_ms, scanned=0, inflated=0, swap_ins=0, refaults=0):
        self.chunk(PRESSURE, "i8Q", 100, 100 * MS, NONE if stalled_ms is None else stalled_ms * MS,
                   scanned, swap_ins, 0, inflated, 0, refaults, at=at)

    def judge(self, folder, end, *options):
        self.tick(end)
        path = self.save(folder)
        return memory_report(path, *options), answer_from(path, "web", *options)


def migrate(scene):
    scene.log(10, BEGINS)
    scene.log(11, READ)
    scene.faults(20, 30, 1, protected=True)
    scene.log(100, READ)
    scene.faults(110, 10, 1, protected=True)
    scene.interrupt(140)
    scene.log(150, READ)
    scene.resume(180)
    scene.interrupt(200)
    scene.log(205, READ)
    scene.sleep(210, 230, THREAD)
