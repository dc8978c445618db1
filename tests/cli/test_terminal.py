import os
import re
import signal

import pytest

from support.profiles import Profile
from support.recording import X86Exits
from support.terminal import Terminal

KEYS = "qQuit ?Help"
COLOUR = re.compile(r"\x1b\[(\d+;)*[34][1-6]m")


@pytest.fixture
def terminal(tmp_path):
    with Terminal(tmp_path) as terminal:
        yield terminal


@pytest.fixture
def report(tmp_path):
    rec = Profile(["main", "copy", "hash", "zero"], vms=[10, 20], stacks=True)
    for pid, tid, name in [(10, 10, "web"), (10, 11, "CPU 0/KVM"), (10, 12, "CPU 1/KVM"),
                           (20, 20, "d\x1b[2J\u4e16")]:
        rec.comm(pid, tid, name)
    rec.hit("main;copy", 5, pid=10, tid=11).hit("main;hash", 3, pid=10, tid=12)
    rec.hit("main;zero", 2, pid=20)
    return ["report", "--no-children", "-s", "sym", *rec.options(tmp_path)]


def symbols(screen):
    return re.findall(r"\[g\] (\w+)", screen)


def test_from_vms_to_vcpus_to_rows_and_back(terminal, report):
    terminal.start(*report)
    assert symbols(terminal.wait_for("report > rows", KEYS)) == ["copy", "hash", "zero"]
    terminal.press("1")
    terminal.wait_for("report > VMs", "80.00% 8 web:10 [gggg", "20.00% 2 d\\x1b[2J\u4e16:20")
    terminal.press("Enter")
    terminal.wait_for("web:10 > vCPUs", "62.50% 5 web:10 0", "37.50% 3 web:10 1")
    terminal.press("Down", "Enter")
    terminal.wait_until(lambda screen: "vCPU 1 > rows" in screen and symbols(screen) == ["hash"])
    terminal.press("3")
    terminal.wait_for("web:10 > rows", "62.50% [g] copy")
    terminal.press("1", "Down", "Enter", "BSpace", "Enter")
    terminal.wait_for(":20 > vCPUs")
    terminal.press("q")
    terminal.wait_until(lambda screen: screen.count("ready>") == 2)
    terminal.press("echo status $?", "Enter")
    terminal.wait_for("status 0")


def test_call_graphs_sorting_filtering_and_help(terminal, report):
    terminal.start(*report)
    terminal.wait_for(KEYS)
    for keys, expected in [(["Enter"], "- 50.00% [g] copy\n- 50.00% copy\nmain\n+ 30.00%"),
                           (["Down", "Enter"], "+ 50.00% copy\n+ 30.00%"),
                           (["e"], "- 20.00% zero\nmain"), (["e", "?"], "the next table")]:
        terminal.press(*keys)
        terminal.wait_for(expected)
    for keys, expected in [(["x", ">", ">", "r"], ["zero", "hash", "copy"]),
                           (["/", "O", "Enter"], ["zero", "copy"]),
                           (["BSpace", "<"], ["copy", "hash", "zero"])]:
        terminal.press(*keys)
        terminal.wait_until(lambda screen: symbols(screen) == expected)


def test_resizing_and_scrolling(terminal, report):
    terminal.start(*report)
    terminal.wait_for(KEYS)
    terminal.tmux("resize-window", "-x", 3, "-y", 2)
    terminal.wait_until(lambda screen: screen.split() == ["kv", "qQu"])
    terminal.tmux("resize-window", "-x", 40, "-y", 6)
    terminal.press("End")
    terminal.wait_until(lambda screen: symbols(screen) == ["hash", "zero"] and KEYS in screen)


def test_exits(terminal, tmp_path):
    rec = X86Exits()
    rec.exits(10, 11, 0, [(0x72, 1000)] * 3)
    rec.exits(10, 12, 1, [(0x7b, 1000)] * 2)
    terminal.start("stat", "report", "-i", rec.save(tmp_path))
    terminal.wait_for("stat report > rows", "cpuid 3", "io 2")
    terminal.press("2", "Down", "Enter")
    assert "cpuid 3" not in terminal.wait_for("vCPU 1 > rows", "io 2 100.00%", KEYS)


@pytest.mark.parametrize("before, coloured", [("", True), ("NO_COLOR=1", False)])
def test_no_color(terminal, report, before, coloured):
    terminal.start(*report, before=before)
    terminal.wait_for(KEYS)
    assert bool(COLOUR.search(terminal.screen("-e"))) == coloured


@pytest.mark.parametrize("args, before", [(["--stdio"], ""), ([], "TERM=dumb"), ([], "TERM=none")])
def test_plain_text_on_a_terminal(terminal, report, args, before):
    terminal.start(*report, *args, "-g", "none", before=before)
    terminal.wait_for("# Overhead Symbol", "[g] zero\nready>")


def test_every_signal_gives_the_terminal_back(terminal, report):
    modes = terminal.modes()
    for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "ALRM", "PIPE", "ABRT", "XCPU", "RTMIN"):
        terminal.start(*report)
        terminal.wait_for(KEYS)
        assert terminal.modes() != modes
        os.kill(terminal.pid(), getattr(signal, f"SIG{name}"))
        terminal.wait_until(lambda screen: screen.rstrip().endswith("ready>"))
        assert terminal.modes() == modes, name


def test_stopping_and_going_on(terminal, report):
    modes = terminal.modes()
    terminal.start(*report)
    terminal.wait_for(KEYS)
    terminal.press("C-z")
    terminal.wait_for("Stopped")
    assert terminal.modes() == modes
    terminal.press("fg", "Enter")
    terminal.wait_for(KEYS, "[g] copy")
    terminal.press("Down", "Enter")
    terminal.wait_for("- 30.00% hash")
    terminal.press("q")
    terminal.wait_until(lambda screen: screen.rstrip().endswith("ready>"))
    assert terminal.modes() == modes
