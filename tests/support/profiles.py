"""Recordings of samples in named functions."""
from .recording import CALLCHAIN, GUEST_KERNEL, KERNEL, Recording, kallsyms
from .tool import write

TEXT = 0xffffffff81000000
GUEST_STATE = 9
CONTEXT = {KERNEL: 2**64 - 128, GUEST_KERNEL: 2**64 - 2176}


class Profile(Recording):
    """The host and its VMs, whose kernels all have these functions."""

    def __init__(self, functions, vms=(), stacks=False, event="cpu-clock"):
        super().__init__()
        self.functions, self.vms, self.time = list(functions), vms, 0
        self.clock = self.event(event, extra=CALLCHAIN if stacks else 0)
        # A guest's mapping proves its symbols only if the recorder has seen into that guest.
        for pid in vms:
            self.chunk(GUEST_STATE, "iB7sx", pid, 2, b"6.12.0")
        for pid in (-1, *vms):
            self.kernel(pid, TEXT, 0x100000)

    def address(self, function, offset=8):
        return TEXT + 0x100 * (self.functions.index(function) + 1) + offset

    def hit(self, stack, count=1, pid=1, tid=None, offset=8, event=None, **more):
        """`stack` is "root;...;leaf". It ran in the guest if `pid` is that of a VM."""
        mode = more.pop("mode", GUEST_KERNEL if pid in self.vms else KERNEL)
        chain = [self.address(function, offset) for function in reversed(stack.split(";"))]
        for _ in range(count):
            self.time += 1000
            self.sample(event or self.clock, self.time, pid, tid, ip=chain[0], mode=mode,
                        chain=[CONTEXT[mode], *chain], **more)
        return self

    def symbols(self, folder):
        """Writes them, and returns the options that name them."""
        text = kallsyms(TEXT, self.functions)
        (folder / "mount").mkdir(exist_ok=True)
        for pid in self.vms:
            write(folder / f"mount/{pid}/proc/kallsyms", text)
        return ["--kallsyms", write(folder / "kallsyms", text), "--guestmount", folder / "mount"]

    def options(self, folder):
        return ["-i", self.save(folder), *self.symbols(folder)]
