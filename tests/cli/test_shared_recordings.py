"""Real recordings by perf, against answers that another program worked out."""
import csv
import json

import pytest

from support.tool import SHARED, as_json, exits, needs_shared, samples_by

pytestmark = needs_shared


def cases(key):
    return [pytest.param(path.parent / name, answers, id=f"{path.parent.name}/{name}")
            for path in sorted(SHARED.glob("*/expected.json"))
            for name, answers in json.loads(path.read_text()).items() if key in answers]


def table(path, **options):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t", **options))


@pytest.mark.parametrize("path, answers", cases("sample_records"))
def test_record_counts(path, answers):
    info = as_json("info", "-i", path)
    assert info["records"]["SAMPLE"] == answers["sample_records"]
    assert info["lost_events"] == answers["lost_events"]


@pytest.mark.parametrize("path, answers", cases("exits"))
def test_exits(path, answers):
    rows = exits(path)
    assert rows.keys() == answers["exits"].keys()
    for name, expected in answers["exits"].items():
        for key, value in expected.items():
            assert rows[name][key] == (pytest.approx(value, rel=0.02) if key[0] == "p" else value)


@pytest.mark.parametrize("path, answers", cases("exits_by_tid"))
def test_exits_of_each_vm(path, answers):
    threads = table(path.parent / "vms.tsv", fieldnames=["name", "pid", "tid", "comm"])
    for pid in {thread["pid"] for thread in threads}:
        assert as_json("stat", "report", "-i", path, "-p", pid)["count"] == sum(
            answers["exits_by_tid"].get(t["tid"], 0) for t in threads if t["pid"] == pid)


@pytest.mark.parametrize("path, answers", cases("guests"))
def test_guest_symbols(path, answers):
    mount = path.parent / "guestmount"
    symbols = ["--guestmount", mount]
    if path.name == "profile-db.data":
        symbols = ["--guestkallsyms", mount / "506/proc/kallsyms"]
    names = samples_by(("vm_pid", "symbol"), "-i", path, *symbols, "--sort", "vm,sym")
    modes = samples_by(("vm_pid", "mode"), "-i", path, *symbols, "--sort", "vm,mode")
    for pid, guest in answers["guests"].items():
        assert {name: names[int(pid), name] for name in guest["top"]} == guest["top"]
        assert modes.get((int(pid), "guest-kernel"), 0) == guest["guest_kernel_samples"]
        assert modes.get((int(pid), "guest-user"), 0) == guest["guest_user_samples"]


def public_files():
    index = SHARED / "public/index.tsv"
    return [pytest.param(row, id=row["file"]) for row in (table(index) if index.exists() else [])]


@pytest.mark.parametrize("row", public_files())
def test_other_projects_recordings(row):
    path = SHARED / "public" / row["file"]
    status = 3 if "text follows the last record" in row["notes"] else 0
    count = as_json("info", "-i", path, status=status)["records"]["SAMPLE"]
    assert count > 0 if row["samples"] == "some" else count == int(row["samples"])
    events = as_json("report", "--host", "-i", path, status=status)["events"]
    assert sum(row["samples"] for event in events for row in event["rows"]) == count
