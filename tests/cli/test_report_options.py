import re

import pytest

from support.profiles import TEXT, Profile
from support.recording import GUEST_KERNEL, GUEST_USER, KERNEL, USER, Recording
from support.tool import as_json, kvmscope, perf, samples_by, write


@pytest.fixture
def options(tmp_path):
    rec = Profile(["read", "write", "a,b"], vms=[10])
    rec.comm(1, 1, "cat")
    rec.comm(10, 11, "CPU 0/KVM")
    rec.hit("read", 4, cpu=1).hit("write", 1, period=12).hit("a,b", 1, pid=2)
    rec.hit("read", 2, pid=10, tid=11).hit("write", 1, pid=10, tid=11, mode=KERNEL)
    return ["--host", *rec.options(tmp_path)]


def table(*args):
    lines = kvmscope("report", *args).stdout.split("\n\n")[1].splitlines()
    return [" ".join(line.split()) for line in lines]


@pytest.mark.parametrize("choice, expected", [
    (["--comms", "cat"], {"read": 4, "write": 1}),
    (["-d", "[guest.kernel.kallsyms]"], {"read": 2}),
    (["--dsos", "[guest.kernel.kallsyms.10],nothing"], {"read": 2}),
    (["-S", "write"], {"write": 2}),
    (["--pid", "2,10"], {"a,b": 1, "read": 2, "write": 1}),
    (["--tid", "11"], {"read": 2, "write": 1}),
    (["-C", "1"], {"read": 4}),
    (["--vm", "10", "--vcpu", "0"], {"read": 2, "write": 1}),
    (["--time", "0.000004,0.000005"], {"read": 1, "write": 1}),
    (["--percent-limit", "15"], {"read": 4, "write": 2}),
])
def test_filters(options, choice, expected):
    assert samples_by("symbol", *options, "-s", "sym", *choice) == expected


@pytest.mark.parametrize("lines, more, expected", [
    ("a,b\n\nwrite\n", "", {"a,b": 1, "write": 2}),
    ("a,b", ",read", {"a,b": 1, "read": 6}),
    ("", "", {}),
])
def test_a_file_lists_names(options, tmp_path, lines, more, expected):
    listed = write(tmp_path / "names", lines)
    assert samples_by("symbol", *options, "-s", "sym", "-S", f"file://{listed}{more}") == expected


def test_a_missing_list_is_named(options, tmp_path):
    done = kvmscope("report", *options, "--dsos", f"file://{tmp_path}/names", status=1)
    assert "--dsos" in done.stderr and f"{tmp_path}/names" in done.stderr


def test_a_filter_needs_no_sort_key_and_keeps_shares_absolute(options):
    assert table(*options, "-s", "pid", "-S", "read")[1:] == ["20.00% 1", "10.00% 10"]
    assert table(*options, "-s", "pid", "-S", "read", "--percentage", "relative")[1:] == [
        "66.67% 1", "33.33% 10"]
    assert "no sample has such" in as_json("report", *options, "-S", "nothing")["warnings"][0]


@pytest.mark.parametrize("choice, expected", [
    (["-F", "sym,sample"], ["# Symbol Samples", "[k] write 2"]),
    (["-F", "period,comm", "-s", "sample,sym"], ["# Period Command Samples Symbol",
                                                 "4 cat 4 [k] read"]),
    (["-F", "+period", "-s", "pid"], ["# Overhead Period Pid", "80.00% 16 1"]),
    (["-s", "+cpu"], ["# Overhead VM Command Shared Object Symbol CPU",
                      "60.00% - cat [kernel.kallsyms] [k] write 0"]),
    (["-s", "vm", "--showcpuutilization", "--vm", "10"],
     ["# Overhead sys usr guest sys guest usr VM", "100.00% 33.33% 0.00% 66.67% 0.00% vm:10"]),
    (["-t", ",", "-n", "-s", "sym", "--pid", "2"], ["# Overhead,Samples,Symbol",
                                                    "100.00%,1,[k] a.b"]),
])
def test_columns(options, choice, expected):
    assert table(*options, *choice)[:2] == expected


def test_header_stats_and_dump(options):
    text = kvmscope("report", *options, "--header").stdout
    assert text.index("# hostname : elsewhere") < text.index("[k] read")
    assert "Samples" not in kvmscope("report", *options, "--header-only").stdout
    assert re.search(r"SAMPLE events: +9\n", kvmscope("report", *options, "--stats").stdout)
    dump = kvmscope("report", *options, "-D").stdout
    assert dump.count("PERF_RECORD_SAMPLE(IP, 0x4): 10/11: 0xffffffff81000108 period: 1") == 2
    assert "PERF_RECORD_COMM: cat:1/1" in dump


@pytest.mark.parametrize("args, named", [
    (["--hierarchy"], "--hierarchy"), (["-b"], "--branch-stack"), (["--samples", "1"], "--samples"),
    (["-s", "srcline"], "'srcline'"), (["-F", "weight"], "'weight'"),
    (["--group"], "--group"), (["-D", "--json"], "only text"),
    (["-g", "graph,srcline"], "'srcline'"), (["--percentage", "half"], "'half'"),
])
def test_what_is_not_supported_is_refused_by_name(args, named):
    assert named in kvmscope("report", *args, status=2).stderr


def test_the_same_address_follows_changes_of_name_and_mapping(tmp_path):
    rec = Recording()
    clock = rec.event()
    for time, name in ((10, "old"), (20, "new")):
        rec.mmap(1, 0x1000, 0x1000, f"/{name}.so", time=time)
        rec.sample(clock, time + 1, 1, ip=0x1008, mode=USER)
        rec.comm(1, 1, name, time + 2)
        rec.sample(clock, time + 3, 1, ip=0x1008, mode=USER)
    assert samples_by(("comm", "dso"), "--host", "-i", rec.save(tmp_path)) == {
        (None, "old.so"): 1, ("old", "old.so"): 1, ("old", "new.so"): 1, ("new", "new.so"): 1}


def test_the_same_address_follows_what_is_learnt_of_a_guest(tmp_path):
    rec = Recording()
    clock = rec.event()
    for time, (ip, mode) in enumerate([(0x401000, GUEST_KERNEL), (TEXT, GUEST_USER),
                                       (0x401000, GUEST_KERNEL)], 1):
        rec.sample(clock, time, 10, ip=ip, mode=mode)
    assert samples_by("mode", "-i", rec.save(tmp_path), "-s", "mode")["guest-user"] == 1


def test_buildid_list(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.kernel(10, TEXT, 0x1000)
    rec.mmap(1, 0x1000, 0x1000, "/bin/hit")
    rec.build_id(-1, "/bin/hit", b"\x11" * 20, USER)
    rec.build_id(-1, "/bin/idle\x1b", b"\x22" * 16, USER)
    rec.build_id(10, "[guest.kernel.kallsyms.10]", b"\x33" * 20, GUEST_KERNEL)
    rec.sample(clock, 1, 1, ip=0x1008, mode=USER)
    path = rec.save(tmp_path, "perf.data.guest")
    assert kvmscope("buildid-list", cwd=tmp_path).stdout.splitlines() == [
        "11" * 20 + " /bin/hit", "22" * 16 + " " * 9 + "/bin/idle\\x1b",
        "33" * 20 + " [guest.kernel.kallsyms.10]"]
    assert kvmscope("buildid-list", "-H", "-i", path).stdout == "11" * 20 + " /bin/hit\n"
    assert as_json("buildid-list", "-i", path)["files"][2]["vm_pid"] == 10


def test_buildid_list_of_the_running_kernel():
    """Without root the kernel hides its addresses, and -m has to say so."""
    kernel = kvmscope("buildid-list", "-k").stdout.strip()
    assert kernel == perf("buildid-list", "-k").strip()
    done = kvmscope("buildid-list", "-m", status=(0, 1))
    if done.returncode:
        assert "as root" in done.stderr
    else:
        build_id, start, _, name = done.stdout.splitlines()[0].split()
        assert (build_id, name) == (kernel, "[kernel.kallsyms]")
        assert start in perf("buildid-list", "-m").split()


@pytest.fixture(name="two_cpus")
def record_two_cpus(tmp_path):
    rec = Profile(["work"], vms=[10])
    return rec.hit("work", cpu=0).hit("work", 2, 10, cpu=1).options(tmp_path)


def test_a_selection_does_not_change_sides(two_cpus):
    result = as_json("report", *two_cpus, "--cpu", "0")
    assert result["events"][0]["rows"] == [] and "add --host" in result["warnings"][0]


@pytest.mark.parametrize("command", ["report", "script"])
def test_an_empty_selection_names_the_vms(two_cpus, command):
    assert "vm:10 (pid 10)" in kvmscope(command, *two_cpus, "--vm", "web").stderr


def test_spellings_that_perf_takes(two_cpus):
    assert samples_by(("symbol", "cpu"), *two_cpus, "-s", "Symb,CPU", "-m", "--no-inline",
                      "--no-group") == {("work", 1): 2}
    assert len(kvmscope("script", *two_cpus, "-p", "10", "--stdio").stdout.splitlines()) == 2
    path = two_cpus[1]
    assert "-i has no effect" in kvmscope("-i", "unused", "diff", path, path).stderr


def test_an_unknown_option_before_the_command_is_refused_by_name():
    assert "--frobnicate is not" in kvmscope("--frobnicate", "x", "report", status=2).stderr
