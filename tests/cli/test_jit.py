"""jitdump files: read directly, and injected. Either way, and for perf, the names are the same."""
import os
import random
import re
import shutil
import subprocess

import pytest

from support.jitdump import CLOSE, DEBUG_INFO, HEAP, HEAP_BYTES, LOAD, PID, Compiling, Dump
from support.parsed import TIME_CONV, Parsed
from support.recording import MMAP2
from support.tool import KVMSCOPE, as_json, kvmscope, perf, samples_by, write

A, B, C = HEAP + 0x100, HEAP + 0xfff0, HEAP + 0x40000
EXEC = 1 << 13


def names_in(text):
    """Of the lines that `script -F ip,sym` prints; None for an address with no name."""
    found = re.findall(r"^ *[0-9a-f]+ (.+)$", text, re.M)
    return [None if name.strip() == "[unknown]" else name.strip() for name in found]


def names(path, *options):
    done = kvmscope("script", "--host", "-i", path, "-F", "ip,sym", "-G", *options)
    return names_in(done.stdout), done.stderr


def check_every_way(folder, rec, dump, wanted):
    """Returns what the direct reading has warned of."""
    path, source, out = rec.save(folder), dump.save(folder), folder / "out/jitted.data"
    direct, said = names(path)
    assert direct == wanted
    out.parent.mkdir()
    kvmscope("inject", "--jit", "-i", path, "-o", out)
    source.unlink()
    assert names(out)[0] == wanted
    assert names_in(perf("script", "-f", "-i", out, "-F", "ip,sym", "-G")) == wanted
    assert len(list(out.parent.iterdir())) == 2
    return said


@pytest.fixture
def marker(tmp_path):
    return tmp_path / f"jit-{PID}.dump"


def play(rec, hits):
    for time, ip, _ in hits:
        rec.hit(time, ip)
    return [name for _, _, name in hits]


@pytest.mark.parametrize("big_endian", [False, True], ids=["little", "big"])
def test_a_name_holds_only_for_its_span_of_time(tmp_path, marker, big_endian):
    rec, dump = Compiling(marker, big_endian=big_endian), Dump(big_endian=big_endian)
    dump.add(DEBUG_INFO, 9, bytes(16))
    first = dump.load(10, A, 0x40, "first")
    dump.load(15, C, 0, "empty")
    dump.move(20, first, A, B, 0x40)
    dump.add(77, 21, b"of a later version")
    dump.load(40, B + 0x20, 0x40, "over its tail")
    dump.load(30, A, 0x20, "JS:*second /srv/a.js:1:2")  # logged out of order
    dump.add(CLOSE, 50, b"")
    wanted = play(rec, [
        (9, A, None), (10, A, "first"), (11, A + 0x3f, "first"), (12, A + 0x40, None),
        (16, C, None), (19, B, None), (21, A, None), (22, B, "first"), (23, B + 0x3f, "first"),
        (31, A, "JS:*second /srv/a.js:1:2"), (32, A + 0x20, None), (39, B + 0x20, "first"),
        (41, B + 0x20, "over its tail"), (42, B + 0x1f, "first")])
    assert check_every_way(tmp_path, rec, dump, wanted) == ""


def test_random_loads_and_moves_agree_with_a_model(tmp_path, marker):
    rec, dump, chance = Compiling(marker), Dump(), random.Random(1)
    memory, places, wanted = [None] * 0x3000, {}, []
    for time in range(10, 2000, 2):
        at, size = chance.randrange(0x2f00), chance.randrange(1, 0x100)
        index = chance.choice(list(places)) if places and chance.random() < 0.3 else None
        if index:
            old, size = places[index]
            if memory[old:old + size] != [index] * size:
                continue
            dump.move(time, index, B - 0x1000 + old, B - 0x1000 + at, size)
            memory[old:old + size] = [None] * size
        else:
            index = dump.load(time, B - 0x1000 + at, size, f"f{dump.count + 1}")
        memory[at:at + size], places[index] = [index] * size, (at, size)
        at = chance.randrange(0x3000)
        rec.hit(time + 1, B - 0x1000 + at)
        rec.round()
        wanted.append(memory[at] and f"f{memory[at]}")
    check_every_way(tmp_path, rec, dump, wanted)


def test_report_counts_one_address_under_each_of_its_names(tmp_path, marker):
    rec, dump = Compiling(marker), Dump()
    dump.load(10, C, 16, "caller")
    for time, name in (10, "early"), (100, "late"):
        dump.load(time, A, 16, name)
        for step in range(70):
            rec.hit(time + step, A, callers=[C + 5])
    dump.save(tmp_path)
    path = rec.save(tmp_path)
    assert samples_by(("dso", "symbol"), "--host", "-i", path, "--no-children") == {
        (marker.name, "early"): 70, (marker.name, "late"): 70}
    folded = kvmscope("export", "--host", "-i", path, "--format", "folded", "-o", "-").stdout
    assert "caller;early 70" in folded and "caller;late 70" in folded


def test_a_file_replaces_code_but_a_change_of_protection_does_not(tmp_path, marker):
    rec, dump = Compiling(marker), Dump()
    dump.load(10, A, 16, "a")
    dump.load(10, C, 16, "c")
    rec.mmap2(PID, HEAP, HEAP_BYTES, "//anon", HEAP, time=20)
    wanted = play(rec, [(21, A, "a"), (22, C, "c")])
    rec.mmap2(PID, C, 0x1000, "/gone/lib.so", time=30)
    dump.load(40, C, 16, "builtin")
    wanted += play(rec, [(31, A, "a"), (32, C, None), (41, C, "builtin")])
    check_every_way(tmp_path, rec, dump, wanted)


def test_a_child_has_the_code_of_its_fork_and_what_it_adds(tmp_path, marker):
    rec, dump, child = Compiling(marker), Dump(), PID + 1
    dump.load(10, A, 16, "shared")
    rec.fork(child, child, PID, time=20)
    dump.load(30, A, 16, "parent's")
    dump.load(30, C, 16, "child's", pid=child)
    for time, (ip, pid) in enumerate([(A, PID), (C, PID), (A, child), (C, child)], 40):
        rec.hit(time, ip, pid)
    check_every_way(tmp_path, rec, dump, ["parent's", None, "shared", "child's"])


def test_exec_and_a_new_owner_of_the_pid_end_the_names(tmp_path, marker):
    dump = Dump()
    dump.load(10, A, 16, "a")
    dump.load(30, C, 16, "c")
    dump.save(tmp_path)
    for end in (lambda rec: rec.comm(PID, PID, "sh", 20, EXEC),
                lambda rec: rec.fork(PID, PID, 1, time=20)):
        rec = Compiling(marker)
        rec.hit(15, A)
        end(rec)
        play(rec, [(40, A, None), (41, C, None)])
        assert names(rec.save(tmp_path))[0] == ["a", None, None]


def test_a_process_in_a_container_that_ran_before_the_recording(tmp_path):
    rec, dump = Compiling("/app/jit-1.dump", time=0), Dump(pid=1)
    dump.load(10, A, 16, "old")
    check_every_way(tmp_path, rec, dump, play(rec, [(10**12, A, "old")]))


def test_without_a_common_clock_only_certain_names_are_given(tmp_path, marker):
    rec, dump = Compiling(marker, monotonic=False), Dump()
    dump.load(10**9, A, 16, "only")
    dump.load(10**9, C, 16, "one")
    dump.load(10**9 + 1, C, 16, "other")
    said = check_every_way(tmp_path, rec, dump, play(rec, [(10, A, "only"), (11, C, None)]))
    assert "-k mono" in said


def test_times_in_cycles_are_converted(tmp_path, marker):
    rec, dump = Compiling(marker, monotonic=False), Dump(flags=1)
    rec.records.insert(0, rec.record(TIME_CONV, rec.pack("3Q", 2, 1, 100)))
    dump.load(400, A, 16, "early")
    dump.load(800, A, 16, "late")
    wanted = play(rec, [(199, A, None), (200, A, "early"), (299, A, "early"), (300, A, "late")])
    check_every_way(tmp_path, rec, dump, wanted)


def one_function(folder, marker, **options):
    rec, dump = Compiling(marker, **options), Dump()
    dump.load(10, A, 16, "a")
    play(rec, [(20, A, "a"), (21, C, None)])
    return rec.save(folder), dump


@pytest.mark.parametrize("place", ["root/srv", "root"])
def test_the_dump_may_be_under_symfs(tmp_path, place):
    path, dump = one_function(tmp_path, f"/srv/jit-{PID}.dump")
    found, said = names(path)
    assert found == [None, None] and f"/srv/jit-{PID}.dump is missing" in said
    assert "is missing" in kvmscope("inject", "-j", "-i", path, "-o", tmp_path / "out").stderr
    dump.save(tmp_path / place)
    assert names(path, "--symfs", tmp_path / "root") == (["a", None], "")


def test_a_dump_of_another_run_or_machine_is_not_used(tmp_path):
    marker = tmp_path / f"elsewhere/jit-{PID}.dump"
    for options, why in [({"time": 10**11}, "another run"),
                         ({"monotonic": False}, "another machine")]:
        rec, dump = Compiling(marker, **options), Dump()
        dump.load(10, A, 16, "a")
        dump.save(marker.parent)
        rec.hit(10**11 + 1, A)
        found, said = names(rec.save(tmp_path))
        assert found == [None] and why in said


@pytest.mark.parametrize("spoil, named, why", [
    (lambda dump: dump.parts.append(dump.parts[1][:-3]), "a", "cut short"),
    (lambda dump: dump.parts.append(bytes(4096)), "a", "cut short or corrupt"),
    (lambda dump: dump.add(LOAD, 11, b"\xff" * 48), "a", "malformed"),
    (lambda dump: dump.move(11, 99, A, C, 16), "a", "malformed"),
    (lambda dump: dump.load(11, 2**64 - 8, 16, "wraps"), "a", "malformed"),
    (lambda dump: dump.parts.insert(0, b"root:x:0:0"), None, "not a jitdump file"),
    (lambda dump: dump.parts.clear(), None, "empty"),
], ids=["cut", "zeroes", "size", "index", "address", "other", "empty"])
def test_a_damaged_dump_gives_what_it_has(tmp_path, marker, spoil, named, why):
    path, dump = one_function(tmp_path, marker)
    spoil(dump)
    dump.save(tmp_path)
    found, said = names(path)
    assert found == [named, None] and why in said


def test_a_fifo_is_not_opened(tmp_path, marker):
    os.mkfifo(marker)
    assert "not a regular file" in names(one_function(tmp_path, marker)[0])[1]


def test_inject_writes_only_beside_its_output_and_follows_no_link(tmp_path):
    source = tmp_path / "tenant"
    path, dump = one_function(tmp_path, source / f"jit-{PID}.dump")
    dump.save(source)
    kvmscope("inject", "-j", "-i", path, "-o", tmp_path / "out")
    image, = tmp_path.glob("*.so")
    content, victim = image.read_bytes(), write(tmp_path / "victim", "untouched")
    image.unlink()
    image.symlink_to(victim)
    kvmscope("inject", "-j", "-i", path, "-o", tmp_path / "out")
    assert victim.read_text() == "untouched" and image.read_bytes() == content
    assert image.lstat().st_mode == 0o100600 and len(list(source.iterdir())) == 1

    listed = {file["path"]: file["build_id"]
              for file in as_json("buildid-list", "-i", tmp_path / "out")["files"]}
    facts = subprocess.run(["readelf", "-a", image], capture_output=True, text=True, check=True)
    assert f"Build ID: {listed[str(image)]}" in facts.stdout and not facts.stderr
    code = subprocess.check_output(["objdump", "-d", image], text=True)
    assert code.partition("<a>:")[2].count("nop") == 16


def test_a_failure_leaves_no_image(tmp_path, marker):
    path, dump = one_function(tmp_path, marker)
    dump.save(tmp_path)
    before = set(tmp_path.iterdir())
    kvmscope("inject", "-j", "-i", path, "-o", "/dev/full", cwd=tmp_path, status=1)
    assert set(tmp_path.iterdir()) == before


def test_injecting_twice_adds_nothing(tmp_path, marker):
    path, dump = one_function(tmp_path, marker)
    dump.save(tmp_path)
    kvmscope("inject", "-j", "-b", "-i", path, "-o", tmp_path / "once")
    done = kvmscope("inject", "-j", "-i", tmp_path / "once", "-o", tmp_path / "twice")
    once, twice = (Parsed((tmp_path / name).read_bytes()) for name in ("once", "twice"))
    assert "no effect" in done.stderr and once.of_kind(MMAP2)[1].body in twice.raw
    assert once.counts() == twice.counts()


def test_inject_reads_the_dump_only_when_a_pipe_has_ended(tmp_path, marker):
    rec, dump = Compiling(marker), Dump()
    dump.load(10, A, 16, "late")
    for time in range(20, 30_020):  # more than the pipe and a block hold
        rec.hit(time, A)
        rec.round()
    with subprocess.Popen([KVMSCOPE, "inject", "-j", "-o", tmp_path / "out"],
                          stdin=subprocess.PIPE) as inject:
        inject.stdin.write(rec.as_pipe())
        dump.save(tmp_path)
    assert inject.returncode == 0
    assert samples_by("symbol", "--host", "-i", tmp_path / "out") == {"late": 30_000}


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_a_real_compiler(tmp_path):
    script = "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) } fib(33)"
    kvmscope("--host", "record", "-k", "mono", "-e", "cpu-clock:u", "-o", "a.data", "node",
             "--perf-prof", "--no-concurrent-recompilation", "-e", script, cwd=tmp_path)
    kvmscope("inject", "-j", "-i", "a.data", "-o", "b.data", cwd=tmp_path)
    ours, perfs = ([name for name in found if name and "fib" in name] for found in (
        names(tmp_path / "a.data")[0],
        names_in(perf("script", "-i", tmp_path / "b.data", "-F", "ip,sym"))))
    assert len(ours) > 20 and ours == perfs
    # With another clock, all functions would be mapped at once.
    mapped = [record.body for record in Parsed((tmp_path / "b.data").read_bytes()).of_kind(MMAP2)
              if b"/jitdump-" in record.body]
    assert len({body[body.index(b".so\0"):] for body in mapped}) > 100
