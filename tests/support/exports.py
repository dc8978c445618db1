"""Recordings for the tests of `export`."""
from support.recording import (CALLCHAIN, GUEST_KERNEL, GUEST_USER, KERNEL, Recording, X86Exits,
                               kallsyms)
from support.tool import write

TEXT = 0xffffffff81000000
HOSTILE = [b'"quoted\'', b"</script><b>", b"new\nline", b"semi;colon", b"bad\xff\xfe",
           b"<!--<script>", "\uffff&amp;".encode()]
CONTEXT_KERNEL = 2**64 - 128


def at(function):
    return TEXT + 0x100 * (function + 1) + 4


def small_profile(folder, rec=None):
    """
    VM 100 has 6 samples in `hash`, 2 in `copy` and 1 in user space; its VMM has 3 in the host's
    `run_vcpu`, called from `ioctl`. VM 200 has 4 in `idle`. Returns the arguments that read it.
    """
    rec = rec or Recording()
    event = rec.event(extra=CALLCHAIN)
    rec.kernel(-1, TEXT, 0x100000)
    for pid, functions in ((100, ["hash", "copy"]), (200, ["idle"])):
        rec.comm(pid, pid, "qemu")
        rec.comm(pid, pid + 1, "CPU 0/KVM")
        rec.kernel(pid, TEXT, 0x100000)
        write(folder / f"guests/{pid}/proc/kallsyms", kallsyms(TEXT, functions))
    samples = ([(100, GUEST_KERNEL, at(0), ())] * 6 + [(100, GUEST_KERNEL, at(1), ())] * 2
               + [(100, GUEST_USER, 0x401000, ())] + [(200, GUEST_KERNEL, at(0), ())] * 4
               + [(100, KERNEL, at(0), (CONTEXT_KERNEL, at(0), at(1)))] * 3)
    for number, (pid, mode, ip, chain) in enumerate(samples):
        rec.sample(event, 10**6 * (number + 1), pid, pid + 1, ip=ip, mode=mode, period=1000,
                   chain=chain)
    return ["-i", rec.save(folder), "--guestmount", folder / "guests", "--kallsyms",
            write(folder / "host", kallsyms(TEXT, ["run_vcpu", "ioctl"]))]


def hostile_names(folder):
    """One VM for each name of HOSTILE, which its thread and its one function bear too."""
    rec = X86Exits()
    event = rec.event()
    for number, name in enumerate(HOSTILE):
        pid = 100 * (number + 1)
        rec.comm(pid, pid, name)
        rec.kernel(pid, TEXT, 0x100000)
        write(folder / f"guests/{pid}/proc/kallsyms",
              kallsyms(TEXT, ["NAME"]).encode().replace(b"NAME", name.replace(b"\n", b"\x1b")))
        rec.exits(pid, pid, 0, [(0x72, 500)], time=10_000 * (number + 1))
        rec.sample(event, 10_000 * (number + 1) + 5000, pid, ip=at(0), mode=GUEST_KERNEL)
    return ["-i", rec.save(folder), "--guestmount", folder / "guests"]
