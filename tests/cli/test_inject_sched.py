"""`inject -s`"""
import lzma

import pytest

from support.parsed import Parsed
from support.recording import CALLCHAIN, SAMPLE, Recording
from support.tool import FIXTURES, kvmscope, perf, write


def sleeps(**options):
    rec = Recording(**options)
    rec.switch = rec.tracepoint("sched:sched_switch", {"prev_pid": "i"}, extra=CALLCHAIN)
    rec.sleep = rec.tracepoint("sched:sched_stat_sleep", {"pid": "i", "delay": "Q"})
    rec.exit = rec.tracepoint("sched:sched_process_exit", {"pid": "i"})
    rec.clock = rec.event()
    return rec


def samples(rec, folder):
    kvmscope("inject", "-s", "-i", rec.save(folder), "-o", folder / "out")
    return [record.body for record in Parsed((folder / "out").read_bytes()).of_kind(SAMPLE)]


@pytest.mark.parametrize("big_endian", [False, True], ids=["little", "big"])
def test_the_last_switch_gets_the_time_and_length_of_the_sleep(tmp_path, big_endian):
    rec, wanted = sleeps(big_endian=big_endian), sleeps(big_endian=big_endian)
    for time, waker, sleeper, delay in (5, 1, 8, 4), (90, 1, 8, 70), (99, 1, 8, 1):
        stat(rec, time, waker, sleeper, delay)
    rec.sample(rec.switch, 10, 7, 8, chain=[1, 2])
    rec.sample(rec.switch, 20, 7, 8, chain=[3, 4, 5])
    rec.sample(rec.switch, 30, 7, 9, chain=[6])
    rec.sample(rec.clock, 40, 7)
    rec.sample(rec.exit, 95, 7, 8)
    wanted.sample(wanted.clock, 40, 7)
    wanted.sample(wanted.switch, 90, 7, 8, chain=[3, 4, 5], period=70)
    assert samples(rec, tmp_path) == [record[8:] for record in wanted.records]


def stat(rec, time, waker, sleeper, delay):
    """The field `pid` has the name of an argument of sample(), so it is filled in afterwards."""
    rec.sample(rec.sleep, time, waker, cpu=1, period=delay, delay=delay)
    record = rec.records.pop()
    rec.records.append(record[:-12] + rec.pack("i", sleeper) + record[-8:])


def test_it_says_when_there_is_nothing_to_merge(tmp_path):
    rec = sleeps()
    rec.sample(rec.switch, 10, 7)
    for path, advice in ((rec.save(tmp_path), "kernel.sched_schedstats=1"),
                         (FIXTURES / "format-1-profile.data", "-e sched:sched_stat_sleep")):
        assert advice in kvmscope("inject", "-s", "-i", path, text=False).stderr


def test_a_lab_recording_gives_the_samples_that_perf_gives(tmp_path):
    """It is of `record -a -g` on Linux 6.12, while a shell ran `sleep 0.2` among others."""
    path = write(tmp_path / "in", lzma.decompress((FIXTURES / "sched-stat.data.xz").read_bytes()))
    kvmscope("inject", "-s", "-i", path, "-o", tmp_path / "ours")
    perf("inject", "-s", "-i", path, "-o", tmp_path / "perfs")
    ours, perfs = (kvmscope("script", "--host", "-i", tmp_path / name, "--ns", "-F",
                            "comm,tid,time,period,event,ip").stdout for name in ("ours", "perfs"))
    assert ours == perfs and ours.count("sched_switch") == 30
    slept = [int(line.split()[3]) for line in ours.splitlines() if line.split()[:1] == ["sleep"]]
    assert 0.19e9 < max(slept) < 0.22e9
