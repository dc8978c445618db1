import json

import pytest

from support.kmem import assert_same_table, our_callers, perf_callers
from support.lab import Lab
from support.tool import as_json


@pytest.fixture(scope="module")
def recorded(host):
    """A tiny VM's whole life, as kvmscope and as perf record it. A name needs a live VMM."""
    lab = Lab(host)
    lab.run("""
        cd $(mktemp -d)
        kvmscope kmem --slab --page record -- tinyvm --name little --count 10 --linger 1
        perf kmem record -o by-perf.data -N --no-bpf-event tinyvm --count 10
        for file in perf.data by-perf.data; do
            perf kmem -i $file --caller stat >$file.txt
            kvmscope kmem stat -i $file --caller --json >$file.json
        done
        cp * $OLDPWD""")
    return lab


@pytest.mark.parametrize("name", ["perf.data", "by-perf.data"])
def test_the_call_sites_are_perfs(recorded, name):
    ours = our_callers(json.loads((recorded / f"{name}.json").read_text()))
    assert_same_table(ours, perf_callers((recorded / f"{name}.txt").read_text()))


def test_a_recording_carries_its_names(recorded):
    elsewhere = as_json("kmem", "stat", "-i", recorded / "perf.data", "--caller")
    assert elsewhere["callers"] == json.loads((recorded / "perf.data.json").read_text())["callers"]
    assert all(row["symbol"] for row in elsewhere["callers"])
    assert elsewhere["slab"]["cross_node_allocations"] == 0


def test_a_vms_creation_is_charged_to_it(recorded):
    result = as_json("kmem", "stat", "-i", recorded / "perf.data", "--slab", "--page", "--caller",
                     "--by", "vm", "--vm", "little")
    assert {(row["vm"], row["allocator"]) for row in result["vms"]} == {
        ("little", "slab"), ("little", "page")}
    in_kvm = {row["allocator"] for row in result["callers"] if row["module"] == "[kvm]"}
    assert in_kvm == {"slab", "page"}
    pages = [row for row in result["callers"] if row["allocator"] == "page"]
    assert not any("alloc_pages" in row["symbol"][:14] or "0x" in row["gfp_flags"] for row in pages)
