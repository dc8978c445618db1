"""Recordings of the kernel's allocators, and the tables that perf makes of them."""
import re

from support.recording import CALLCHAIN, Recording, kallsyms

TEXT, MODULE = 0xffffffff81000000, 0xffffffffc0100000
FUNCTIONS = ["kfree", "__alloc_pages_noprof", "alloc_pages_mpol_noprof", "folio_alloc_noprof",
             "vma_alloc_folio_noprof", "do_fault", "pipe_write", "seq_open"]
CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512

# As the preprocessor leaves them: Linux 6.12 for the first two, and 5.10 for the others.
GFP_FORMAT = ('"gfp_flags=%s", (REC->gfp_flags) ? __print_flags(REC->gfp_flags, "|", '
              '{( unsigned long)(((( gfp_t)((((1UL))) << (10))) | (( gfp_t)0x48u)) & ~(( gfp_t)8)),'
              ' "GFP_KERNEL"}, {( unsigned long)(( gfp_t)((((1UL))) << (8))), "__GFP_ZERO"}, '
              '{(unsigned long)(( gfp_t)(1UL << (___GFP_IO_BIT))), "__GFP_UNEXPANDED"}, '
              '{(unsigned long)(( gfp_t)0x08u), "__GFP_MOVABLE"} ) : "none"')
SLAB_FIELDS = {"call_site": "Q", "ptr": "Q", "bytes_req": "Q", "bytes_alloc": "Q", "gfp_flags": "Q"}


def at(function, offset=0x10, text=TEXT):
    return text + 0x100 * (FUNCTIONS.index(function) + 1) + offset


def host_kallsyms(text=TEXT, functions=FUNCTIONS):
    return kallsyms(text, functions, modules=[
        (MODULE, "kvm_vcpu_ioctl", "kvm"), (MODULE + 0x200, "kvm_other", "kvm")])


class Allocations(Recording):
    """What `kmem record --slab --page` writes. Each event is a microsecond after the last."""

    def __init__(self, node_events=False, mapped=True, **options):
        super().__init__(**options)
        with_node = {**SLAB_FIELDS, "node": "i"}
        self.kmalloc = self.tracepoint("kmem:kmalloc", SLAB_FIELDS if node_events else with_node)
        self.on_node = self.tracepoint("kmem:kmalloc_node", with_node) if node_events else None
        self.kfree = self.tracepoint("kmem:kfree", {"call_site": "Q", "ptr": "Q"})
        self.page_alloc = self.tracepoint("kmem:mm_page_alloc", {
            "pfn": "Q", "order": "I", "gfp_flags": "I", "migratetype": "i"}, GFP_FORMAT, CALLCHAIN)
        self.page_free = self.tracepoint("kmem:mm_page_free", {"pfn": "Q", "order": "I"})
        self.now = 10**9
        if mapped:
            self.kernel(-1, TEXT, 0x100000)
            self.mmap(-1, MODULE, 0x1000, "[kvm]", mode=1)

    def fire(self, event, pid=10, **values):
        self.now += 1000
        self.sample(event, self.now, pid, **values)

    def alloc(self, site, ptr, requested, allocated, node=-1, **more):
        event = self.on_node if self.on_node and node >= 0 else self.kmalloc
        self.fire(event, call_site=site, ptr=ptr, bytes_req=requested, bytes_alloc=allocated,
                  **({"node": node} if "node" in event.fields else {}), **more)

    def free(self, ptr, **more):
        self.fire(self.kfree, ptr=ptr, ip=at("kfree"), **more)

    def pages(self, pfn, *callers, order=0, **more):
        leaf = at("__alloc_pages_noprof")
        self.fire(self.page_alloc, pfn=pfn % 2**64, order=order, ip=leaf, **more,
                  chain=[CONTEXT_KERNEL, leaf, *map(at, callers), CONTEXT_USER, 0x400000])

    def free_pages(self, pfn, order=0, **more):
        self.fire(self.page_free, pfn=pfn, order=order, **more)

    def numa(self, *cpu_lists):
        self.features[14] = self.pack("I", len(cpu_lists)) + b"".join(
            self.pack("IQQ", node, 0, 0) + self.string(cpus) for node, cpus in enumerate(cpu_lists))


def perf_callers(text):
    """perf's slab table, in its order: (call site, allocated, requested, hits, ping-pong)."""
    rows = re.findall(r"^ (\S+) *\| +(\d+)/\d+ +\| +(\d+)/\d+ +\| +(\d+) \| +(\d+) \|", text, re.M)
    return [(site, *map(int, numbers)) for site, *numbers in rows]


def our_callers(document):
    """The same of `kmem stat --caller --json`."""
    return [(f"{row['symbol']}+{row['offset']:x}" if row["symbol"] else row["call_site"],
             row["bytes_allocated"], row["bytes_requested"], row["hits"], row["pingpong"])
            for row in document["callers"] if row["allocator"] == "slab"]


def assert_same_table(ours, perfs):
    """perf counts a repeated free as ping-pong, so that column can only be higher."""
    assert ours and [row[:4] for row in ours] == [row[:4] for row in perfs]
    assert all(our[4] <= their[4] for our, their in zip(ours, perfs))
