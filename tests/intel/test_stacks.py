"""
Guest kernel stacks where KVM has no stack pointer to give. kvmscope-oracle records as kvmscope
does, and compares each stack with the one from the pointer that Bochs keeps in the VMCS.
"""
import collections
import re

import pytest

from support.guests import GENERATOR, RAM_BYTES, is_true_for_urandom, ram_of, share, stacks_of
from support.intel import ON_INTEL
from support.tool import kvmscope

pytestmark = ON_INTEL

# System calls, page faults, forks, pipes with their context switches, and virtio's interrupts.
SHELL_WORK = """while :; do
    find /sys/devices/system/cpu /proc/1; cat /share/root/proc/modules; ps
    dd if=/dev/zero bs=4k count=100 | dd of=/tmp/file; rm /tmp/file
done"""
SLEEP = "sleep 5"


@pytest.fixture
def load(lab, guest):
    """Starts a command in the guest, and ends it after the test."""
    def start(command):
        lab.run(f"guest-run seen '({command}) >/dev/null 2>&1 & echo $! >/tmp/load'")
    yield start
    lab.run("guest-run seen 'kill $(cat /tmp/load)'")


@pytest.fixture
def ram(lab, guest):
    """Where the guest's RAM lies in its VMM. The host can swap it to a RAM disk."""
    lab.run("""
        if ! grep -q ram0 /proc/swaps; then
            modprobe brd rd_nr=1 rd_size=400000
            mkswap /dev/ram0 >&2
            swapon /dev/ram0
        fi""")
    return ram_of(lab, guest)[0]


def record(lab, vm, command):
    """At twice the default rate, the recorder would need more than its half of the host's CPU."""
    notes = lab.run(f"/build/lab/kvmscope-oracle record --vm {vm} -g {command}").stderr
    assert "faster than they could be read" not in notes


def assert_swapped(lab, guest):
    status = lab.run(f"cat /proc/{guest}/status").stdout
    assert int(re.search(r"VmSwap:\s*(\d+)", status)[1]) > 16 << 10


def assert_whole_and_true(lab, known_shortfall=None):
    """Samples that BPF could not capture have no verdict, and count as not whole."""
    lines = (lab / "verdicts").read_text().splitlines()
    verdicts = collections.Counter(line.split()[0] for line in lines)
    script = kvmscope("script", "-G", "-F", "ip,misc", "-i", lab / "perf.data.guest").stdout
    samples = len(re.findall(r"^[Gg] +ffff\w{12}", script, re.M))
    whole = verdicts["true"] + verdicts["false"]
    print(f"of {samples} kernel samples, {whole / samples:.2%} are whole, "
          f"and {verdicts['true'] / whole:.2%} of those are true")
    assert set(verdicts) <= {"true", "false", "cut"}, "the solver was not asked, or not checked"
    assert samples > 1000 and len(lines) < 1.01 * samples
    assert verdicts["true"] >= 0.99 * whole, [line for line in lines if line.startswith("false")]
    if known_shortfall and 0.8 * samples <= whole < 0.95 * samples:
        pytest.xfail(f"only {whole / samples:.1%} are whole: {known_shortfall}")
    assert whole >= 0.95 * samples, [line for line in lines if line.startswith("cut")]
    return " ".join(line for line in lines if line.startswith("true")).split()


def test_a_known_call_chain_is_found_from_user_space_on(lab, load):
    load("exec guestload urandom")
    lab.run("""
        install -D /build/lab/guestload files/boot/guestload
        kvmscope record --vm seen -g -F 997 --guest-symfs files sleep 1""")
    stacks = [(stack, count) for stack, count in stacks_of(lab / "perf.data.guest")
              if GENERATOR.search(stack[-1])]
    assert share(stacks, is_true_for_urandom) >= 0.95, stacks


def test_a_mixed_load_has_whole_and_true_stacks(lab, load):
    load(SHELL_WORK)
    record(lab, "seen", SLEEP)
    functions = assert_whole_and_true(lab)
    assert {"exc_page_fault", "sysvec_apic_timer_interrupt", "__switch_to"} <= set(functions)


def test_so_it_has_after_the_guest_was_paged_out(lab, guest, load, ram):
    """The kernel's image stays, since kvmscope does not fetch its tables back from swap."""
    load(SHELL_WORK)
    resources = lab.run("guest-run seen cat /proc/iomem").stdout
    start, end = (int(gpa, 16) for gpa in re.search(
        r"(\w+)-\w+ : Kernel code.*-(\w+) : Kernel bss", resources, re.S).groups())
    lab.run(f"""
        /build/lab/pageout {guest} {ram} {ram + start}
        /build/lab/pageout {guest} {ram + end + 1} {ram + RAM_BYTES}""")
    record(lab, "seen", SLEEP)
    assert_swapped(lab, guest)
    assert_whole_and_true(lab)


def test_and_while_all_of_it_is_paged_out(lab, guest, load, ram):
    """Only what the guest touches comes back: neither its root table, nor code that it skips."""
    load(SHELL_WORK)
    record(lab, "seen", f"bash -ec '/build/lab/pageout {guest} {ram} {ram + RAM_BYTES}; {SLEEP}'")
    assert_swapped(lab, guest)
    assert_whole_and_true(lab)


def test_and_with_retpolines_and_page_table_isolation(lab):
    log = lab.run(f"""
        start-guest mitigated --append 'mitigations=auto pti=on spectre_v2=retpoline'
        wait-guest mitigated
        guest-run mitigated 'dmesg; ({SHELL_WORK}) >/dev/null 2>&1 &'""").stdout
    try:
        record(lab, "mitigated", SLEEP)
    finally:
        lab.run("stop-guest mitigated")
    assert "Mitigation: Retpolines" in log and "isolation: enabled" in log
    assert_whole_and_true(lab, known_shortfall="a sample in a return thunk has no stack")
