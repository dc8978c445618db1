import re

import pytest

from support.recording import X86Exits
from support.tool import FIXTURES, as_json, kvmscope, write


@pytest.fixture
def recording():
    rec = X86Exits()
    rec.exits(10, 11, 0, [(0x72, 1000)] * 50)
    return rec


@pytest.mark.parametrize("words", [
    "-i F stat report", "stat -i F report", "stat report -iF", "stat rep --input=F",
    "--guest -o F sta report", "stat report --inp F -fv",
])
def test_options_stand_anywhere(tmp_path, recording, words):
    recording.save(tmp_path, "F")
    assert as_json(*words.split(), cwd=tmp_path)["count"] == 50


@pytest.mark.parametrize("sides, name", [
    ("", "guest"), ("--guest", "guest"), ("--no-guest", "guest"), ("--host", "kvm"),
    ("--host --guest", "kvm"), ("--host --no-guest", "host"),
])
def test_default_file_names(tmp_path, recording, sides, name):
    recording.save(tmp_path, f"perf.data.{name}")
    assert as_json(*sides.split(), "stat", "report", cwd=tmp_path)["count"] == 50


@pytest.mark.parametrize("words, cause", [
    ("frobnicate", "names no command"),
    ("report --branch-history", "--branch-history is not supported"),
    ("report --sort nothing", "no sort key 'nothing'"),
    ("report -i", "needs a value"),
    ("report stray", "unexpected argument 'stray'; name a recording with -i"),
    ("stat report -k nothing", "no sort key 'nothing'"),
    ("stat report --vcpu x", "'x' is not a list"),
    *((f"report --time {span}", "not one span of time")
      for span in ("10%/0", "10%/11", "20%-10%", "0%", "5%-6", "1e999%", "10%/1,10%/3", "1,5%")),
    ("script --reltime --deltatime", "choose one of"),
    ("stat record -F 99", "--freq is not supported"),
    ("record -F 99 -c 5 true", "one of -F and -c"),
    ("record -e nothing true", "no event 'nothing'"),
])
def test_wrong_usage(tmp_path, words, cause):
    done = kvmscope(*words.split(), status=2, cwd=tmp_path)
    assert cause in done.stderr and "--help" in done.stderr
    assert done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.parametrize("content, cause", [
    (None, "No such file"), (b"", "it is empty"), (b"just some text, no more", "not a perf.data"),
    (b"PERFILE2" + (104).to_bytes(8, "little"), "ends before"),
])
def test_unreadable_input(tmp_path, content, cause):
    path = tmp_path / "input"
    if content is not None:
        write(path, content)
    done = kvmscope("report", "-i", path, status=1)
    assert str(path) in done.stderr and cause in done.stderr and "; " in done.stderr
    assert done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_standard_input(recording, form):
    assert as_json("stat", "report", "-i", "-", stdin=getattr(recording, form)())["count"] == 50


def test_a_cut_stream_gives_what_is_there(recording):
    result = as_json("stat", "report", "-i", "-", stdin=recording.as_pipe()[:-20], status=3)
    assert result["count"] == 49
    assert "damaged at byte" in result["warnings"][0]


@pytest.mark.parametrize("words, status, expected", [
    ("kmem", 2, ["kmem record", "kmem stat"]),
    ("kmem --slab", 2, ["kmem record", "kmem stat"]),
    ("help kmem", 0, ["kmem record", "kmem stat"]),
    ("vcpu nothing", 2, ["vcpu diff", "vcpu live", "vcpu record", "vcpu report"]),
    ("vcpu --help", 0, ["vcpu diff", "vcpu live", "vcpu record", "vcpu report"]),
])
def test_half_a_name_lists_the_subcommands(words, status, expected):
    done = kvmscope(*words.split(), status=status)
    text = done.stderr if status else done.stdout
    assert sorted(re.findall(r"^  (\w+ \w+)  ", text, re.M)) == expected


@pytest.mark.parametrize("command, name", [
    ("stat report", "exits"), ("vcpu report", "vcpu"), ("kmem stat", "kmem"), ("report", "profile"),
])
def test_a_time_outside_the_recording_tells_its_span(command, name):
    result = as_json(*command.split(), "-i", FIXTURES / f"format-1-{name}.data", "--time", "0,0.1")
    assert re.search(r"whose samples run from [\d.]+ to [\d.]+$", result["warnings"][0])


def test_slices_of_time_add_up():
    def count(*args):
        return as_json("stat", "report", "-i", FIXTURES / "format-1-exits.data", *args)["count"]

    quarters = [count("--time", f"25%/{nth}") for nth in (1, 2, 3, 4)]
    assert max(quarters) < sum(quarters) == count()


def test_version():
    assert re.fullmatch(r"kvmscope \d+\.\d+\.\d+\n", kvmscope("--version").stdout)
    assert "--version" in kvmscope("--help").stdout


def test_every_command_has_help_with_examples():
    commands = re.findall(r"^  (\w[\w-]*(?: \w+)?)  +\w", kvmscope("--help").stdout, re.M)
    assert {"record", "report", "stat record", "stat report"} <= set(commands)
    for command in commands:
        text = kvmscope(*command.split(), "--help").stdout
        assert text.startswith(f"kvmscope {command}: ") and "Examples:\n  # " in text
        assert max(map(len, text.partition("\nUsage: ")[2].splitlines())) <= 100
