"""`doctor`, and its reasons where a recording is empty."""
import json

import pytest

RUN_A_VM = """
    tinyvm --count 0 --exit none &
    trap 'kill $!; wait' EXIT
    until grep -qsv '^0$' /sys/kernel/debug/kvm/$!-*/vcpu0/pid; do sleep 0.2; done
"""


def checks(lab, script, status):
    document = json.loads(lab.run(script, status=status).stdout)
    assert document["usable"] == (status == 0)
    for check in document["checks"]:
        assert (check["fix"] is None) == (check["status"] in ("ok", "skipped")), check
    return {check["check"]: check for check in document["checks"]}


def test_a_sound_host_passes(lab):
    found = checks(lab, RUN_A_VM + "kvmscope doctor --json", 0)
    assert {name for name, check in found.items() if check["status"] != "ok"} <= {"pmu"}


@pytest.mark.parametrize("harm, check, verdict, fix", [
    ("exec setpriv --reuid 65534 kvmscope doctor --json", "permissions", "failed", "run as root"),
    ("mount -t tmpfs none /sys/kernel/tracing/events", "tracefs", "failed", "modprobe"),
    ("mount -t tmpfs none /sys/kernel/btf", "btf", "warning", "CONFIG_DEBUG_INFO_BTF"),
    ("echo 0 t _text >k; mount --bind k /proc/kallsyms", "kernel-addresses", "warning", "root"),
    ("mount -t tmpfs none /sys/kernel/security; echo [confidentiality] "
     ">/sys/kernel/security/lockdown", "lockdown", "failed", "lockdown=integrity"),
])
def test_each_fault_comes_with_its_fix(lab, harm, check, verdict, fix):
    found = checks(lab, f"unshare -m sh -ec '{harm}; kvmscope doctor --json'",
                   int(verdict == "failed"))
    assert found[check]["status"] == verdict and fix in found[check]["fix"]


def test_pvm_is_not_taken_to_lack_exits(lab):
    harm = "mount -t tmpfs none /sys/module; mkdir /sys/module/kvm_pvm"
    found = checks(lab, f"unshare -m sh -ec '{harm}; kvmscope doctor --json'", 0)
    assert found["kvm"]["status"] == "ok" and "in some kernels" in str(found["kvm"])


def test_an_empty_recording_says_why(lab):
    idle, unseen = lab.run("""
        tinyvm --gate /never & idle=$!
        until kvmscope list -p $idle &>/dev/null; do sleep 0.2; done
        kvmscope stat record -p $idle -o idle.data true 2>&1
        kill $idle
        echo ---""" + RUN_A_VM + "kvmscope record -a -e cpu-clock:u sleep 0.2 2>&1"
                           ).stdout.split("---")
    assert "no exit was seen: the vCPUs were idle" in idle
    assert "no sample fell in a guest: cpu-clock:u leaves out" in unseen
