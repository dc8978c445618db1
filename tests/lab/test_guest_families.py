"""Symbols, tasks and stacks of kernels that describe less of themselves, with no file given."""
import collections
import os
import re

import pytest

from kvmlab import kernels
from support.guests import WITHOUT_BPF, is_true_for_urandom, share, stacks_of
from support.kernel_calls import KernelText, kernel_stacks
from support.lab import ARCH, Lab
from support.tool import kvmscope, samples_by

# On arm64, Debian's own kernels before 6.12 lack CONFIG_KALLSYMS_ALL.
KINDS = os.environ.get("KVMSCOPE_LAB_FAMILIES", {
    "x86_64": "fp-btf,orc-btf,fp-modules,orc-modules,fp-bare,orc-bare",
    "aarch64": "5.10,6.1"}[ARCH]).split(",")

pytestmark = [pytest.mark.slow, pytest.mark.host(guests=KINDS)]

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
    assert sum(n for key, n in counts.items() if key[0] == 1 and key[1] in ("cat", "ps", "sh")) > 100


def test_its_stacks_are_true_from_user_space_on(seen):
    """A tick may interrupt the load, and what lies below that must be true as well."""
    def is_true(stack):
        entries = [at for at, name in enumerate(stack) if re.match("asm_|el1h?_(64_)?irq$", name)]
        return is_true_for_urandom(stack[:min(entries, default=None)])

    stacks = [(stack, count) for stack, count in stacks_of(seen.lab / "perf.data.guest")
              if stack[1] == "urandom"]
    print(f"{seen.kind}: {share(stacks, is_true):.2%} of the load's stacks are true")
    assert share(stacks, is_true) >= 0.9, stacks


def test_the_stacks_of_short_processes_are_whole(seen):
    """They are in page faults, interrupts and all kinds of system calls."""
    path = seen.lab / "perf.data.guest"
    lines = kvmscope("export", "--format", "folded", "--vcpu", "1", "-i", path).stdout.splitlines()
    stacks = [(re.findall(r"([^;]+)_\[g\]", stack), int(count))
              for stack, count in (line.rsplit(" ", 1) for line in lines) if "_[g]" in stack]
    whole = share(stacks, lambda stack: re.match("entry_SYSCALL|asm_|ret_from_fork|el0", stack[0]))
    print(f"{seen.kind}: {whole:.2%} of the other kernel stacks begin at an entry")
    assert whole >= 0.9


def test_no_frame_pointer_skips_a_caller(seen):
    if not seen.kind.startswith("fp-"):
        pytest.skip("it has no x86-64 frame pointers")
    text = KernelText(kernels.get(seen.kind, "amd64").image, seen.lab / "kallsyms")
    steps = collections.Counter(map(text.false_step, kernel_stacks(seen.lab / "perf.data.guest")))
    true = share(steps.items(), lambda step: step is None)
    print(f"{seen.kind}: {true:.2%} of all kernel stacks agree with the calls", steps.most_common(9))
    assert true >= 0.99
