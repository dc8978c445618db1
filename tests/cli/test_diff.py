import pytest

from support.profiles import Profile
from support.tool import as_json, kvmscope

FUNCTIONS = ["read", "write", "sleep"]


@pytest.fixture
def files(tmp_path):
    """One VM, which was started again between the two."""
    before = Profile(FUNCTIONS, vms=[10]).hit("read", 6, pid=10).hit("write", 4, pid=10)
    after = Profile(FUNCTIONS, vms=[20]).hit("read", 18, pid=20).hit("sleep", 2, pid=20)
    before.symbols(tmp_path)
    return [*after.symbols(tmp_path), before.save(tmp_path, "perf.data.old"),
            after.save(tmp_path, "after")]


def lines(*args, **options):
    text = kvmscope("diff", *args, **options).stdout
    return [" ".join(line.split()) for line in text.splitlines() if line[:1] not in "#"]


def test_the_largest_change_comes_first(files):
    assert lines(*files) == ["40.00% -40.00% [guest.kernel.kallsyms] [g] write",
                             "60.00% +30.00% [guest.kernel.kallsyms] [g] read",
                             "+10.00% [guest.kernel.kallsyms] [g] sleep"]


@pytest.mark.parametrize("args, expected", [
    (["-c", "delta"], ["60.00% +30.00% [g] read", "+10.00% [g] sleep", "40.00% -40.00% [g] write"]),
    (["-c", "ratio", "-b"], ["60.00% 3.000000 [g] read", "40.00% 0.000000 [g] write"]),
    (["-c", "wdiff:2,1", "-S", "read,write"], ["60.00% 6 [g] read", "40.00% -8 [g] write"]),
    (["-o", "0", "-p", "-b"], ["60.00% 6 +30.00% 18 [g] read", "40.00% 4 -40.00% 0 [g] write"]),
])
def test_ways_to_compare(files, args, expected):
    assert lines(*files, "-s", "sym", *args) == expected


def test_json_and_a_third_file(files):
    result = as_json("diff", *files, files[-2], "-S", "read")
    (row,) = result["events"][0]["rows"]
    assert len(result["files"]) == 3
    assert (row["baseline_samples"], row["samples"], row["samples_2"]) == (6, 18, 6)
    assert (row["symbol"], row["delta"], row["ratio"], row["delta_2"]) == ("read", 30, 3, 0)


def test_one_file_is_compared_with_the_old_one(files, tmp_path):
    assert lines(*files[:-2], "after", cwd=tmp_path) == lines(*files)


def test_by_default_the_host_is_compared_with_the_guest(tmp_path):
    host = Profile(FUNCTIONS, event="cycles:H").hit("read", 3).hit("write", 1)
    guest = Profile(FUNCTIONS, vms=[10], event="cycles:G").hit("read", 1, pid=10)
    host.save(tmp_path, "perf.data.host")
    guest.hit("write", 1, pid=10).save(tmp_path, "perf.data.guest")
    result = as_json("diff", *guest.symbols(tmp_path), cwd=tmp_path)
    assert {row["symbol"]: row["delta"] for row in result["events"][0]["rows"]} == {
        "read": -25, "write": 25}
    assert result["warnings"] == []


def test_faults(files, tmp_path):
    assert "nowhere" in kvmscope("diff", files[-1], tmp_path / "nowhere", status=1).stderr
    assert "--order" in kvmscope("diff", *files, "-o", "2", status=2).stderr
    assert "'cycles'" in kvmscope("diff", *files, "-c", "cycles", status=2).stderr
    other = Profile(FUNCTIONS, event="faults").hit("read").hit("write")
    (tmp_path / "cut").write_bytes(other.as_pipe()[:-9])
    said = kvmscope("diff", *files[:-1], tmp_path / "cut", status=3).stderr
    assert "cpu-clock is compared with faults" in said and "damaged" in said
