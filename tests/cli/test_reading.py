"""The forms that a recording comes in, whole and damaged."""
import os
import pty
import random
import subprocess
import time

import pytest

from support.recording import (ATTR, CALLCHAIN, KERNEL, READ, SAMPLE, USER, Recording, kallsyms,
                               padded)
from support.tool import KVMSCOPE, as_json, kvmscope, perf, samples_by, write, zstd
from support.waiting import PATIENCE_S

AUXTRACE, COMPRESSED, COMPRESSED2, CALLCHAIN_DEFERRED, DIR_FORMAT = 71, 81, 83, 22, 24
TEXT = 0xffffffff81000000
EXPECTED = {"early": 20, "late": 30}


def profile(big_endian=False):
    """A thread changes its name. Only time order gives the right counts."""
    rec = Recording(big_endian=big_endian)
    clock = rec.event()
    rec.comm(1, 1, "early")
    for time_ns in range(50, 0, -1):
        rec.sample(clock, 2 * time_ns, 1, mode=USER)
    rec.comm(1, 1, "late", time=41)
    return rec


def by_comm(path, **options):
    return samples_by("comm", "--host", "-s", "comm", "-i", path, **options)


def compress(rec, kind):
    """One stream, cut into pieces that end in the middle of records."""
    stream = zstd(b"".join(rec.records))
    pieces = [stream[at:at + 60] for at in range(0, len(stream), 60)]
    rec.records = [rec.record(kind, piece if kind == COMPRESSED else
                              rec.pack("Q", len(piece)) + padded(piece)) for piece in pieces]


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("compression", [None, COMPRESSED, COMPRESSED2])
def test_file_and_pipe_by_name_and_on_standard_input(tmp_path, big_endian, compression):
    rec = profile(big_endian)
    if compression:
        compress(rec, compression)
    for content in rec.as_file(), rec.as_pipe():
        assert by_comm(write(tmp_path / "data", content)) == EXPECTED
        assert by_comm("-", stdin=content) == EXPECTED


@pytest.mark.parametrize("big_endian", [False, True])
def test_the_old_magic(tmp_path, big_endian):
    content = b"PERFFILE" + profile(big_endian).as_file()[8:]
    assert by_comm(write(tmp_path / "data", content)) == EXPECTED


def test_build_ids_of_before_there_were_guests(tmp_path):
    rec = profile()
    rec.features[2] = rec.record(0, b"i" * 20 + bytes(4) + padded(b"[kernel.kallsyms]\0"), KERNEL)
    assert (b"i" * 20).hex() + " [kernel.kallsyms]" in kvmscope(
        "buildid-list", "--host", "-i", rec.save(tmp_path)).stdout


def test_the_feature_bits_of_a_big_endian_32_bit_machine(tmp_path):
    content = bytearray(profile(big_endian=True).as_file())
    content[72:80] = content[76:80] + content[72:76]
    assert as_json("info", write(tmp_path / "data", bytes(content)))["hostname"] == "elsewhere"


@pytest.mark.parametrize("size", [64, 72, 136, 400])
def test_attrs_of_any_size(size):
    rec = profile()
    attr = rec.attr(rec.events[0])
    attr = (attr[:4] + rec.pack("I", size) + attr[8:]).ljust(size, b"\0")[:size]
    content = b"".join([rec.as_pipe()[:16], rec.record(ATTR, attr), *rec.records])
    assert by_comm("-", stdin=content) == EXPECTED


def directory(folder):
    rec = profile()
    samples, rec.records = rec.records[1:-1], [rec.records[0], rec.records[-1]]
    rec.features[DIR_FORMAT] = rec.pack("Q", 1)
    for part in range(3):
        write(folder / f"data.{part}", b"".join(reversed(samples[part::3])))
    return rec.save(folder, "data")


def test_a_directory(tmp_path):
    directory(tmp_path)
    assert by_comm(tmp_path) == EXPECTED
    assert as_json("info", tmp_path)["form"] == "directory"


def test_a_directory_with_parts_missing(tmp_path):
    assert "all are missing" in kvmscope("info", directory(tmp_path), status=3).stderr
    (tmp_path / "data.1").unlink()
    info = as_json("info", tmp_path, status=3)
    assert info["records"]["SAMPLE"] == 33 and "some are missing" in info["warnings"][0]


def test_a_directory_that_keeps_its_kernels_symbols(tmp_path):
    rec = Recording()
    rec.sample(rec.event(), 1, 1, ip=TEXT + 0x110)
    rec.features[DIR_FORMAT] = rec.pack("Q", 0)
    rec.save(tmp_path, "data")
    write(tmp_path / "kcore_dir/kallsyms", kallsyms(TEXT, ["work"]))
    assert samples_by("symbol", "--host", "-i", tmp_path) == {"work": 1}


def test_unknown_records_features_and_aux_data_are_passed_over(tmp_path):
    rec = profile()
    rec.records[5:5] = [rec.record(50, bytes(16)), rec.record(120), rec.record(5000, bytes(8)),
                        rec.record(AUXTRACE, rec.pack("Q", 70000) + bytes(32)) + b"\t" * 70000]
    rec.features[200] = b"from the future"
    info = as_json("info", rec.save(tmp_path))
    assert info["records"] == {"COMM": 2, "SAMPLE": 50, "AUXTRACE": 1, "UNKNOWN": 3}
    assert {row["name"]: row["value"] for row in info["header"]}["features"].endswith(", 200")
    assert by_comm(tmp_path / "test.data") == EXPECTED


def test_the_header_in_words(tmp_path):
    rec = profile()
    rec.features[16] = rec.pack("II", 2, 4) + rec.string("cpu_core") + rec.pack(
        "I", 8) + rec.string("cpu_atom")
    rec.features[30] = rec.pack("I", 1) + rec.string("cpu_core") + rec.string("0-3")
    rec.features[14] = rec.pack("IIQQ", 1, 0, 2048, 1024) + rec.string("0-3")
    text = " ".join(kvmscope("info", "--header", rec.save(tmp_path)).stdout.split())
    for line in ("pmu mappings cpu_core = 4, cpu_atom = 8", "hybrid cpus cpu_core=0-3",
                 "node0 total = 2048 kB, free = 1024 kB, cpus = 0-3"):
        assert line in text


def totals(path):
    return {event["name"]: (event["samples"], event["period"])
            for event in as_json("report", "--host", "-i", path)["events"]}


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("times, lost", [(0, 0), (2, 1)])
def test_a_group_read_is_a_sample_of_each_counter_that_moved(tmp_path, big_endian, times, lost):
    rec = Recording(big_endian=big_endian)
    leader, member = (rec.event(name, extra=READ, read_format=12 | 3 * bool(times) | 16 * lost)
                      for name in ("leader", "member"))
    for time_ns, (first, second) in enumerate([(100, 7), (250, 7), (300, 19)], 1):
        rec.sample(leader, time_ns, 1, mode=USER, counters=[
            2, *[9] * times, first, leader.id, *[0] * lost, second, member.id, *[0] * lost])
    assert totals(rec.save(tmp_path)) == {"leader": (3, 300), "member": (2, 19)}
    assert as_json("info", tmp_path / "test.data")["records"]["SAMPLE"] == 3
    if not big_endian:
        assert "(approx.): 19" in perf("report", "--stdio", "-i", tmp_path / "test.data")


def test_an_inherited_counter_counts_for_each_thread(tmp_path):
    rec = Recording()
    event = rec.event(extra=READ, read_format=5, flags=(1,))
    for time_ns, (tid, value) in enumerate([(1, 100), (2, 150), (1, 160)], 1):
        rec.sample(event, time_ns, 1, tid, mode=USER, counters=[value, 9, event.id])
    assert totals(rec.save(tmp_path)) == {"cpu-clock": (3, 310)}


def test_a_deferred_user_call_chain_joins_its_samples(tmp_path):
    rec = Recording()
    clock = rec.event(extra=CALLCHAIN, flags=(38,))
    for time_ns, (tid, cookie) in enumerate([(1, 0xc00c1e), (1, 0xc00c1e), (2, 0xc00c1f)], 1):
        rec.sample(clock, time_ns, tid, ip=TEXT, chain=[2**64 - 128, TEXT, 2**64 - 640, cookie])
    rec.add_stamped(CALLCHAIN_DEFERRED, rec.pack("4Q", 0xc00c1e, 2, 0x401111, 0x402222), time=9,
                    pid=1, tid=1)
    words = kvmscope("script", "--host", "-F", "tid,ip", "-i", rec.save(tmp_path)).stdout.split()
    assert words == ["1", f"{TEXT:x}", "401111", "402222"] * 2 + ["2", f"{TEXT:x}"]


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_a_cut_recording_gives_every_whole_record(tmp_path, form):
    rec = profile()
    content = getattr(rec, form)()
    eleventh = content.index(rec.records[11])
    info = as_json("info", write(tmp_path / "data", content[:eleventh + 20]), status=3)
    assert (info["records"]["SAMPLE"], info["complete"]) == (10, False)
    assert "at byte" in info["warnings"][0]


def test_a_file_whose_recorder_was_killed(tmp_path):
    rec = profile()
    content = rec.as_file()
    end = content.index(rec.records[-1]) + len(rec.records[-1])
    path = write(tmp_path / "data", content[:48] + bytes(8) + content[56:end])
    assert by_comm(path, status=3) == EXPECTED
    assert "did not finish" in kvmscope("info", path, status=3).stderr


@pytest.mark.parametrize("record, samples", [
    (bytes(8), 10), (b"\t\0\0\0\0\0\4\0", 10), (Recording().record(SAMPLE, bytes(8)), 50),
], ids=["zeroes", "size below a header", "short sample"])
def test_a_corrupt_record_is_located(tmp_path, record, samples):
    rec = profile()
    offset = rec.as_file().index(rec.records[11])
    rec.records.insert(11, record)
    done = kvmscope("report", "--host", "--stdio", "-i", rec.save(tmp_path), status=3)
    assert f"at byte {offset}:" in done.stderr and f"covers the {samples} samples" in done.stderr


@pytest.mark.parametrize("content, cause", [
    (b"", "it is empty"), (b"some text, long enough", "not a perf.data file"),
    (profile().as_file()[:150], "nothing in it can be read"),
    (profile().as_pipe()[:16], "describes no events"),
], ids=["empty", "text", "cut file", "cut pipe"])
def test_nothing_readable(tmp_path, content, cause):
    assert cause in kvmscope("info", write(tmp_path / "data", content), status=1).stderr


def test_too_many_events():
    rec = profile()
    content = rec.as_pipe()[:16] + rec.record(ATTR, rec.attr(rec.events[0])) * 20000
    assert "more than 16384 events" in kvmscope("info", "-", stdin=content, status=3).stderr


def test_forks_that_would_fill_memory(tmp_path):
    rec = profile()
    for page in range(3000):
        rec.mmap(1, page << 12, 4096, "/gone")
    for pid in range(2, 3000):
        rec.fork(pid, pid, 1, time=200)
    assert "inherit more than 8388608 mappings" in kvmscope("info", rec.save(tmp_path)).stderr


def test_data_that_would_unpack_without_end(tmp_path):
    rec = profile()
    rec.records = [rec.record(COMPRESSED, zstd(rec.record(120, bytes(65000)) * 128))] * 1000
    assert "grows more than" in kvmscope("info", rec.save(tmp_path), status=3).stderr


def test_random_damage_never_crashes(tmp_path):
    chance, whole = random.Random(1), profile().as_file()
    for _ in range(40):
        content = bytearray(whole)
        for _ in range(8):
            content[chance.randrange(len(content))] = chance.choice([0, 1, 0x80, 0xff])
        done = kvmscope("report", "--host", "--stdio", "-i", "-", stdin=bytes(content),
                        status=(0, 1, 3))
        assert done.returncode == 0 or done.stderr


def test_a_slow_read_shows_progress_on_a_terminal_and_clears_it():
    rec = profile()
    rec.round()
    terminal, its_other_end = pty.openpty()
    os.set_blocking(terminal, False)
    with subprocess.Popen([KVMSCOPE, "info", "-"], stdin=subprocess.PIPE, stderr=its_other_end,
                          stdout=subprocess.DEVNULL, env={**os.environ, "TERM": "xterm"}) as child:
        shown, piece = b"", rec.as_pipe()
        for _ in range(10 * PATIENCE_S):
            child.stdin.write(piece)
            child.stdin.flush()
            time.sleep(0.1)
            piece = rec.records[-1]
            try:
                shown += os.read(terminal, 4096)
                break
            except BlockingIOError:
                continue
    os.set_blocking(terminal, True)
    os.write(its_other_end, b"$")
    while not shown.endswith(b"$"):
        shown += os.read(terminal, 4096)
    os.close(terminal)
    os.close(its_other_end)
    assert b"reading" in shown and shown.endswith(b"\r\x1b[K$")


def test_throttling_is_told_of(tmp_path):
    rec = Recording()
    rec.sample(rec.event(), 1, 1)
    rec.add_stamped(5, rec.pack("QQQ", 2, 100, 100), time=2)
    assert "throttled sampling 1 times" in kvmscope("info", rec.save(tmp_path)).stderr


def test_a_file_that_shrinks_while_it_is_read(tmp_path):
    """With one thread, and its output blocked, the reader is still far from the end."""
    rec = Recording()
    clock = rec.event()
    for at in range(1, 1001):
        rec.sample(clock, at, 1)
    rec.round()
    rec.records *= 80
    path = rec.save(tmp_path)
    with subprocess.Popen([KVMSCOPE, "script", "-i", path], stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, text=True,
                          env={**os.environ, "KVMSCOPE_THREADS": "1"}) as reader:
        reader.stdout.readline()
        os.truncate(path, 3 << 20)
        said = reader.communicate(timeout=PATIENCE_S)[1]
    assert reader.returncode == 3 and "damaged at byte 314" in said


def test_a_finished_file_with_no_records_is_complete(tmp_path):
    rec = Recording()
    rec.event()
    info = as_json("info", rec.save(tmp_path))
    assert (info["complete"], info["arch"], info["records"]) == (True, "x86_64", {"SAMPLE": 0})


@pytest.mark.parametrize("kind", [COMPRESSED, COMPRESSED2])
def test_a_cut_compressed_record_gives_its_whole_blocks(tmp_path, kind):
    """zstd works in blocks of 128 KiB, and the last of these three is cut."""
    rec = Recording()
    clock = rec.event()
    for at in range(1, 6001):
        rec.sample(clock, at, 1)
    readable, stream = 2 * 128 * 1024 // len(rec.records[0]), zstd(b"".join(rec.records))
    rec.records = [rec.record(kind, rec.pack("Q", len(stream)) * (kind == COMPRESSED2) + stream)]
    info = as_json("info", "-", stdin=rec.as_pipe()[:-50], status=3)
    assert info["records"]["SAMPLE"] == readable
