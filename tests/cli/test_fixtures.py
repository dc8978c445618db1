"""Recordings that a released kvmscope made in the lab. Every later one must read them the same."""
from support.tool import FIXTURES, as_json, exits, samples_by


def test_format_1_exits():
    path = FIXTURES / "format-1-exits.data"
    assert as_json("info", "-i", path)["format_version"] == 1
    assert exits(path)["cpuid"]["count"] == 200
    assert exits(path, "--event", "ioport")["0x80:POUT"]["count"] == 100


def test_format_1_profile_needs_no_other_file():
    path = FIXTURES / "format-1-profile.data"
    names = samples_by(("mode", "symbol"), "--host", "-i", path)
    # The counts are those of `perf kvm report`, run in the lab with the guests' own kallsyms.
    assert names["guest-kernel", "chacha_permute"] == 110
    assert names["guest-kernel", "write_port"] == 46
    assert names["host-kernel", "pv_native_safe_halt"] == 256
