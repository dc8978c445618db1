"""On VMX, BPF takes an entry's address from KVM's copy of RIP, where perf_event asks the VMCS."""
import re

from support.intel import ON_INTEL
from support.tool import perf

pytestmark = ON_INTEL


def test_entries_have_the_same_fields_from_bpf_and_from_perf_event(lab):
    """A spinning guest exits only for interrupts, whose handling has no use for RIP."""
    lab.run("""
        echo 'tinyvm --count 200; timeout 0.5 tinyvm --exit none --count 0 || true' >vms
        record='kvmscope stat record -v --no-guest-memory --event vmexit'
        $record --no-bpf -o perf_event -- sh -c "$record -o bpf -- sh vms 2>log" """,
            timeout_s=600)
    said = (lab / "log").read_text()
    assert "events come from BPF" in said and "entries are copied" not in said
    ours, theirs = (
        re.findall(r"kvm_entry: +(.*)", perf("script", "-f", "-i", lab / name, "-F", "event,trace"))
        for name in ("bpf", "perf_event"))
    assert len(ours) > 200 and ours == theirs
