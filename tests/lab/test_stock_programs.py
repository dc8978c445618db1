"""Debian's stripped programs in a guest, with no file given and no debug file in sight."""
import os

import pytest

from support.guests import stacks_of
from support.lab import Lab
from support.stock import (COMMS, StockGuest, assert_named, assert_whole_and_true, calls_of,
                           functions_of, has_its_name, has_no_wrong_name, in_user_code, is_whole,
                           passes_through, peak_mib, share_of, true_names)
from support.tool import as_json, samples_by

pytestmark = pytest.mark.programs
each_program = pytest.mark.parametrize("comm", COMMS.values())


@pytest.fixture(scope="module")
def guest(host):
    lab = Lab(host)
    lab.run("start-guest stock --programs --vcpus 2 --memory 512; wait-guest stock", timeout_s=600)
    return StockGuest(lab, "stock")


@pytest.fixture(scope="module")
def crowd(guest):
    """The samples and recordings of the four programs at once, which keep both vCPUs busy."""
    first = len(guest.recordings)
    guest.load(*COMMS)
    samples = guest.samples(200, COMMS.values())
    return samples, guest.recordings[first:]


def user_stacks(crowd, comm):
    """A sample in the kernel has a user stack too."""
    return [sample for sample in crowd[0] if sample.comm == comm and sample.frames]


@each_program
def test_names_are_those_of_the_stripped_file(crowd, comm):
    sampled = [sample.frames[0] for sample in in_user_code(crowd[0], comm)]
    with_file = share_of("samples with their file", sampled, lambda frame: frame.address)
    nameable = list(filter(true_names, sampled))
    named = sum(map(has_its_name, nameable))
    print(f"the files can name {len(nameable)} of {len(sampled)} samples, and {named} are so named")
    assert_named(user_stacks(crowd, comm))
    assert with_file >= 0.95 and named >= 0.95 * len(nameable)
    # Nearly all of xz's time is in functions that liblzma does not export.
    assert nameable or comm == "xz"


@each_program
def test_stacks_are_whole_and_true(crowd, comm):
    assert_whole_and_true(user_stacks(crowd, comm))


def test_go_s_garbage_collector_is_seen_at_work(crowd):
    marking = [sample for sample in user_stacks(crowd, "gojq") if any(
        passes_through(sample, name) for name in ("runtime.gcDrain", "runtime.gcDrainN"))]
    assert share_of("whole stacks of the collector", marking, is_whole) >= 0.9


def test_cut_stacks_are_counted(crowd):
    cut = sum(as_json("report", "-i", path, "--guest-comm", "redis-server")["events"][0]
              ["cut_stacks"] for path in crowd[1])
    samples = [sample for sample in crowd[0] if sample.comm == "redis-server"]
    # In a context switch, a sample can have one task's name and the stack of a kernel thread.
    of_kernel_threads = sum(count for path in crowd[1] for stack, count in stacks_of(path)
                            if stack[1] == "redis-server" and {"kthread", "do_idle"} & set(stack))
    assert cut == sum(not is_whole(sample) for sample in samples) - of_kernel_threads


def test_the_recorder_keeps_up_in_little_memory(crowd):
    for path in crowd[1]:
        by_vcpu = samples_by("vcpu", "-i", path, "--no-children", "--sort", "vcpu")
        print(f"{peak_mib(path):.1f} MiB for these samples by vCPU: {by_vcpu}")
        assert min(by_vcpu[0], by_vcpu[1]) > max(by_vcpu.values()) / 2
        assert as_json("info", "-i", path)["lost_events"] == 0
        assert "faster than they could be read" not in path.with_suffix(".log").read_text()
        assert peak_mib(path) < 64
    assert share_of("samples with their task", crowd[0], lambda sample: sample.comm != "-") >= 0.99


def test_each_task_has_its_cgroup(crowd):
    counts = samples_by(("guest_comm", "guest_cgroup"), "-i", crowd[1][-1], "--no-children",
                        "--sort", "guest-comm,guest-cgroup")
    for load, comm in {**COMMS, "redis-client": "redis-benchmark"}.items():
        assert {cgroup for task, cgroup in counts if task == comm} == {f"/load/{load}"}


def test_a_task_is_chosen_by_its_name_or_pid(crowd):
    args = ("guest_comm", "guest_pid"), "-i", crowd[1][-1], "--no-children", "--sort", \
        "guest-comm,guest-pid"
    [(task, count)] = [row for row in samples_by(*args).items() if row[0][0] == "xz"]
    assert samples_by(*args, "--guest-comm", "xz") == {task: count}
    assert samples_by(*args, "--guest-pid", task[1]) == {task: count}


def assert_perf_sees_the_same_calls(ours, perfs):
    """A call through a pointer can lead anywhere by the code alone. perf misses only rare ones."""
    seen = {functions_of(call) for sample in perfs for call in calls_of(sample)}
    calls = [call for sample in filter(is_whole, ours) for call in calls_of(sample)]
    assert share_of("calls that perf saw too", calls,
                    lambda call: functions_of(call) in seen) >= 0.95


def test_python_s_calls_are_those_that_perf_sees_inside(guest, crowd):
    """Whatever perf reads is resident afterwards, so it comes second."""
    guest.load("python")
    assert_perf_sees_the_same_calls(in_user_code(crowd[0], "python3"),
                                    guest.perf_samples(300, "python3"))


def test_children_are_those_that_perf_sees_inside(guest):
    """With so many samples, chance puts the two shares 5 points apart in one run of a thousand."""
    guest.load("redis")
    # Outside the guest perf lacks the guest's vdso, and so finds no callers of samples there.
    ours, perfs = ([sample for sample in in_user_code(samples, "redis-server")
                    if sample.frames[0].path != "[vdso]"]
                   for samples in (guest.samples(2200, ["redis-server"], "-F 199"),
                                   guest.perf_samples(2200, "redis-server")))
    shares = [sum(passes_through(sample, "processCommand") for sample in samples) / len(samples)
              for samples in (ours, perfs)]
    print(f"processCommand has {shares[0]:.1%} of {len(ours)} user samples, "
          f"and by perf {shares[1]:.1%} of {len(perfs)}")
    assert shares[1] > 0.2 and shares[0] == pytest.approx(shares[1], abs=0.05)
    assert_perf_sees_the_same_calls(ours, perfs)


def test_short_processes_have_their_files(guest):
    def has_its_file(sample):
        """A child runs bash's code until it calls exec, and has bash's name until then."""
        frame = sample.frames[0]
        folder, name = os.path.split(frame.path)
        return frame.address and (name == sample.comm or not folder.endswith("/bin"))

    guest.load("shell")
    samples = [sample for sample in in_user_code(guest.samples(500, options="-F 199"))
               if not sample.frames[0].path.endswith("busybox")]
    assert {"bash", "ls", "sort", "sed", "grep"} <= {sample.comm for sample in samples}
    assert share_of("samples with their file", samples, has_its_file) >= 0.95
    assert share_of("frames with no wrong name",
                    [frame for sample in samples for frame in sample.frames],
                    has_no_wrong_name) == 1


def test_a_stack_goes_through_a_signal_s_handler(guest):
    guest.load("signal")
    samples = in_user_code(guest.samples(150, ["perl"]), "perl")
    assert share_of("stacks from main through the handler", samples, lambda sample: passes_through(
        sample, "main", "Perl_apply", "kill", "Perl_call_sv")) >= 0.9
    assert_named(samples)
    assert_whole_and_true(samples)


def test_the_vdso_has_names_and_callers(guest):
    guest.load("clock")
    samples = [sample for sample in guest.samples(400, ["python3"], "-F 199")
               if any(frame.path == "[vdso]" for frame in sample.frames)]
    assert len(samples) >= 20
    assert share_of("stacks from the C library's wrapper", samples, lambda sample: passes_through(
        sample, "Py_BytesMain", "clock_gettime")) >= 0.9
    assert share_of("frames in the vdso with a function",
                    [frame for sample in samples for frame in sample.frames
                     if frame.path == "[vdso]" and frame.binary.function_at(frame.address)],
                    lambda frame: frame.symbol) >= 0.95
    assert_named(samples)
    assert_whole_and_true(samples)


def test_two_files_of_one_path_keep_their_own_names(guest):
    """Each lies on a file system of its own, which is its process's root, as in a container."""
    guest.load()
    guest.run("""
        contain() {
            mkdir /$1
            mount -t tmpfs tmpfs /$1
            mkdir /$1/usr /$1/dev
            mount --bind /programs/usr /$1/usr
            mount --bind /dev /$1/dev
            cp -a /programs/lib* /$1
            cp /programs/usr/bin/$1 /$1/work
            mkdir -p /sys/fs/cgroup/load/$1
            echo 0 >/sys/fs/cgroup/load/$1/cgroup.procs
            cd /$1
            shift
            exec unshare -m sh -c 'mount --move . / && exec chroot . /work "$@"' sh "$@"
        }
        contain perl -e '$0 = "perl"; $n++ while 1' &
        contain bash -c 'while :; do :; done' &
        until pidof perl && pidof work; do sleep 0.2; done""")
    for comm, program in ("perl", "perl"), ("work", "bash"):
        guest.copies[comm, "/work"] = guest.root / "usr/bin" / program
    samples = guest.samples(150, ["perl", "work"])
    for comm, prefix in ("perl", "Perl_"), ("work", "execute_command"):
        own = in_user_code(samples, comm)
        assert share_of(f"stacks of {comm} with its own functions", own, lambda sample: any(
            frame.path == "/work" and (frame.symbol or "").startswith(prefix)
            for frame in sample.frames)) >= 0.9
        assert_named(own)


@pytest.fixture
def holey(guest):
    """Runs guestload from the disk. The guest drops what is not mapped, such as its .symtab."""
    guest.load()
    guest.lab.run("cp /build/lab/guestload .")
    guest.copies["burn", "/holey"] = guest.lab / "guestload"
    guest.run("""
        cp /boot/guestload /programs/holey
        sync
        in-programs dd if=/holey iflag=nocache count=0 status=none
        in-programs --cgroup load/holey /holey burn &
        until pidof burn; do sleep 0.2; done
        in-programs dd if=/holey iflag=nocache count=0 status=none""")
    yield
    guest.run("stockload stop; rm /programs/holey")


def test_a_given_file_fills_the_holes_wherever_it_lies(guest, holey):
    guest.lab.run("install -D guestload /tmp/given/some/other/name")
    samples = in_user_code(guest.samples(100, ["burn"], "-F 99 --guest-symfs /tmp/given"), "burn")
    assert_named(samples)
    assert_whole_and_true(samples)


def test_holes_are_filled_once_the_guest_has_read_them(guest, holey):
    """A name that comes late holds for the earlier samples too, so it takes two recordings."""
    before = [frame for sample in in_user_code(guest.samples(100, ["burn"]), "burn")
              for frame in sample.frames]
    assert share_of("frames with no wrong name before", before, has_no_wrong_name) == 1
    assert not any(map(has_its_name, before))
    after = in_user_code(guest.record(
        "sh -c 'sleep 2; guest-run stock \"cat /programs/holey >/dev/null\"; sleep 6'"), "burn")
    assert_named(after[-100:])
    assert_whole_and_true(after[-100:])
