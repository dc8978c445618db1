import os
import re
import signal
import subprocess

import pytest

from support.profiles import Profile
from support.recording import GUEST_USER, Recording, X86Exits
from support.scheduling import Schedule
from support.terminal import Terminal
from support.tool import FIXTURES, as_json, kvmscope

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
    terminal.wait_for("vCPU 1 > rows", "io 2 100.00%", KEYS)
    terminal.wait_until(lambda screen: "cpuid 3" not in screen)


def test_a_profile_opens_from_vm_to_process_to_function(terminal):
    path = FIXTURES / "format-3-programs.data"
    [event] = as_json("report", "-i", path, "--sort", "guest-pid", "--no-children")["events"]
    terminal.start("report", "-i", path, "--no-children")
    terminal.wait_for(KEYS)
    terminal.press("1", "Enter")
    terminal.wait_for("stock > processes", "69 stock 204 python3",
                      *(f" {row['samples']} stock {row['guest_pid']} " for row in event["rows"]))
    terminal.press("Down", "Enter")
    terminal.wait_for("stock > process 204 > rows", "Samples: 69 ",
                      "37.68% python3 python3.11 [u] _PyEval_EvalFrameDefault", KEYS)
    terminal.wait_until(lambda screen: "gojq" not in screen)
    terminal.press("BSpace", "Enter")
    terminal.wait_for("process 204 > rows")
    terminal.press("BSpace", "BSpace")
    terminal.wait_for("report > VMs")


def test_a_process_is_named_by_its_busiest_threads(terminal, tmp_path):
    rec = Recording()
    clock, task_chunk = rec.event(), 7
    threads = [(-1, "", 1), (7, "java", 1), (7, "GC", 5), (7, "JIT", 2), (7, "pool", 3),
               (8, "sh", 2)]
    for at, (pid, name, samples) in enumerate(threads, 1):
        if name:
            rec.chunk(task_chunk, f"iiiiI{len(name) + 1}sB", 500, 501, pid, pid + at, 0,
                      name.encode(), False, time=100 * at)
        for sample in range(samples):
            rec.sample(clock, 100 * at + 1 + sample, 500, 501, ip=0x400000 + at, mode=GUEST_USER)
    terminal.start("report", "-i", rec.save(tmp_path))
    terminal.wait_for(KEYS)
    terminal.press("4")
    terminal.wait_for("78.57% 11 ", " 7 GC, pool, JIT and 1 more", " 8 sh", " - [no known process]")
    terminal.press("End", "Enter")
    terminal.wait_for("no known process > rows", "Samples: 1 ", "400001")


@pytest.fixture
def by_cause(tmp_path):
    path = tmp_path / "exits.data"
    subprocess.run(["zstd", "-qd", FIXTURES / "exit-tasks.data.zst", "-o", path], check=True)
    return ["stat", "report", "-i", path, "--by", "guest-sym,cause"]


def test_the_columns_that_were_asked_for_stay_on_the_screen(terminal, by_cause):
    terminal.start(*by_cause)
    terminal.wait_for("VM-EXIT Samples Time% Guest function Cause >",
                      "native_write_msr 0x6e0:W APIC IA32_TSC_DEADLINE")
    terminal.tmux("resize-window", "-x", 60)
    terminal.wait_for("VM-EXIT Samples Guest function Cause >", "0x6e0:W A~_DEADLINE")
    terminal.tmux("resize-window", "-x", 30)
    terminal.wait_for("\nGuest functi~ Cause >", "native~te_msr 0x6e0:~ADLINE")
    terminal.tmux("resize-window", "-x", 100)
    terminal.press("Right")
    terminal.wait_for("Samples% Time% Min Time")


def test_the_column_that_sorts_stays_on_the_screen(terminal, by_cause):
    terminal.start(*by_cause, "--key", "p99")
    terminal.wait_for(" p99 Guest function Cause >")
    terminal.press("<", "<", "<")
    terminal.wait_for("p99 To VMMv Guest function Cause >")


def test_plain_text_keeps_them_on_one_line_and_a_pipe_gets_all(terminal, by_cause):
    terminal.start(*by_cause, "--stdio")
    terminal.wait_for("No room for Samples%, ", "Busy time")
    lines = terminal.screen("-J", "-S", "-").splitlines()
    assert max(len(line.rstrip()) for line in lines if line.startswith("msr")) <= 100
    assert any(re.match(r"msr +830 .*native_write_msr +0x6e0:W APIC IA32_TSC_DEADLINE", line)
               for line in lines)
    piped = kvmscope(*by_cause).stdout
    assert "Min Time" in piped and "p99" in piped and "No room" not in piped


def robbed_vms(folder, *names):
    """The vCPU of each waits for a CPU for 40% of the time."""
    rec = Schedule()
    for cpu, name in enumerate(names):
        pid = 100 * (cpu + 1)
        rec.vm(pid, name)
        rec.enter(0, pid + 1, cpu)
        rec.leave(10, pid + 1, cpu)
        rec.switch(10, pid + 1, 700 + cpu, cpu)
        rec.switch(50, 700 + cpu, pid + 1, cpu)
        rec.enter(100, pid + 1, cpu)
    return ["vcpu", "report", "-i", rec.save(folder)]


@pytest.mark.parametrize("name", ["db", "production-payments-database-001"])
def test_steal_and_the_legend_fit_80_columns(tmp_path, name):
    with Terminal(tmp_path, width=80) as terminal:
        terminal.start(*robbed_vms(tmp_path, name))
        terminal.wait_for(" guest ", " steal ", " 40.0", "T throttled ? unknown")


def test_the_heading_names_the_vm_and_vcpu_that_are_shown(terminal, tmp_path):
    terminal.start(*robbed_vms(tmp_path, "db", "web"))
    terminal.wait_for("for all VMs", KEYS)
    terminal.press("Enter")
    terminal.wait_for("db > vCPU 0", "for pid(s) 100, VCPU 0")


def test_wide_characters_do_not_shift_a_row(terminal, tmp_path):
    terminal.start(*robbed_vms(tmp_path, "db", "\u6570\u636e\u5e93\u4e3b\u673a"))
    terminal.wait_for("\u6570\u636e\u5e93\u4e3b\u673a 0 [", "db 0 [", KEYS)
    starts = [len(re.sub("[^ -~]", "..", line.split("[")[0]))
              for line in terminal.screen().splitlines() if "[GG" in line]
    assert len(starts) == 2 and starts[0] == starts[1]


def test_combining_marks_take_no_column(terminal, tmp_path):
    terminal.start(*robbed_vms(tmp_path, "db", "re\u0301sume\u0301"))
    terminal.wait_for("re\u0301sume\u0301 0 [", "db 0 [", KEYS)
    starts = [line.replace("\u0301", "").index("[")
              for line in terminal.screen().splitlines() if "[GG" in line]
    assert len(starts) == 2 and starts[0] == starts[1]


def test_vms_that_had_one_pid_do_not_pass_for_one_of_them(terminal, tmp_path):
    rec = Schedule()
    for name, start in [("first", 0), ("second", 10)]:
        rec.fork(100, 100, 1, rec.ns(start))
        rec.fork(100, 101, 100, rec.ns(start))
        rec.vm(100, name, start + 1, at=start)
        rec.enter(start + 1, 101)
        rec.leave(start + 2, 101)
        rec.enter(start + 3, 101)
    terminal.start("stat", "report", "-i", rec.save(tmp_path))
    terminal.wait_for(KEYS)
    terminal.press("1")
    terminal.wait_for("first 1 ", "second 1 ")
    terminal.press("Enter")
    terminal.wait_for("> all VMs with pid 100 > vCPUs")


@pytest.mark.parametrize("keys", ["sym", "sym,vm"])
@pytest.mark.parametrize("pattern", ["{long}_{n}", "{long}_{n}_{long}", "{n}_{long}"])
def test_names_stay_distinct_when_cut(terminal, tmp_path, pattern, keys):
    names = [pattern.format(long="very_long_name_" * 7, n=n) for n in ("one", "two", "twin")]
    rec = Profile(names, vms=[10])
    for name in names:
        rec.hit(name, pid=10)
    terminal.start("report", "-s", keys, *rec.options(tmp_path))
    shown = re.findall(r"\[g\] (\S+)", terminal.wait_for(KEYS))
    assert len(set(shown)) == 3 and all("~" in name for name in shown)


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
