import os
import re
import resource
import subprocess

import pytest

from support.parsed import AUXTRACE, Parsed
from support.recording import (ATTR, CALLCHAIN, GUEST_KERNEL, KERNEL, MMAP, MMAP2, SAMPLE, USER,
                               Recording, X86Exits)
from support.tool import (FIXTURES, KVMSCOPE, SHARED, as_json, kvmscope, needs_shared, perf, write)

CALLEE, CALLER, UNUSED = "/usr/bin/env", "/usr/bin/true", "/usr/bin/false"
CONTEXT_USER = 2**64 - 512


def readelf(path):
    notes = subprocess.run(["readelf", "-n", path], capture_output=True, text=True).stdout
    return re.search(r"Build ID: (\w+)", notes)[1]


def inject(data, *args, **options):
    return kvmscope("inject", *args, stdin=data, text=False, **options).stdout


def to_file(tmp_path, data, *args, **options):
    inject(data, "-o", tmp_path / "out.data", *args, **options)
    return Parsed((tmp_path / "out.data").read_bytes())


@pytest.fixture(params=[False, True], ids=["little", "big"])
def odd(request):
    """With a record and a feature that nobody knows, and an AUX payload of over a block."""
    recording = X86Exits(big_endian=request.param)
    recording.exits(10, 11, 0, [(0x72, 500)] * 3)
    recording.add(50, b"kernel's" * 8)
    recording.add(120, b"a tool's")
    payload = bytes(range(256)) * 5000
    recording.records.append(
        recording.record(AUXTRACE, recording.pack("5Q", len(payload), 0, 0, 0, 0)) + payload)
    recording.round()
    recording.features[200] = b"new news"
    return recording


def test_a_pipe_passes_unchanged(odd):
    assert inject(odd.as_pipe()) == odd.as_pipe()


@pytest.mark.parametrize("threads", ["1", "4"])
def test_a_stream_longer_than_the_buffers_passes_unchanged(threads):
    recording = X86Exits()
    for number in range(150):
        recording.add(120, recording.pack("Q", number) * 8000)
        if number == 20:
            recording.round()
    assert inject(recording.as_pipe(), env={"KVMSCOPE_THREADS": threads}) == recording.as_pipe()


@pytest.mark.parametrize("route", ["file", "pipe", "both"])
def test_a_file_keeps_records_and_features(tmp_path, odd, route):
    original = Parsed(odd.as_file())
    copy = to_file(tmp_path, {"file": odd.as_file(), "pipe": odd.as_pipe(),
                              "both": inject(odd.as_file())}[route])
    assert copy.content() == original.content() and copy.counts() == original.counts()
    aux = copy.of_kind(AUXTRACE)[0]
    assert copy.unpack("3Q", copy.features.pop(18)) == (1, aux.offset, 48)
    assert ({feature: data.rstrip(b"\0") for feature, data in copy.features.items()}
            == {feature: data.rstrip(b"\0") for feature, data in original.features.items()})


def test_time_order_keeps_payloads_whole(odd):
    assert sorted(Parsed(inject(odd.as_pipe(), "-b")).content()) == sorted(
        Parsed(odd.as_pipe()).content())


def test_a_cut_payload_is_left_out(tmp_path, odd):
    copy = to_file(tmp_path, odd.as_pipe()[:-1000], status=3)
    assert copy.counts()[SAMPLE] == 7 and not copy.of_kind(AUXTRACE)


def test_an_unfinished_file_is_repaired(tmp_path):
    whole = (FIXTURES / "format-1-exits.data").read_bytes()
    last = Parsed(whole).of_kind(SAMPLE)[-1]
    unfinished = whole[:48] + bytes(8) + whole[56:72] + bytes(32) + whole[104:last.offset + 20]
    samples = to_file(tmp_path, unfinished, status=3).counts()[SAMPLE]
    assert samples == Parsed(whole).counts()[SAMPLE] - 1
    assert as_json("info", "-i", tmp_path / "out.data")["complete"]
    assert re.search(rf"SAMPLE events: +{samples}\b",
                     perf("report", "--stats", "-i", tmp_path / "out.data"))


@pytest.fixture
def profile():
    recording = Recording(here=True)
    clock = recording.event(extra=CALLCHAIN)
    recording.comm(10, 10, "work")
    recording.sample(clock, 100, 10, ip=0x1010, mode=USER)
    # The rings of two CPUs, so that a sample stands before its mapping.
    recording.sample(clock, 300, 10, ip=0x1010, mode=USER)
    recording.sample(clock, 400, 10, ip=0x1010, mode=USER, chain=[CONTEXT_USER, 0x1010, 0x2010])
    for start, path in [(0x1000, CALLEE), (0x2000, CALLER), (0x3000, UNUSED), (0x4000, "//anon"),
                        (0x5000, "/no/such/file")]:
        recording.mmap(10, start, 0x1000, path, time=200)
    recording.sample(clock, 500, 10, ip=0x4010, mode=USER)
    recording.sample(clock, 600, 10, ip=0x5010, mode=USER)
    return recording


def test_each_build_id_comes_before_the_sample_that_needs_it(profile):
    out = Parsed(inject(profile.as_pipe(), "-b"))
    samples = [index for index, record in enumerate(out.records) if record.kind == SAMPLE]
    assert out.build_ids() == {(-1, CALLEE): (readelf(CALLEE), samples[1] - 1),
                               (-1, CALLER): (readelf(CALLER), samples[2] - 1)}
    assert Parsed(inject(out.raw, "-b")).counts() == out.counts()


def test_a_new_mapping_and_a_deferred_chain_need_theirs(profile):
    profile.mmap(10, 0x1000, 0x1000, UNUSED, time=700)
    profile.sample(profile.events[0], 800, 10, ip=0x1010, mode=USER)
    profile.mmap(10, 0x6000, 0x1000, "/usr/bin/tee", time=900)
    profile.add_stamped(22, profile.pack("3Q", 1, 1, 0x6010), USER, 1000, 10, 10)
    assert [path for _, path in Parsed(inject(profile.as_pipe(), "-b")).build_ids()] == [
        CALLEE, CALLER, UNUSED, "/usr/bin/tee"]


@pytest.mark.parametrize("size", [0x1000, 0x100])
def test_neighbours_and_other_processes_need_their_own(size):
    recording = Recording(here=True)
    clock = recording.event()
    places = [(10, 0x1000, CALLEE), (10, 0x1000 + size, CALLER), (11, 0x1000, UNUSED)]
    for pid, start, path in places:
        recording.mmap(pid, start, size, path)
    for pid, start, _ in places:
        recording.sample(clock, 100, pid, ip=start + 0x10, mode=USER)
    assert [path for _, path in Parsed(inject(recording.as_pipe(), "-b")).build_ids()] == [
        CALLEE, CALLER, UNUSED]


def test_all_build_ids_reach_perf(tmp_path, profile):
    to_file(tmp_path, profile.as_pipe(), "--buildid-all")
    assert perf("buildid-list", "-i", tmp_path / "out.data").split() == [
        word for path in (CALLEE, CALLER, UNUSED) for word in (readelf(path), path)]


def test_an_older_perf_reads_the_file_made_of_a_newer_pipe(tmp_path, profile):
    attr = profile.attr(profile.events[0])
    newer = attr[:4] + profile.pack("I", 144) + attr[8:] + bytes(16)
    to_file(tmp_path, profile.as_pipe().replace(
        *(profile.record(ATTR, raw + profile.pack("Q", 100)) for raw in (attr, newer))))
    assert re.search(r"SAMPLE events: +5\b", perf("report", "--stats", "-i", tmp_path / "out.data"))


def test_build_ids_in_mappings(tmp_path, profile):
    out = to_file(tmp_path, profile.as_file(), "--mmap2-buildids")
    assert (out.counts()[MMAP2], out.counts()[MMAP]) == (3, 2)
    shown = perf("script", "--show-mmap-events", "-i", tmp_path / "out.data")
    assert re.search(rf"\[0x1000\(0x1000\) @ 0 <{readelf(CALLEE)}>\]: r-xp {CALLEE}", shown)


def test_recorded_and_known_ids_win_over_files(tmp_path, profile):
    profile.build_id(-1, CALLEE, b"\x11" * 20, USER)
    profile.build_id(-1, CALLER, b"\x22" * 20, USER)
    listed = write(tmp_path / "known", "0123 /no/such/file\n")
    out = to_file(tmp_path, profile.as_file(), "--known-build-ids",
                  f"abcd {CALLER},file://{listed}")
    expected = {CALLEE: "11" * 20, CALLER: "abcd", "/no/such/file": "0123"}
    assert {path: found[0] for (_, path), found in out.build_ids().items()} == expected
    words = perf("buildid-list", "-i", tmp_path / "out.data").split()
    assert dict(zip(words[1::2], words[::2])) == expected


def test_a_guest_gets_its_own_build_id_and_a_foreign_kernel_none(tmp_path):
    recording = Recording()
    clock = recording.event()
    for pid, mode in [(-1, KERNEL), (20, GUEST_KERNEL)]:
        recording.kernel(pid, 0xffffffff81000000, 0x100000)
        recording.sample(clock, 100, 20, ip=0xffffffff81000010, mode=mode)
    write(tmp_path / "20/sys/kernel/notes",
          recording.pack("III4s", 4, 20, 3, b"GNU") + b"\x33" * 20)
    found = Parsed(inject(recording.as_pipe(), "-b", "--guestmount", tmp_path)).build_ids()
    assert {key: value[0] for key, value in found.items()} == {
        (20, "[guest.kernel.kallsyms.20]"): "33" * 20}


def test_a_guests_kernel_that_is_read_late_gets_its_build_id():
    recording, path = Recording(), "[guest.kernel.kallsyms.20]"
    recording.sample(recording.event(), 100, 20, ip=0xffffffff81000010, mode=GUEST_KERNEL)
    recording.chunk(6, "iIQIBB20s32s", 20, 0, 0, 0, 1, 20, b"\x33" * 20, path.encode(), time=200)
    assert Parsed(inject(recording.as_pipe(), "-b")).build_ids()[20, path][0] == "33" * 20


@pytest.mark.parametrize("output", ["in.old", "link", "in"])
def test_the_input_is_never_overwritten(tmp_path, profile, output):
    path = profile.save(tmp_path, "in.old")
    os.link(path, tmp_path / "link")
    write(tmp_path / "in", "would be kept as in.old")
    done = kvmscope("inject", "-i", path, "-o", tmp_path / output, status=1)
    assert "overwrite the input" in done.stderr and path.read_bytes() == profile.as_file()


def test_a_failure_leaves_no_output(tmp_path, odd):
    path, old = odd.save(tmp_path), write(tmp_path / "out.data", "precious")
    done = subprocess.run(
        [KVMSCOPE, "inject", "-i", path, "-o", old], capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100000, 100000)))
    assert done.returncode == 1 and "cannot write" in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["out.data", "test.data"]
    assert old.read_text() == "precious"
    kvmscope("inject", "-i", path, "-o", old)
    assert (tmp_path / "out.data.old").read_text() == "precious"
    assert old.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("args, cause", [
    (["--itrace"], "--itrace"), (["-b", "-B"], "choose one"), (["--guest-samples"], "needs"),
    (["--known-build-ids", "xyz /a"], "hex digits"), (["--guest-data", "file"], "FILE,PID"),
    (["--guest-data", "file,1,0,0"], "FILE,PID")])
def test_wrong_usage(args, cause):
    assert cause in kvmscope("inject", *args, status=2).stderr


@needs_shared
def test_every_real_recording_keeps_its_records(tmp_path):
    paths = [*SHARED.glob("*/*.data"), *SHARED.glob("public/*__*")]
    for path in sorted(set(paths)):
        before = as_json("info", "-i", path, status=(0, 3))
        status = 0 if before["complete"] else 3
        if path.is_file() and path.read_bytes()[8] == 16:
            copy = inject(path.read_bytes(), status=status)
        else:
            copy = to_file(tmp_path, b"", "-i", path, status=status).raw
        after = as_json("info", "-i", "-", stdin=copy, status=(0, status))
        assert (after["records"], after["events"]) == (before["records"], before["events"]), path


@needs_shared
@pytest.mark.parametrize("option", ["-b", "--buildid-all", "-B"])
def test_perf_still_names_the_guests_symbols(tmp_path, option):
    folder = SHARED / "svm-6.12"
    kvmscope("inject", option, "-i", folder / "profile.data", "-o", tmp_path / "out.data")
    before, after = (re.findall(r".*\[g\].*", perf(
        "kvm", "--guestmount", folder / "guestmount", "-i", path, "report", "-f", "--stdio",
        "--sort", "sym")) for path in (folder / "profile.data", tmp_path / "out.data"))
    assert after == before and "chacha_permute" in "".join(after)
