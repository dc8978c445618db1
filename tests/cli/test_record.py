"""The recorder on a command of its own, which needs no VM. tests/lab has the rest."""
import json
import os
import re
import subprocess

import pytest

from support.tool import as_json, kvmscope, perf, write

WORK = ("sh", "-c", "dd if=/dev/zero of=/dev/null count=100000 status=none; true")
COUNT = "i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done"


@pytest.fixture
def record(may_record, tmp_path):
    def run(*options, command=WORK):
        path = tmp_path / "perf.data"
        kvmscope("--host", "record", "-e", "cpu-clock", "-o", path, *options, "--", *command)
        return path
    return run


def records(path):
    return as_json("info", "-i", path)["records"]


def test_perf_finds_the_records_and_features_that_it_expects(record):
    path = record("-k", "mono", "--sample-identifier", "-e", "pair{task-clock,faults/period=7/}:k")
    assert {"TIME_CONV", "ID_INDEX", "EVENT_UPDATE", "THREAD_MAP", "CPU_MAP", "FORK", "COMM",
            "MMAP2", "FINISHED_INIT"} <= set(records(path))
    header = perf("report", "-i", path, "--header-only", "-I")
    for line in ("group: pair{task-clock,faults/period=7/}", "clockid: monotonic",
                 "sibling threads", "pmu mappings", "sample_freq } = 7,"):
        assert line in header


@pytest.mark.parametrize("option, kinds", [("--switch-events", {"SWITCH"}),
                                           ("--namespaces", {"NAMESPACES"})])
def test_an_option_adds_its_records(record, option, kinds):
    """Other processes load BPF programs at any moment, so their records are left out."""
    with_it, without = (set(records(record("--no-bpf-event", *more))) for more in ([option], []))
    assert with_it - without == kinds


def test_data_addresses_come_with_their_mappings(record):
    path = record("-d", "-e", "faults", "-c", "100000")
    script = perf("script", "-i", path, "--show-mmap-events")
    assert re.search(r"rw-p \[stack\]", script)


def test_children_are_followed_unless_told_not_to(record):
    """The shell works too, since a run with no sample would leave the first file in place."""
    def commands(*options):
        path = record(*options, command=("sh", "-c", f"{COUNT}; {WORK[2]}"))
        return set(perf("script", "-i", path, "-F", "comm").split())
    assert "dd" in commands()
    assert "dd" not in commands("-i")


def test_synth_chooses_what_is_described(record):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          bufsize=0) as idle:
        # Until it answers, it may still be mapping its libraries.
        idle.stdin.write(b"\n")
        idle.stdout.read(1)
        found = [{"COMM", "MMAP2"} & set(records(record("-p", idle.pid, "--synth", what,
                                                        command=["true"])))
                 for what in ("no", "task", "mmap")]
    assert found == [set(), {"COMM"}, {"COMM", "MMAP2"}]


def test_build_ids_of_programs_with_no_sample(record):
    for options, listed in [((), False), (("--buildid-all",), True)]:
        path = record("-c", 10 ** 12, *options)
        assert ("/dd\n" in perf("buildid-list", "-i", path)) == listed


def test_a_compressed_recording_is_read_alike_by_perf(record):
    """The ring holds the whole run, since perf would print a warning about a loss."""
    path = record("-z", "-g", "-F", "20000", *(("-m", "4M") if os.geteuid() == 0 else ()))
    counts = records(path)
    assert "COMPRESSED events" in perf("report", "-i", path, "--stats")
    assert len(perf("script", "-i", path, "-F", "tid", "-G").split()) == counts["SAMPLE"]


def test_max_size_ends_the_recording_and_its_command(may_record, tmp_path):
    done = kvmscope("--host", "record", "-o", tmp_path / "x", "--max-size", "8K", "cp", "/dev/zero",
                    "/dev/null")
    assert "--max-size" in done.stderr
    assert as_json("info", "-i", tmp_path / "x")["complete"]


def test_entry_trampolines_are_mapped(record, tmp_path):
    kallsyms = write(tmp_path / "kallsyms", "ffffffff81000000 T _text\n"
                     "ffffffff81a00000 T entry_SYSCALL_64_trampoline\n"
                     "ffffffff81c00000 T _etext\n"
                     "fffffe0000006000 t __entry_SYSCALL_64_trampoline\n"
                     "fffffe0000032000 t __entry_SYSCALL_64_trampoline\n")
    script = perf("script", "-i", record("--kallsyms", kallsyms), "--show-mmap-events")
    assert re.findall(r"\[(\w+)\(0x1000\) @ 0xffffffff81a00000\]: x __entry", script) == [
        "0xfffffe0000006000", "0xfffffe0000032000"]


def test_perf_reads_saved_counts(may_record, tmp_path):
    faults, clock = json.loads(kvmscope("stat", "-e", "{faults,task-clock}", "--json", "--save",
                                        tmp_path / "x", "true").stdout)["events"]
    assert re.search(rf"\b{faults['count']} +faults", perf("stat", "report", "-i", tmp_path / "x"))
    assert faults["count"] > 0 and clock["amount"] == pytest.approx(clock["count"] / 1e6)


@pytest.mark.parametrize("line, cause", [
    ("record -e intel_bts// true", "intel_bts is not supported"),
    ("stat -e intel_pt// true", "intel_pt makes an AUX trace"),
    ("top -e arm_spe// true", "arm_spe makes an AUX trace"),
    ("record --snapshot true", "needs an AUX trace"),
    ("record -Sx true", "'x' is not e, a size"),
    ("record --kcore -o - true", "--kcore makes a folder"),
    ("record --kcore --switch-output true", "--kcore makes one recording"),
    ("record -j any true", "--branch-filter is not supported"),
    ("record --no-timestamp true", "--no-timestamp is not supported"),
    ("record -m 8,many true", "'many' is not a number of pages"),
    ("stat record -c 2 true", "every exit is recorded"),
    ("record -z23 true", "from 0 to 22"),
    ("record -k sundial true", "no clock 'sundial'"),
    ("record --synth task,files true", "'files' is not one of"),
    ("record --call-graph lbr true", "'lbr' is not supported"),
    ("record --call-graph dwarf,8192,flat true", "'dwarf,8192,flat' is not supported"),
    ("record --call-graph dwarf,65536 true", "from 1 to 65528 bytes"),
    ("record --call-graph dwarf,0 true", "from 1 to 65528 bytes"),
    ("record -F 99 -c 1000 true", "one of -F and -c"),
    ("record --full -C 0 true", "--full follows whole VMs"),
    ("stat", "name a command or a target"),
    ("stat -C 0 -p 1", "either on CPUs"),
    ("stat --save - true", "--save needs a file"),
])
def test_wrong_usage(line, cause, tmp_path):
    assert cause in kvmscope(*line.split(), status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
