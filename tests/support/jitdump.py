"""Writes jitdump files, and recordings of the processes that would have written them."""
import struct

from support.recording import CALLCHAIN, USER, Recording

LOAD, MOVE, DEBUG_INFO, CLOSE = range(4)
USE_CLOCKID, CLOCKID_AT, MONOTONIC = 25, 92, 1
PID, HEAP, HEAP_BYTES = 4_200_007, 0x7f0000000000, 1 << 30  # no process can have that pid


class Dump:
    def __init__(self, pid=PID, big_endian=False, flags=0):
        self.pid, self.order, self.count = pid, ">" if big_endian else "<", 0
        self.parts = [struct.pack(self.order + "6I2Q", 0x4a695444, 1, 40, 62, 0, pid, 0, flags)]

    def add(self, kind, time, body):
        self.parts.append(struct.pack(self.order + "IIQ", kind, 16 + len(body), time) + body)

    def load(self, time, address, size, name, pid=None):
        """Returns the function's index."""
        self.count += 1
        self.add(LOAD, time, struct.pack(self.order + "II4Q", pid or self.pid, self.pid, address,
                                         address, size, self.count)
                 + name.encode() + b"\0" + b"\x90" * size)
        return self.count

    def move(self, time, index, old, new, size):
        self.add(MOVE, time,
                 struct.pack(self.order + "II5Q", self.pid, self.pid, new, old, new, size, index))

    def as_bytes(self):
        return b"".join(self.parts)

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"jit-{self.pid}.dump"
        path.write_bytes(self.as_bytes())
        return path


class Compiling(Recording):
    """PID maps its heap, and then the file at `marker`."""

    def __init__(self, marker, monotonic=True, time=5, **options):
        super().__init__(**options)
        self.clock = self.event(extra=CALLCHAIN, flags=(USE_CLOCKID,) if monotonic else ())
        self.comm(PID, PID, "vm", time)
        self.mmap2(PID, HEAP, HEAP_BYTES, "//anon", HEAP, time=time)
        self.mmap2(PID, 0x1000, 0x1000, str(marker), time=time)

    def attr(self, event):
        raw = bytearray(super().attr(event))
        raw[CLOCKID_AT:CLOCKID_AT + 4] = self.pack("i", MONOTONIC * (USE_CLOCKID in event.flags))
        return bytes(raw)

    def hit(self, time, ip, pid=PID, callers=()):
        self.sample(self.clock, time, pid, ip=ip, mode=USER, chain=(2**64 - 512, ip, *callers))
