"""An export for some VMs has nothing of the others."""
import gzip
import json
import re

import pytest

from support.recording import GUEST_KERNEL
from support.scheduling import SETUP, Schedule
from support.tool import kvmscope

GUEST_STATE = 9
EXEC = 1 << 13
SECRETS = ["neighbour", "nb-io", "nb-start", "7731", "7732", "7733", "CPU 7/KVM"]


def describe(rec, tid, name, parent=1):
    """As a recorder describes a task that was there before it."""
    pid = tid // 100 * 100 or tid
    rec.fork(pid, tid, parent if pid == tid else pid, 0)
    rec.comm(pid, tid, name)
    rec.names[tid] = name


def crowded(folder, recorded_for_web=False):
    """`web` waits 10 ms each for five threads that work for other VMs, and for a host task."""
    rec = Schedule()
    clock = rec.event()
    if recorded_for_web:
        rec.chunk(SETUP, "IIi", 1, 1, 100)
    rec.vm(100, "web")
    rec.vm(773100, "neighbour")
    rec.chunk(GUEST_STATE, "iB4s7s", 773100, 1, b"6.1", b"no BTF")
    rec.names.update({773101: "CPU 0/KVM", 773105: "nb-io", 773200: "nb-start",
                      773300: "vhost-773100", 773301: "CPU 7/KVM", 700: "sha1sum"})
    describe(rec, 700, "sha1sum")
    rec.enter(0, 101)
    rec.sample(clock, rec.ns(5), 100, 101, mode=GUEST_KERNEL, ip=0xffffffff81000100)
    rec.leave(10, 101)
    turns = [101, 773101, 773105, 773200, 773300, 773301, 700, 101]
    for turn, (prev, to) in enumerate(zip(turns, turns[1:]), 1):
        rec.switch(10 * turn, prev, to)
        if to == 773101:
            rec.enter(10 * turn, to)
            rec.leave(10 * turn + 10, to)
    rec.enter(71, 101)
    # Only now does this process prove to be a VMM.
    rec.vm(773200, "neighbour2", at=75)
    rec.tick(80)
    return rec.save(folder)


def export(form, path, *args):
    data = kvmscope("export", "--format", form, "-i", path, *args, text=False).stdout
    return (gzip.decompress(data) if form == "pprof" else data).decode("latin-1")


def page_data(page):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page, re.S)[1])


@pytest.fixture(params=["--vm web", "-p 100", "--tid 101", "by the recorder"])
def for_web(request, tmp_path):
    by_recorder = request.param == "by the recorder"
    return crowded(tmp_path, by_recorder), *([] if by_recorder else request.param.split())


@pytest.mark.parametrize("form", ["html", "trace", "folded", "svg", "pprof"])
def test_no_name_pid_or_thread_of_another_vm(for_web, form):
    text = export(form, *for_web)
    assert "web" in text and [secret for secret in SECRETS if secret in text] == []


def test_the_page_blames_another_vm(for_web):
    data = page_data(export("html", *for_web))
    assert {row["culprit"]: row["time_ns"] for row in data["budget"]["steal"]} == {
        "another VM": 50_000_000, "sha1sum": 10_000_000}
    assert data["about"]["findings"] == [
        "web vCPU 0 waits 75% of the time, mostly behind another VM on CPU 0."]


def test_the_trace_blames_another_vm(for_web):
    events = json.loads(export("trace", *for_web))["traceEvents"]
    assert [event["args"]["culprit"] for event in events if event["name"] == "steal"] == [
        *["another VM"] * 5, "sha1sum (700)"]


@pytest.mark.parametrize("form", ["html", "trace"])
def test_an_export_for_all_names_all(tmp_path, form):
    text = export(form, crowded(tmp_path))
    assert "neighbour vCPU 0" in text and "another VM" not in text
    assert form == "trace" or "VM neighbour have kernel symbols" in text


class Host(Schedule):
    """`web` waits for one task, between the events that a test adds before and after that."""

    def __init__(self, lists_vms=True):
        super().__init__()
        if lists_vms:
            self.vm(100, "web")
            self.vm(500, "neighbour-of-web")
        describe(self, 2, "kthreadd", parent=0)
        describe(self, 500, "their-vmm")
        self.enter(0, 101)

    def start(self, tid, name, parent):
        self.fork(tid // 100 * 100, tid, parent, self.ns(1))
        self.comm(tid // 100 * 100, tid, name, self.ns(2))
        self.names[tid] = name

    def wait_for(self, tid, times=1):
        for turn in range(times):
            self.switch(10 + 50 * turn / times, 101, tid)
            self.switch(10 + 50 * (turn + 0.9) / times, tid, 101)

    def culprits(self, folder):
        """Those of the page and of the trace, which must agree. A stand-in leaves no trace."""
        self.enter(70, 101)
        path = self.save(folder)
        page, trace = (export(form, path, "-p", "100") for form in ("html", "trace"))
        [name] = {row["culprit"] for row in page_data(page)["budget"]["steal"]}
        assert {event["args"]["culprit"].split(" (")[0] for event in json.loads(trace)[
            "traceEvents"] if event["name"] == "steal"} == {name}
        assert f"mostly behind {name}" in page.replace("the host task ", "")
        if name.startswith("another"):
            assert not re.search("secret|neighb|their-|7731", page + trace)
        return name


@pytest.mark.parametrize("tid", [773100, 773101], ids=["process", "thread"])
@pytest.mark.parametrize("life", ["starts", "ends", "starts and ends", "execs", "is not described",
                                  "loses its records", "leaves its pid to the kernel"])
def test_a_vmm_that_the_recorder_has_missed(tmp_path, life, tid):
    rec = Host()
    rec.names[tid] = "secret"
    if "starts" in life:
        rec.start(773100, "secret-vmm", parent=900)
        rec.start(773101, "secret-guest", parent=773100)
    elif life != "is not described":
        describe(rec, 773100, "secret-vmm")
        describe(rec, 773101, "secret-guest")
    if life == "execs":
        rec.comm(773100, 773100, "secret-vmm", rec.ns(2), EXEC)
    if life == "loses its records":
        rec.lost(2, rec.ns(2), cpu=1)
    rec.wait_for(tid)
    if "ends" in life or "leaves" in life:
        rec.end_thread(61, 773101)
        rec.end_thread(62, 773100)
    if "leaves" in life:
        rec.fork(773100, 773100, 2, rec.ns(63))
    assert rec.culprits(tmp_path) == "another process"


@pytest.mark.parametrize("tasks, shown", [
    ([(773100, "secret-device", 500)], "another VM"),
    ([(600, "sh", 500), (773100, "secret-device", 600)], "another VM"),
    ([(773100, "secret-vmm"), (773101, "CPU 0/KVM"), (773102, "secret-io")], "another VM"),
    ([(773100, "their-vmm")], "another process"),
    ([(773100, "virtiofsd"), (773101, "secret-pool")], "another process"),
    ([(773100, "backup-neighbou")], "another process"),
    ([(773100, "drbd_w_neighbou", 2)], "another process"),
    ([(773100, "ksmd", 2)], "ksmd"),
    ([(773100, "backup"), (773101, "compressor")], "compressor"),
])
def test_a_task_that_is_there_all_the_time(tmp_path, tasks, shown):
    rec = Host()
    for task in tasks:
        describe(rec, *task)
    rec.wait_for(tasks[-1][0])
    assert rec.culprits(tmp_path) == shown


@pytest.mark.parametrize("tid, name, parent, shown", [
    (773100, "secret-script", 500, "another VM"), (901, "secret-guest", 900, "another process"),
    (773100, "kworker/0:1", 2, "kworker/0:1")])
def test_a_task_that_starts(tmp_path, tid, name, parent, shown):
    rec = Host()
    describe(rec, 900, "daemon")
    rec.start(tid, name, parent)
    rec.wait_for(tid)
    assert rec.culprits(tmp_path) == shown


def test_perf_does_not_tell_which_processes_have_a_vm(tmp_path):
    rec = Host(lists_vms=False)
    describe(rec, 773100, "secret-vmm")
    rec.wait_for(773100)
    assert rec.culprits(tmp_path) == "another process"


def test_a_trace_that_is_written_before_the_vmm_is_known(tmp_path):
    rec = Host()
    describe(rec, 773100, "secret-vmm")
    rec.wait_for(773100, times=66000)
    rec.round()
    rec.vm(773100, "secret", at=75)
    trace = export("trace", rec.save(tmp_path), "--vm", "web")
    assert trace.count('"another ') == 66000 and "secret" not in trace
