"""`stat COMMAND` prints what `perf kvm stat` does. tests/lab has the forms that count on CPUs."""
import csv
import json
import os
import re
import subprocess

import pytest

from support.stat_patterns import TIME, assert_lines, columns, fields
from support.stepped_clock import STEP
from support.tool import KVMSCOPE, SANITIZERS, kvmscope, write
from support.waiting import PATIENCE_S

EVENTS = "-e task-clock:u,faults:u"
CLOCK = {"event": "task-clock:u", "count": r"\d+\.\d\d", "unit": "msec"}


def both(layout, **more):
    return [layout(**CLOCK, **more), layout("faults:u", **more)]


@pytest.fixture(params=["perf kvm", "kvmscope"])
def stat(request, may_record, tmp_path):
    """Runs a shell's line with one of the two tools, and returns its two streams."""
    program = "perf kvm" if request.param == "perf kvm" else KVMSCOPE

    def run(line, before=""):
        done = subprocess.run(["bash", "-c", f"{before} exec {program} stat {line}"], cwd=tmp_path,
                              text=True, capture_output=True, timeout=PATIENCE_S,
                              env={**os.environ, **SANITIZERS, "LC_ALL": "C"})
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr
    return run


def test_fields_go_to_standard_error(stat):
    out, err = stat(f"-x, {EVENTS} echo hello")
    assert out == "hello\n"
    assert_lines(err, both(fields))
    assert err.splitlines()[0].endswith(",CPUs utilized")


def test_a_tab_may_be_spelt_out(stat):
    assert_lines(stat(r"-x '\t' -e faults:u true")[1], [fields("faults:u").replace(",", "\t")])


def test_a_missing_event_keeps_its_row(stat):
    assert_lines(stat("-x, -e node-prefetch-misses true")[1],
                 [fields("node-prefetch-misses", r"(?:<not supported>|\d+)")])


def test_text(stat):
    assert_lines("".join(stat(f"{EVENTS} sleep 0")), [
        " Performance counter stats for 'sleep 0':", *both(columns),
        *(f"{TIME} seconds {what}" for what in ("time elapsed", "user", "sys"))])


def test_intervals(stat):
    """The tool counts itself, since no other process is sure to run in each interval."""
    line = f"{EVENTS} -p $$ -I 100 --interval-count 2"
    assert_lines(stat(f"-x, {line} --summary")[1],
                 2 * both(fields, before=f"{TIME},") + both(fields, before=" +summary,"))
    assert_lines("".join(stat(line)),
                 ["# +time +counts unit events", *2 * both(columns, before=TIME)])


def test_repeats(stat, tmp_path):
    line = f"{EVENTS} -r 3 --pre 'echo -n a >>log' --post 'echo -n c >>log' sh -c 'echo -n b >>log'"
    assert_lines(stat(f"-x, {line}")[1], both(fields, after=r"\d+\.\d\d%,"))
    assert (tmp_path / "log").read_text() == "abc" * 3
    assert_lines("".join(stat(f"{EVENTS} -r 2 true")), [
        r" Performance counter stats for 'true' \(2 runs\):", *both(columns),
        r" +[\d.]+ \+- [\d.]+ seconds time elapsed +\( \+- *[\d.]+% \)"])


def test_a_file_is_started_anew_or_added_to(stat, tmp_path):
    for option in ("", "", "--append"):
        assert stat(f"-x, {EVENTS} -o counts {option} true") == ("", "")
    assert_lines((tmp_path / "counts").read_text(),
                 2 * [r"# started on \w{3} \w{3} [ \d]\d [\d:]{8} \d{4}", *both(fields)])


def test_an_empty_file_may_be_held_open(stat, tmp_path):
    with open(tmp_path / "counts", "w+") as held:
        stat(f"-x, {EVENTS} -o counts true")
        assert_lines(held.read(), ["# started on .*", *both(fields)])


def test_a_descriptor(stat, tmp_path):
    assert stat(f"-x, {EVENTS} --log-fd 3 true 3>counts") == ("", "")
    stat(f"-x, {EVENTS} --log-fd 3 --append true 3>>counts")
    assert_lines((tmp_path / "counts").read_text(), 2 * both(fields))


def test_threads(stat):
    """The tool counts itself, since no other process is sure to run meanwhile."""
    pid, said = stat(f"-x, {EVENTS} --per-thread -p $$ --timeout 100", before="echo -n $$;")
    assert_lines(said, both(fields, before=f"(?:perf|kvmscope)-{pid},"))


def test_objects(stat):
    clock, faults = map(json.loads, stat(f"-j {EVENTS} true")[1].splitlines())
    assert list(clock) == ["counter-value", "unit", "event", "event-runtime", "pcnt-running",
                           "metric-value", "metric-unit"]
    assert (faults["event"], faults["pcnt-running"]) == ("faults:u", 100)
    assert float(faults["counter-value"]) > 10


def test_the_duration_is_an_event(stat):
    """perf notes the time only after it has started the command, and then goes to sleep."""
    asleep = "until grep -q ^State:.S /proc/$PPID/status; do sleep 0.01; done"
    row = stat(f"-x, -e duration_time sh -c '{asleep}; sleep 0.05'")[1].split(",")
    assert row[1:3] == ["ns", "duration_time"] and int(row[0]) > 4e7


def test_intervals_add_up_to_the_total(may_record, clock):
    *intervals, total = map(json.loads, kvmscope(
        "stat", "--json", "-I", "20", "-e", "faults", "sh", "-c", f"{STEP} 0.05; {STEP} 0.05",
        env=clock.env).stdout.splitlines())
    assert len(intervals) > 1 and total["final"] and not any(each["final"] for each in intervals)
    assert sum(each["events"][0]["count"] for each in intervals) == total["events"][0]["count"] > 0
    assert [each["start_ns"] for each in intervals[1:]] == [
        each["end_ns"] for each in intervals[:-1]]


def test_csv_has_its_titles_once(may_record, clock):
    rows = list(csv.DictReader(kvmscope("stat", "--csv", "-I", "20", "-e", "faults", "sh", "-c",
                                        f"{STEP} 0.05", env=clock.env).stdout.splitlines()))
    assert len(rows) > 1 and {row["name"] for row in rows} == {"faults"}


def test_the_mean_and_its_error(may_record, tmp_path):
    """The runs take 0.1 and 0.3 seconds."""
    result = json.loads(kvmscope("stat", "--json", "-r", "2", "-e", "duration_time", "sh", "-c",
                                 "mkdir x && sleep 0.1 || sleep 0.3", cwd=tmp_path).stdout)
    row = result["events"][0]
    assert result["runs"] == 2 and 2e8 <= row["count"] == pytest.approx(result["elapsed_ns"])
    shorter = row["count"] * (1 - row["error_percent"] / 100)
    assert shorter >= 1e8 and 2 * row["count"] - shorter >= 3e8


def test_a_later_run_can_be_signalled(may_record):
    out = kvmscope("stat", "-n", "-r", "2", "grep", "SigBlk", "/proc/self/status").stdout
    assert re.findall(r"SigBlk:\s+(\w+)", out) == ["0" * 16] * 2


def test_a_delay_leaves_out_the_start(may_record, clock):
    def faults(*options):
        return int(kvmscope("stat", "-x,", "-e", "faults", *options, "sh", "-c",
                            f"{STEP} 0.5; sleep 0", env=clock.env).stderr.split(",")[0])
    assert 0 < faults("-D", "400") < faults() / 2


def test_a_warning_among_fields_is_a_comment(may_record):
    said = kvmscope("stat", "-x,", "-e", "faults", "false").stderr
    assert_lines(said, ["# kvmscope: warning: false ended with status 1", fields("faults")])


def test_a_name_adds_no_field(may_record, tmp_path):
    (tmp_path / "a,b\x1b").symlink_to("/bin/cat")
    with subprocess.Popen([tmp_path / "a,b\x1b"], stdin=subprocess.PIPE) as idle:
        said = kvmscope("stat", "-x,", "-e", "faults", "--per-thread", "-p", idle.pid,
                        "true").stderr
    assert said.startswith(rf"a.b\x1b-{idle.pid},")


def test_a_thread_that_has_ended_keeps_its_name(may_record):
    said = kvmscope("stat", "-x,", "-e", "faults", "--per-thread", "sleep", "0").stderr
    assert re.match(r"sleep-\d+,\d+,", said)


@pytest.mark.parametrize("line, pattern", [
    ("-x, -e faults -d", r"(?s)faults.*L1-dcache-loads.*LLC-load-misses,[^\n]*\n\Z"),
    ("-e faults -I 1s --interval-clear", r"\A\x1b\[H\x1b\[2J# +time"),
    ("-x, -e faults -I 1s --summary --no-csv-summary", r"\n\d+,,faults,"),
])
def test_a_lesser_option(may_record, line, pattern):
    done = kvmscope("stat", *line.split(), "true")
    assert re.search(pattern, done.stdout + done.stderr)


def test_a_failed_run_keeps_the_earlier_file(may_record, tmp_path):
    write(tmp_path / "counts", "earlier")
    kvmscope("stat", "-e", "faults", "-o", "counts", "slep", status=1, cwd=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_nothing_is_appended_through_a_link(may_record, tmp_path, link):
    link(write(tmp_path / "victim", "earlier"), tmp_path / "counts")
    kvmscope("stat", "-e", "faults", "--append", "-o", tmp_path / "counts", "true", status=1)
    assert (tmp_path / "victim").read_text() == "earlier"


@pytest.mark.parametrize("line, status, cause", [
    ("-A true", 2, "count on CPUs, with -a"),
    ("--per-socket -p 1", 2, "count on CPUs, with -a"),
    ("--per-thread --per-vm true", 2, "by thread or by vm, but not by both"),
    ("--per-vm -t 1", 2, "it counts whole VMs"),
    ("-r 2 -I 100 true", 2, "-I works only with a single run"),
    ("-r 2 -p 1", 2, "needs a command"),
    ("-x, --json true", 2, "has no effect with --json"),
    ("-x '' true", 2, "separator is empty"),
    ("-I soon true", 2, "not a time"),
    ("-o x --log-fd 1 true", 2, "has no effect with --output"),
    ("-n --log-fd 77 true", 1, "descriptor 77 is not open"),
    ("-n --pre false true", 1, "the command of --pre failed"),
])
def test_wrong_usage(tmp_path, line, status, cause):
    words = [word.strip("'") for word in line.split()]
    assert cause in kvmscope("stat", *words, status=status, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_command_outlives_the_last_interval(stat, tmp_path):
    script = "until [ -s log ]; do sleep 0.02; done; sleep 0.3; touch done"
    stat(f"-x, {EVENTS} -I 20 --interval-count 1 sh -c '{script}' 2>log")
    assert len((tmp_path / "log").read_text().splitlines()) == 2 and (tmp_path / "done").exists()


def test_a_file_that_is_written_again_keeps_its_mode(stat, tmp_path):
    path = write(tmp_path / "private", "earlier")
    path.chmod(0o640)
    stat(f"-x, {EVENTS} -o private true")
    assert path.stat().st_mode & 0o777 == 0o640 and "faults:u" in path.read_text()


def test_a_descriptor_by_its_path(stat, tmp_path):
    stat(f"-x, {EVENTS} -o /dev/fd/3 --append true 3>>log")
    assert "faults:u" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("hook", ["--pre", "--post"])
def test_whole_runs_are_printed_although_a_later_hook_fails(may_record, tmp_path, hook):
    done = kvmscope("stat", "-x,", "-e", "faults:u", "-r", "5", hook, "mkdir once", "true",
                    status=1, cwd=tmp_path)
    assert done.stderr.count(",faults:u,") == 1 and f"the command of {hook} failed" in done.stderr
