"""What `why`, `info` and the other reports make of a dump's triggers."""
import pytest

from support.dumps import SIGNAL, STALL, STEAL, Dump, stalled
from support.scheduling import MS
from support.tool import as_json, kvmscope, perf

UTC = {"TZ": "UTC"}
STALLED = "vCPU 0 of web stalled for 700 ms at 12:00:08.000"


def why(path, *options):
    return as_json("why", "-i", path, *options, env=UTC)


def told(path, *options, **more):
    return " ".join(kvmscope("why", "-i", path, *options, env=UTC, **more).stdout.split())


def blamed(row):
    return [(cause["cause"], cause["subject"]) for cause in row["causes"]]


@pytest.mark.parametrize("big_endian", [False, True])
def test_why_begins_with_a_stall_that_the_average_hides(tmp_path, big_endian):
    path = stalled(big_endian=big_endian).save(tmp_path)
    answer, text = why(path), told(path)
    [trigger] = answer["triggers"]
    assert blamed(trigger) == [("steal", "backup")]
    assert trigger["causes"][0]["share"] == pytest.approx(700 / 701)
    assert (f"This dump was written because {STALLED}. In that span, `--time +8.000,+8.701`, web "
            "(pid 100) is slowed by: 1. steal, 100%: backup") in text
    assert "does not hold it back" not in text
    assert answer["duration_ns"] == 10_000 * MS
    assert blamed(answer["vms"][0]) == [("guest-cpu", "vCPU 0")]
    by_hand = why(path, "--time", trigger["span"])
    assert by_hand["vms"][0]["causes"] == trigger["causes"] and not by_hand["triggers"]


def test_info_has_the_trigger_and_perf_passes_over_it(tmp_path):
    path = stalled().save(tmp_path)
    info = as_json("info", "-i", path, env=UTC)
    assert info["triggers"] == [{
        "trigger": "stall", "fired": True, "vm": "web", "vm_pid": 100, "vcpu": 0,
        "start_ns": Dump.ns(8000.25), "end_ns": Dump.ns(8700.25), "lost_ns": 700 * MS,
        "ongoing": False, "time_of_day": "12:00:08.000", "span": "+8.000,+8.701",
        "description": STALLED}]
    assert info["recorded_at"] == "2026-12-31T12:00:00+0000"
    assert f"+8.000,+8.701  {STALLED}" in kvmscope("info", "-i", path, env=UTC).stdout
    assert f"SAMPLE events: {info['records']['SAMPLE']} " in " ".join(
        perf("report", "--stats", "-f", "-i", path).split())


@pytest.mark.parametrize("command", ["why", "vcpu report", "stat report"])
def test_the_findings_begin_with_it(tmp_path, command):
    findings = as_json(*command.split(), "-i", stalled().save(tmp_path), env=UTC)["findings"]
    assert findings[0].startswith(f"{STALLED}. Meanwhile, web vCPU 0 waits 100% of the time, "
                                  "mostly behind the host task backup")


def test_a_pipe_gives_the_same_culprit(tmp_path):
    piped = kvmscope("inject", "-i", stalled().save(tmp_path), "-o", "-", text=False).stdout
    assert "1. steal, 100%: backup" in told("-", stdin=piped)


def test_a_pause_that_outlasts_the_dump(tmp_path):
    rec = Dump()
    rec.trigger(STALL, 9300, 10_000, tid=201, fired=True, ongoing=True)
    rec.begin().leave(9300, 201, cpu=1)
    rec.to_vmm(9300, 201, cpu=1)
    rec.switch(9300, 201, 0, cpu=1, sleeps=True)
    text = told(rec.end().save(tmp_path), "--vm", "db")
    assert "db stalled for 700 ms or more at" in text and "1. paused, 100%: db" in text
    assert "No lasting cause was found for db." in text


def test_a_short_stall_gets_a_span_that_can_be_judged(tmp_path):
    rec = Dump()
    rec.trigger(STALL, 5000, 5020, fired=True)
    rec.begin().preempt(5000, 5020)
    [trigger] = why(rec.end().save(tmp_path))["triggers"]
    assert (trigger["span"], blamed(trigger)) == ("+4.960,+5.020", [("steal", "backup")])


def test_steal_and_a_signal(tmp_path):
    rec = Dump()
    rec.trigger(STEAL, 4000, 5000, lost=400)
    rec.trigger(SIGNAL, 9000, 9000, tid=-1, fired=True)
    rec.begin().preempt(4300, 4700)
    path = rec.end().save(tmp_path)
    signal, steal = why(path)["triggers"]
    assert [signal[key] for key in ("vm", "vm_pid", "span", "causes")] == [None] * 4
    assert steal["causes"][0]["share"] == 0.4
    assert ("because the recorder got SIGUSR2 at 12:00:09.000. In this dump, vCPU 0 of web had 40% "
            "steal within a second at 12:00:04.000.") in told(path)


def test_of_many_stalls_the_first_and_the_longest_are_judged_or_the_chosen_vm_s(tmp_path):
    rec = Dump()
    stalls = [(1000 * n, 1000 * n + 100 * n, 101) for n in range(1, 6)] + [(7000, 7090, 201)]
    for stall in stalls:
        rec.trigger(STALL, *stall, fired=stall == stalls[0])
    rec.begin()
    for stall in stalls:
        rec.preempt(*stall)
    path = rec.end().save(tmp_path)
    assert [(row["lost_ns"] / MS, bool(row["causes"])) for row in why(path)["triggers"]] == [
        (100, True), (500, True), (400, True), (300, True), (200, False), (90, False)]
    assert "For the causes, give `--time +2.000,+2.200`." in told(path)
    [trigger] = why(path, "--vm", "db")["triggers"]
    assert (trigger["vm"], blamed(trigger)) == ("db", [("steal", "backup")])


@pytest.mark.parametrize("span, triggers", [("+5,", 1), (",+5", 0), ("+8,+9", 0)])
def test_a_chosen_time_has_the_triggers_that_it_would_hide(tmp_path, span, triggers):
    assert len(why(stalled().save(tmp_path), "--time", span)["triggers"]) == triggers


def test_a_time_without_an_end_ends_with_the_dump(tmp_path):
    rec = Dump()
    rec.trigger(STALL, 8000.25, 9700.25, fired=True)
    rec.begin().preempt(8000.25, 9700.25, by=700)
    path = rec.end().save(tmp_path)
    assert [len(why(path, "--time", span)["triggers"]) for span in ("+5,", "+8,")] == [1, 0]


def test_a_tenant_s_page_has_neither_the_triggers_nor_the_threads_of_others(tmp_path):
    rec = stalled(by=205)
    rec.records = [record.replace(b"task205", b"private") for record in rec.records]
    path = rec.save(tmp_path)

    def page(*options):
        return kvmscope("export", "--format", "html", "-i", path, *options, env=UTC).stdout

    assert "mostly behind private of db (thread 205)" in page()
    assert STALLED in page("--vm", "web") and "private" not in page("--vm", "web")
    assert "of web" not in page("--vm", "db")


def test_a_thread_of_the_vm_itself_is_no_host_task(tmp_path):
    [cause, *_] = why(stalled(by=100).save(tmp_path))["triggers"][0]["causes"]
    assert "mostly behind its own VM's main thread task100 (100) on CPU 0" in cause["evidence"]
    assert "more CPUs" in cause["advice"] and "priority" not in cause["advice"]


def test_an_unknown_trigger_is_ignored_and_a_malformed_one_is_damage(tmp_path):
    rec = Dump()
    rec.trigger(9, 1000, 2000)
    assert not why(rec.begin().end().save(tmp_path))["triggers"]
    rec.trigger(STALL, 2000, 1000, lost=1)
    assert "a dump's trigger" in kvmscope("why", "-i", rec.save(tmp_path), status=3).stderr
