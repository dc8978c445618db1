"""Exits have the names that the recording's own print format gives them, under any back end."""
import json

import pytest

from support.exits import counts
from support.recording import X86Exits
from support.tool import exits, kvmscope

LISTS = {1: 'REC->exit_reason & 0xffff, { 14, "INVLPG" }',
         2: 'REC->exit_reason, { 14, "read_cr14" }',
         3: 'REC->exit_reason, { 14, "PF excp" }, { (2UL << 16), "HYPERCALL" }'}


def recording(folder, order, isa, reasons, **options):
    first, second, last = (f"__print_symbolic({LISTS[each]})" for each in order)
    rec = X86Exits(**options)
    rec.exit.print_format = (f'"rip 0x%lx reason %s", REC->guest_rip, (REC->isa == {order[0]}) ? '
                             f"{first} : ((REC->isa == {order[1]}) ? {second} : {last})")
    rec.exits(10, 11, 0, [(reason, 500) for reason in reasons], isa=isa)
    return rec.save(folder)


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1)])
@pytest.mark.parametrize("isa, name", [(1, "INVLPG"), (2, "read_cr14"), (3, "PF excp")])
def test_each_isa_has_its_own_list(tmp_path, order, isa, name):
    assert counts(exits(recording(tmp_path, order, isa, [14]))) == {name: 1}


@pytest.mark.parametrize("isa, big_endian", [(3, False), (3, True), (9, False)])
def test_an_isa_that_we_do_not_know(tmp_path, isa, big_endian):
    path = recording(tmp_path, (1, 2, 3), isa, [14, 14, 0x20000, 0x72], big_endian=big_endian)
    assert counts(exits(path)) == {"PF excp": 2, "HYPERCALL": 1, "UNKNOWN(0x72)": 1}
    trace = json.loads(kvmscope("export", "--format", "trace", "-i", path).stdout)
    assert "HYPERCALL" in [event["name"] for event in trace["traceEvents"]]
