import re

import pytest

from support.aux_traces import known_bytes, pieces, whole_trace
from support.parsed import AUXTRACE, FINISHED_INIT, ID_INDEX, TIME_CONV, Parsed
from support.recording import (CALLCHAIN, FORK, GUEST_USER, IDENTIFIER, SAMPLE, USER, Recording,
                               X86Exits, kallsyms)
from support.tool import as_json, kvmscope, perf, samples_by, write

VMM, TEXT, MS = 500, 0xffffffff81000000, 10**6
HOST_ZERO, GUEST_ZERO, OFFSET = 7 * MS, 3 * MS, -4000 * MS


class ForPerf(Recording):
    """perf reads no tracepoint formats without a description of the kernel's trace pages."""

    def all_features(self):
        features = super().all_features()
        text = b"".join(b"\tfield: u64 %s;\toffset:0;\tsize:8;\tsigned:0;\n" % name
                        for name in (b"timestamp", b"commit", b"overwrite", b"data"))
        if 1 in features:
            features[1] = features[1].replace(
                b"header_page\0" + bytes(8), b"header_page\0" + self.pack("Q", len(text)) + text)
        return features


class Host(ForPerf, X86Exits):
    pass


def time_conv(recording, zero):
    """Two cycles to a nanosecond."""
    recording.add(TIME_CONV, recording.pack("5QBB6x", 31, 1 << 30, zero, 0, 0, 1, 0))


def in_guest(host_ms, scale=1):
    return ((host_ms * MS - HOST_ZERO) * 2 * scale + OFFSET) // 2 + GUEST_ZERO


def make_host(named=True, **options):
    host = Host(**options)
    time_conv(host, HOST_ZERO)
    host.comm(VMM, VMM, "qemu")
    for vcpu in range(2 * named):
        host.comm(VMM, VMM + 1 + vcpu, f"CPU {vcpu}/KVM")
    host.add(FINISHED_INIT)
    for ms, vcpu, cpu in [(5000, 0, 2), (5020, 1, 3), (5040, 0, 1), (5060, 1, 3)]:
        host.sample(host.exit, ms * MS, VMM, VMM + 1 + vcpu, cpu)
        host.round()
    return host


def make_guest(scale=1, tsc=True, **options):
    """Its event ids and tracepoint numbers are those of the host's."""
    guest = ForPerf(**options)
    guest.features[7] = guest.pack("II", 2, 2)
    waking = guest.tracepoint("sched:sched_waking", {"target_cpu": "i"},
                              '"target=%d", REC->target_cpu')
    clock = guest.event(extra=CALLCHAIN)
    if tsc:
        time_conv(guest, GUEST_ZERO)
    guest.kernel(-1, TEXT, 0x100000)
    guest.comm(7, 7, "nginx")
    guest.mmap(7, 0x1000, 0x1000, "/usr/sbin/nginx")
    guest.build_id(-1, "/usr/sbin/nginx", b"\x44" * 20, USER)
    guest.sample(clock, in_guest(5030, scale), 7, cpu=1, ip=0x1010, mode=USER)
    guest.sample(clock, in_guest(5010, scale), 7, cpu=0, ip=TEXT + 0x110)
    guest.fork(8, 8, 7, in_guest(5045, scale))
    guest.sample(waking, in_guest(5050, scale), 8, cpu=0, ip=TEXT + 0x210, target_cpu=1)
    return guest


def add_tsc_chunk(host, ratio=1):
    host.chunk(20, "iiQQI", VMM, 0, OFFSET % 2**64, ratio << 32, 32)


def add_marks(recording, times_ns, zero, date_ns):
    for time_ns in times_ns:
        recording.chunk(21, "3Q", time_ns, (time_ns - zero) * 2, date_ns + time_ns)


def join(tmp_path, host, guest, spec=f"{VMM},{OFFSET}", *args, status=0):
    data = f"--guest-data={guest.save(tmp_path, 'guest.data')},{spec}"
    done = kvmscope("inject", "-i", host.save(tmp_path), "-o", tmp_path / "out.data", data, *args,
                    status=status)
    assert (tmp_path / "out.data").exists() == (status != 1)
    return done.stderr


def sample_times_ms(tmp_path):
    out = Parsed((tmp_path / "out.data").read_bytes())
    return [out.unpack("Q", record.body, 24)[0] / MS for record in out.of_kind(SAMPLE)]


MERGED = [5000, 5010, 5020, 5030, 5040, 5050, 5060]


@pytest.mark.parametrize("big_endian", [False, True])
def test_guest_samples_are_merged_and_named(tmp_path, big_endian):
    assert not join(tmp_path, make_host(big_endian=big_endian), make_guest(big_endian=big_endian),
                    f"{VMM},{OFFSET}", "--guest-samples")
    assert sample_times_ms(tmp_path) == MERGED
    write(tmp_path / f"{VMM}/proc/kallsyms", kallsyms(TEXT, ["vfs_read", "try_to_wake_up"]))
    events = as_json("--guestmount", tmp_path, "report", "-i", tmp_path / "out.data",
                     "--no-children", "--sort", "vm,vcpu,guest-comm,dso,sym")["events"]
    rows = {(event["name"], row["vm_pid"], row["vcpu"], row["guest_comm"],
             row["symbol"] or row["dso"])
            for event in events for row in event["rows"] if row["guest_comm"]}
    assert rows == {("cpu-clock:G", VMM, 0, "nginx", "vfs_read"),
                    ("cpu-clock:G", VMM, 1, "nginx", "nginx"),
                    ("sched:sched_waking", VMM, 0, "nginx", "try_to_wake_up")}


def test_perf_reads_the_result(tmp_path):
    join(tmp_path, make_host(), make_guest(), f"{VMM},{OFFSET}", "--guest-samples")
    shown = perf("script", "-i", tmp_path / "out.data",
                 "-F", "machine_pid,vcpu,comm,cpu,time,event")
    assert re.findall(r"VM: *(\d+) VCPU:(\d+) +(\S+) +\[(\d+)\] +([\d.]+): +(\S+):", shown) == [
        ("500", "000", "nginx", "002", "5.010000", "cpu-clock:G"),
        ("500", "001", "nginx", "003", "5.030000", "cpu-clock:G"),
        ("500", "000", "nginx", "001", "5.050000", "sched:sched_waking")]
    assert "target=1" in perf("script", "-i", tmp_path / "out.data")


@pytest.mark.parametrize("name, joined", [
    ("cycles:HG", "cycles:G"), ("cycles:ppp", "cycles:pppG"), ("cpu/GH/H", "cpu/GH/G")])
def test_a_guests_event_is_named_as_one(tmp_path, name, joined):
    guest = make_guest()
    guest.events[1].name = name
    join(tmp_path, make_host(), guest, f"{VMM},{OFFSET}", "--guest-samples")
    assert as_json("info", "-i", tmp_path / "out.data")["events"][-1]["name"] == joined


def test_side_band_alone(tmp_path):
    host = make_host()
    join(tmp_path, host, make_guest())
    out = Parsed((tmp_path / "out.data").read_bytes())
    assert sample_times_ms(tmp_path) == MERGED[::2]
    assert out.unpack("Q", out.of_kind(FORK)[0].body, 16) == (5045 * MS,)
    assert out.build_ids()[VMM, "/usr/sbin/nginx"][0] == "44" * 20

    index = [out.unpack("13Q", record.body) for record in out.of_kind(ID_INDEX)]
    assert [(words[4], words[8], *words[9:]) for words in index] == [(501, 502, VMM, 0, VMM, 1)] * 2
    ids = [words[at] for words in index for at in (1, 5)]
    assert len(set(ids)) == 4 and min(ids) > max(event.id for event in host.events)


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("recorded", [False, True])
def test_offset_and_scale(tmp_path, scale, recorded):
    host = make_host()
    if recorded:
        add_tsc_chunk(host, scale)
    spec = f"{VMM}" if recorded else f"{VMM},{OFFSET % 2**64:#x},{scale}"
    assert not join(tmp_path, host, make_guest(scale), spec, "--guest-samples")
    assert sample_times_ms(tmp_path) == MERGED


def test_a_trace_stays_whole_and_indexed(tmp_path):
    host, trace, size = make_host(), known_bytes(0, 300000), 150000
    add_tsc_chunk(host)
    for at in (0, size):
        host.sample(host.exit, 5070 * MS + at, VMM, VMM + 1, 2)
        host.records.append(host.record(AUXTRACE, host.pack("5Q", size, at, 0, 0, 0))
                            + trace[at:at + size])
        host.round()
    assert not join(tmp_path, host, make_guest(), f"{VMM}")
    assert whole_trace(pieces(Parsed((tmp_path / "out.data").read_bytes())), 0, len(trace)) == trace
    assert as_json("info", "-i", tmp_path / "test.data")["vcpu_clocks"] == [
        dict(vm_pid=VMM, vcpu=0, tsc_offset=f"{OFFSET % 2**64:#x}", tsc_scale=1)]


def test_the_time_of_day_serves_without_a_tsc(tmp_path):
    host, guest = make_host(), make_guest(tsc=False)
    for recording, clock_ns in [(host, 5000 * MS), (guest, in_guest(5000))]:
        recording.features[29] = recording.pack("IIQQ", 1, 1, 1700000000 * 10**9, clock_ns)
    assert "time of day" in join(tmp_path, host, guest, f"{VMM}", "--guest-samples")
    assert sample_times_ms(tmp_path) == MERGED


@pytest.mark.parametrize("spec, recorded, source", [
    (f"{VMM}", True, "recorded TSC offset"), (f"{VMM},{OFFSET}", False, "offset that was given"),
    (f"{VMM}", False, "time of day")])
def test_clock_marks_serve_under_kvmclock(tmp_path, spec, recorded, source):
    host, guest = make_host(), make_guest(tsc=False)
    add_marks(host, [4000 * MS], HOST_ZERO, 10**18)
    add_marks(guest, [in_guest(4500), in_guest(5500)], GUEST_ZERO,
              10**18 + 5000 * MS - in_guest(5000))
    if recorded:
        add_tsc_chunk(host)
    assert source in join(tmp_path, host, guest, spec, "--guest-samples", "-v")
    assert sample_times_ms(tmp_path) == MERGED


def test_a_host_without_sample_ids_gets_them(tmp_path):
    host = Recording()
    clock = host.event()
    host.comm(VMM, VMM + 1, "CPU 0/KVM")
    host.comm(VMM, VMM + 2, "CPU 1/KVM")
    host.sample(clock, 5020 * MS, VMM, VMM + 1, ip=0x1010, mode=GUEST_USER)
    clock.sample_type &= ~IDENTIFIER
    host.records = [host.record(3, record[8:-8]) for record in host.records[:2]] + [
        host.record(SAMPLE, host.records[2][16:], GUEST_USER)]
    time_conv(host, HOST_ZERO)
    join(tmp_path, host, make_guest(), f"{VMM},{OFFSET}", "--guest-samples")
    assert sample_times_ms(tmp_path) == [5010, 5020, 5030, 5050]
    assert samples_by("comm", "-i", tmp_path / "out.data", "--sort", "comm") == {"CPU 0/KVM": 1}
    assert len(perf("script", "-i", tmp_path / "out.data", "-F", "time").split()) == 4


@pytest.mark.parametrize("seen, task", [(False, "nginx"), (True, "redis")])
def test_a_guests_switches_name_the_hosts_samples_unless_it_saw_better(tmp_path, seen, task):
    host, guest = make_host(), make_guest()
    if seen:
        host.chunk(7, "iiiiI8s", VMM, VMM + 1, 9, 9, 1, b"redis", time=5061 * MS)
    guest.add_stamped(15, guest.pack("ii", 0, 0), 0, in_guest(5065), 7, 7)
    host.sample(host.event(), 5070 * MS, VMM, VMM + 1, ip=0x1010, mode=GUEST_USER)
    join(tmp_path, host, guest)
    events = as_json("report", "-i", tmp_path / "out.data", "--sort", "guest-comm")["events"]
    assert [row["guest_comm"] for event in events for row in event["rows"]] == [task]


def with_cpu(guest, cpu):
    guest.sample(guest.events[1], in_guest(5055), 7, cpu=cpu)
    return guest


@pytest.mark.parametrize("host, guest, spec, cause", [
    (make_host(), make_guest(), "499,0", "has no process 499"),
    (make_host(named=False), make_guest(), "500,0", "debug-threads=on"),
    (make_host(), with_cpu(make_guest(), 2), "500,0", "events on CPU 2"),
    (make_host(), make_guest(), "500", "holds no TSC offset for VM 500"),
    (make_host(), make_guest(tsc=False), "500", "no-kvmclock"),
    (make_host(), make_guest(big_endian=True), "500,0", "byte order")])
def test_what_is_missing(tmp_path, host, guest, spec, cause):
    assert cause in join(tmp_path, host, guest, spec, status=1)


def test_a_wrong_offset_is_noticed(tmp_path):
    assert "do not overlap" in join(tmp_path, make_host(), make_guest(), f"{VMM},0")


def test_no_pipe_and_no_second_time(tmp_path):
    join(tmp_path, make_host(), make_guest())
    data = f"--guest-data={tmp_path / 'guest.data'},{VMM},0"
    assert "already" in kvmscope("inject", "-i", tmp_path / "out.data", data, status=1).stderr
    assert "pipe" in kvmscope("inject", data, stdin=make_host().as_pipe(), status=1).stderr
