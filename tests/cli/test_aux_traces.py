"""Recordings that hold an AUX trace, and the folders of --kcore. tests/lab records real ones."""
import pytest

from support.aux_traces import AUX, COLLISION, PARTIAL, TRUNCATED
from support.parsed import AUXTRACE
from support.recording import Recording
from support.tool import FIXTURES, as_json, kvmscope, write

KCORE_FILES = ["data", "kcore_dir/kallsyms", "kcore_dir/kcore", "kcore_dir/modules"]


@pytest.mark.parametrize("big_endian", [False, True])
def test_each_kind_of_gap_is_told(tmp_path, big_endian):
    rec = Recording(big_endian=big_endian)
    rec.event()
    for flags in (0, TRUNCATED, TRUNCATED | PARTIAL, COLLISION, COLLISION, COLLISION):
        rec.add_stamped(AUX, rec.pack("3Q", 0, 8, flags))
    rec.records.append(rec.record(AUXTRACE, rec.pack("5Q", 16, 0, 0, 0, 0)) + bytes(16))
    path = rec.save(tmp_path)
    for command in ("report", "script"):
        said = kvmscope(command, "-i", path).stderr
        assert "lost 2 times" in said and "has 1 gaps" in said and "from 3 pieces" in said
        assert "perf script --itrace" in said and "no samples" not in said
    info = as_json("info", "-i", path)
    assert (info["aux_bytes"], info["aux_losses"]) == (16, 2)


def kcore_folder(path, text):
    for name in KCORE_FILES:
        write(path / name, text)


def record(tmp_path, *options, status=0):
    return kvmscope("--host", "record", "-e", "dummy:u", "--no-guest-memory", "-o", "x", *options,
                    "true", cwd=tmp_path, status=status).stderr


def test_a_recording_takes_the_place_of_a_kcore_folder(may_record, tmp_path):
    kcore_folder(tmp_path / "x", "last")
    kcore_folder(tmp_path / "x.old", "first")
    record(tmp_path, "--switch-events")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x", "x.old"]
    assert as_json("info", "-i", tmp_path / "x")["complete"]
    assert {(tmp_path / "x.old" / name).read_text() for name in KCORE_FILES} == {"last"}


@pytest.mark.parametrize("other", ["x/notes", "x/kcore_dir/notes", "x.old/notes"])
def test_a_folder_with_other_files_is_left_alone(may_record, tmp_path, other):
    kcore_folder(tmp_path / "x", "last")
    kcore_folder(tmp_path / "x.old", "first")
    write(tmp_path / other, "mine")
    before = sorted(tmp_path.rglob("*"))
    assert "is a folder" in record(tmp_path, status=1)
    assert sorted(tmp_path.rglob("*")) == before


def test_an_input_in_the_old_folder_is_not_deleted(may_record, tmp_path):
    write(tmp_path / "x", "last")
    kcore_folder(tmp_path / "x.old", "ffffffff81000000 T _text\nffffffff82000000 T _etext\n")
    assert "would overwrite the input" in record(
        tmp_path, "--kallsyms", "x.old/kcore_dir/kallsyms", status=1)


def test_only_a_recording_replaces_a_kcore_folder(tmp_path):
    kcore_folder(tmp_path / "x", "last")
    assert "is a folder" in kvmscope("export", "-i", FIXTURES / "format-1-profile.data", "--format",
                                     "folded", "-o", tmp_path / "x", status=1).stderr
