import re

import pytest

from support.profiles import TEXT, Profile
from support.recording import Recording
from support.tool import FIXTURES, kvmscope, perf, samples_by


def script(*args, **options):
    return [" ".join(line.split())
            for line in kvmscope("script", *args, **options).stdout.splitlines()]


@pytest.fixture
def options(tmp_path):
    rec = Profile(["main", "copy"], vms=[10], stacks=True)
    rec.comm(1, 1, "cat")
    rec.comm(10, 11, "CPU 2/KVM")
    rec.hit("main;copy", period=50).hit("main", pid=10, tid=11, cpu=3)
    rec.lost(7, 5000)
    return rec.options(tmp_path)


def test_the_default_is_what_flame_graph_tools_read(options):
    assert kvmscope("script", *options).stdout == (
        "cat       1 [000]     0.000001:         50 cpu-clock: \n"
        "\tffffffff81000208 copy+0x8 ([kernel.kallsyms])\n"
        "\tffffffff81000108 main+0x8 ([kernel.kallsyms])\n\n"
        "CPU 2/KVM      11 [003]     0.000002:          1 cpu-clock: \n"
        "\tffffffff81000108 main+0x8 ([guest.kernel.kallsyms.10])\n\n")


@pytest.mark.parametrize("args, expected", [
    (["-F", "machine_pid,vcpu,pid,tid,sym"], ["1/1 copy", "VM: 10 VCPU:002 10/11 main"]),
    (["-F", "time,misc", "--ns"], ["K 0.000001000:", "G 0.000002000:"]),
    (["-F", "-comm,-cpu,-time,-period,-ip,-dso", "-F", "+vm", "--guest"],
     ["vm:10 11 cpu-clock: main+0x8"]),
    (["-F", "sw:tid", "-F", "trace:cpu"], ["1", "11"]),
    (["-F", "tid", "-S", "copy"], ["1"]),
    (["-F", "tid", "-c", "CPU 2/KVM"], ["11"]),
    (["-F", "tid", "--time", "0.000002,", "--show-lost-events"],
     ["11", "0 PERF_RECORD_LOST lost 7"]),
    (["-F", "tid", "--pid", "1", "--show-task-events"], ["1 PERF_RECORD_COMM: cat:1/1", "1"]),
])
def test_fields_and_filters(options, args, expected):
    assert script(*options, "-G", *args) == expected


def test_mappings_and_refusals(options):
    assert script(*options, "--show-mmap-events")[0].endswith(
        f"PERF_RECORD_MMAP -1/0: [{TEXT:#x}(0x100000) @ {TEXT:#x}]: x [kernel.kallsyms]_text")
    assert "hold no 'addr'" in kvmscope("script", *options, "-F", "+addr").stderr
    assert "'brstack'" in kvmscope("script", "-F", "brstack", status=2).stderr
    assert "--script" in kvmscope("script", "-s", "x.py", status=2).stderr


FALLBACK = f"a=5 b=-2 name=x\\x1b site={TEXT + 0x108:#x}"


@pytest.mark.parametrize("big_endian", [False, True])
def test_print_formats(tmp_path, big_endian):
    cases = {
        '"%u %d %x|%-4s|%03d%%", REC->a, REC->b, REC->b, REC->name, REC->a':
            "5 -2 fffffffe|x\\x1b |005%",
        '"%s", REC->b < 0 ? (REC->a & 4 ? "A" "B" : "C") : "D"': "AB",
        '"%d %lu", -REC->b + 2 * REC->a % 3 << 1, ((unsigned long)(u8)REC->b)': "6 254",
        '"%s %s", __print_symbolic(REC->a, { 4 + 1, "five" }), '
        '__print_symbolic(REC->a, { SOME_ENUM, "no" }, { -1, ((void *)0) })': "five 0x5",
        '"%s", __print_flags(REC->a | 8, "|", {(( gfp_t)1UL) << 2, "FOUR"}, {1, "ONE"})':
            "FOUR|ONE|0x8",
        '"%pS %ps %p", (void *)REC->site, REC->site, (struct page *)vmemmap + 1': "f+0x8 f ?",
        '"%s %c", __print_hex(REC->name, 2), REC->name[0]': "78 1b x",
        '"%d", unknown_function(REC->a)': FALLBACK,
        '"%d %n", REC->a, REC->a': FALLBACK,
        '"%s %d", REC->a': FALLBACK,
        '"%d", REC->a / 0': FALLBACK,
        '"%d", ' + "(" * 5000 + "1" + ")" * 5000: FALLBACK,
        '"%d", REC->a' + " + REC->a" * 5000: FALLBACK,
        '"unended': FALLBACK,
    }
    rec = Recording(big_endian=big_endian)
    fields = {"a": "I", "b": "i", "name": "8s", "site": "Q"}
    events = [rec.tracepoint(f"test:e{at}", fields, text) for at, text in enumerate(cases)]
    rec.kernel(-1, TEXT, 0x100000)
    for time, event in enumerate(events, 1):
        rec.sample(event, time, 1, a=5, b=-2, name=b"x\x1b", site=TEXT + 0x108)
    symbols = Profile(["f"]).symbols(tmp_path)
    assert script("-i", rec.save(tmp_path), *symbols, "-F", "trace") == list(cases.values())


def test_names_that_are_recorded_after_their_samples():
    path = FIXTURES / "format-1-profile.data"
    named = samples_by("symbol", "--host", "-i", path, "--no-children", "-s", "sym")
    listed = script("-i", path, "-G", "-F", "sym")
    assert len(named) > 5
    assert named == {name: listed.count(name or "[unknown]") for name in named}


def test_a_cut_pipe_gives_what_was_readable():
    data = Profile(["f"]).hit("f", 3).as_pipe()[:-9]
    assert script("-i", "-", "-F", "tid", stdin=data, status=3) == ["1", "1"]


@pytest.mark.parametrize("args", [
    "--reltime", "--deltatime", "--time 10%/1", "--time 25%/4", "--time 12.5%-60%", "--time 30%",
    "--time 10%/2,10%/3", "--time 0.1,0.4 --reltime",
])
def test_times_are_chosen_and_shown_as_in_perf(args):
    args = ["-f", "-i", FIXTURES / "format-1-kmem.data", "-F", "time", "--ns", *args.split()]
    ours = script(*args)
    assert len(ours) > 10
    assert ours == re.findall(r"\d+\.\d{9}:", perf("script", *args))


def test_percentages_of_time_need_a_known_span():
    done = kvmscope("script", "-i", "-", "--time", "10%/1", status=1,
                    stdin=Profile(["f"]).hit("f", 3).as_pipe())
    assert "give --time in seconds" in done.stderr and not done.stdout


def test_real_tracepoints_read_as_in_perf():
    args = ["-f", "-i", FIXTURES / "format-1-exits.data", "-F", "trace:tid,time,event,trace",
            "--ns"]
    ours = script(*args)
    assert any("kvm:kvm_exit: vcpu 0 reason " in line for line in ours)
    assert sorted(ours) == sorted(" ".join(line.split())
                                  for line in perf("script", *args).splitlines() if "kvm:" in line)
