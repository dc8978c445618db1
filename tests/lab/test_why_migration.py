"""
Faults and migrations of a guest that is only a firmware. It needs no boot, so these tests are quick
on every host: KVMSCOPE_LAB_KERNEL, KVMSCOPE_LAB_CPU and KVMSCOPE_LAB_ARCH choose one.
"""
import json
import os
import shutil

import pytest

from support import memory
from support.lab import Lab
from support.memory import MIB, Monitor, faults_of, memory_report
from support.why import KEEP, Answer, answer_from

pytestmark = pytest.mark.why

DIRTY_MIB = 16
PAGES = DIRTY_MIB * MIB // 4096
SOURCE, DESTINATION = Monitor("source"), Monitor("destination")
CALL = "taskset -c 0 kvmscope why --no-guest-memory --json -o {0}.data bash -e {0}.sh >{0}.json"


def qemu(monitor, options=""):
    """On x86 it has a display, whose memory is always logged."""
    return f"""
        {monitor.create}
        [[ $(uname -m) == x86_64 ]] && machine='-vga std' || machine='-M virt,gic-version=3'
        taskset -c ${{CPUS:-1,2}} qemu-system-$(uname -m) -enable-kvm -cpu host $machine -m 192 \\
            -smp 2 -name tiny,debug-threads=on -nodefaults -display none -bios firmware \\
            {monitor.option} {options} >{monitor.path}.log 2>&1 &
        echo $! >{monitor.path}.pid
        {monitor.until("info status", "status:")}"""


class Scenes:
    """One VM, which starts, is swapped, is throttled in a migration that fails, and then moves."""

    def __init__(self, lab):
        self.lab = lab
        arch = lab.run("uname -m").stdout.strip()
        (lab / "firmware").write_bytes(memory.dirtying_firmware(arch, DIRTY_MIB))
        self.pid = int(lab.run(f"""
            echo never >/sys/kernel/mm/transparent_hugepage/enabled
            {qemu(SOURCE, "-S")}
            cat {SOURCE.path}.pid""").stdout)

    def measure(self, scene, during, before="", then=""):
        (self.lab / f"{scene}.sh").write_text(during)
        self.lab.run(f"{before}\n{CALL.format(scene)}\n{then}")
        if KEEP:
            os.makedirs(KEEP, exist_ok=True)
            for path in self.lab.folder.glob(f"{scene}.*"):
                shutil.copy(path, KEEP)
        recording = self.lab / f"{scene}.data"
        live = Answer("live", json.loads((self.lab / f"{scene}.json").read_text()), "tiny")
        return [live, answer_from(recording, "tiny")], memory_report(recording)


@pytest.fixture(scope="module")
def scenes(host):
    lab = Lab(host)
    yield Scenes(lab)
    lab.run(f"""
        kill -KILL $(cat {SOURCE.path}.pid {DESTINATION.path}.pid) || true
        echo always >/sys/kernel/mm/transparent_hugepage/enabled""")


def test_each_fresh_page_is_one_first_touch(scenes):
    answers, report = scenes.measure("start", f"""{SOURCE.say("cont")}
        resident() {{ grep RssAnon /proc/{scenes.pid}/status; }}
        until old=$(resident); sleep 1; [[ $old == "$(resident)" ]]; do :; done""")
    faults = faults_of(report)
    assert faults["first-touch"]["count"] == pytest.approx(PAGES, rel=0.02), faults
    assert not report["migrations"] and "swap-in" not in faults, report
    sizes, = report["vms"]
    assert sizes["small_page_bytes"] >= DIRTY_MIB * MIB and not sizes["huge_page_bytes"], sizes
    # Its second vCPU is never started, and the first only writes at the end.
    late = answer_from(scenes.lab / "start.data", "tiny", "--time", "90%-100%")
    for answer in answers:
        answer.first("first-touch")
    for answer in *answers, late:
        assert "exits" not in [*answer.kinds, *answer.unchecked], answer


def test_a_migration_that_was_under_way_and_is_throttled(scenes):
    answers, report = scenes.measure("throttled", "sleep 3", before=SOURCE.say(
        "cont", "migrate_set_capability auto-converge on", "migrate_set_parameter downtime-limit 1",
        "migrate_set_parameter cpu-throttle-initial 50",
        "migrate_set_parameter max-cpu-throttle 50", "migrate_set_parameter max-bandwidth 16M",
        'migrate -d "exec:cat >/dev/null"')
        + SOURCE.until("info migrate", r"throttle\ percentage:\ 50")
        + SOURCE.say("migrate_set_parameter max-bandwidth 1M"),
        then=SOURCE.say("migrate_cancel") + SOURCE.until_migration("cancelled"))
    for answer in answers:
        assert answer.first("migration")["subject"] == "source", answer
    if any("no BTF" in warning for warning in report["warnings"]):
        assert faults_of(report)["dirty-logging"]["count"] > 100
        return
    source, = report["migrations"]
    assert (source["state"], source["start_ns"], source["stop_ns"]) == ("logging", None, None)
    assert 0.3 < source["throttled_ns"] / report["duration_ns"] < 0.6, source


def test_a_whole_migration(scenes):
    answers, report = scenes.measure("whole", SOURCE.say(
        "cont", "migrate_set_capability auto-converge off",
        "migrate_set_parameter max-bandwidth 8M", "migrate_set_parameter downtime-limit 1",
        "migrate -d unix:/tmp/migration") + "\nsleep 3"
        + SOURCE.say("migrate_set_parameter downtime-limit 20000")
        + SOURCE.until_migration("completed") + DESTINATION.until("info status", "running")
        + "\nsleep 0.5", before=qemu(DESTINATION, "-incoming unix:/tmp/migration"))
    downtime_ms, log_reads = SOURCE.figures(scenes.lab)
    sides = {row["role"]: row for row in report["migrations"]}
    assert len(report["migrations"]) == len(sides) == 2, report["migrations"]
    source, destination = sides["source"], sides["destination"]
    assert source["vm_pid"] == destination["source_pid"] == scenes.pid != destination["vm_pid"]
    assert (source["state"], destination["state"]) == ("sent", "received")
    assert source["log_reads"] == log_reads
    memory.assert_stop_agrees(source, downtime_ms)
    for answer in answers:
        assert {(vm["vm_pid"], vm["causes"][0]["cause"], vm["causes"][0]["subject"])
                for vm in answer.vms} == {(row["vm_pid"], "migration", role)
                                          for role, row in sides.items()}, answer

    def source_within(start_ns, end_ns):
        answer = answer_from(scenes.lab / "whole.data", "tiny", "-p", str(scenes.pid),
                             "--time", f"{start_ns / 1e9:.9f},{end_ns / 1e9:.9f}")
        return answer.cause("migration"), answer.kinds

    before, _ = source_within(source["start_ns"], source["stop_start_ns"] - 1000)
    assert "is being migrated" in before["evidence"] and "final stop" not in before["evidence"]
    after, kinds = source_within(source["end_ns"] + 1000, report["end_ns"])
    assert kinds == ["migration"] and "Do not resume" in after["advice"], after
