"""An export for some VMs has nothing of the others."""
import gzip
import json
import re

import pytest

from support.recording import GUEST_KERNEL
from support.scheduling import SETUP, Schedule
from support.tool import kvmscope

GUEST_STATE = 9
SECRETS = ["neighbour", "nb-io", "nb-start", "7731", "7732", "7733", "CPU 7/KVM"]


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
