"""A recording of guests whose tasks, files and functions the recorder has read in their RAM."""
from .recording import CALLCHAIN, GUEST_KERNEL, GUEST_USER, Recording

BEGIN, END, VM, TASK, MAPPING, FUNCTION = 1, 2, 4, 7, 8, 11
VMM, TEXT, BASE = 500, 0xffffffff81000000, 0x7f0000000000
IN_KERNEL, IN_USER = 2 ** 64 - 128, 2 ** 64 - 512


class SeenGuest(Recording):
    """Each record is later than the one before. `vmm` says which guest the next ones are of."""

    def __init__(self, version=3, stacks=False):
        super().__init__()
        self.clock, self.time, self.vmm = self.event(extra=CALLCHAIN * stacks), 0, VMM
        self.chunk(BEGIN, "I", version)

    def later(self):
        self.time += 10
        return self.time

    def put(self, kind, layout, *values):
        """An "s" in the layout takes a string of any length."""
        texts = iter(value for value in values if isinstance(value, str))
        layout = "".join(f"{len(next(texts).encode()) + 1}s" if code == "s" else
                         "20s" if code == "#" else code for code in layout)
        self.chunk(kind, layout, *(value.encode() if isinstance(value, str) else value
                                   for value in values), time=self.later())

    def boot(self, name, number=0, vmm=VMM):
        self.vmm = vmm
        self.put(VM, "iIQss", vmm, number, 1, name, "qemu")
        self.kernel(vmm, TEXT, 0x100000, self.later())
        for vcpu in range(2):
            self.comm(vmm, vmm + 1 + vcpu, f"CPU {vcpu}/KVM", self.later())
        return self

    def task(self, pid, name, cgroup="", vcpu=0):
        """Its pid is also the number of its address space."""
        self.put(TASK, "iiiiIsBs", self.vmm, self.vmm + 1 + vcpu, pid, pid, pid, name, 0, cgroup)

    def file(self, pid, number, path, build_id=b""):
        self.put(MAPPING, "iIQQQB#sI", self.vmm, pid, BASE, BASE + 0x100000, 0, len(build_id),
                 build_id, path, number)

    def function(self, number, start, size, name=""):
        self.put(FUNCTION, "iIQQs", self.vmm, number, start, size, name)

    def run(self, *offsets, is_whole=False, vcpu=0, chain=None):
        """A sample with these user frames, leaf first."""
        ips = [BASE + offset for offset in offsets]
        self.sample(self.clock, self.later(), self.vmm, self.vmm + 1 + vcpu, ip=ips[0],
                    mode=GUEST_USER,
                    chain=[IN_USER, *ips] + [IN_USER] * is_whole if chain is None else chain)

    def run_kernel(self, offset, vcpu=0):
        self.sample(self.clock, self.later(), self.vmm, self.vmm + 1 + vcpu, ip=TEXT + offset,
                    mode=GUEST_KERNEL, chain=[IN_KERNEL, TEXT + offset, IN_USER])

    def save(self, folder, name="test.data"):
        self.chunk(END)
        path = super().save(folder, name)
        self.records.pop()
        return path
