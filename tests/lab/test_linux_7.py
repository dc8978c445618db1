"""Linux 7 gets BPF programs of its own, and has another verifier. Each object runs on it."""
import json

import pytest

from support.guests import GENERATOR, is_true_for_urandom, share, stacks_of
from support.live import counts_by, totals
from support.tool import as_json, exits

pytestmark = [pytest.mark.slow, pytest.mark.host(kernel="7", guests=["6.12"])]


def test_exits_and_vcpu_time_come_from_bpf(lab):
    release = lab.run("""
        kvmscope stat live --json -- sh -c '
            kvmscope vcpu live --json -- tinyvm --exit out --count 700 >vcpu.json' >exits.json
        uname -r""").stdout
    assert release.startswith("7.")
    assert counts_by(totals(lab, "exits", "bpf"), "name")["io"] == 700
    budget = json.loads((lab / "vcpu.json").read_text().splitlines()[-1])
    vcpu, = budget["vcpus"]
    assert budget["source"] == "bpf" and vcpu["exits"] > 700
    assert vcpu["guest_ns"] and vcpu["kvm_ns"] and vcpu["vmm_ns"]


def test_recorded_events_come_from_bpf(lab):
    notes = lab.run("kvmscope vcpu record -v -o x.data -- tinyvm --exit out --count 700").stderr
    assert "events come from BPF" in notes and "come from perf_event" not in notes
    assert exits(lab / "x.data")["io"]["count"] == 700
    vcpu, = as_json("vcpu", "report", "-i", lab / "x.data")["vcpus"]
    assert vcpu["guest_ns"] and vcpu["kvm_ns"] and vcpu["vmm_ns"]


def test_a_guest_s_tasks_and_stacks_come_from_bpf(lab):
    lab.run("""
        start-guest seen
        wait-guest seen
        guest-run seen 'guestload urandom & until pidof urandom; do sleep 0.1; done'
        kvmscope record --vm seen -g -F 997 sleep 4""", timeout_s=600)
    stacks = [(stack, count) for stack, count in stacks_of(lab / "perf.data.guest")
              if GENERATOR.search(stack[-1])]
    assert share(stacks, is_true_for_urandom) >= 0.95, stacks
