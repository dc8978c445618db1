"""The default rows of a report of VMs, and choosing and sorting by the tasks inside them."""
import re

import pytest

from support.recording import KERNEL
from support.seen_guest import TEXT, VMM, SeenGuest
from support.tool import as_json, kvmscope, samples_by

SYMBOLS = 6


@pytest.fixture(name="path")
def two_vms(tmp_path):
    guest = SeenGuest(stacks=True)
    for name, vmm, tasks in [
            ("db", VMM, [(7, "redis-server", "/db"), (8, "redis-cli", "/user"), (7, "bio", "/db")]),
            ("web", 600, [(7, "perl", ""), (9, "python3", "/web")])]:
        guest.boot(name, vmm=vmm)
        guest.put(SYMBOLS, "iIQIBB#sQQs", vmm, 0, 1, 1, 1, 0, b"", "[guest.kernel.kallsyms]",
                  TEXT, 0x100, "work")
        for at, (pid, comm, cgroup) in enumerate(tasks):
            guest.task(pid, comm, cgroup, vcpu=at % 2)
            if comm == "bio":
                guest.file(pid, 1, "/bin/redis")
                guest.function(1, 0x100, 0x10, "main")
                guest.function(1, 0x200, 0x10, "flush")
                guest.run(0x204, 0x104, is_whole=True)
            else:
                guest.run_kernel(at, vcpu=at % 2)
    guest.comm(1, 1, "init")
    guest.comm(2, 2, "sshd")
    for pid, tid in (VMM, VMM + 1), (VMM, VMM + 2), (1, 1), (2, 2):
        guest.sample(guest.clock, guest.later(), pid, tid, ip=0x10, mode=KERNEL)
    return guest.save(tmp_path)


def table(path, *args):
    """The titles and rows of the text, without the shares."""
    lines = kvmscope("report", "-i", path, "-g", "none", *args).stdout.split("\n\n")[1].splitlines()
    return [re.split(r"  +", line.strip())[2:] for line in lines]


def test_a_vm_has_one_row_for_each_function(path):
    assert table(path) == [["VM", "Guest Task", "Shared Object", "Symbol"],
                           ["db", "redis-*", "[guest.kernel]", "[g] work"],
                           ["web", "(several)", "[guest.kernel]", "[g] work"],
                           ["db", "bio", "redis", "[u] flush"], ["db", "bio", "redis", "[u] main"]]


def test_so_has_the_host_s_work_for_it_but_other_commands_stay_apart(path):
    titles, *rows = table(path, "--host")
    assert titles[:2] == ["VM", "Command"]
    assert sorted(row[:2] for row in rows if "[k]" in row[3]) == [
        ["-", "init"], ["-", "sshd"], ["db", "CPU *"]]


def test_the_short_name_of_a_kernel_can_be_chosen(path):
    assert samples_by("vm", "-i", path, "--dsos", "[guest.kernel]") == {"db": 2, "web": 2}


@pytest.mark.parametrize("form", [["--json"], ["--csv"], ["-t", ";"], ["-s", "+cpu"],
                                  ["-F", "+period"]])
def test_scripts_get_a_row_for_each_thread_and_task(path, form):
    shown = kvmscope("report", "-i", path, "-g", "none", *form).stdout
    assert (shown.count("CPU 1/KVM"), shown.count("[guest.kernel.kallsyms.500]")) == (2, 2)


def test_the_keys_of_the_default_text_are_no_sort_keys(path):
    said = kvmscope("report", "-i", path, "-s", "brief-dso", status=2).stderr
    assert "guest-cgroup, sample" in said and "guest_us" in said


def test_rows_by_the_guest_s_cgroup(path):
    assert samples_by(("vm", "guest_cgroup"), "-i", path, "-s", "vm,guest-cgroup") == {
        ("db", "/db"): 2, ("db", "/user"): 1, ("web", "/web"): 1, ("web", None): 1}


@pytest.mark.parametrize("options, comms", [
    (["--guest-pid", "7"], ["bio", "perl", "redis-server"]),
    (["--guest-pid", "7,8", "--vm", "db"], ["bio", "redis-cli", "redis-server"]),
    (["--guest-comm", "perl,bio"], ["bio", "perl"]),
    (["--guest-comm", "perl,python3", "--guest-pid", "9", "--host"], ["python3"]),
])
def test_every_command_chooses_by_the_guest_s_task(path, options, comms):
    def of_rows(document):
        return sorted(row["guest_comm"] for row in document["events"][0]["rows"])

    report = as_json("report", "-i", path, "-s", "guest-comm", *options)
    assert of_rows(report) == comms and report["events"][0]["total_period"] == len(comms)
    assert of_rows(as_json("diff", path, path, "-s", "guest-comm", "--guest", *options)) == comms
    lines = kvmscope("script", "-i", path, "-G", "-F", "guest_comm", "--guest", *options).stdout
    assert sorted(lines.split()) == comms
    folded = kvmscope("export", "-i", path, "--format", "folded", *options).stdout
    assert sorted(line.split(";")[1] for line in folded.splitlines()) == comms


def test_a_task_that_never_ran_is_told_of(path):
    said = kvmscope("report", "-i", path, "--guest-comm", "CPU 0/KVM,perl").stderr
    assert "--guest-comm 'CPU 0/KVM' matches nothing" in said
    report = as_json("report", "-i", path, "--guest-pid", "1")
    assert not report["events"][0]["rows"] and "--guest-pid 1 matches" in str(report["warnings"])
