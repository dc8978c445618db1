"""`vcpu diff`."""
import json

import pytest

from support.scheduling import MS, SETUP, Schedule
from support.tool import as_json, kvmscope


def recording(folder, steal, length=100, names=("web",), watches_quotas=True):
    """The first VM waits for this share of its time, in percent, and the others never do."""
    rec = Schedule(without=["sched_waking"])
    rec.chunk(SETUP, "II", watches_quotas, 0)
    for cpu, name in enumerate(names):
        rec.vm(100 * (cpu + 1), name)
        rec.enter(0, 100 * (cpu + 1) + 1, cpu)
    rec.leave(1, 101)
    rec.switch(1, 101, 700)
    rec.switch(1 + length * steal / 100, 700, 101)
    rec.enter(1 + length * steal / 100, 101)
    rec.tick(length)
    folder.mkdir()
    return rec.save(folder)


def test_shares_do_not_depend_on_the_length(tmp_path):
    diff = as_json("vcpu", "diff", recording(tmp_path / "a", 10),
                   recording(tmp_path / "b", 40, 500))
    assert {row["name"]: (row["percent_before"], row["percent_after"], row["change_points"])
            for row in diff["rows"] if row["change_points"]} == {
        "guest": (90, 60, -30), "steal": (10, 40, 30)}
    assert (diff["before"]["vcpu_ns"], diff["after"]["vcpu_ns"]) == (100 * MS, 500 * MS)
    assert diff["regressions"] is None


def test_vms_are_matched_by_name(tmp_path):
    files = recording(tmp_path / "a", 10, names=["web", "db"]), recording(
        tmp_path / "b", 40, names=["db", "new", "web"])
    assert {row["vm"]: row["steal_points"] for row in as_json("vcpu", "diff", *files)["vms"]} == {
        "web": -10, "db": 40, "new": None}
    rows = as_json("vcpu", "diff", "--vm", "db", *files)["rows"]
    assert next(row for row in rows if row["name"] == "steal")["change_points"] == 40


@pytest.mark.parametrize("before, after, over", [
    (10, 12.5, ["steal"]), (10, 11.5, []), (0, 2, ["steal"]), (0.1, 0.9, []), (40, 10, [])])
def test_fail_over(tmp_path, before, after, over):
    done = kvmscope("vcpu", "diff", "--json", "--fail-over", "20%",
                    recording(tmp_path / "a", before), recording(tmp_path / "b", after),
                    status=len(over))
    assert [row["name"] for row in json.loads(done.stdout)["rows"] if row["over_limit"]] == over
    assert ("1 kind of lost time rose by more than 20%" in done.stderr) == bool(over)


def test_what_one_recording_did_not_measure_is_not_compared(tmp_path):
    rows = as_json("vcpu", "diff", recording(tmp_path / "a", 10, watches_quotas=False),
                   recording(tmp_path / "b", 10))["rows"]
    assert [row["name"] for row in rows if row["change_points"] is None] == ["idle_io", "throttled"]


def test_bad_operands(tmp_path):
    one = recording(tmp_path / "a", 10)
    assert "name two recordings" in kvmscope("vcpu", "diff", one, status=2).stderr
    assert "nothing to compare" in kvmscope("vcpu", "diff", "--vm", "db", one, one, status=1).stderr
    assert "takes a percentage" in kvmscope("vcpu", "diff", "--fail-over", "x", one, one,
                                            status=2).stderr
