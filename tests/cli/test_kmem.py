import json

import pytest

from support.kmem import (FUNCTIONS, MODULE, TEXT, Allocations, assert_same_table, at,
                          host_kallsyms, our_callers, perf_callers)
from support.recording import Recording
from support.tool import FIXTURES, SHARED, as_json, kvmscope, needs_shared, perf, write

A, B, IN_KVM = at("seq_open", 0x2c), at("pipe_write"), MODULE + 0x33


@pytest.fixture
def stat(tmp_path):
    def run(recording, *args, symbols=host_kallsyms(), tool=as_json, **options):
        given = ["--kallsyms", write(tmp_path / "kallsyms", symbols)] if symbols else []
        return tool("kmem", "-i", recording.save(tmp_path), "stat", *given, *args, **options)
    return run


def column(rows, *keys):
    return [row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys) for row in rows]


@pytest.fixture(params=[{}, {"node_events": True}, {"big_endian": True}], ids=str)
def slab(request):
    recording = Allocations(**request.param)
    recording.numa("0-1", "2-3")
    recording.alloc(A, 0x1000, 24, 32)
    recording.alloc(A, 0x2000, 24, 32, node=1, cpu=2)
    recording.alloc(B, 0x3000, 1000, 1024, node=1, cpu=1)
    recording.alloc(IN_KVM, 0x4000, 64, 64)
    recording.free(0x1000, cpu=3)
    recording.free(0x3000, cpu=1)
    recording.free(0x9000)
    recording.alloc(B, 0x1000, 30, 32)
    return recording


def test_slab_totals_and_tables(stat, slab):
    result = stat(slab, "--caller", "--alloc")
    assert {key: result["slab"][key] for key in (
        "allocations", "bytes_requested", "bytes_allocated", "bytes_freed",
        "cross_node_allocations")} == {
        "allocations": 5, "bytes_requested": 1142, "bytes_allocated": 1184, "bytes_freed": 1056,
        "cross_node_allocations": 1}
    assert our_callers(result) == [("seq_open+2c", 64, 48, 2, 1),
                                   ("pipe_write+10", 1056, 1030, 2, 0),
                                   ("kvm_vcpu_ioctl+33", 64, 64, 1, 0)]
    assert column(result["callers"], "module") == [None, None, "[kvm]"]
    assert column(result["allocs"], "address", "hits", "pingpong") == [
        ("0x2000", 1, 0), ("0x1000", 2, 1), ("0x3000", 1, 0), ("0x4000", 1, 0)]
    assert result["warnings"] == []


def test_live_slab(stat, slab):
    assert column(stat(slab, "--live")["callers"], "symbol", "hits", "bytes_allocated") == [
        ("kvm_vcpu_ioctl", 1, 64), ("pipe_write", 1, 32), ("seq_open", 1, 32)]


def test_each_of_many_live_objects_is_found_by_its_free(stat):
    recording, addresses = Allocations(), range(0x1000, 0x1000 + 9000 * 32, 32)
    for index, address in enumerate(addresses):
        recording.alloc(B if index % 3 else A, address, 32, 32)
    for address in [*addresses[1::3], *addresses[::6], *addresses[::6]]:
        recording.free(address)
    assert column(stat(recording, "--live")["callers"], "symbol", "hits") == [
        ("pipe_write", 3000), ("seq_open", 1500)]


def test_sort_and_lines_belong_to_the_table_named_last(stat, slab):
    result = stat(slab, "--caller", "-s", "bytes", "-l", "1", "--alloc", "-s", "ptr", "-l", "2")
    assert column(result["callers"], "symbol") == ["pipe_write"]
    assert column(result["allocs"], "address") == ["0x4000", "0x3000"]
    assert column(stat(slab, "-s", "pingpong", "-l", "1", "--caller")["callers"], "hits") == [2]


def test_options_stand_on_either_side_of_stat(tmp_path, slab):
    path = slab.save(tmp_path)
    before = kvmscope("kmem", "-i", path, "--caller", "--raw-ip", "-l", "2", "stat").stdout
    assert before == kvmscope("kmem", "stat", "-i", path, "--caller", "--raw-ip", "-l2").stdout
    assert f"{A:#x}" in before and "64/32" in before and "\n ... " in before


def test_time_and_pipe(slab):
    result = as_json("kmem", "stat", "-i", "-", "--time", "1.0000015,1.0000035",
                     stdin=slab.as_pipe())
    assert result["slab"]["bytes_allocated"] == 32 + 1024


def test_an_object_is_freed_once(stat):
    recording = Allocations()
    recording.alloc(A, 0x1000, 32, 32)
    recording.free(0x1000)
    recording.free(0x1000)
    slab = stat(recording)["slab"]
    assert (slab["bytes_freed"], slab["pingpong"]) == (32, 0)


def test_kfree_of_null_does_not_match_a_failure(stat):
    recording = Allocations()
    recording.alloc(A, 0, 32, 32)
    recording.free(0, cpu=1)
    result = stat(recording, "--live")
    assert (result["slab"]["failures"], result["slab"]["bytes_freed"]) == (1, 0)
    assert result["callers"] == []


def test_a_reused_address_is_live_once(stat):
    recording = Allocations()
    recording.alloc(A, 0x1000, 32, 32)
    recording.alloc(B, 0x1000, 32, 32)
    assert column(stat(recording, "--live")["callers"], "symbol") == ["pipe_write"]


def test_cross_node_needs_the_recorded_topology(stat):
    recording = Allocations()
    recording.alloc(A, 0x1000, 32, 32, node=1)
    result = stat(recording)
    assert result["slab"]["cross_node_allocations"] is None and "NUMA" in result["warnings"][0]


@pytest.fixture
def pages():
    recording = Allocations()
    recording.pages(1, "alloc_pages_mpol_noprof", "folio_alloc_noprof", "vma_alloc_folio_noprof",
                    "do_fault", "seq_open", migratetype=1, gfp_flags=0x448)
    recording.pages(2, "do_fault", migratetype=1, gfp_flags=0x448)
    recording.pages(8, "pipe_write", order=2, migratetype=2, gfp_flags=0x80540)
    recording.pages(8192, "seq_open", order=13)
    recording.pages(-1, "seq_open", order=3)
    recording.free_pages(1)
    recording.free_pages(77, order=1)
    return recording


def test_page_call_sites_skip_wrappers(stat, pages):
    assert column(stat(pages, "--page", "--caller")["callers"], "symbol", "hits", "order",
                  "migrate_type", "gfp_flags") == [
        ("seq_open", 1, 13, "Unmovable", "none"),
        ("pipe_write", 1, 2, "Reclaimable", "GFP_KERNEL|__GFP_ZERO|0x80000"),
        ("do_fault", 2, 0, "Movable", "GFP_KERNEL|__GFP_MOVABLE")]


def test_page_totals_keep_failures_apart(stat, pages):
    page = stat(pages, "--page")["page"]
    assert column([page], "allocations", "frees", "failures", "matched", "alloc_only",
                  "free_only") == [(5, 2, 1, 1, 3, 1)]
    assert (page["bytes_allocated"], page["bytes_freed"]) == (4096 * (14 + 8192), 4096 * 3)
    assert [(row["order"], name, count) for row in page["orders"] for name, count in row.items()
            if name != "order" and count] == [
        (0, "movable", 2), (2, "reclaimable", 1), (13, "unmovable", 1)]


def test_live_pages(stat, pages):
    assert column(stat(pages, "--page", "--live", "--alloc", "-s", "page")["allocs"],
                  "address", "symbol") == [
        ("0x2000", "seq_open"), ("0x8", "pipe_write"), ("0x2", "do_fault")]


def test_both_allocators(stat, pages):
    pages.alloc(A, 0x1000, 32, 32)
    result = stat(pages, "--caller", "--slab", "--page", "-s", "hit", "-l", "1")
    assert column(result["callers"], "allocator", "symbol") == [
        ("slab", "seq_open"), ("page", "do_fault")]


@pytest.mark.parametrize("mapped", [True, False])
def test_symbols_of_another_boot(stat, mapped):
    recording = Allocations(mapped=mapped)
    recording.alloc(A, 0x1000, 32, 32)
    recording.alloc(IN_KVM, 0x2000, 16, 16)
    recording.free(0x1000)
    assert column(stat(recording, "--caller")["callers"], "symbol", "offset") == [
        ("seq_open", 0x2c), ("kvm_vcpu_ioctl", 0x33)]
    # A module does not move with its kernel, so only its own mapping can place it.
    moved = stat(recording, "--caller", symbols=host_kallsyms(TEXT + 0x2400000))
    assert column(moved["callers"], "symbol", "offset") == [
        ("seq_open", 0x2c), ("kvm_vcpu_ioctl", 0x33) if mapped else (None, None)]


@pytest.mark.parametrize("symbols", [None, host_kallsyms(functions=[*FUNCTIONS[1:], "kfree", "x"])])
def test_another_kernel_gives_no_names(stat, symbols):
    recording = Allocations(mapped=False)
    recording.alloc(A, 0x1000, 32, 32)
    recording.free(0x1000)
    result = stat(recording, "--caller", symbols=symbols)
    assert column(result["callers"], "call_site", "symbol") == [(hex(A), None)]
    assert "kallsyms" in result["warnings"][0]


def test_another_build_of_the_same_size_gives_no_names(stat, slab):
    other = host_kallsyms(TEXT + 0x2400000, [*FUNCTIONS[1:], "kfree"])
    result = stat(slab, "--caller", symbols=other)
    assert set(column(result["callers"], "symbol")) == {None}
    assert "does not fit" in result["warnings"][-1]


def test_pages_without_names_are_not_all_the_allocators(stat, pages):
    assert column(stat(pages, "--page", "--caller", symbols=None)["callers"], "call_site")[:2] == [
        hex(at("seq_open")), hex(at("pipe_write"))]


@pytest.fixture
def vms():
    recording = Allocations()
    for pid, tid, name in [(10, 10, "bash"), (20, 20, "qemu"), (20, 21, "CPU 0/KVM"),
                           (30, 30, "vmm"), (40, 40, "vhost-20")]:
        recording.comm(pid, tid, name)
    recording.alloc(A, 0x1000, 1, 1)
    recording.alloc(A, 0x2000, 2, 2, pid=20)
    recording.alloc(A, 0x3000, 4, 4, pid=20, tid=21)
    recording.alloc(B, 0x4000, 8, 8, pid=40)
    recording.alloc(A, 0x5000, 16, 16, pid=30)
    recording.alloc(IN_KVM, 0x6000, 32, 32, pid=30)
    recording.free(0x5000)
    return recording


def test_by_vm(stat, vms):
    result = stat(vms, "--by", "vm", "--caller", "-s", "bytes")
    assert column(result["vms"], "vm", "vm_pid", "bytes_allocated", "bytes_live") == [
        ("vmm:30", 30, 48, 32), ("qemu:20", 20, 14, 14), (None, None, 1, 1)]
    assert column(result["callers"], "vm_pid", "bytes_allocated") == [
        (30, 32), (30, 16), (20, 8), (20, 6), (None, 1)]


def test_one_vm(stat, vms):
    slab = stat(vms, "--vm", "vmm:30")["slab"]
    assert (slab["bytes_allocated"], slab["bytes_freed"]) == (48, 16)
    assert stat(vms, "--vm", "20")["slab"]["bytes_allocated"] == 14
    assert "qemu:20 vmm:30" in stat(vms, "--vm", "nobody")["warnings"][0]


def test_an_interrupt_is_not_the_vms(stat, vms):
    vms.alloc(A, 0x7000, 64, 64, pid=30)
    record = bytearray(vms.records[-1])
    record[62] = 0x10  # common_flags
    vms.records[-1] = bytes(record)
    assert column(stat(vms, "--by", "vm")["vms"], "vm_pid", "bytes_allocated")[0] == (None, 65)


@pytest.mark.parametrize("args, status, cause", [
    (["--page"], 1, "kmem record --page"), ([], 1, "kmem record --slab"),
    (["-s", "size"], 2, "no sort key 'size'"), (["--by", "cpu"], 2, "--by takes vm"),
    (["-l", "many"], 2, "number of rows")])
def test_one_clear_message(stat, args, status, cause):
    recording = Recording()
    recording.event()
    assert cause in stat(recording, *args, tool=kvmscope, status=status).stderr


def test_format_1_needs_no_other_file():
    """The numbers are those of `perf kmem stat`, run on the 6.12 host that made the recording."""
    result = as_json("kmem", "stat", "-i", FIXTURES / "format-1-kmem.data", "--slab", "--page",
                     "--caller", "--by", "vm")
    assert column([result["slab"]], "allocations", "bytes_requested", "bytes_allocated",
                  "bytes_freed") == [(1861, 1566613, 1597136, 1508456)]
    assert column([result["page"]], "allocations", "frees", "matched") == [(527, 195, 152)]
    assert ("kvm_dev_ioctl+93e", 1440, 1080, 45, 45) in our_callers(result)
    assert ("little", "page", "__kvm_mmu_topup_memory_cache", "[kvm]", 40) in column(
        result["callers"], "vm", "allocator", "symbol", "module", "hits")
    assert all(column(result["callers"], "symbol")) and result["warnings"] == []


@needs_shared
def test_real_slab_recording():
    path = SHARED / "svm-6.12/kmem-slab.data"
    expected = json.loads(path.with_name("expected.json").read_text())[path.name]["slab"]
    result = as_json("kmem", "stat", "-i", path, "--caller", "--raw-ip")
    assert {key: result["slab"][key] for key in expected} == expected
    assert_same_table(our_callers(result),
                      perf_callers(perf("kmem", "-f", "-i", path, "--caller", "--raw-ip", "stat")))


@needs_shared
def test_real_page_recording():
    folder = SHARED / "svm-6.12"
    result = as_json("kmem", "stat", "-i", folder / "kmem-page.data", "--caller",
                     "--kallsyms", folder / "host.kallsyms")
    assert column([result["page"]], "allocations", "frees", "matched") == [(991, 938, 870)]
    assert column(result["callers"], "symbol", "migrate_type", "gfp_flags")[0] == (
        "shmem_alloc_folio", "Movable", "GFP_HIGHUSER_MOVABLE|__GFP_COMP")
