"""The patterns with which test suites check `perf kmem stat` match its text and ours."""
import re

import pytest

from support.kmem import Allocations, at
from support.stat_patterns import assert_lines
from support.tool import FIXTURES, kvmscope, perf

RECORDING = FIXTURES / "format-1-kmem.data"
RULE = "-{105}"
SLAB_SUMMARY = [
    r"SUMMARY \(SLAB allocator\)", "={24}", "Total bytes requested: 1566613",
    "Total bytes allocated: 1597136", r"Total bytes freed:     \d+",
    r"Net total bytes allocated: \d+", "Total bytes wasted on internal fragmentation: 30523",
    r"Internal fragmentation: 1\.911108%", "Cross CPU allocations: 0/1861"]
PAGE_SUMMARY = [
    r"SUMMARY \(page allocator\)", "={24}",
    *(rf"Total {what} +: +{count} +\[ +\d+ KB \]" for what, count in [
        ("allocation requests", 527), ("free requests", 195), (r"alloc\+freed requests", 152),
        ("alloc-only requests", 375), ("free-only requests", 43), ("allocation failures", 0)]),
    "Order +Unmovable +Reclaimable +Movable +Reserved +CMA/Isolated", "-{5}(  -{12}){5}",
    *(rf" +{order}( +(\d+|\.)){{5}}" for order in range(11))]


@pytest.fixture(params=["perf", "kvmscope"])
def stat(request):
    def run(*options):
        words = ("kmem", "-f", "-i", RECORDING, *options, "stat")
        if request.param == "kvmscope":
            # Our additions follow perf's last line.
            return re.sub(r"Failed allocations: [\s\S]*", "", kvmscope(*words).stdout)
        # perf's complaints about this machine's symbols come first.
        return re.search(r"(?m)^(-{105}|#|\n-{105}|\nSUMMARY)[\s\S]*", perf(*words))[0]
    return run


def test_the_slab_summary(stat):
    assert_lines(stat(), SLAB_SUMMARY)


@pytest.mark.parametrize("option, title", [("--caller", "Callsite"), ("--alloc", "Alloc Ptr")])
def test_a_slab_table(stat, option, title):
    assert_lines(stat(option, "--raw-ip", "-l", "2"), [
        RULE, rf" {title} +\| Total_alloc/Per \| Total_req/Per +\| Hit +\| Ping-pong \| Frag", RULE,
        *2 * [r" 0x[0-9a-f]{16} +\|( +\d+/\d+ +\|){2} +\d+ \| +\d+ \| +\d+\.\d{3}%"],
        r"( \.\.\. +\|){5} \.\.\. *", RULE, *SLAB_SUMMARY])


def test_the_page_summary_is_found_by_counting_lines(stat):
    lines = stat("--page").splitlines()
    assert_lines("\n".join(lines), PAGE_SUMMARY)
    assert lines[10].startswith("Total allocation failures") and lines[-13].startswith("Order")


@pytest.mark.parametrize("option, first, number", [("--caller", "", ""),
                                                   ("--alloc", r" PFN +\|", r" +\d+ \|")])
def test_a_page_table(stat, option, first, number):
    text = stat("--page", option, "-l", "1")
    assert_lines(text, [
        "#", "# GFP flags", "# -{9}", *14 * [r"# [0-9a-f]{8}: +\S+: GFP_\S+"], RULE,
        first + r" Total alloc \(KB\) \| Hits +\| Order \| Mig.type \| GFP flags +\| Callsite",
        RULE,
        number + r" +2048 \| +1 \| +9 \| +[A-Z]+ \| \S+ +\| \w+", r"( \.\.\. +\|)+ \.\.\.", RULE,
        *PAGE_SUMMARY])


def test_the_rows_by_address_are_perfs_to_the_letter():
    """Only ping-pong may differ, since perf counts a repeated free again."""
    words = ("kmem", "-f", "-i", RECORDING, "--caller", "--raw-ip", "stat")
    ours, perfs = (re.findall(r"(?m)^( 0x.*\|) +\d+ (\|.*)", text)
                   for text in (kvmscope(*words).stdout, perf(*words)))
    assert len(ours) > 50 and ours == perfs


def test_a_movable_page_stands_under_movable(tmp_path):
    recording = Allocations()
    recording.pages(1, "do_fault", migratetype=1, gfp_flags=0x448)
    text = kvmscope("kmem", "stat", "--page", "--caller", "-i", recording.save(tmp_path)).stdout
    assert re.search(rf"\|  MOVABLE \| KERNEL\|MOVABLE \| {at('do_fault'):x}\n", text)
    assert re.search(r"\n +0 +\. +\. +1 +\. +\.\n", text)


def test_a_call_site_in_a_module_is_one_word():
    text = kvmscope("kmem", "stat", "--caller", "-i", RECORDING).stdout
    assert re.search(r"\n kvm_dev_ioctl\+93e +\| +1440/32 ", text)
