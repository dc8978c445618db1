"""Recordings in several files, and from memory, of a command of our own. tests/lab has triggers."""
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from kvmlab.common import CHECKOUT
from support.tool import KVMSCOPE, as_json, kvmscope, perf, samples_by, write
from support.waiting import PATIENCE_S

pytestmark = pytest.mark.usefixtures("may_record")

RECORD = ("--host", "record", "-e", "cpu-clock:u", "-F", "1000", "-o", "out")
# Its steps are named in the samples' comm. A step uses so much CPU time, or waits for new files.
STEPS = """
import ctypes, glob, os, signal, sys, time
from support.stepped_clock import SteppedClock
from support.waiting import wait_until

def work(name, seconds):
    ctypes.CDLL(None).prctl(15, name.encode())
    until = time.process_time() + seconds
    while time.process_time() < until:
        sum(range(10000))

def files():
    return set(glob.glob("out.[0-9]*"))

def await_file(before):
    wait_until(lambda: files() - before)

def dump():
    before = files()
    os.kill(os.getppid(), signal.SIGUSR2)
    await_file(before)

exec(sys.argv[1])
"""


def command(script):
    path = f"import sys; sys.path.append({str(CHECKOUT / 'tests')!r})"
    return "--", sys.executable, "-c", path + STEPS, script


def record(folder, options, script, status=0, env=None):
    done = kvmscope(*RECORD, *options.split(), *command(script), cwd=folder, status=status, env=env)
    return sorted(folder.glob("out.[0-9]*")), done.stderr


def steps_in(path):
    """The steps that have samples. perf must find the same samples in the file."""
    counts = samples_by("comm", "--host", "-i", path, "--sort", "comm")
    assert as_json("info", "-i", path)["complete"]
    assert len(perf("script", "-i", path, "-F", "tid").split()) == sum(counts.values())
    return {comm for comm in counts if not comm.startswith("python")}


def test_a_signal_ends_a_file_and_loses_no_sample(tmp_path):
    write(tmp_path / "out", "earlier")
    files, said = record(tmp_path, "--switch-output", "work('one', .1); dump(); work('two', .1)")
    assert [re.fullmatch(r"out\.20\d{14}", path.name) is not None for path in files] == [True] * 2
    assert steps_in(files[0]) == {"one"} and "two" in steps_in(files[1])
    assert re.findall(r"wrote (\d+) samples", said) == [
        str(as_json("info", "-i", path)["records"]["SAMPLE"]) for path in files]
    assert (tmp_path / "out").read_text() == "earlier" and not (tmp_path / "out.old").exists()


@pytest.mark.parametrize("when", ["2K", "signal,300ms"])
def test_a_size_or_a_time_ends_a_file(tmp_path, when):
    """The first file to appear after the work may have ended before it, but not the second."""
    files, _ = record(tmp_path, f"--switch-output={when}", """
work('one', .05)
before = files()
while len(files() - before) < 2:
    work('one', .02)
    time.sleep(.02)""")
    assert len(files) >= 2 and "one" in set().union(*map(steps_in, files[:-1]))


def test_only_the_newest_files_of_this_run_stay(tmp_path):
    stranger = write(tmp_path / "out.1999010100000000", "of another run")
    files, _ = record(tmp_path, "--switch-output --switch-max-files 2",
                      "for name in 'abcd': work(name, .05); dump()")
    assert len(files) == 3 and files[0] == stranger and "d" in steps_in(files[1])


def test_a_later_file_places_the_kernel_without_reading_its_symbols_again(tmp_path):
    kallsyms = Path("/proc/kallsyms").read_bytes()
    if b"0000000000000000 T _text" in kallsyms:
        pytest.skip("the kernel hides its addresses from this user")
    files, _ = record(tmp_path, "--switch-output -e cpu-clock:k", """
def bytes_read():
    return int(open(f'/proc/{os.getppid()}/io').readline().split()[1])
dump()
before = bytes_read()
dump()
dump()
open('read', 'w').write(str(bytes_read() - before))""")
    assert int((tmp_path / "read").read_text()) < len(kallsyms)
    first, *later = (re.findall(r"MMAP -1/.*", perf("script", "-i", path, "--show-mmap-events"))
                     for path in files)
    assert any("[kernel.kallsyms]_text" in line for line in first) and later == [first] * 3


def test_overwrite_writes_one_file_at_the_end(tmp_path):
    files, _ = record(tmp_path, "--overwrite", "work('one', .1); assert not os.listdir()")
    assert not files and steps_in(tmp_path / "out") == {"one"}


def test_a_failed_run_from_memory_replaces_nothing(tmp_path, clock):
    write(tmp_path / "out", "earlier")
    said = kvmscope(*RECORD, "--overwrite", "false", cwd=tmp_path, env=clock.env).stderr
    assert "left as it was" in said
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_overwrite_holds_only_what_fits(tmp_path, clock):
    """Memory is given up in whole rounds, so the steps must not all fall into one."""
    record(tmp_path, "--overwrite --keep-size 1M --call-graph dwarf,4096", """
work('one', .05)
for _ in range(4):
    SteppedClock().await_rounds()
    work('two', .15)
work('three', .02)""", env=clock.env)
    counts = samples_by("comm", "--host", "-i", tmp_path / "out", "--sort", "comm", "--no-children")
    assert "three" in counts and "one" not in counts


def test_nothing_is_written_without_a_trigger(tmp_path):
    _, said = record(tmp_path, "--keep 1s", "work('one', .1)")
    assert "no file was written" in said and not list(tmp_path.iterdir())


def test_a_dump_has_the_time_around_its_trigger_and_all_its_names(tmp_path, clock):
    [path], said = record(tmp_path, "--keep 1s", """
clock = SteppedClock()
work('old', .1)
work('python', 0)
clock.step(2)
clock.step(2)
work('before', .1)
before = files()
os.kill(os.getppid(), signal.SIGUSR2)
clock.step(.5)
work('after', .02)
clock.move(.6)
await_file(before)
work('later', .1)""", env=clock.env)
    assert "got SIGUSR2; wrote" in said
    assert steps_in(path) == {"before", "after"}
    [trigger] = as_json("info", "-i", path)["triggers"]
    assert (trigger["trigger"], trigger["fired"]) == ("signal", True)
    until_signal = f",{trigger['start_ns'] / 1e9:.6f}"
    steps = samples_by("comm", "--host", "-i", path, "--sort", "comm", "--time", until_signal)
    assert "before" in steps and "after" not in steps
    # With no file in sight, the names can only be the recording's own.
    names = samples_by("symbol", "--host", "-i", path, "--symfs", tmp_path, "--sort", "sym")
    assert names == samples_by("symbol", "--host", "-i", path, "--sort", "sym")
    assert any(name and name.startswith(("Py", "_Py")) for name in names)


def test_dumps_stay_within_their_bytes(tmp_path):
    files, _ = record(tmp_path, "--overwrite --switch-output --max-size 1",
                      "for name in 'ab': work(name, .05); dump()")
    assert len(files) == 1 and steps_in(files[0]) == {"a", "b"}


def test_a_dump_that_does_not_fit_loses_no_earlier_one(tmp_path):
    """The first dump has about 35 KB, most of it from Python's start, and the second 500 KB."""
    limit = 192 << 10
    done = subprocess.run(
        [KVMSCOPE, *RECORD, "-F", "10000", "--overwrite", "--switch-output", "--switch-max-files",
         "1", *command("work('one', .01); dump(); work('two', 1)")], cwd=tmp_path, text=True,
        capture_output=True, timeout=PATIENCE_S,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    [path] = tmp_path.iterdir()
    assert done.returncode == 1 and "1 of 2 dumps could not be written" in done.stderr
    assert "two" not in steps_in(path)


@pytest.mark.parametrize("options, cause", [
    ("--trigger stall=1s", "needs --keep"),
    ("--keep 1s --trigger stall=2s", "make --keep longer"),
    ("--keep 1s --trigger slow=2s", "use stall=TIME or steal=PERCENT"),
    ("--keep 1s --trigger steal=0", "not a percentage"),
    ("--keep 0", "not a time"),
    ("--keep 1s -o -", "has to name a file"),
    ("--keep 1s --dump-interval 1m", "needs --trigger"),
    ("--keep-size 9M", "needs --keep or --overwrite"),
    ("--switch-output=30", "neither signal"),
    ("--switch-output=1M --overwrite", "cannot go by size"),
    ("--switch-max-files 2", "needs --switch-output"),
])
def test_options_that_cannot_work_are_refused(tmp_path, options, cause):
    assert cause in record(tmp_path, options, "", status=2)[1]


def test_a_folder_that_cannot_take_a_dump_is_refused_at_the_start(tmp_path):
    _, said = record(tmp_path, "--keep 1s -o missing/out", "open('ran', 'w')", status=1)
    assert "cannot write missing/out" in said and not list(tmp_path.iterdir())
