"""
Symbols, tasks and stacks from a guest's RAM, with no file of the guest's given to the recorder.
KVMSCOPE_LAB_GUESTS names the guest kernels to run these on.
"""
import bisect
import collections
import os
import re

import pytest

from support.lab import Lab
from support.tool import as_json, kvmscope, samples_by

KERNELS = os.environ.get("KVMSCOPE_LAB_GUESTS", "6.12").split(",")
WITHOUT_BPF = "setpriv --bounding-set -bpf,-sys_admin"
GENERATOR = re.compile("chacha.*permute|chacha.*block")
SHELL_WORK = """while :; do
    find /sys/devices/system /proc/1; cat /share/root/proc/modules; ps
    dd if=/dev/zero bs=4k count=100 | dd of=/tmp/file; rm /tmp/file
done"""


@pytest.fixture(scope="module", params=KERNELS)
def guest(request, host):
    """The pid of "seen", which has 2 vCPUs and 2 GiB. Its own files are in /run/guestmount."""
    lab = Lab(host)
    yield int(lab.run(f"""
        start-guest seen --kernel {request.param} --vcpus 2 --memory 2048
        wait-guest seen
        guest-pid seen""", timeout_s=600).stdout)
    lab.run("stop-guest seen")


@pytest.fixture(scope="module")
def two_loads(host, guest):
    """A folder with a recording of one load on each vCPU, and the guest's own kallsyms."""
    lab = Lab(host)
    lab.run(f"""
        guest-run seen 'taskset 1 guestload urandom & echo $! >/share/urandom.pid
                        taskset 2 guestload burn & sleep 1'
        install -D /build/lab/guestload files/boot/guestload
        kvmscope record --vm seen -g -F 400 --guest-symfs files sleep 5
        guest-run seen killall urandom burn
        kvmscope export --format folded >folded
        perf script -i perf.data.guest --guestmount /run/guestmount -F ip,sym >perf
        rm -r files
        cp /run/guestmount/{guest}/proc/kallsyms /run/guests/seen/share/urandom.pid .""")
    return lab


def stacks_of(path):
    """The count of each stack, as a list that starts with the VM and the task."""
    lines = kvmscope("export", "--format", "folded", "-i", path).stdout.splitlines()
    return [([re.sub(r"_\[\w\]$", "", frame) for frame in stack.split(";")], int(count))
            for stack, count in (line.rsplit(" ", 1) for line in lines)]


def share(counts, is_wanted):
    assert sum(count for _, count in counts) > 100
    return sum(count for key, count in counts if is_wanted(key)) / sum(n for _, n in counts)


@pytest.mark.parametrize("prefix", ["", WITHOUT_BPF])
def test_symbols_are_the_guest_s_own_and_cost_it_no_memory(lab, guest, prefix):
    job = lab.run(f"""
        kill -STOP {guest}
        trap 'kill -CONT {guest}' EXIT
        while grep -q '^State:.[^T]' /proc/{guest}/task/*/status; do sleep 0.1; done
        grep -E '^(Rss|Anon)' /proc/{guest}/smaps_rollup >before
        {prefix} kvmscope kallsyms -v --vm seen >ours
        grep -E '^(Rss|Anon)' /proc/{guest}/smaps_rollup >after
        cp /run/guestmount/{guest}/proc/kallsyms .""")
    assert ("among its VMM's mappings" in job.stderr) == bool(prefix), job.stderr
    assert (lab / "ours").read_text().splitlines() == (lab / "kallsyms").read_text().splitlines()
    assert (lab / "before").read_text() == (lab / "after").read_text()


def test_samples_get_the_names_of_the_guest_s_kallsyms(two_loads):
    names = collections.defaultdict(set)
    for line in (two_loads / "kallsyms").read_text().splitlines():
        address, _, name = line.split()[:3]
        names[int(address, 16)].add(name)
    starts = sorted(names)
    lines = kvmscope("script", "-G", "-F", "ip,sym", "-i", two_loads / "perf.data.guest").stdout
    samples = [(int(ip, 16), name) for ip, name in re.findall(r"(ffff\w{12}) (\S+)", lines)]
    right = share(collections.Counter(samples).items(),
                  lambda sample: sample[1] in names[starts[bisect.bisect(starts, sample[0]) - 1]])
    print(f"{right:.2%} of {len(samples)} kernel samples have the guest's name")
    assert right >= 0.99


def test_each_vcpu_has_its_own_task(two_loads):
    counts = samples_by(("vcpu", "guest_comm", "guest_pid"), "-i", two_loads / "perf.data.guest",
                        "--no-children", "--sort", "vcpu,guest-comm,guest-pid")
    for vcpu, comm in enumerate(("urandom", "burn")):
        right = share([(key[1], n) for key, n in counts.items() if key[0] == vcpu], comm.__eq__)
        print(f"{right:.2%} of vCPU {vcpu}'s samples are of {comm}")
        assert right >= 0.95
    assert (0, "urandom", int((two_loads / "urandom.pid").read_text())) in counts


def test_the_generator_s_stack_is_true_from_user_space_on(two_loads):
    system_call = {"entry_SYSCALL_64_after_hwframe", "do_syscall_64", "x64_sys_call",
                   "__x64_sys_read", "el0t_64_sync", "el0t_64_sync_handler", "el0_svc",
                   "do_el0_svc", "el0_svc_common.constprop.0", "invoke_syscall", "__arm64_sys_read"}
    reading = re.compile("new_sync_read|urandom_read_iter|get_random_bytes_user|crng_.*|.*chacha.*")

    def is_true(stack):
        text = " ".join(stack)
        parts = re.fullmatch(r"seen urandom (?:\S+ )*main read_urandom \w*read (.*) "
                             r"ksys_read vfs_read (.*)", text)
        return (parts and set(parts[1].split()) <= system_call
                and re.search("do_syscall_64|el0_svc", parts[1])
                and all(map(reading.fullmatch, parts[2].split()))
                and len(set(stack)) == len(stack))

    stacks = [(stack, count) for stack, count in stacks_of(two_loads / "perf.data.guest")
              if GENERATOR.search(stack[-1])]
    print(f"{share(stacks, is_true):.2%} of the generator's stacks are true")
    assert share(stacks, is_true) >= 0.95, stacks


def test_user_functions_have_their_shares(two_loads):
    counts = samples_by(("dso", "symbol"), "-i", two_loads / "perf.data.guest", "--no-children")
    burning = [(key, count) for key, count in counts.items() if str(key[1]).startswith("burn")]
    larger = share(burning, ("guestload", "burn_three_quarters").__eq__)
    print(f"{larger:.2%} of the user load is in its larger function")
    assert larger == pytest.approx(0.75, abs=0.05)


def test_the_recording_needs_no_other_file_and_perf_reads_it(two_loads):
    here = kvmscope("export", "--format", "folded", "-i", two_loads / "perf.data.guest").stdout
    assert here == (two_loads / "folded").read_text()
    assert re.search(r" vfs_read\n\s+\w+ ksys_read\n", (two_loads / "perf").read_text())


def test_the_stack_pointer_is_solved_for_as_on_intel(lab, guest):
    if lab.host.arch != "x86_64":
        pytest.skip("only ORC needs a stack pointer")
    notes = lab.run(f"""
        guest-run seen '({SHELL_WORK}) >/dev/null 2>&1 & echo $! >/tmp/work'
        KVMSCOPE_HIDE_RSP=1 kvmscope record -v --vm seen -g -F 300 sleep 8
        guest-run seen 'kill $(cat /tmp/work)'""").stderr
    solved, total, true = map(int, re.search(r"(\d+) of (\d+) stacks were solved, and (\d+)",
                                             notes).groups())
    print(f"{solved} of {total} stacks were solved, and {true} of those are true")
    assert total > 500 and solved > total / 2 and true >= 0.99 * solved


def test_it_degrades_in_steps_and_says_so(lab, guest):
    lab.run(f"""
        guest-run seen 'guestload urandom &'
        {WITHOUT_BPF} kvmscope record --vm seen -g -F 300 -o symbols.data sleep 1
        kvmscope record --vm seen -g -F 300 --no-guest-memory -o addresses.data sleep 1
        guest-run seen killall urandom""")
    fields = ("--no-children", "--sort", "guest-comm,sym")
    report = as_json("report", "-i", lab / "symbols.data", *fields)
    assert {row["guest_comm"] for row in report["events"][0]["rows"]} == {None}
    assert any(GENERATOR.search(row["symbol"] or "") for row in report["events"][0]["rows"])
    assert "no tasks or stacks: BPF needs root" in str(report["warnings"])

    report = as_json("report", "-i", lab / "addresses.data", *fields)
    assert {(row["guest_comm"], row["symbol"]) for row in report["events"][0]["rows"]} == {
        (None, None)}
    assert "--no-guest-memory was given" in str(report["warnings"])


def test_a_reboot_is_noticed(lab, guest):
    notes = lab.run("""
        guest-run seen 'guestload urandom &'
        kvmscope record -v --vm seen -F 200 bash -ec '
            sleep 1
            guest-run seen "(sleep 1; rm /share/jobs/ready; reboot -f) &"
            while [[ -e /run/guests/seen/share/jobs/ready ]]; do sleep 0.2; done
            wait-guest seen
            guest-run seen "guestload urandom &"
            sleep 4'""", timeout_s=600).stderr
    assert notes.count("VM seen has rebooted") == 1, notes
    lines = kvmscope("script", "-F", "ip,sym", "-i", lab / "perf.data.guest").stdout.splitlines()
    for part in lines[:100], lines[-100:]:
        assert any(map(GENERATOR.search, part)), part
