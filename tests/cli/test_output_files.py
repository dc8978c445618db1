"""Every command that writes a file keeps its inputs, and after a failure the earlier files."""
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.recording import X86Exits
from support.stepped_clock import STEP
from support.tool import FIXTURES, KVMSCOPE, as_json, kvmscope, write
from support.waiting import PATIENCE_S, wait_until

FULL = FIXTURES / "format-1-full.data"
RECORD = ("--host", "record", "-e", "cpu-clock", "--no-guest-memory")
WORK = ("dd", "if=/dev/zero", "of=/dev/null", "count=100000", "status=none")
KALLSYMS = "ffffffff81000000 T _text\nffffffff82000000 T _etext\n"

may_record = pytest.mark.skipif(
    subprocess.run(["perf", "stat", "-e", "cpu-clock:k", "true"], capture_output=True).returncode,
    reason="perf may not open events here either")

# Each writes the file `out`.
WRITERS = [
    *(pytest.param(("export", "-i", FULL, "--format", name, "-o", "out"), id=name)
      for name in ("html", "svg", "folded", "pprof", "trace")),
    pytest.param(("inject", "-i", FULL, "-o", "out"), id="inject"),
    pytest.param((*RECORD, "-o", "out", *WORK), id="record", marks=may_record),
    pytest.param(("stat", "-e", "faults", "--save", "out", "true"), id="stat", marks=may_record),
]


def state(folder):
    """All that must stay as it was."""
    return {str(path.relative_to(folder)): (path.is_file() and path.read_bytes(), st.st_ino,
                                            st.st_mode, path.is_file() and st.st_mtime_ns)
            for path in folder.rglob("*") for st in [path.lstat()]}


def leaves_alone(folder, *args, status=1, **options):
    before = state(folder)
    done = kvmscope(*args, cwd=folder, status=status, **options)
    assert state(folder) == before
    return done.stderr


def with_room_for(size, folder, *args):
    return subprocess.run([KVMSCOPE, *args], cwd=folder, capture_output=True, text=True,
                          timeout=PATIENCE_S,
                          preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, [size] * 2))


@pytest.fixture
def earlier(tmp_path):
    write(tmp_path / "out", "earlier")
    write(tmp_path / "out.old", "older")
    return tmp_path


@pytest.mark.parametrize("words", WRITERS)
def test_success_keeps_one_earlier_file(earlier, words):
    kvmscope(*words, cwd=earlier)
    assert sorted(os.listdir(earlier)) == ["out", "out.old"]
    assert (earlier / "out.old").read_text() == "earlier"
    assert (earlier / "out").stat().st_size > 100
    assert (earlier / "out").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("words", WRITERS)
def test_no_room_leaves_the_earlier_files(earlier, words):
    before = state(earlier)
    done = with_room_for(100, earlier, *words)
    assert done.returncode == 1 and "cannot write out: File too large" in done.stderr
    assert state(earlier) == before


@pytest.mark.parametrize("words", WRITERS)
def test_an_empty_file_does_not_replace_the_older_one(earlier, words):
    write(earlier / "out", "")
    kvmscope(*words, cwd=earlier)
    assert sorted(os.listdir(earlier)) == ["out", "out.old"]
    assert (earlier / "out.old").read_text() == "older"


@pytest.mark.parametrize("words", WRITERS)
def test_links_and_folders_are_refused(tmp_path, words):
    write(tmp_path / "target", "precious")
    (tmp_path / "out").symlink_to("target")
    assert "out is a symbolic link" in leaves_alone(tmp_path, *words)
    (tmp_path / "target").replace(tmp_path / "out")
    write(tmp_path / "out.old/data", "a recording in directory form")
    assert "out.old is a folder" in leaves_alone(tmp_path, *words)


@pytest.mark.parametrize("command", [("export", "--format", "html"), ("inject",)])
@pytest.mark.parametrize("source, output", [
    ("in.old", "in"), ("in.old", "in.old"), ("in.old", "./folder/../in.old"), ("in.old", "hard"),
    ("soft", "in"), ("soft", "in.old"), ("folder", "folder/data"), ("folder", "folder/data.0"),
])
def test_the_recording_is_never_overwritten(tmp_path, command, source, output):
    write(tmp_path / "in", "would be kept as in.old")
    write(tmp_path / "folder/data", FULL.read_bytes())
    os.link(shutil.copy(FULL, tmp_path / "in.old"), tmp_path / "hard")
    (tmp_path / "soft").symlink_to("in.old")
    assert f"overwrite the input {source}" in leaves_alone(tmp_path, *command, "-i", source, "-o",
                                                           output)


def test_nor_by_standard_input_or_output(tmp_path):
    path = write(tmp_path / "in", FULL.read_bytes())
    with path.open("rb") as source, path.open("ab") as sink:
        for words, streams in [(("-i", "-", "-o", path), {"stdin": source}),
                               (("-i", path), {"stdout": sink})]:
            done = subprocess.run([KVMSCOPE, "export", "--format", "svg", *words], text=True,
                                  stderr=subprocess.PIPE, **streams)
            assert done.returncode == 1 and "overwrite the input" in done.stderr
    assert os.listdir(tmp_path) == ["in"] and path.read_bytes() == FULL.read_bytes()


@pytest.mark.parametrize("command", [("export", "-i", FULL, "--format", "svg"),
                                     pytest.param(RECORD, marks=may_record)])
@pytest.mark.parametrize("option, value, output", [
    ("--kallsyms", "names", "names"), ("--guestkallsyms", "names.old", "names"),
    ("--guestmount", "mount", "mount/5/proc/kallsyms"), ("--symfs", "root", "root/bin/true"),
])
def test_nor_a_file_of_symbols(tmp_path, command, option, value, output):
    for name in ("names", "names.old", "mount/5/proc/kallsyms"):
        write(tmp_path / name, KALLSYMS)
    write(tmp_path / "root/bin/true", b"\x7fELF")
    program = ["true"] if command == RECORD else []
    assert "overwrite the input" in leaves_alone(tmp_path, *command, option, value, "-o", output,
                                                 *program)


def test_nor_a_list(tmp_path):
    write(tmp_path / "list", "web\n")
    assert "overwrite the input" in leaves_alone(tmp_path, "export", "-i", FULL, "--vm",
                                                 "file://list", "--format", "svg", "-o", "list")


def test_other_files_may_lie_beside_the_inputs(tmp_path):
    write(tmp_path / "data", FULL.read_bytes())
    for _ in range(3):
        kvmscope("export", "-i", ".", "--symfs", ".", "-o", "page.html", cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["data", "page.html", "page.html.old"]


@pytest.mark.parametrize("name", ["html", "svg", "trace"])
def test_an_export_of_nothing_replaces_nothing(earlier, name):
    assert "nothing to export" in leaves_alone(earlier, "export", "-i", FULL, "--vm", "typo",
                                               "--format", name, "-o", "out", status=0)


@pytest.mark.parametrize("command", [("export", "--format", "svg"), ("inject",)])
def test_nor_does_a_recording_that_is_cut_before_its_samples(earlier, command):
    said = leaves_alone(earlier, *command, "-i", "-", "-o", "out", stdin=FULL.read_bytes()[:9000],
                        status=3)
    assert "out is left as it was" in said and "could be read" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_during_an_export_leaves_nothing(earlier, number):
    recording = X86Exits()
    for start in range(1, 41):
        recording.exits(10, 11, 0, [(0x72, 1000)] * 500, time=start * 10 ** 9)
        recording.round()
    before = state(earlier)
    with subprocess.Popen([KVMSCOPE, "export", "-i", "-", "--format", "trace", "-o", "out"],
                          stdin=subprocess.PIPE, cwd=earlier) as export:
        export.stdin.write(recording.as_pipe())
        export.stdin.flush()
        wait_until(lambda: "wchar: 0\n" not in Path(f"/proc/{export.pid}/io").read_text())
        export.send_signal(number)
        assert export.wait(PATIENCE_S) == -number
    assert state(earlier) == before


@may_record
@pytest.mark.parametrize("words, status, cause", [
    ((*RECORD, "-o", "out", "slep", "1"), 1, "cannot run slep"),
    ((*RECORD, "-o", "out", "-c", "1000000000000", "true"), 0, "no sample was recorded"),
    (("stat", "-e", "faults", "--save", "out", "slep", "1"), 1, "cannot run slep"),
    (("stat", "-e", "faults", "--save", "out", "sleep", "1x"), 0, "out is left as it was"),
])
def test_a_failed_or_empty_run_replaces_nothing(earlier, clock, words, status, cause):
    assert cause in leaves_alone(earlier, *words, status=status, env=clock.env)


@may_record
def test_nor_does_a_command_that_fails_at_once(earlier, clock):
    before = state(earlier)
    said = kvmscope(*RECORD, "-e", "faults/period=1/", "-o", "out",
                    "sh", "-c", "slep 1", cwd=earlier, env=clock.env).stderr
    assert "status 127" in said and "what was recorded is in out.failed.1" in said
    assert as_json("info", earlier / "out.failed.1")["complete"]
    (earlier / "out.failed.1").unlink()
    assert state(earlier) == before
    kvmscope(*RECORD, "-e", "faults/period=1/", "-o", "out", "sh", "-c", f"{STEP} 1.1; false",
             cwd=earlier, env=clock.env)
    assert (earlier / "out.old").read_text() == "earlier"


COMMAND_RUNNERS = [
    pytest.param((*RECORD, "-e", "faults/period=1/", "-o", "out"), id="record"),
    pytest.param(("stat", "-e", "faults", "-o", "out"), id="counts"),
    pytest.param(("stat", "-e", "faults", "--save", "out"), id="saved-counts"),
]


@may_record
@pytest.mark.parametrize("words", COMMAND_RUNNERS)
@pytest.mark.parametrize("program, cause", [
    ("./slep", "No such file"), ("slep", "No such file"), ("./out", "Permission denied"),
    ("out", "Permission denied"), ("/", "Permission denied")])
def test_a_mistyped_program_moves_nothing_even_for_a_moment(earlier, words, program, cause):
    os.utime(earlier, ns=(0, 0))
    said = leaves_alone(earlier, *words, "--", program, env={**os.environ, "PATH": "/nowhere:"})
    assert f"cannot run {program}: {cause}" in said and earlier.stat().st_mtime_ns == 0


@may_record
@pytest.mark.parametrize("words", COMMAND_RUNNERS)
def test_a_failed_exec_spares_what_a_killed_run_has_left(earlier, words):
    write(earlier / "out.old.kvmscope", "oldest")
    write(earlier / "script", "#!/no/such/shell\n").chmod(0o755)
    assert "cannot run ./script" in leaves_alone(earlier, *words, "./script")


@may_record
@pytest.mark.parametrize("words", [
    *COMMAND_RUNNERS,
    pytest.param((*RECORD, "-e", "faults/period=1/", "--overwrite", "-o", "out"), id="overwrite")])
@pytest.mark.parametrize("typo", ["slep 1", "./out"])
def test_a_typo_in_a_slow_shell_replaces_nothing(earlier, clock, words, typo):
    before = state(earlier)
    said = kvmscope(*words, "sh", "-c", f"{STEP} 5; {typo}", cwd=earlier, env=clock.env).stderr
    assert "out is left as it was" in said and before.items() <= state(earlier).items()
    assert (earlier / "out.failed.1").stat().st_size > 100


@may_record
@pytest.mark.parametrize("options", [(), ("--json",), ("-r", "2")])
def test_no_room_for_the_totals_leaves_the_earlier_files(earlier, options):
    before = state(earlier)
    done = with_room_for(60, earlier, "stat", "-e", "faults", *options, "-o", "out", "true")
    assert done.returncode == 1 and "cannot write the counts" in done.stderr
    assert before.items() <= state(earlier).items()


@may_record
def test_a_starved_recorder_does_not_take_a_false_start_for_a_long_run(earlier, clock):
    """The recorder is stopped from before the command's end until five seconds later."""
    before = state(earlier)
    script = """if True:
        import os, signal
        from support.stepped_clock import MOVED_NS, SteppedClock
        from support.waiting import wait_until

        def await_state(pid, letter):
            wait_until(lambda: f"State:\\t{letter}" in open(f"/proc/{pid}/status").read())

        clock, recorder, command = SteppedClock(), os.getppid(), os.getpid()
        clock.await_rounds()
        os.kill(recorder, signal.SIGSTOP)
        await_state(recorder, "T")
        if os.fork():
            os._exit(1)
        await_state(command, "Z")
        clock._shared[MOVED_NS] += 5 * 10 ** 9
        os.kill(recorder, signal.SIGCONT)"""
    said = kvmscope(*RECORD, "-o", "out", sys.executable, "-c", script, cwd=earlier,
                    env=clock.env).stderr
    assert "out is left as it was" in said and before.items() <= state(earlier).items()


@may_record
def test_the_counts_of_a_command_that_fails_keep_their_name(earlier):
    kvmscope("stat", "-e", "faults", "-o", "out", "false", cwd=earlier)
    assert "faults" in (earlier / "out").read_text()
    assert sorted(os.listdir(earlier)) == ["out", "out.old"]


@may_record
def test_a_disk_that_fills_in_the_first_round_keeps_its_samples(tmp_path):
    done = with_room_for(60000, tmp_path, *RECORD, "-g", "-F", "20000", "-o", "out",
                         "cp", "/dev/zero", "/dev/null")
    assert done.returncode == 1
    assert as_json("info", tmp_path / "out", status=3)["records"]["SAMPLE"] > 100


@may_record
def test_a_killed_recorder_leaves_its_recording_and_the_earlier_ones(earlier):
    kvmscope(*RECORD, "-o", "out", "sh", "-c", "kill -9 $PPID", cwd=earlier, status=-9)
    assert as_json("info", earlier / "out", status=3)["complete"] is False
    assert (earlier / "out.old").read_text() == "earlier"
    assert (earlier / "out.old.kvmscope").read_text() == "older"
    kvmscope(*RECORD, "-o", "out", *WORK, cwd=earlier)
    assert sorted(os.listdir(earlier)) == ["out", "out.old"]


@may_record
def test_a_recording_that_runs_out_of_room_is_kept_apart(earlier):
    before = state(earlier)
    done = with_room_for(200000, earlier, *RECORD, "-g", "-o", "out",
                         "cp", "/dev/zero", "/dev/null")
    assert done.returncode == 1 and "what was recorded is in out.failed.1" in done.stderr
    assert as_json("info", earlier / "out.failed.1", status=3)["records"]["SAMPLE"] > 100
    (earlier / "out.failed.1").unlink()
    assert state(earlier) == before
