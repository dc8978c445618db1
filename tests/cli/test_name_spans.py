"""A name holds for one span of time: modules, BPF programs and libraries that share an address."""
import collections

import pytest

from support.exits import VCPU0, VM, Svm
from support.kmem import MODULE as HOST_MODULE
from support.kmem import Allocations
from support.recording import GUEST_KERNEL, GUEST_USER, KERNEL, Recording, kallsyms
from support.tool import SHARED, as_json, kvmscope, needs_shared, samples_by, write

BEGIN, END, SYMBOLS, TASK, MAPPING, UNMAPPING = 1, 2, 6, 7, 8, 10
KSYMBOL, UNREGISTER = 17, 1
TEXT, MODULE, CODE, SECOND = 0xffffffff81000000, 0xffffffffc0200000, 0x400000, 10**9


def put_names(recording, pid, functions, time, path="[kernel]"):
    """Functions are (start, size, name): a kernel's, or those of the file at an absolute path."""
    layout = f"iIQIBB20s{len(path) + 1}s"
    values = [pid, 0, 0, len(functions), path[0] == "[", 0, b"", path.encode()]
    for start, size, name in functions:
        layout += f"QQ{len(name) + 1}s"
        values += [start, size, name.encode()]
    recording.chunk(SYMBOLS, layout, *values, time=time)


class Kernel(Recording):
    """What the recorder writes of the kernel of the host (-1) or of a VM."""

    def __init__(self, pid, version=2):
        super().__init__()
        self.clock, self.pid, self.now = self.event(), pid, SECOND
        self.programs = 0
        self.mode = KERNEL if pid < 0 else GUEST_KERNEL
        self.chunk(BEGIN, "I", version)
        self.kernel(pid, TEXT, 0x100000)
        self.names((TEXT + 0x100, 0x100, "idle"))

    def wait(self, ns=1000):
        self.now += ns
        return self.now

    def names(self, *functions, time=None):
        put_names(self, self.pid, functions, time or self.now)

    def load(self, name, *functions):
        self.mmap(self.pid, MODULE, 0x2000, f"[{name}]", mode=self.mode, time=self.wait())
        self.names(*((MODULE + start, size, name) for start, size, name in functions))

    def run(self, offset, count=1, base=MODULE, mode=None):
        for _ in range(count):
            self.sample(self.clock, self.wait(), VM, VCPU0, ip=base + offset,
                        mode=mode or self.mode)

    def task(self, pid):
        self.chunk(TASK, "iiiiI5sB", VM, VCPU0, pid, pid, pid, b"task", 0, time=self.wait())

    def program(self, name, base):
        """A new task runs a program of one function."""
        self.programs += 1
        self.task(6 + self.programs)
        self.chunk(MAPPING, "iIQQQ21x32s", VM, 6 + self.programs, base, base + 0x1000, 0,
                   f"/{name}".encode(), time=self.wait())
        put_names(self, VM, [(0, 0x100, name)], self.now, f"/{name}")

    def counted(self, folder, *options):
        """Samples by function, on which every command must agree."""
        self.chunk(END)
        options = "-i", self.save(folder), "--host", "--guest", *options
        report = samples_by("symbol", *options)
        script = collections.Counter(kvmscope("script", "-F", "sym", *options).stdout.split())
        assert script == {name or "[unknown]": count for name, count in report.items()}
        folded = collections.Counter()
        for line in kvmscope("export", "--format", "folded", "-o", "-", *options
                             ).stdout.splitlines():
            stack, count = line.rsplit(" ", 1)
            folded[stack.split(";")[-1].split("_[")[0]] += int(count)
        assert all(folded[name] == count for name, count in report.items() if name)
        return report


@pytest.fixture(params=[-1, VM], ids=["host", "guest"], name="kernel")
def any_kernel(request):
    return Kernel(request.param)


def test_two_modules_at_one_address(tmp_path, kernel):
    kernel.load("one", (0x10, 0x1400, "one_work"))
    kernel.run(0x200, 5)
    kernel.load("two", (0x90, 0xb00, "two_work"))
    kernel.run(0x200, 3)
    kernel.run(0x1000)
    assert kernel.counted(tmp_path) == {"one_work": 5, "two_work": 3, None: 1}


def test_a_module_that_was_built_anew(tmp_path, kernel):
    kernel.load("mine", (0, 0x400, "old_work"))
    kernel.run(0x200, 2)
    kernel.load("mine", (0x100, 0x400, "new_work"))
    kernel.run(0x200, 3)
    assert kernel.counted(tmp_path) == {"old_work": 2, "new_work": 3}


def test_a_module_that_comes_back_keeps_its_names_and_its_row(tmp_path, kernel):
    kernel.load("one", (0, 0x400, "one_work"))
    kernel.run(0x200)
    kernel.load("two", (0x10, 0x400, "two_work"))
    kernel.run(0x200)
    kernel.load("one")
    kernel.run(0x200)
    assert kernel.counted(tmp_path) == {"one_work": 2, "two_work": 1}
    assert len(as_json("report", "--host", "--guest", "-i", tmp_path / "test.data"
                       )["events"][0]["rows"]) == 2


def test_names_that_are_written_late_go_to_the_load_of_their_time(tmp_path, kernel):
    kernel.load("one")
    kernel.run(0x200)
    sampled = kernel.now
    kernel.load("two", (0, 0x400, "two_work"))
    kernel.run(0x200, 2)
    for _ in range(3):
        kernel.round()
    kernel.names((MODULE, 0x400, "one_work"), time=sampled)
    assert kernel.counted(tmp_path) == {"one_work": 1, "two_work": 2}


def test_nothing_is_known_after_an_unload(tmp_path, kernel):
    kernel.load("one", (0, 0x400, "one_work"))
    kernel.run(0x200)
    kernel.load("unknown")
    kernel.run(0x200, 2)
    kernel.load("two", (0, 0x400, "two_work"))
    assert kernel.counted(tmp_path) == {"one_work": 1, None: 2}


@pytest.mark.parametrize("delay, name", [(SECOND // 3, "work"), (10 * SECOND, None)])
def test_a_sample_is_in_a_module_that_is_announced_soon_after(tmp_path, delay, name):
    kernel = Kernel(VM)
    kernel.run(0x200)
    kernel.wait(delay)
    kernel.load("late", (0, 0x400, "work"))
    kernel.load("later", (0, 0x400, "other_work"))
    assert kernel.counted(tmp_path) == {name: 1}


def test_a_guests_bpf_programs_where_a_module_was(tmp_path):
    kernel, programs = Kernel(VM), [f"bpf_prog_{tag:016x}_filter" for tag in (1, 2)]
    kernel.load("one", (0, 0x400, "one_work"))
    kernel.run(0x200)
    for at, program in enumerate(programs):
        kernel.names((MODULE + 0x100 + 8 * at, 0x200, program), time=kernel.wait())
        kernel.run(0x200, 2 + at)
    assert kernel.counted(tmp_path) == {"one_work": 1, programs[0]: 2, programs[1]: 3}


def test_the_hosts_bpf_program_between_two_modules(tmp_path):
    kernel = Kernel(-1)
    kernel.load("one", (0, 0x400, "one_work"))
    kernel.run(0x200)
    for flags, count in (0, 2), (UNREGISTER, 3):
        kernel.add_stamped(KSYMBOL, kernel.pack("QIHH16s", MODULE, 0x400, 1, flags, b"program"),
                           time=kernel.wait())
        kernel.run(0x200, count)
    kernel.load("two", (0, 0x400, "two_work"))
    assert kernel.counted(tmp_path) == {"one_work": 1, "program": 2, None: 3}


@pytest.mark.parametrize("listed", ["two", "one"], ids=["another", "another build"])
def test_a_users_kallsyms_that_lists_other_code_there(tmp_path, listed):
    kernel = Kernel(VM)
    kernel.load("one", (0x10, 0x400, "one_work"))
    kernel.run(0x200)
    given = kallsyms(TEXT, ["idle"], modules=[(MODULE, "listed_work", listed)])
    assert kernel.counted(tmp_path, "--guestkallsyms", write(tmp_path / "k", given)) == {
        "one_work": 1}


def test_two_libraries_take_turns_at_one_address(tmp_path):
    kernel = Kernel(VM)
    kernel.chunk(TASK, "iiiiI5sB", VM, VCPU0, 7, 7, 0, b"host", 0, time=kernel.wait())
    for turn in range(20):
        name = ("one", "two")[turn % 2]
        kernel.chunk(MAPPING, "iIQQQ21x32s", VM, 0, CODE, CODE + 0x1000, 0, f"/{name}.so".encode(),
                     time=kernel.wait())
        put_names(kernel, VM, [(0, 0x100, name)], kernel.now, f"/{name}.so")
        kernel.run(8, 1 + turn % 2, CODE, GUEST_USER)
        kernel.chunk(UNMAPPING, "iIQQ", VM, 0, CODE, CODE + 0x1000, time=kernel.wait())
        kernel.run(8, 2, CODE, GUEST_USER)
    assert kernel.counted(tmp_path) == {"one": 10, "two": 20, None: 40}


def test_exits_from_two_modules_at_one_address(tmp_path):
    exits = Svm()
    for name, times in ("one", 2), ("two", 3):
        exits.mmap(VM, MODULE, 0x1000, f"[{name}]", mode=GUEST_KERNEL, time=exits.now + 1)
        put_names(exits, VM, [(MODULE + 8 * times, 0x400, name)], exits.now + 1)
        exits.run(0x7b, 100, rip=MODULE + 0x200, times=times)
    rows = as_json("stat", "report", "-i", exits.save(tmp_path), "--by", "guest-sym")["rows"]
    assert {row["symbol"]: row["count"] for row in rows} == {"one": 2, "two": 3}


def test_allocations_by_two_modules_at_one_address(tmp_path):
    recording = Allocations()
    for name, size in ("one", 32), ("two", 64):
        recording.mmap(-1, HOST_MODULE, 0x1000, f"[{name}]", mode=KERNEL, time=recording.now + 1)
        put_names(recording, -1, [(HOST_MODULE, 0x100, name)], recording.now + 1)
        recording.alloc(HOST_MODULE + 8, size << 8, size, size)
    rows = as_json("kmem", "-i", recording.save(tmp_path), "stat", "--caller")["callers"]
    assert {row["symbol"]: row["bytes_allocated"] for row in rows} == {"one": 32, "two": 64}


def test_a_tracepoint_that_interrupts_a_guest_has_no_guest_task(tmp_path):
    kernel = Kernel(VM)
    wakeup = kernel.tracepoint("sched:sched_wakeup", {"pid": "i"})
    kernel.chunk(TASK, "iiiiI5sB", VM, VCPU0, 7, 7, 0, b"task", 0, time=kernel.wait())
    kernel.run(0x108, base=TEXT)
    kernel.sample(wakeup, kernel.wait(), VM, VCPU0, ip=TEXT + 0x108, mode=GUEST_KERNEL)
    kernel.chunk(END)
    shown = kvmscope("script", "-i", kernel.save(tmp_path), "--host", "--guest",
                     "-F", "guest_comm,event,sym").stdout
    assert [line.split() for line in shown.splitlines()] == [
        ["task", "cpu-clock:", "idle"], ["-", "sched:sched_wakeup:", "idle"]]


@pytest.mark.parametrize("programs, base, name", [
    (["one"], CODE, "one"), (["one", "two"], CODE, "[unknown]"),
    (["one", "two"], 0x555555554000, "two")])
def test_such_a_tracepoint_has_a_place_unless_programs_share_it(tmp_path, programs, base, name):
    kernel = Kernel(VM)
    wakeup = kernel.tracepoint("sched:sched_wakeup", {"pid": "i"})
    for program in programs:
        kernel.program(program, base)
    kernel.sample(wakeup, kernel.wait(), VM, VCPU0, ip=base + 8, mode=GUEST_USER)
    kernel.chunk(END)
    assert kvmscope("script", "-i", kernel.save(tmp_path), "-F", "guest_comm,sym"
                    ).stdout.split() == ["-", name]


def test_in_format_1_the_task_decides_shortly_before_a_load(tmp_path):
    kernel = Kernel(VM, version=1)
    kernel.load("one", (0, 0x400, "one_work"))
    for pid, count, seconds in (7, 1, 9), (7, 2, 0), (8, 4, 0), (9, 8, 1):
        kernel.task(pid)
        kernel.run(0x200, count)
        kernel.wait(seconds * SECOND)
    kernel.load("two", (0x10, 0x400, "two_work"))
    kernel.wait(SECOND)
    kernel.task(9)
    kernel.run(0x200, 16)
    assert kernel.counted(tmp_path) == {"one_work": 1 + 2, None: 4, "two_work": 8 + 16}


@pytest.mark.parametrize("version, expected", [
    (1, {"one_work": 1, None: 2, "two_work": 4}), (2, {"one_work": 3, "two_work": 4})])
def test_exits_shortly_before_a_load_have_no_task_to_decide(tmp_path, version, expected):
    exits = Svm()
    exits.chunk(BEGIN, "I", version)
    for name, times in ("one", 1), (None, 2), ("two", 4):
        if name:
            exits.mmap(VM, MODULE, 0x1000, f"[{name}]", mode=GUEST_KERNEL, time=exits.now + 1)
            put_names(exits, VM, [(MODULE, 0x400, f"{name}_work")], exits.now + 1)
        exits.run(0x7b, 100, rip=MODULE + 0x200, times=times)
        exits.now += 9 * SECOND if name else SECOND
    exits.chunk(END)
    rows = as_json("stat", "report", "-i", exits.save(tmp_path), "--by", "guest-sym")["rows"]
    assert {row["symbol"]: row["count"] for row in rows} == expected


@needs_shared
def test_a_real_swap_of_two_modules():
    path = SHARED.parent / "faults/module-swap-once.data"
    report = samples_by(("guest_comm", "symbol"), "-i", path, "-s", "guest-comm,sym")
    script = collections.Counter(
        tuple(line.split()) for line in
        kvmscope("script", "-i", path, "-G", "-F", "guest_comm,sym").stdout.splitlines())
    for counts in report, script:
        assert counts["rmd160", "rmd160_transform"] >= 638
        assert counts["wp512", "wp512_process_buffer"] + counts["wp512", "wp512_update"] == 847
        assert not [(task, name) for task, name in counts if task in ("rmd160", "wp512")
                    and (name or "").startswith("wp512" if task == "rmd160" else "rmd160")]


def test_in_format_1_samples_with_no_task_lose_their_name_shortly_before_a_load(tmp_path):
    kernel = Kernel(VM, version=1)
    kernel.load("one", (0, 0x400, "one_work"))
    kernel.run(0x200, 500)
    kernel.wait(9 * SECOND)
    kernel.run(0x200, 300)
    kernel.load("two", (0x10, 0x400, "two_work"))
    assert kernel.counted(tmp_path) == {"one_work": 500, None: 300}
