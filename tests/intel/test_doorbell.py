"""VMX hands a virtio doorbell straight to an ioeventfd, and only kvm_fast_mmio tells of it."""
import re

import pytest

from support.intel import ON_INTEL
from support.lab import Lab
from support.live import SOURCES, counts_by, intervals, totals
from support.tool import as_json, exits, perf

pytestmark = ON_INTEL

# The device is the guest's share, which the job itself also rings a few times.
RINGS = 8000
DOORBELL_OFFSET = 0x3000  # in BAR 4

# Given pairs of a name and a live command, this runs each inside the one before.
WATCH = f"""
    (($#)) || exec kvmscope vcpu record --vm seen --no-guest-memory -m 8M -o /tmp/rung.data \\
        guest-run seen /doorbell {RINGS}
    exec kvmscope $2 --vm seen --json -d 0.25 -- bash watch "${{@:3}}" >$1.json"""


@pytest.fixture(scope="module")
def rung(host, guest):
    """A folder with what each source saw of the same rings, and the doorbell's address."""
    lab = Lab(host)
    (lab / "watch").write_text(WATCH)
    bars = lab.run(f"""
        cp /build/lab/doorbell /run/guests/seen/share
        guest-run seen 'cp /share/doorbell /; cat /sys/bus/virtio/devices/virtio0/../resource'
        # The vCPU shares the only CPU with all that watch it, and steal would hide its exits.
        vcpu=$(cat /sys/kernel/debug/kvm/{guest}-*/vcpu0/pid)
        renice -n -10 $vcpu >&2
        trap 'renice -n 0 $vcpu >&2' EXIT
        live='stat live --event mmio'
        bash watch bpf "$live" perf_event "$live --no-bpf -m 8M" \\
            vcpu-bpf 'vcpu live' vcpu-perf_event 'vcpu live --no-bpf'
        mv /tmp/rung.data .""", timeout_s=400).stdout
    return lab, hex(int(bars.splitlines()[4].split()[0], 16) + DOORBELL_OFFSET)


@pytest.fixture(scope="module")
def rings(rung):
    """The times at which perf finds the doorbell in the recording."""
    lab, doorbell = rung
    script = perf("script", "-f", "-F", "time,event,trace", "-i", lab / "rung.data")
    assert not re.search(f"kvm_mmio: .*gpa {doorbell}", script)
    times = re.findall(rf"([\d.]+): +kvm:kvm_fast_mmio: .*gpa {doorbell}", script)
    assert RINGS <= len(times) < RINGS + 200
    return times


def test_stat_report_counts_each_ring(rung, rings):
    lab, doorbell = rung
    assert exits(lab / "rung.data", "--event", "mmio")[f"{doorbell}:W"]["count"] == len(rings)


@pytest.mark.parametrize("source", SOURCES)
def test_stat_live_counts_each_ring(rung, rings, source):
    lab, doorbell = rung
    assert counts_by(totals(lab, source, source), "name")[f"{doorbell}:W"] == len(rings)


def test_vcpu_report_names_the_doorbell(rung, rings):
    lab, doorbell = rung
    report = as_json("vcpu", "report", "-i", lab / "rung.data",
                     "--time", f"{rings[200]},{rings[-200]}")
    assert doorbell in " ".join(report["findings"])


@pytest.mark.parametrize("source", SOURCES)
def test_vcpu_live_names_the_doorbell(rung, source):
    lab, doorbell = rung
    steps = intervals(lab, f"vcpu-{source}")[:-1]
    busiest = max(steps, key=lambda step: sum(row["exits"] for row in step["vcpus"]))
    assert busiest["source"] == source and doorbell in " ".join(busiest["findings"])
