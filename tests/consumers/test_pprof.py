"""protoc reads our profiles with pprof's own schema."""
import re
from collections import Counter
from itertools import accumulate, cycle

import pytest

from support import pprof
from support.exports import HOSTILE, hostile_names, small_profile
from support.recording import GUEST_KERNEL, Recording
from support.tool import SHARED, as_json, kvmscope, needs_shared


def decoded(*args):
    return pprof.decode(kvmscope("export", "--format", "pprof", *args, text=False).stdout)


def test_stacks_values_and_labels(tmp_path):
    strings, samples = decoded("--host", *small_profile(tmp_path))
    assert strings[:5] == ["", "samples", "count", "cpu", "nanoseconds"]
    assert sum(values[0] for _, values, _ in samples) == 16
    assert (["run_vcpu", "ioctl", "[cut]"], [3, 3000], {
        "vm": "qemu:100", "vm_pid": "100", "vcpu": "0", "comm": "CPU 0/KVM", "mode": "host-kernel",
    }) in samples


def test_the_share_of_cut_stacks_is_a_comment(tmp_path):
    packed = kvmscope("export", "--format", "pprof", *small_profile(tmp_path), text=False).stdout
    [number] = re.findall(r"^comment: (\d+)$", pprof.as_text(packed), re.M)
    assert pprof.decode(packed)[0][int(number)].startswith("100.0% of the stacks end before")


def test_cycles_are_given_as_cpu_time_too(tmp_path):
    """At 2 GHz, a guest runs for 1 ms of every 10, and has 5 samples each time."""
    rec = Recording()
    event = rec.event("cycles", kind=0)
    for time in (10**7 * run + 200_000 * step for run in range(1, 21) for step in range(5)):
        rec.sample(event, time, 100, mode=GUEST_KERNEL, ip=0xffffffff81000100, period=400_000)
    packed = kvmscope("export", "--format", "pprof", "-i", rec.save(tmp_path), text=False).stdout
    strings, [(_, values, _)] = pprof.decode(packed)
    types = [(kind, strings[int(name)], strings[int(unit)]) for kind, name, unit in re.findall(
        r"^(\w+)_type {\s+type: (\d+)\s+unit: (\d+)", pprof.as_text(packed), re.M)]
    assert types == [("sample", "samples", "count"), ("sample", "cycles", "count"),
                     ("sample", "cpu", "nanoseconds"), ("period", "cpu", "nanoseconds")]
    assert values == [100, 40_000_000, pytest.approx(20_000_000, rel=0.02)]


@pytest.mark.parametrize("gaps_us, periods", [
    ([200] * 10, [400_000]),
    ([5000] * 100, [400_000]),
    (range(200, 700, 5), [400_000]),
    ([200] * 100, [100_000, 900_000]),
], ids=["few samples", "mostly asleep", "seldom busy throughout", "a changing period"])
def test_cycles_that_show_no_clock_rate_give_no_time(tmp_path, gaps_us, periods):
    rec = Recording()
    event = rec.event("cycles", kind=0)
    for time_us, period in zip(accumulate(gaps_us), cycle(periods)):
        rec.sample(event, 1000 * time_us, 100, mode=GUEST_KERNEL, ip=0xffffffff81000100,
                   period=period)
    [(_, values, _)] = decoded("-i", rec.save(tmp_path))[1]
    assert len(values) == 2


def test_hostile_names_stay_text(tmp_path):
    _, samples = decoded(*hostile_names(tmp_path))
    assert len(samples) == len(HOSTILE)
    assert r"bad\\xff\\xfe" in [functions[0] for functions, _, _ in samples]


@needs_shared
def test_a_real_profile_has_the_totals_of_report():
    folder = SHARED / "svm-6.12"
    args = ["--host", "-i", folder / "profile.data", "--guestmount", folder / "guestmount"]
    totals = Counter()
    for _, values, labels in decoded(*args)[1]:
        totals[labels.get("vm"), labels["mode"]] += values[0]
    rows = as_json("report", "--sort", "vm,mode", "--no-children", *args)["events"][0]["rows"]
    assert totals == {(row["vm"], row["mode"]): row["samples"] for row in rows}
