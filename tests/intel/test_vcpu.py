"""The vCPU budget under VMX, against the scheduler's own count of each thread's time."""
import json

import pytest

from support.intel import ON_INTEL
from support.lab import Lab
from support.scheduling import shares
from support.tool import as_json

pytestmark = ON_INTEL

# Each VM is stopped before and after, so that all three sources and the kernel see the same work.
WORK = """
delays() { for pid in $vms; do grep -H '' /proc/$pid/task/*/schedstat; done; }
delays >before
kill -CONT $vms
sleep 1.5
kill -STOP $vms
sleep 0.1
delays >after
"""


@pytest.fixture(scope="module")
def watched(host):
    """One VM spins, and another asks its VMM for a port, on the host's only CPU."""
    lab = Lab(host)
    (lab / "work").write_text(WORK)
    lab.run("""
        trap 'kill -KILL $vms; wait' EXIT
        for vm in spinner:none porter:out; do
            tinyvm --name ${vm%:*} --exit ${vm#*:} --count 0 --thread-names &
            export vms+=" $!"
            until grep -qsv '^0$' /sys/kernel/debug/kvm/$!-*/vcpu0/pid; do kill -0 $!; done
            kill -STOP $!
        done
        live='kvmscope vcpu live --json -d 100'
        $live -- sh -c "$live --no-bpf -- kvmscope vcpu record --no-guest-memory -o vcpu.data \\
            bash -e work >perf_event.json" >bpf.json""")
    return lab


@pytest.fixture(params=["recording", "bpf", "perf_event"])
def report(request, watched):
    if request.param == "recording":
        return as_json("vcpu", "report", "-i", watched / "vcpu.data")
    totals = json.loads((watched / f"{request.param}.json").read_text().splitlines()[-1])
    assert totals["final"] and totals["source"] == request.param
    return totals


def vcpu_of(report, vm):
    row, = (row for row in report["vcpus"] if row["vm"] == vm)
    return row


def schedstat(path, tid):
    """A thread's nanoseconds on a CPU, and waiting for one."""
    line, = (line for line in path.read_text().splitlines() if f"/task/{tid}/" in line)
    return [int(field) for field in line.split(":")[1].split()[:2]]


@pytest.mark.parametrize("vm", ["spinner", "porter"])
def test_time_on_a_cpu_and_steal_are_the_scheduler_s(watched, report, vm):
    row = vcpu_of(report, vm)
    ran_ns, waited_ns = (after - before for before, after in zip(
        schedstat(watched / "before", row["tid"]), schedstat(watched / "after", row["tid"])))
    assert row["guest_ns"] + row["kvm_ns"] + row["vmm_ns"] == pytest.approx(ran_ns, rel=0.03)
    assert row["steal_ns"] == pytest.approx(waited_ns, rel=0.03)
    assert shares(row)["unknown"] < 0.01 and report["lost_events"] == 0


def test_each_vm_s_time_goes_where_its_code_sends_it(report):
    spinner, porter = vcpu_of(report, "spinner"), vcpu_of(report, "porter")
    assert spinner["guest_ns"] > 5 * (spinner["kvm_ns"] + spinner["vmm_ns"])
    assert porter["vmm_ns"] > 0.1 * porter["kvm_ns"] and porter["kvm_ns"] > porter["guest_ns"]
    culprits = [row["culprit"] for row in report["steal"] if row["victim_tid"] == spinner["tid"]]
    assert "porter vCPU 0" in culprits
