"""Recordings that also show who wakes whom, as `vcpu record` makes them."""
from support.scheduling import Schedule

RAW_AT = 60  # in a sample's record
HARDIRQ = 0x08


class Wakes(Schedule):
    """Wakers run on CPU 1 unless they are given another."""

    def __init__(self, without=(), **options):
        super().__init__(without, **options)
        formats = {
            "sched:sched_wakeup": {"pid": "i", "target_cpu": "i"},
            "timer:hrtimer_expire_entry": {"hrtimer": "Q"},
            "timer:hrtimer_expire_exit": {"hrtimer": "Q"},
            "kvm:kvm_set_irq": {"gsi": "I", "level": "i"},
            **({} if self.arm else {"kvm:kvm_msi_set_irq": {"address": "Q"},
                                    "kvm:kvm_async_pf_ready": {"token": "Q"}}),
        }
        self.kinds.update({name.split(":")[1]: self.tracepoint(name, fields)
                           for name, fields in formats.items()
                           if name.split(":")[1] not in without})

    def _emit(self, kind, at, tid, cpu, fields, in_interrupt):
        self.emit(kind, at, tid, cpu, fields)
        if in_interrupt and kind in self.kinds:
            record = bytearray(self.records.pop())
            record[RAW_AT + 2] = HARDIRQ
            self.records.append(bytes(record))

    def waking(self, at, tid, by, cpu=1, in_interrupt=False):
        self._emit("sched_waking", at, by, cpu, {"pid": tid}, in_interrupt)

    def wakeup(self, at, tid, target):
        self.emit("sched_wakeup", at, 0, 3, {"pid": tid, "target_cpu": target})

    def timer(self, at, bystander, ends=False):
        self._emit(f"hrtimer_expire_{'exit' if ends else 'entry'}", at, bystander, 1, {}, True)

    def msi(self, at, by, in_interrupt=False):
        self._emit("kvm_msi_set_irq", at, by, 1, {}, in_interrupt)

    def irq_line(self, at, by):
        self.emit("kvm_set_irq", at, by, 1, {"level": 1})

    def nap(self, start, end, tid, wake, then=None):
        """The vCPU on CPU 0 halts until `wake(self, end)`. `then` runs before its next entry."""
        self.leave(start, tid, halt=True)
        self.switch(start, tid, 0, sleeps=True)
        wake(self, end)
        self.wakeup(end, tid, 0)
        self.switch(end, 0, tid)
        self.end_halt(end, tid, start, slept=True)
        if then:
            then()
        self.enter(end, tid)

    def ring(self, at, tid, address, backend, cpu=0, fast=False):
        """Intel's fast path is traced after the backend has been woken."""
        self.leave(at, tid, cpu)
        if not fast:
            self.emit("kvm_mmio", at, tid, cpu, {"gpa": address, "type": 2})
        self.waking(at, backend, tid, cpu)
        if fast:
            self.mmio(at, tid, address, cpu, fast=True)
        self.enter(at, tid, cpu)
