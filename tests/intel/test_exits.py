"""VMX's exits are counted exactly: recorded, live, and live without BPF. CI runs this module."""
import pytest

from support.intel import ON_INTEL
from support.lab import Lab, perf_exits
from support.live import SOURCES, counts_by, totals
from support.tool import exits, perf

pytestmark = ON_INTEL

MADE = {"cpuid": 432, "out": 150, "in": 120, "msr": 70, "mmio-write": 40, "mmio-read": 30}
# A VM's first access to a device is an EPT violation, after which KVM marks the page.
EXITS = {"CPUID": 432, "IO_INSTRUCTION": 270, "MSR_READ": 70, "EPT_MISCONFIG": 68}
CAUSES = {"ioport": {"0x80:POUT": 150, "0x71:PIN": 120}, "msr": {"0x1b:R": 70},
          "mmio": {"0x100000:W": 40, "0x100000:R": 30}, "cpuid": {"0x0": 432}}


@pytest.fixture(scope="module")
def watched(host):
    """A folder with what the recorder and both live sources saw of the same VMs."""
    lab = Lab(host)
    (lab / "vms").write_text("".join(f"tinyvm --exit {kind} --count {count}\n"
                                     for kind, count in MADE.items()))
    lab.run("""
        live='kvmscope stat live --json --by cause'
        $live -- sh -c "$live --no-bpf -- kvmscope stat record -o exits.data sh -e vms \\
            >perf_event.json" >bpf.json""", timeout_s=600)
    return lab


def test_recorded_exits_and_perf_agrees(watched):
    counts = {name: row["count"] for name, row in exits(watched / "exits.data").items()}
    assert {name: counts[name] for name in EXITS} == EXITS
    assert perf_exits(perf("kvm", "-i", watched / "exits.data", "stat", "report")) == counts


@pytest.mark.parametrize("kind", CAUSES)
def test_recorded_causes(watched, kind):
    rows = exits(watched / "exits.data", "--event", kind)
    assert {name: row["count"] for name, row in rows.items()} == CAUSES[kind]


@pytest.mark.parametrize("source", SOURCES)
def test_live_exits_and_their_causes(watched, source):
    result = totals(watched, source, source)
    assert {name: sum(counts_by(result, "cause", name=name).values()) for name in EXITS} == EXITS
    for name, count in (cause for causes in CAUSES.values() for cause in causes.items()):
        assert sum(row["count"] for row in result["rows"]
                   if str(row["cause"]).split()[0] == name) == count
    assert result["lost_events"] == 0
