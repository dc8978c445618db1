"""When a recording was made, and --time by the clock on the wall or from its start."""
from datetime import datetime, timezone

import pytest

from support.recording import X86Exits
from support.tool import FIXTURES, as_json, kvmscope

S = 10 ** 9
CLOCK, SAMPLE_TIME, CLOCK_DATA, CPUID = 21, 21, 29, 0x72
# In India, five and a half hours ahead, these ten minutes run from 23:55 past midnight.
INDIA = {"TZ": "IST-5:30"}
BEGAN = int(datetime(2026, 12, 31, 18, 25, tzinfo=timezone.utc).timestamp()) * S
UPTIME = 5000 * S


def minutes(tell_time):
    """Minute N has 2 to the Nth exits, so their count tells which minutes were selected."""
    recording = X86Exits()
    tell_time(recording)
    for minute in range(10):
        recording.exits(10, 11, 0, [(CPUID, 1000)] * 2 ** minute,
                        time=UPTIME + (60 * minute + 1) * S)
    recording.features[SAMPLE_TIME] = recording.pack("QQ", UPTIME + S, UPTIME + 542 * S)
    return recording


def as_kvmscope(recording):
    recording.chunk(CLOCK, "QQQ", UPTIME, 0, BEGAN)


def as_perf(recording):
    recording.features[CLOCK_DATA] = recording.pack("IIQQ", 1, 1, BEGAN, UPTIME)


def selected(path, span, env=INDIA):
    rows = as_json("stat", "report", "-i", path, "--time", span, env=env)["rows"]
    return [minute for minute in range(10) if rows[0]["count"] >> minute & 1]


@pytest.mark.parametrize("tell_time", [as_kvmscope, as_perf])
@pytest.mark.parametrize("span, wanted", [
    ("23:56,23:58", [1, 2]),
    ("23:59, 00:01", [4, 5]),
    ("0:03", [8, 9]),
    (",23:56:01.5", [0, 1]),
    ("2027-01-01T00:00,2027-01-01 00:02:00", [5, 6]),
    ("+59,+179", [1, 2]),
    ("+479,", [8, 9]),
    (",+30", [0]),
    ("5060,5180", [1, 2]),
])
def test_each_form_selects_its_span(tmp_path, tell_time, span, wanted):
    assert selected(minutes(tell_time).save(tmp_path), span) == wanted


def test_the_zone_is_the_reader_s(tmp_path):
    assert selected(minutes(as_kvmscope).save(tmp_path), "18:26,18:27", {"TZ": "UTC"}) == [1]


@pytest.mark.parametrize("tell_time", [as_kvmscope, as_perf])
def test_reports_give_the_time_of_the_first_sample(tmp_path, tell_time):
    path = minutes(tell_time).save(tmp_path)
    text = kvmscope("stat", "report", "-i", path, env=INDIA).stdout
    assert text.startswith("Recorded at 2026-12-31 23:55:01 IST\n")
    for command in ("stat", "report"), ("info",):
        assert as_json(*command, "-i", path, env=INDIA)["recorded_at"] == "2026-12-31T23:55:01+0530"
    profile = kvmscope("report", "-i", FIXTURES / "format-3-programs.data").stdout
    assert profile.startswith("# Recorded at 20")


def test_the_times_of_intervals_can_be_given_back():
    def rows(*options):
        text = kvmscope("vcpu", "report", "-i", FIXTURES / "format-1-full.data", "--vm", "db",
                        "--interval", "0.25", *options).stdout
        return [line.split() for line in text.splitlines() if " +" in line and "[" in line]

    whole = rows()
    assert rows("--time", f"{whole[2][2]},{whole[4][2]}") == whole[2:4]


def test_each_side_of_a_comparison_counts_from_its_own_start():
    before, after = FIXTURES / "format-1-vcpu.data", FIXTURES / "format-1-full.data"
    for command in "vcpu", "stat":
        done = kvmscope(command, "diff", before, after, "--time", "+0.1,+0.3")
        assert "outside" not in done.stderr and "Recorded at" not in done.stdout


def test_a_recording_with_no_time_of_day_says_so(tmp_path):
    path = minutes(lambda recording: None).save(tmp_path)
    assert as_json("stat", "report", "-i", path)["recorded_at"] is None
    assert "only with -k" in kvmscope("stat", "report", "-i", path, "--time", "13:25",
                                      status=1).stderr


@pytest.mark.parametrize("span", ["25:00", "13:25,7", "13:25:99", "13:25x", "5,+7", "23:58,23:56"])
def test_what_is_no_span_is_refused(tmp_path, span):
    path = minutes(as_kvmscope).save(tmp_path)
    assert "--time" in kvmscope("stat", "report", "-i", path, "--time", span, status=2,
                                env=INDIA).stderr
