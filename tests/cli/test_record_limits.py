"""The options that limit what `record` takes, on a command of its own. tests/lab has -G."""
import os
import re
import subprocess

import pytest

from support.stepped_clock import STEP
from support.tool import as_json, kvmscope, perf

SPIN = "dd if=/dev/zero of=/dev/null count=60000 status=none"


@pytest.fixture
def record(may_record, tmp_path):
    def run(*options, script=SPIN, event=("-e", "cpu-clock"), env=None):
        path = tmp_path / "perf.data"
        done = kvmscope("--host", "record", *event, "-o", path, *options, "sh", "-c", script,
                        env=env)
        return path, done.stderr
    return run


def commands(path):
    return set(perf("script", "-i", path, "-F", "comm").split())


def test_a_delay_leaves_out_the_start_and_still_names_the_rest(record, clock):
    script = f"head -c 30M /dev/zero >/dev/null; {STEP} 0.7; {SPIN}; true"
    path, _ = record("-D", "500", script=script, env=clock.env)
    assert "dd" in commands(path) and "head" not in commands(path)
    assert "/dd\n" in perf("script", "-i", path, "--show-mmap-events")


def test_a_delay_that_outlasts_the_command_is_told_of(record):
    assert "before --delay was over" in record("-D", "60m", script="true")[1]


def test_per_thread_follows_no_child(record):
    """The shell works too, since a run with no sample would leave the first file in place."""
    script = f"i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done; {SPIN}; true"
    assert "dd" in commands(record(script=script)[0])
    assert "dd" not in commands(record("--per-thread", script=script)[0])


@pytest.mark.parametrize("options, flag", [
    ("--all-user", "exclude_kernel: 1"), ("--all-kernel", "exclude_user: 1"),
    ("-g --kernel-callchains", "exclude_callchain_user: 1"),
    ("-g --user-callchains", "exclude_callchain_kernel: 1")])
def test_a_level_reaches_the_kernel(record, options, flag):
    path, _ = record(*options.split(), script="true")
    assert re.search(f"^cpu-clock.*{flag}", perf("evlist", "-v", "-i", path), re.M)


def test_cycles_fall_back_where_there_is_no_pmu(record):
    probe = subprocess.run(["perf", "stat", "-e", "cycles:u", "true"], capture_output=True)
    lacks_pmu = b"<not supported>" in probe.stderr
    path, said = record(event=("-e", "cycles:u"))
    assert ("cycles:u falls back to cpu-clock" in said) == lacks_pmu
    event = as_json("info", "-i", path)["events"][0]
    assert event["name"] == ("cpu-clock:u" if lacks_pmu else "cycles:u") and event["samples"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a process as another user")
def test_a_user_is_that_users_processes(record):
    """The command ends once the user's process has had three more ticks of system time."""
    uid = 3000000 + os.getpid()
    with subprocess.Popen(["yes"], stdout=subprocess.DEVNULL, user=uid) as busy:
        ticks = f"$(cut -d ' ' -f 15 /proc/{busy.pid}/stat)"
        try:
            path, _ = record("-u", uid, script=f"{SPIN}; end=$(({ticks} + 3)); "
                                               f"while [ {ticks} -lt $end ]; do sleep 0.05; done")
        finally:
            busy.kill()
    assert commands(path) == {"yes"}


def test_a_dry_run_opens_the_events_and_runs_nothing(record, tmp_path):
    record("--dry-run", script=f"touch {tmp_path}/ran")
    assert not list(tmp_path.iterdir())


def test_a_strict_rate_is_not_lowered(may_record, tmp_path):
    line = "--host record -e cpu-clock -F 2000000000 --dry-run".split()
    assert "sampling at" in kvmscope(*line, "true").stderr
    assert "lower -F" in kvmscope(*line, "--strict-freq", "true", status=1).stderr


def test_options_may_follow_a_first_double_dash(may_record, tmp_path):
    kvmscope("--host", "record", "--", "-o", tmp_path / "x", "--", "sh", "-c", SPIN)
    assert "dd" in commands(tmp_path / "x")


@pytest.mark.parametrize("line, status, cause", [
    ("--filter a==1", 2, "--filter must follow its tracepoint"),
    ("-e cpu-clock --filter a==1", 2, "give cpu-clock an -e of its own"),
    ("-G no-such-cgroup", 1, "cgroup"),
    ("--cgroup=", 2, "the name is empty"),
    ("-u 0 -p 1", 2, "choose tasks in one way"),
    ("-u no-such-user", 1, "no user 'no-such-user'"),
    ("-D 10-20", 2, "'10-20' is not supported"),
    ("-D -1", 2, "'-1' is not supported"),
    ("--all-user --all-kernel", 2, "choose one of"),
    ("-e duration_time", 2, "count it with `kvmscope stat`"),
])
def test_wrong_usage(tmp_path, line, status, cause):
    assert cause in kvmscope("record", *line.split(), "true", status=status, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
