import pytest

from support.exits import CPUID, HLT, IO, MSR, Svm
from support.tool import as_json, kvmscope, write

MS = 1_000_000


def recording(folder, name, seconds=1, **exits):
    """`exits` gives each reason its rate and duration. The guest runs for the rest of the time."""
    rec = Svm()
    for reason, (rate, duration_ns) in exits.items():
        rec.run({"cpuid": CPUID, "io": IO, "hlt": HLT, "msr": MSR}[reason], duration_ns,
                times=rate * seconds)
    rec.at(1000 + seconds * 1000 * MS - rec.now, rec.exit)
    return rec.save(folder, name)


def diff(*args, status=0):
    return {row["name"]: row for row in as_json("stat", "diff", *args, status=status)["rows"]}


def test_rates_do_not_depend_on_a_recordings_length(tmp_path):
    before = recording(tmp_path, "a", cpuid=(100, 1000), io=(50, 2000), msr=(20, 100))
    after = recording(tmp_path, "b", 3, cpuid=(100, 1000), io=(75, 3000), hlt=(10, MS))
    result = as_json("stat", "diff", before, after)
    assert (result["before"]["vcpu_ns"], result["after"]["vcpu_ns"]) == (1000 * MS, 3000 * MS)
    keys = "name", "rate_before", "rate_after", "rate_change_percent", "mean_change_percent"
    assert [tuple(row[key] for key in keys) for row in result["rows"]] == [
        ("io", 50, 75, 50, 50), ("msr", 20, 0, -100, None), ("cpuid", 100, 100, 0, 0),
        ("hlt", 0, 10, None, None)]


@pytest.mark.parametrize("change, over_limit", [
    ({"io": (119, 2380)}, {}),
    ({"io": (130, 2000)}, {"io": "rate"}),
    ({"io": (100, 2500)}, {"io": "time"}),
    ({"io": (50, 1000)}, {}),
    ({"msr": (50, 100)}, {"msr": "rate"}),
    ({"msr": (3, 100)}, {}),
    ({"hlt": (200, 2 * MS)}, {}),
])
def test_fail_over(tmp_path, change, over_limit):
    usual = {"io": (100, 2000), "hlt": (50, MS)}
    rows = diff(recording(tmp_path, "a", **usual), recording(tmp_path, "b", **{**usual, **change}),
                "--fail-over", "20", status=1 if over_limit else 0)
    assert {name: r["over_limit"] for name, r in rows.items() if r["over_limit"]} == over_limit


def test_time_across_lost_events_does_not_lower_a_rate(tmp_path):
    rec = Svm().run(IO, 5000, times=100)
    rec.lost(900, rec.now + 1)
    rec.at(9 * MS, rec.entry)
    path = rec.save(tmp_path)
    assert diff(path, path)["io"]["rate_after"] == pytest.approx(100_000)


def test_a_damaged_side_gives_status_3(tmp_path):
    whole = recording(tmp_path, "a", io=(100, 2000))
    cut = write(tmp_path / "cut", Svm().run(IO, 100, times=50).as_pipe()[:-20])
    for sides in (whole, cut), (cut, whole):
        assert "cut is damaged" in kvmscope("stat", "diff", *sides, status=3).stderr


def test_what_cannot_be_compared(tmp_path):
    path = recording(tmp_path, "a", io=(100, 2000))
    assert "name two recordings" in kvmscope("stat", "diff", path, status=2).stderr
    for limit in "-1", "lots", "nan":
        assert "takes a percentage" in kvmscope(
            "stat", "diff", path, path, f"--fail-over={limit}", status=2).stderr
    assert "nothing to compare" in kvmscope("stat", "diff", path, path, "-p", "9", status=1).stderr
