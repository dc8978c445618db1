"""Each entry of a list counts, however it is typed or saved, or is told of by name."""
import pytest

from support.profiles import Profile
from support.tool import FIXTURES, as_json, kvmscope, samples_by, write

FULL = FIXTURES / "format-1-full.data"
BOTH = {"web": 245, "db": 173}  # all guest samples of the recording


@pytest.mark.parametrize("words", [
    ("--vm", "web, db"), ("--vm", " web ,,db,"), ("--vm", "web\r\ndb"), ("--pid", "184, 191,"),
    ("--vm", "web", "--vm", "191")])
def test_a_list_as_people_type_it(words):
    assert samples_by("vm", "-i", FULL, *words) == BOTH
    assert not as_json("report", "-i", FULL, *words)["warnings"]


@pytest.mark.parametrize("content", [
    b"web\r\ndb\r\n", b"\xef\xbb\xbfweb\r\ndb", b"web\rdb\r", b"\n web\t\n\n  \ndb \n"])
def test_a_file_as_editors_save_it(tmp_path, content):
    assert samples_by("vm", "-i", FULL, "--vm", f"file://{write(tmp_path / 'l', content)}") == BOTH


def test_a_file_in_utf_16_is_refused(tmp_path):
    path = write(tmp_path / "list", "web\r\ndb\r\n".encode("utf-16"))
    assert "save it as UTF-8" in kvmscope("report", "-i", FULL, "--vm", f"file://{path}",
                                          status=1).stderr


def test_a_name_may_end_in_a_blank(tmp_path):
    profile = Profile(["work"])
    profile.comm(1, 1, "Isolated Web C ")
    profile.hit("work", 3)
    assert sum(samples_by("comm", *profile.options(tmp_path), "--host", "--comms",
                          "x, Isolated Web C ").values()) == 3


@pytest.mark.parametrize("command", ["report", "script", "stat report", "vcpu report",
                                     "export --format folded", "export --format trace"])
@pytest.mark.parametrize("option, good, bad, told", [
    ("--vm", "web", "typo,dv", "'typo', 'dv'"), ("--pid", "184", "997-999", "997-999"),
    ("--vcpu", "1", "7", "7")])
def test_an_entry_that_matches_nothing_is_told_of(command, option, good, bad, told):
    alone, both = (kvmscope(*command.split(), "-i", FULL, option, entries)
                   for entries in (good, f"{good},{bad}"))
    assert "matches nothing" not in alone.stderr
    assert f"warning: {option} {told} matches nothing in the recording\n" in both.stderr


@pytest.mark.parametrize("option, good, bad, told", [
    ("--comms", "CPU 0/KVM", "b", "'b'"), ("--dsos", "[guest.kernel.kallsyms]", "x.so", "'x.so'"),
    ("--symbols", "write_port", "wirte_port", "'wirte_port'"), ("--tid", "200", "9", "9"),
    ("--cpu", "1", "64", "64")])
def test_so_is_one_of_any_other_list(option, good, bad, told):
    result = as_json("report", "-i", FULL, option, f"{good}, {bad}")
    assert result["events"][0]["rows"]
    assert result["warnings"] == [f"{option} {told} matches nothing in the recording"]


def test_kmem_tells_of_it():
    assert as_json("kmem", "stat", "-i", FIXTURES / "format-1-kmem.data", "--vm",
                   "little, big")["warnings"] == ["--vm 'big' matches nothing in the recording"]


def test_in_a_comparison_one_recording_is_enough():
    warnings = as_json("stat", "diff", FIXTURES / "format-1-vcpu.data", FULL, "--vm",
                       "capped,web,typo")["warnings"]
    assert [text for text in warnings if "matches nothing" in text] == [
        "--vm 'typo' matches nothing in the recording"]
