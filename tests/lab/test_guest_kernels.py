"""Symbols, tasks and stacks from each kind of guest's RAM, with no file given."""
import collections
import gzip
import re

import pytest

from kvmlab import kernels
from kvmlab.platforms import PLATFORMS
from support.guests import (GENERATOR, WITHOUT_BPF, is_true_for_urandom, share, share_named_as,
                            stacks_of)
from support.lab import ARCH, GUEST_KERNELS, Lab
from support.stock import StockGuest, assert_named, assert_whole_and_true, in_user_code
from support.tool import kvmscope, samples_by, write

ISOLATED = "--append 'mitigations=auto pti=on'"
HUGE_PAGES = "-machine memory-backend=ram -object memory-backend-memfd,id=ram,size=256M,hugetlb=on"
SPARSE_IDS = ("-smp 1,maxcpus=101,sockets=101 "
              "-device host-x86_64-cpu,la57=off,socket-id=100,core-id=0,thread-id=0")

# Each kernel also stands for a kind of machine. The flags show isolation and 5 levels of paging.
Guest = collections.namedtuple("Guest", "options flags vcpus", defaults=(set(), (0, 1)))
GUESTS = {
    "x86_64": {
        "5.10": Guest(f"{ISOLATED} -- {SPARSE_IDS}", {"pti"}, (0, 100)),
        "6.1": Guest(f"-- {HUGE_PAGES}"),
        "6.12": Guest(f"{ISOLATED} --cpu host", {"pti", "la57"}),
        "7": Guest("--cpu host --memory 512 -- -machine max-ram-below-4g=256M", {"la57"}),
    },
    "aarch64": {"6.12": Guest(""), "7": Guest("")},
}[ARCH]


@pytest.fixture(scope="module", params=[
    pytest.param(kernel, marks=() if kernel == "6.12" else pytest.mark.slow)
    for kernel in GUEST_KERNELS])
def kernel(request):
    return request.param


@pytest.fixture(scope="module")
def guest(host, kernel):
    """The pid of "seen", which has 2 vCPUs. Its own files are in /run/guestmount."""
    lab, (options, flags, _) = Lab(host), GUESTS[kernel]
    pid, *cpu = lab.run(f"""
        echo {128 if HUGE_PAGES in options else 0} >/proc/sys/vm/nr_hugepages
        start-guest seen --kernel {kernel} --vcpus 2 --programs {options}
        wait-guest seen
        guest-pid seen
        guest-run seen cat /proc/cpuinfo""", timeout_s=600).stdout.split()
    try:
        assert {"pti", "la57"} & set(cpu) == flags
        yield int(pid)
    finally:
        lab.run("stop-guest seen; echo 0 >/proc/sys/vm/nr_hugepages")


@pytest.fixture(scope="module")
def two_loads(host, guest):
    """A folder with a recording of one load on each vCPU, and the guest's own kallsyms."""
    lab = Lab(host)
    lab.run(f"""
        guest-run seen 'taskset 1 guestload urandom & echo $! >/share/urandom.pid
                        taskset 2 guestload burn &
                        until pidof urandom && pidof burn; do sleep 0.1; done'
        kvmscope record --vm seen -g -F 997 sleep 4
        guest-run seen killall urandom burn
        kvmscope export --format folded >folded
        perf script -i perf.data.guest --guestmount /run/guestmount -F ip,sym >perf
        cp /run/guestmount/{guest}/proc/kallsyms /run/guests/seen/share/urandom.pid .""")
    return lab


@pytest.mark.parametrize("prefix", ["", WITHOUT_BPF], ids=["bpf", "no-bpf"])
def test_symbols_are_the_guest_s_own(lab, guest, prefix):
    notes = lab.run(f"""
        {prefix} kvmscope kallsyms -v --vm seen >/tmp/ours
        cp /tmp/ours /run/guestmount/{guest}/{{proc/kallsyms,proc/version,sys/kernel/notes}} .
        """).stderr
    assert ("among its VMM's mappings" in notes) == bool(prefix), notes
    ours = (lab / "ours").read_text().splitlines()
    # The assembler's own labels have a control character, which is not passed on as it is.
    assert ours == (lab / "kallsyms").read_text().replace("\x02", r"\x02").splitlines()
    assert any(line.endswith("[9p]") for line in ours)
    release, build_id = re.search(r"runs Linux (\S+), with the build-id (\w{40})", notes).groups()
    assert release == (lab / "version").read_text().split()[2]
    assert bytes.fromhex(build_id) in (lab / "notes").read_bytes()


def test_samples_get_the_names_of_the_guest_s_kallsyms(two_loads):
    right = share_named_as(two_loads / "kallsyms", "-i", two_loads / "perf.data.guest")
    print(f"{right:.2%} of the kernel samples have the guest's name")
    assert right >= 0.99


def test_the_kernel_s_file_gives_the_same_names(two_loads, kernel, host):
    """It is a bzImage on x86, and is made an Image.gz on arm64."""
    image = kernels.get(kernel, PLATFORMS[host.arch].debian_arch).image
    if host.arch == "aarch64":
        image = write(two_loads / "Image.gz", gzip.compress(image.read_bytes(), 1))
    args = "--guestvmlinux", image, "-i", two_loads / "perf.data.guest"
    notes = kvmscope("report", "-v", *args).stderr
    assert f"symbols for the kernel of VM seen: {image}" in notes
    assert "unchecked names for the kernel of VM seen" not in notes
    assert share_named_as(two_loads / "kallsyms", *args) >= 0.99


def test_each_vcpu_has_its_own_task(two_loads, kernel):
    counts = samples_by(("vcpu", "guest_comm", "guest_pid"), "-i", two_loads / "perf.data.guest",
                        "--no-children", "--sort", "vcpu,guest-comm,guest-pid")
    for vcpu, comm in zip(GUESTS[kernel].vcpus, ("urandom", "burn")):
        right = share([(key[1], n) for key, n in counts.items() if key[0] == vcpu],
                      lambda name: name == comm)
        print(f"{right:.2%} of vCPU {vcpu}'s samples are of {comm}")
        assert right >= 0.95
    assert (0, "urandom", int((two_loads / "urandom.pid").read_text())) in counts


def test_the_generator_s_stack_is_true_from_user_space_on(two_loads):
    stacks = [(stack, count) for stack, count in stacks_of(two_loads / "perf.data.guest")
              if GENERATOR.search(stack[-1])]
    print(f"{share(stacks, is_true_for_urandom):.2%} of the generator's stacks are true")
    assert share(stacks, is_true_for_urandom) >= 0.95, stacks


def test_user_functions_have_their_shares(two_loads):
    counts = samples_by(("dso", "symbol"), "-i", two_loads / "perf.data.guest", "--no-children")
    burning = [(key, count) for key, count in counts.items() if str(key[1]).startswith("burn")]
    larger = share(burning, lambda key: key == ("guestload", "burn_three_quarters"))
    print(f"{larger:.2%} of the user load is in its larger function")
    # A slow emulator gives fewer samples, and their share then strays further by chance.
    deviation = (0.75 * 0.25 / sum(count for _, count in burning)) ** 0.5
    assert larger == pytest.approx(0.75, abs=max(0.05, 4 * deviation))


def test_the_recording_needs_no_other_file_and_perf_reads_it(two_loads):
    here = kvmscope("export", "--format", "folded", "-i", two_loads / "perf.data.guest").stdout
    assert here == (two_loads / "folded").read_text()
    assert re.search(r" vfs_read\n\s+\w+ ksys_read\n", (two_loads / "perf").read_text())


def test_a_stripped_program_is_named_and_unwound_from_the_page_cache(lab, guest):
    """Each kernel lays out its page cache in its own way. test_stock_programs.py has the rest."""
    seen = StockGuest(lab, "seen")
    seen.load("redis")
    samples = in_user_code(seen.samples(100, ["redis-server"]), "redis-server")
    seen.load()
    assert_named(samples)
    assert_whole_and_true(samples)
