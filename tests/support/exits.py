"""Recordings of KVM's events, with the fields that Linux 6.12 gives them."""
from .recording import Recording, X86Exits

VM, VCPU0, VCPU1 = 10, 11, 12
CPUID, HLT, IO, MSR, NPF = 0x72, 0x78, 0x7b, 0x7c, 0x400


def counts(rows):
    return {name: row["count"] for name, row in rows.items()}


def times(rows):
    return {name: row["time_ns"] for name, row in rows.items()}


class Player:
    """Mixed into a recording: plays a vCPU's exits, one after the other."""
    now = 1000

    def at(self, after_ns, event, tid=VCPU0, **values):
        self.now += after_ns
        self.sample(event, self.now, VM, tid, **values)

    def play(self, exit_values, duration_ns, *inside, tid=VCPU0, guest_ns=5000, entry=None):
        """The guest runs, exits, and is entered again. `inside` is (event, values), 10 ns apart."""
        self.at(guest_ns, self.exit, tid, **exit_values)
        for event, values in inside:
            self.at(10, event, tid, **values)
        self.at(duration_ns - 10 * len(inside), entry or self.entry, tid)


class Foreign(Player, Recording):
    """Any architecture: `entry` and `exit` are the arguments of their tracepoints."""

    def __init__(self, arch, entry, exit, big_endian=False, **first_entry):
        super().__init__(arch, big_endian)
        self.entry, self.exit = self.tracepoint(*entry), self.tracepoint(*exit)
        self.at(0, self.entry, **first_entry)


class Arm64(Foreign):
    def __init__(self, arch="aarch64", class_field="esr_ec", print_format='""'):
        super().__init__(arch, ("kvm:kvm_entry", {"vcpu_pc": "Q"}), (
            "kvm:kvm_exit", {"ret": "i", class_field: "I", "vcpu_pc": "Q"}, print_format))
        self.mmio = self.tracepoint("kvm:kvm_mmio", {"type": "I", "len": "I", "gpa": "Q"})


class Svm(Player, X86Exits):
    """With `more`, also the events that `stat record` adds to perf's."""

    def __init__(self, more=True):
        super().__init__()
        if more:
            self.cpuid = self.tracepoint("kvm:kvm_cpuid", {"function": "I", "index": "I"})
            self.fault = self.tracepoint("kvm:kvm_page_fault", {"fault_address": "Q"})
            self.to_vmm = self.tracepoint("kvm:kvm_userspace_exit", {"reason": "I", "errno": "i"})
        self.at(0, self.entry)

    def run(self, reason, duration_ns, *inside, rip=0, times=1, **options):
        for _ in range(times):
            self.play({"exit_reason": reason, "isa": self.SVM, "guest_rip": rip}, duration_ns,
                      *inside, **options)
        return self
