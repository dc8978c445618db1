"""Recordings of KVM's and the scheduler's events, and what `vcpu report` makes of them."""
from support.recording import Recording
from support.tool import as_json

PARTS = ["guest", "kvm", "vmm", "poll", "idle", "blocked", "steal", "throttled", "unknown"]
MS = 1_000_000
START_NS = 5_000 * MS
EXIT, EVENT_UPDATE = 4, 78
VM, SETUP, ASLEEP, QUOTA, THROTTLE = 4, 16, 17, 18, 19


def parts(row):
    """The parts of a budget that are not 0, in milliseconds."""
    return {part: row[f"{part}_ns"] / MS for part in PARTS if row[f"{part}_ns"]}


def summed_ns(row):
    """For comparing with a span that was not worked out from the parts, as `wall_ns` is."""
    return sum(row[f"{part}_ns"] or 0 for part in PARTS)


def shares(row):
    return {part: (row[f"{part}_ns"] or 0) / row["wall_ns"] for part in PARTS}


def culprits(report, victim_tid):
    """Milliseconds by name, the worst first."""
    return {row["culprit"]: row["time_ns"] / MS for row in report["steal"]
            if row["victim_tid"] == victim_tid}


class Schedule(Recording):
    """Times are in milliseconds. Thread 101 belongs to process 100, 205 to 200, and so on."""

    def __init__(self, without=(), **options):
        super().__init__(**options)
        self.arm = options.get("arch") == "aarch64"
        self.names = {0: "swapper"}
        formats = {
            "kvm:kvm_entry": {"vcpu_pc": "Q"} if self.arm else {"vcpu_id": "I"},
            "kvm:kvm_exit": ({"ret": "i", "esr_ec": "I", "vcpu_pc": "Q"} if self.arm
                             else {"exit_reason": "I", "isa": "I"}),
            "kvm:kvm_userspace_exit": {"reason": "I"},
            "kvm:kvm_vcpu_wakeup": {"ns": "Q", "waited": "B"},
            "kvm:kvm_mmio": {"type": "I", "gpa": "Q"},
            "kvm:kvm_fast_mmio": {"gpa": "Q"},
            "sched:sched_switch": {"prev_comm": "16s", "prev_pid": "i", "prev_state": "q",
                                   "next_comm": "16s", "next_pid": "i"},
            "sched:sched_waking": {"pid": "i", "target_cpu": "i"},
            "sched:sched_migrate_task": {"pid": "i", "dest_cpu": "i"},
        }
        self.kinds = {name.split(":")[1]: self.tracepoint(name, fields)
                      for name, fields in formats.items() if name.split(":")[1] not in without}

    @staticmethod
    def ns(at):
        return START_NS + round(at * MS)

    def emit(self, kind, at, tid, cpu, fields):
        if kind in self.kinds:
            event = self.kinds[kind]
            self.sample(event, self.ns(at), tid // 100 * 100, tid, cpu,
                        **{name: value for name, value in fields.items() if name != "pid"})
            if "pid" in fields:  # sample() has an argument of that name
                record = bytearray(self.records.pop())
                record[68:72] = self.pack("i", fields["pid"])
                self.records.append(bytes(record))

    def enter(self, at, tid, cpu=0):
        self.emit("kvm_entry", at, tid, cpu, {} if self.arm else {"vcpu_id": tid % 100 - 1})

    def leave(self, at, tid, cpu=0, halt=False):
        self.emit("kvm_exit", at, tid, cpu,
                  {"ret": 2, "esr_ec": 0x01 if halt else 0x24} if self.arm
                  else {"exit_reason": 0x78 if halt else 0x72, "isa": 2})

    def to_vmm(self, at, tid, cpu=0):
        self.emit("kvm_userspace_exit", at, tid, cpu, {})

    def mmio(self, at, tid, gpa, cpu=0, fast=False):
        self.emit("kvm_fast_mmio" if fast else "kvm_mmio", at, tid, cpu, {"gpa": gpa})

    def end_halt(self, at, tid, began, slept, cpu=0):
        self.emit("kvm_vcpu_wakeup", at, tid, cpu,
                  {"ns": self.ns(at) - self.ns(began), "waited": slept})

    def switch(self, at, prev, to, cpu=0, sleeps=False):
        prev_comm, next_comm = (self.names.get(tid, f"task{tid}").encode() for tid in (prev, to))
        self.emit("sched_switch", at, prev, cpu, {
            "prev_comm": prev_comm, "prev_pid": prev, "prev_state": int(sleeps) or 0x100,
            "next_comm": next_comm, "next_pid": to})

    def wake(self, at, tid, target=0, cpu=3):
        self.emit("sched_waking", at, 0, cpu, {"pid": tid, "target_cpu": target})

    def migrate(self, at, tid, target, cpu=3):
        self.emit("sched_migrate_task", at, 0, cpu, {"pid": tid, "dest_cpu": target})

    def tick(self, at):
        """An event that concerns no vCPU, to set the start or the end."""
        self.switch(at, 9901, 9902, cpu=3)

    def end_thread(self, at, tid):
        pid, time = tid // 100 * 100, self.ns(at)
        self.add_stamped(EXIT, self.pack("iiiiQ", pid, pid, tid, tid, time), 0, time, pid, tid)

    def chunk(self, kind, layout, *values, at=None):
        body = self.pack("QQ4sHHQ", 240, self.events[0].id, b"KVMS", kind, 0,
                         0 if at is None else self.ns(at)) + self.pack(layout, *values)
        self.add(EVENT_UPDATE, body + bytes(-len(body) % 8))

    def vm(self, pid, name, start_ns=1, at=None):
        text = name.encode()
        self.chunk(VM, f"iIQ{len(text) + 1}s5s", pid, 0, start_ns, text, b"qemu", at=at)

    def report(self, folder, *args, **options):
        report = as_json("vcpu", "report", "-i", self.save(folder), *args, **options)
        report["by_tid"] = {row["tid"]: parts(row) for row in report["vcpus"]}
        return report
