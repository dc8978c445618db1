"""A report that shows one side says so, since perf's percentages are of both."""
import pytest

from support.profiles import Profile
from support.tool import as_json, kvmscope


@pytest.mark.parametrize("sides, line, left_out", [
    ([], "# Percentages are of the guests' samples alone; --host adds the host's 75\n", 75),
    (["--host", "--no-guest"], "of the host's samples alone; --guest adds the guests' 25\n", 25),
    (["--host", "--guest"], "", 0),
])
def test_a_report_says_what_percentages_are_of(tmp_path, sides, line, left_out):
    rec = Profile(["work"], vms=[100]).hit("work", 25, pid=100).hit("work", 75)
    options = rec.options(tmp_path)
    text = kvmscope("report", *sides, *options).stdout
    assert line in text and ("Percentages" in text) == bool(line)
    assert as_json("report", *sides, *options)["events"][0]["other_side_samples"] == left_out
