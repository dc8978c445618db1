import json
from collections import Counter


def samples_by_mode(result):
    found = Counter()
    for row in result["events"][0]["rows"]:
        found[row["vm_pid"], row["vcpu"], row["mode"]] += row["samples"]
    return found


def settled(found):
    """An interval that ends before its process has made a VM cannot give the host's samples one."""
    sums = Counter()
    for (vm_pid, vcpu, mode), samples in found.items():
        sums[(vm_pid, vcpu, mode) if mode.startswith("guest") else mode] += samples
    return sums


def test_the_intervals_of_a_guest_and_its_host_add_up_to_the_totals(lab):
    lines = lab.run("""
        kvmscope --host top --json -d 0.5 -F 500 --sort vm,vcpu,mode -- \\
            tinyvm --exit cpuid --count 20000 --vcpus 2""").stdout.splitlines()
    *intervals, totals = map(json.loads, lines)
    assert totals["final"] and not any(interval["final"] for interval in intervals)
    found = samples_by_mode(totals)
    assert settled(found) == settled(sum(map(samples_by_mode, intervals), Counter()))
    (pid,) = {vm_pid for vm_pid, _, _ in found if vm_pid}
    for vcpu in (0, 1):
        assert found[pid, vcpu, "guest-kernel"] + found[pid, vcpu, "guest-user"] > 0
        assert found[pid, vcpu, "host-kernel"] > 0


def test_a_host_without_vms_says_so(lab):
    assert "no VM is running" in lab.run("kvmscope top -d 0.2 --iterations 1").stdout
