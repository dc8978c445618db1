"""protoc reads our profiles with pprof's own schema."""
from collections import Counter

from support import pprof
from support.exports import HOSTILE, hostile_names, small_profile
from support.tool import SHARED, as_json, kvmscope, needs_shared


def decoded(*args):
    return pprof.decode(kvmscope("export", "--format", "pprof", *args, text=False).stdout)


def test_stacks_values_and_labels(tmp_path):
    strings, samples = decoded("--host", *small_profile(tmp_path))
    assert strings[:5] == ["", "samples", "count", "cpu", "nanoseconds"]
    assert sum(values[0] for _, values, _ in samples) == 16
    assert (["run_vcpu", "ioctl"], [3, 3000], {
        "vm": "qemu:100", "vm_pid": "100", "vcpu": "0", "comm": "CPU 0/KVM", "mode": "host-kernel",
    }) in samples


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
