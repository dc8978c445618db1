"""Symbols, tasks and stacks of kernels that describe less of themselves, with no file given."""
import collections
import os
import re

import pytest

from kvmlab import kernels
from support.guests import SYSTEM_CALL, WITHOUT_BPF, share
from support.kernel_calls import KernelText, kernel_stacks
from support.lab import ARCH, Lab
from support.tool import kvmscope, samples_by

# On arm64, Debian's own kernels before 6.12 lack CONFIG_KALLSYMS_ALL.
KINDS = os.environ.get("KVMSCOPE_LAB_FAMILIES", {
    "x86_64": "fp-btf,orc-btf,fp-modules,orc-modules,fp-bare,orc-bare",
    "aarch64": "5.10,6.1"}[ARCH]).split(",")

pytestmark = [pytest.mark.slow, pytest.mark.kernels, pytest.mark.host(guests=KINDS)]

# Which of the optional functions have a frame depends on what the compiler has inlined.
READS_URANDOM = re.compile(
    rf"(?=.*(do_syscall_64|el0_svc))(({'|'.join(SYSTEM_CALL)}|el0_sync\w*) )+"
    r"ksys_read vfs_read (new_sync_read )?(urandom_read_iter )?get_random_bytes_user"
    r"( chacha_block_generic( chacha_permute)?| _copy_to_iter( \w*(copy|rep_movs)\w*)*)?"
    r"( (asm_sysvec_apic_timer_interrupt|el1h?_(64_)?irq)( .*)?)?")

Seen = collections.namedtuple("Seen", "kind lab")


@pytest.fixture(scope="module", params=KINDS)
def seen(host, request):
    """One vCPU reads /dev/urandom, and the other starts short processes."""
    lab = Lab(host)
    lab.run(f"""
        start-guest seen --kernel {request.param} --vcpus 2
        trap 'stop-guest seen' EXIT
        wait-guest seen
        cp /run/guestmount/$(guest-pid seen)/{{proc/kallsyms,proc/version,sys/kernel/notes}} .
        kvmscope kallsyms -v --vm seen >with-bpf 2>told
        {WITHOUT_BPF} kvmscope kallsyms --vm seen >without-bpf
        guest-run seen 'taskset 1 guestload urandom &
                        taskset 2 sh -c "while :; do cat /proc/self/maps; ps; done" >/dev/null &
                        until pidof urandom; do sleep 0.1; done' >urandom.pid
        kvmscope record --vm seen -g -F 499 sleep 4""", timeout_s=600)
    return Seen(request.param, lab)


@pytest.mark.parametrize("name", ["with-bpf", "without-bpf"])
def test_symbols_are_the_guest_s_own(seen, name):
    ours, theirs = ((seen.lab / file).read_text() for file in (name, "kallsyms"))
    assert ours.splitlines() == theirs.replace("\x02", r"\x02").splitlines()
    assert ("[9p]" in ours) != seen.kind.endswith("bare")


def test_its_release_and_build_id_are_read(seen):
    release, build_id = re.search(r"runs Linux (\S+), with the build-id (\w{40})",
                                  (seen.lab / "told").read_text()).groups()
    assert release == (seen.lab / "version").read_text().split()[2]
    assert bytes.fromhex(build_id) in (seen.lab / "notes").read_bytes()


def test_a_known_load_s_samples_carry_its_task(seen):
    counts = samples_by(("vcpu", "guest_comm", "guest_pid"), "-i", seen.lab / "perf.data.guest",
                        "--no-children", "--sort", "vcpu,guest-comm,guest-pid")
    task = "urandom", int((seen.lab / "urandom.pid").read_text())
    right = share([(key[1:], n) for key, n in counts.items() if key[0] == 0], task.__eq__)
    print(f"{seen.kind}: {right:.2%} of the load's samples carry its task")
    assert right >= 0.95
    assert sum(n for key, n in counts.items() if key[0] == 1 and key[1] in ("ps", "sh")) > 100


def kernel_parts(seen, *filters):
    """The kernel's functions in each stack that has any, outermost first, with its count."""
    names = {line.split()[2] for line in (seen.lab / "kallsyms").read_text().splitlines()}
    lines = kvmscope("export", "--format", "folded", *filters,
                     "-i", seen.lab / "perf.data.guest").stdout.splitlines()
    stacks = [([name for name in stack.split(";")[2:] if name in names], int(count))
              for stack, count in (line.rsplit(" ", 1) for line in lines)]
    return [(stack, count) for stack, count in stacks if stack]


def test_the_load_s_kernel_stacks_are_true(seen):
    """A tick may interrupt the load, and what lies below that must be true as well."""
    stacks = kernel_parts(seen, "--guest-comm", "urandom")
    true = share(stacks, lambda stack: READS_URANDOM.fullmatch(" ".join(stack)))
    print(f"{seen.kind}: {true:.2%} of the load's kernel stacks are true")
    assert true >= 0.9, stacks


def test_the_kernel_stacks_of_short_processes_are_whole(seen):
    """They are in page faults, interrupts and all kinds of system calls."""
    whole = share(kernel_parts(seen, "--vcpu", "1"),
                  lambda stack: re.match("entry_SYSCALL|asm_|ret_from_fork|el0", stack[0]))
    print(f"{seen.kind}: {whole:.2%} of the other kernel stacks begin at an entry")
    assert whole >= 0.9


def test_no_frame_pointer_skips_a_caller(seen):
    if not seen.kind.startswith("fp-"):
        pytest.skip("it has no x86-64 frame pointers")
    text = KernelText(kernels.get(seen.kind, "amd64").image, seen.lab / "kallsyms")
    steps = collections.Counter(map(text.false_step, kernel_stacks(seen.lab / "perf.data.guest")))
    true = share(steps.items(), lambda step: step is None)
    print(f"{seen.kind}: {true:.2%} of all stacks agree with the calls", steps.most_common(9))
    assert true >= 0.99
