"""`export`, in the formats that need no other program to be read."""
import json
import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from support.exports import HOSTILE, hostile_names, small_profile
from support.profiles import Profile
from support.recording import Recording, X86Exits
from support.tool import SHARED, as_json, kvmscope, needs_shared

SVG = "{http://www.w3.org/2000/svg}"


def export(form, *args, **options):
    return kvmscope("export", "--format", form, *args, **options).stdout


def slices(*args, **options):
    events = json.loads(export("trace", *args, **options))["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def ns(microseconds):
    return round(microseconds * 1000)


def test_folded_stacks_run_from_the_vm_to_the_leaf(tmp_path):
    assert export("folded", "--host", *small_profile(tmp_path)).splitlines() == [
        "qemu:100;CPU 0/KVM;[cut];ioctl;run_vcpu 3",
        "qemu:100;CPU 0/KVM;[cut];copy 2",
        "qemu:100;CPU 0/KVM;[cut];hash 6",
        "qemu:100;CPU 0/KVM;[cut];0x401000 1",
        "qemu:200;CPU 0/KVM;[cut];idle 4",
    ]


@pytest.mark.parametrize("selection, samples", [
    ([], 13), (["--host", "--no-guest"], 3), (["--vm", "qemu:200"], 4), (["-p", "100"], 9),
    (["--symbols", "hash,idle"], 10), (["--time", "0.002,0.004"], 3), (["-U"], 12),
])
def test_it_selects_what_report_selects(tmp_path, selection, samples):
    lines = export("folded", *selection, *small_profile(tmp_path)).splitlines()
    assert sum(int(line.split()[-1]) for line in lines) == samples


def test_the_flame_graph_is_to_scale_and_colours_the_modes_apart(tmp_path):
    picture = ElementTree.fromstring(export("svg", "--host", *small_profile(tmp_path)))
    boxes = {group.find(SVG + "title").text.split(" (")[0]: group.find(SVG + "rect").attrib
             for group in picture.iter(SVG + "g") if group.find(SVG + "title") is not None}
    assert float(boxes["hash"]["width"]) == pytest.approx(2 * float(boxes["ioctl"]["width"]), 0.01)
    assert boxes["run_vcpu"]["x"] == boxes["ioctl"]["x"]
    by_side = ["ioctl", "copy", "hash", "0x401000"]
    assert sorted(by_side, key=lambda name: float(boxes[name]["x"])) == by_side
    assert int(boxes["run_vcpu"]["y"]) < int(boxes["ioctl"]["y"]) < int(boxes["qemu:100"]["y"])

    def distance(a, b):
        colours = (bytes.fromhex(boxes[name]["fill"][1:]) for name in (a, b))
        return max(abs(x - y) for x, y in zip(*colours))
    assert distance("hash", "copy") < 25 < distance("hash", "0x401000")
    assert distance("hash", "run_vcpu") > 25


@pytest.mark.parametrize("letter", ["\u00e9", "\u6570"])
def test_a_flame_graph_without_its_script_keeps_the_ends_of_names(tmp_path, letter):
    names = [letter * 100 + end for end in ("_one", "_two")]
    rec = Profile(names, vms=[10]).hit(names[0], pid=10).hit(names[1], pid=10)
    picture = ElementTree.fromstring(export("svg", *rec.options(tmp_path)))
    texts = [text.text for text in picture.iter(SVG + "text")]
    assert [text for text in texts if "\u2026" in text] == [
        letter * 52 + "\u2026" + name[-26:] for name in names]
    assert [text for text in texts if text.endswith(("-kernel", "-user"))] == ["guest-kernel"]


def test_a_trace_has_a_track_for_each_vcpu(tmp_path):
    rec = X86Exits()
    rec.comm(100, 100, "qemu")
    rec.exits(100, 101, 3, [(0x72, 2500), (0x78, 40)])
    events = json.loads(export("trace", "-i", rec.save(tmp_path)))["traceEvents"]
    assert sorted((ns(e["ts"]), ns(e["dur"]), e["name"]) for e in events if e["ph"] == "X") == [
        (1000, 100, "guest"), (1100, 2500, "cpuid"), (3600, 100, "guest"), (3700, 40, "hlt")]
    assert {e["name"]: e["args"]["name"] for e in events if e["ph"] == "M"} == {
        "process_name": "qemu:100", "thread_name": "vCPU 3"}
    assert {(e["pid"], e["tid"]) for e in events} == {(100, 101)}


def test_no_slice_spans_lost_events(tmp_path):
    rec = X86Exits()
    rec.exits(100, 101, 0, [(0x72, 500)], time=1000)
    rec.lost(5, 3000)
    rec.sample(rec.exit, 9000, 100, 101, exit_reason=0x72, isa=rec.SVM)
    assert [event["name"] for event in slices("-i", rec.save(tmp_path))] == ["guest", "cpuid"]


@needs_shared
def test_a_real_trace_nests_and_agrees_with_the_reports():
    path = SHARED / "svm-6.12/sched.data"
    found = slices("-i", path)
    assert Counter(e["name"] for e in found if e["cat"] == "exit") == {
        row["name"]: row["count"] for row in as_json("stat", "report", "-i", path)["rows"]}
    for vcpu in as_json("vcpu", "report", "-i", path)["vcpus"]:
        own = [event for event in found if event["tid"] == vcpu["tid"]]
        for part in ("guest", "steal"):
            assert sum(ns(e["dur"]) for e in own if e["name"] == part) == pytest.approx(
                vcpu[part + "_ns"], abs=vcpu["wall_ns"] / 100)
        ends = []
        for start, length in sorted((ns(e["ts"]), -ns(e["dur"])) for e in own):
            ends = [end for end in ends if end > start]
            assert all(start - length <= end for end in ends)
            ends.append(start - length)


def test_hostile_names_stay_text(tmp_path):
    args = hostile_names(tmp_path)
    lines = export("folded", *args).splitlines()
    assert [line.count(";") for line in lines] == [2] * len(HOSTILE)
    assert r"semi\x3bcolon:400;semi\x3bcolon;semi\x3bcolon 1" in lines

    picture = ElementTree.fromstring(export("svg", *args))
    assert {node.tag.removeprefix(SVG) for node in picture.iter()} == {
        "svg", "g", "rect", "text", "title", "script"}
    assert len(picture.findall(f".//{SVG}script")) == 1
    assert any(title.text.startswith("</script><b> (") for title in picture.iter(SVG + "title"))

    events = json.loads(export("trace", *args))["traceEvents"]
    assert {r"new\x0aline:300", r"bad\xff\xfe:500", "\"quoted':100"} <= {
        event["args"]["name"] for event in events if event["name"] == "process_name"}

    assert len(re.findall("<script|<!--", export("html", *args))) == 2


def test_the_name_of_the_output_tells_the_format(tmp_path):
    kvmscope("export", *small_profile(tmp_path), "-o", tmp_path / "out.svg")
    assert ElementTree.parse(tmp_path / "out.svg").getroot().tag == SVG + "svg"


@pytest.mark.parametrize("args, status, message", [
    ([], 2, "name a file, as in -o report.html"),
    (["-o", "out.txt"], 2, "the name after -o does not tell the format"),
    (["--format", "png"], 2, "--format takes folded"),
    (["--format", "svg", "-o", "test.data"], 1, "would overwrite the input"),
    (["--format", "svg", "-e", "cycles"], 1, "choose from: cpu-clock"),
    (["--format", "trace", "-o", "kept"], 1, "holds no kvm:kvm_entry"),
    (["--format", "html", "-o", "/dev/full"], 1, "No space left"),
])
def test_what_cannot_be_done_is_said_and_destroys_nothing(tmp_path, args, status, message):
    reading = small_profile(tmp_path)
    (tmp_path / "kept").write_text("before")
    assert message in kvmscope("export", *reading, *args, status=status, cwd=tmp_path).stderr
    assert (tmp_path / "kept").read_text() == "before"
    assert (tmp_path / "test.data").read_bytes().startswith(b"PERFILE2")


def test_exits_alone_make_no_flame_graph(tmp_path):
    done = kvmscope("export", "--format", "svg", "-i", X86Exits().save(tmp_path), status=1)
    assert "holds only tracepoints" in done.stderr


def test_a_cut_recording_is_exported_as_far_as_it_goes(tmp_path):
    rec = Recording()
    reading = small_profile(tmp_path, rec)
    assert "idle 4" in export("folded", *reading[2:], "-i", "-", stdin=rec.as_pipe()[:-9], status=3)
