"""`vcpu live` on a terminal, and on a host that changes under it."""
import json

import pytest

from support.scheduling import summed_ns
from support.tool import as_json, write

SPIN = "tinyvm --exit none --count 0 --thread-names --name"
STARTED = "until grep -qs /KVM /proc/$!/task/*/comm; do kill -0 $!; done"

# Each step waits for whole intervals to pass, however slow the host is.
CHANGES = f"""
intervals() {{
    local until=$(($(wc -l </tmp/live.json) + $1))
    until (($(wc -l </tmp/live.json) >= until)); do sleep 0.1; done
}}
for name in first second; do
    echo 29999 >/proc/sys/kernel/ns_last_pid
    CPUS=2 {SPIN} $name &
    {STARTED}
    intervals 2
    kill $!; wait
done
echo 0 >/sys/devices/system/cpu/cpu2/online
echo 1 >/sys/devices/system/cpu/cpu2/online
intervals 2
CPUS=2 {SPIN} late &
{STARTED}
intervals 3
kill $!; wait
"""


@pytest.mark.parametrize("options", ["", "--no-bpf"])
def test_vms_pids_and_cpus_come_and_go(lab, options):
    write(lab / "changes", CHANGES)
    lab.run(f"""
        CPUS=1 {SPIN} steady &
        trap 'kill $!; wait; echo 1 >/sys/devices/system/cpu/cpu2/online' EXIT
        {STARTED}
        taskset -c 0 kvmscope vcpu live {options} --json -d 0.3 -- \\
            bash changes >/tmp/live.json
        mv /tmp/live.json .""", timeout_s=120)
    *steps, totals = map(json.loads, (lab / "live.json").read_text().splitlines())
    assert totals["source"] == ("perf_event" if options else "bpf")
    assert sorted(row["vm"] for row in totals["vcpus"]) == ["first", "late", "second", "steady"]
    vms = {row["vm"]: row for row in totals["vcpus"]}
    assert all(row["guest_ns"] for row in vms.values())
    assert summed_ns(vms["steady"]) == totals["duration_ns"]
    assert totals["duration_ns"] == pytest.approx(totals["end_ns"] - totals["start_ns"], rel=0.1)
    assert {row["vm"] for row in steps[-1]["vcpus"]} <= {"steady", "late"}
    if vms["first"]["vm_pid"] != vms["second"]["vm_pid"]:
        pytest.skip("a kernel thread took the pid that was to be used twice")


def test_the_bare_name_opens_it_on_a_terminal(lab):
    screens = lab.run(f"""
        terminal() {{ tmux -S /tmp/vcpu-terminal -f /dev/null "$@"; }}
        await() {{
            SECONDS=0
            until terminal capture-pane -p >/tmp/screen && grep -q "$1" /tmp/screen; do
                ((SECONDS < 60)) || {{ cat /tmp/screen; exit 1; }}
                sleep 0.2
            done
            cat /tmp/screen
        }}
        trap 'terminal kill-server; kill $(jobs -p); wait' EXIT
        terminal new-session -d -x 100 -y 16 'kvmscope; echo "status $?"; sleep 600'
        await 'No VM runs'
        CPUS=1 {SPIN} web &
        CPUS=1 {SPIN} db &
        await 'share CPU 1'
        terminal send-keys 3
        await 'db vCPU 0  *web vCPU 0'
        terminal send-keys q
        await status
        terminal respawn-pane -k 'kvmscope vcpu live --iterations 2; echo "then $?"; sleep 600'
        await 'then 0'""").stdout
    assert "kvmscope vcpu live" in screens and "SSSS" in screens and "status 0" in screens
    assert "no vCPU ran" not in screens


def test_only_the_chosen_vm_is_reported_whenever_it_starts(lab):
    lab.run(f"""
        export CPUS=1
        {SPIN} early &
        trap 'kill $(jobs -p); wait' EXIT
        {STARTED}
        kvmscope vcpu record --no-guest-memory --vm late -o late.data -- \\
            until-named late.data late --count 3000
        {SPIN} late &
        {STARTED}
        kvmscope vcpu record --no-guest-memory --vm early -o early.data sleep 1""")
    for name, other in [("late", "early"), ("early", "late")]:
        report = as_json("vcpu", "report", "-i", lab / f"{name}.data")
        [row] = report["vcpus"]
        assert row["vm"] == name and row["guest_ns"] and row["exits"]
        assert f"{other} vCPU 0" in [theft["culprit"] for theft in report["steal"]]


def test_a_pid_namespace_is_refused(lab):
    for command in ("record", "live"):
        job = lab.run(f"unshare --pid --fork --mount-proc kvmscope vcpu {command} true", status=1)
        assert "host's pid namespace" in job.stderr
