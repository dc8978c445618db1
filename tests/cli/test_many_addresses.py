"""A profile with many distinct addresses resolves them by region. Each must still land rightly."""
import collections
import random

import pytest

from support.recording import GUEST_KERNEL, KERNEL, USER, Recording
from support.tool import samples_by

TEXT, MODULE, LIBRARY, SIZE = 0xffffffff81000000, 0xffffffff81200000, 0x7f0000000000, 0x1000
VMM, SAMPLES = 10, 20_000


# With the longer reach there are more distinct addresses than the profile's cache has slots.
@pytest.mark.parametrize("reach", [100, SIZE])
def test_samples_at_the_edges_of_mappings_before_and_after_they_change(tmp_path, reach):
    rng, rec, expected = random.Random(1), Recording(), collections.Counter()
    clock = rec.event()
    for pid in -1, VMM:
        rec.kernel(pid, TEXT, 0x100000)
    rec.mmap(-1, MODULE, SIZE, "[kvm]", mode=KERNEL)
    rec.mmap(VMM, MODULE + SIZE, SIZE, "[xfs]", mode=GUEST_KERNEL)
    time = 0
    for library in "first.so", "second.so":
        time += 1
        rec.mmap(VMM, LIBRARY, SIZE, f"/absent/{library}", offset=0x5000, time=time)
        for _ in range(SAMPLES):
            mode, start, offset, inside, outside = rng.choice([
                (KERNEL, MODULE, MODULE, "[kvm]", "[kernel.kallsyms]"),
                (GUEST_KERNEL, MODULE + SIZE, MODULE + SIZE, "[xfs]", "[guest.kernel.kallsyms.10]"),
                (USER, LIBRARY, 0x5000, library, None)])
            at = rng.choice([0, SIZE]) + rng.randrange(-reach, reach)
            time += 1
            rec.sample(clock, time, VMM, VMM + rng.randrange(200), ip=start + at, mode=mode)
            dso, address = (inside, offset + at) if 0 <= at < SIZE else (outside, start + at)
            expected[dso, hex(address)] += 1
    assert samples_by(("dso", "address"), "-i", rec.save(tmp_path), "--host",
                      "--sort", "dso,sym") == expected
