"""`stat live` on a real arm64 KVM host."""
import pytest

from support.live import SOURCES, WATCHING, counts_by, totals


@pytest.mark.parametrize("source", SOURCES)
def test_every_exit_is_counted_for_its_vcpu(lab, source):
    """BPF knows a thread's vCPU without its name. A name has to be read while the thread runs."""
    lab.run(f"""{WATCHING}
        watch vmexit --by vcpu,cause {SOURCES[source]}
        watch mmio --event mmio {SOURCES[source]}
        watch sysreg --event sysreg --by guest-sym {SOURCES[source]}
        watch fault --event fault --range 64K {SOURCES[source]}
        ready
        for kind in hvc sysreg mmio-write mmio-read; do
            tinyvm --exit $kind --count 150 --vcpus 2
        done
        tinyvm --exit fault --count 16
        finish""")
    result = totals(lab, "vmexit", source)
    calls = [(row["vcpu"], row["count"]) for row in result["rows"] if row["name"] == "HVC64"]
    assert sum(count for _, count in calls) == 300 and result["lost_events"] == 0
    if source == "bpf":
        assert sorted(calls) == [(0, 150), (1, 150)]
    assert sum(row["count"] for row in result["rows"]
               if "ID_AA64PFR0_EL1" in (row["cause"] or "")) == 300
    assert counts_by(totals(lab, "mmio", source), "name") == {"0x100000:W": 300, "0x100000:R": 300}
    assert counts_by(totals(lab, "sysreg", source), "meaning", "guest_ip") == {
        ("ID_AA64PFR0_EL1", "0x1000"): 300}
    assert counts_by(totals(lab, "fault", source), "name")["0x10000-0x1ffff"] >= 16
