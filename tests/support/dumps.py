"""A flight recorder's dump, whose triggers the test gives."""
from support.recording import GUEST_USER
from support.scheduling import MS, SETUP, Schedule

CLOCK, SAMPLE_TIME, TRIGGER = 21, 21, 30
STALL, STEAL, SIGNAL = range(3)
NOON = 1798718400 * 10 ** 9  # of 2026-12-31, in UTC


class Dump(Schedule):
    """It runs for ten seconds from noon. vCPU 0 of web is busy on CPU 0, and that of db on 1."""

    def __init__(self, **options):
        super().__init__(**options)
        self.clock = self.event()
        self.names[700] = "backup"
        self.features[SAMPLE_TIME] = self.pack("QQ", self.ns(0), self.ns(10_000))
        # The recorder took three seconds to describe the host.
        self.chunk(CLOCK, "QQQ", self.ns(3000), 0, NOON + 3000 * MS)
        self.chunk(SETUP, "II", 1, 0)
        self.vm(100, "web")
        self.vm(200, "db")

    def trigger(self, kind, start, end, tid=101, lost=None, fired=False, ongoing=False):
        name = {101: b"web", 201: b"db", -1: b""}[tid]
        ids = (tid - 1, tid, 0) if name else (-1, -1, -1)
        self.chunk(TRIGGER, f"3B3i3Q{len(name) + 1}s", kind, fired, ongoing, *ids, self.ns(start),
                   self.ns(end), round((end - start if lost is None else lost) * MS), name)

    def begin(self):
        self.enter(0, 101)
        self.enter(0, 201, cpu=1)
        for at in range(1, 30):
            self.sample(self.clock, self.ns(at), 100, 101, 0, 0x401000, GUEST_USER)
        return self

    def preempt(self, start, end, tid=101, by=700):
        cpu = tid // 100 - 1
        self.leave(start, tid, cpu)
        self.switch(start, tid, by, cpu)
        self.switch(end, by, tid, cpu)
        self.enter(end, tid, cpu)

    def end(self):
        self.tick(10_000)
        return self


def stalled(by=700, **options):
    """web waits for 700 ms, which is 7% of the dump."""
    rec = Dump(**options)
    rec.trigger(STALL, 8000.25, 8700.25, fired=True)
    rec.begin().preempt(8000.25, 8700.25, by=by)
    return rec.end()
