"""--call-graph dwarf: recording stack dumps, and unwinding ours and perf's."""
import os
import re
import shutil
import subprocess

import pytest

from support.programs import Program
from support.recording import (BRANCH_STACK, CALLCHAIN, GUEST_USER, KERNEL, STACK_DUMP, USER,
                               Recording)
from support.tool import as_json, kvmscope, perf

WORKLOAD = r"""
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#define FRAME __attribute__((noipa))
static volatile long sink;

FRAME void spin(void) { for (int i = 0; i < 200000; i++) sink++; }
FRAME void burn(void) { for (clock_t end = clock() + 60000; clock() < end;) spin(); }
FRAME void *in_thread(void *arg) { burn(); return arg; }
FRAME void in_handler(int signal) { burn(); }
FRAME void interrupted(void) { signal(SIGUSR1, in_handler); raise(SIGUSR1); }
FRAME void in_coroutine(void) { burn(); }
FRAME void sized_late(int size) { volatile char room[size]; room[0] = 0; burn(); }
FRAME void large(void) { volatile char room[20000] = { 1 }; sink += room[0]; burn(); }
FRAME void asks_time(void)
{
    struct timespec now;

    for (clock_t end = clock() + 40000; clock() < end;)
        for (int i = 0; i < 100000; i++)
            clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

int main(int argc, char **argv)
{
    static char stack[65536];
    static ucontext_t back, coroutine;
    pthread_t thread;

    if (argc > 1) {
        do large(); while (!strcmp(argv[1], "forever"));
        return 0;
    }
    sized_late(argc * 100);
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    interrupted();
    asks_time();
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
    coroutine.uc_link = &back;
    makecontext(&coroutine, in_coroutine, 0);
    swapcontext(&back, &coroutine);
}
"""
SPINNING = {"_start;main;sized_late;burn;spin", "in_thread;burn;spin", "in_coroutine;burn;spin",
            "_start;main;interrupted;in_handler;burn;spin"}
SAMPLING = ("-e", "cpu-clock:u", "-F", 1000)


def build(path, *flags):
    subprocess.run(["gcc", "-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", "-pthread",
                    *flags, "-o", path, "-x", "c", "-"], input=WORKLOAD.encode(), check=True)
    return path


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    probe = subprocess.run(["perf", "stat", "-e", "cpu-clock:u", "true"], capture_output=True)
    if probe.returncode:
        pytest.skip("perf_event is not open to this user here")
    return build(tmp_path_factory.mktemp("workload") / "app")


@pytest.fixture
def app(built, tmp_path):
    return shutil.copy(built, tmp_path / "app")


def record(app, *options, how="dwarf", arguments=()):
    path = app.with_name("perf.data")
    kvmscope("--host", "record", *SAMPLING, "--call-graph", how, "-o", path, *options, "--", app,
             *arguments)
    return path


def record_with_perf(app):
    """The ring holds the whole run, so that nothing is lost if perf is slow to read it."""
    path = app.with_name("perf.data")
    ring = ("-m", "4M") if os.geteuid() == 0 else ()
    perf("record", "-N", *SAMPLING, *ring, "--call-graph", "dwarf", "-o", path, "--", app)
    return path


def stacks_in(script):
    """Each sample's frames, leaf first, as (address, function, file)."""
    return [re.findall(r"^\s+(\w+) (.*) \((.*)\)$", sample, re.M)
            for sample in script.split("\n\n") if sample.strip()]


def stacks(path, *options, **how):
    return stacks_in(kvmscope("--host", "script", "-i", path, "-F", "ip,sym,dso", *options,
                              **how).stdout)


def own_frames(found, leaf="spin"):
    """The stacks that end in `leaf`, with only the frames of the workload's own file."""
    return {";".join(name for _, name, file in reversed(stack) if file.endswith("app"))
            for stack in found if stack[0][1] == leaf}


def children(report):
    return {row["symbol"]: row["children_percent"] for row in report["events"][0]["rows"]}


def cut_stacks(path, *options):
    return as_json("--host", "report", "-i", path, *options)["events"][0]["cut_stacks"]


@pytest.mark.parametrize("make", [record, record_with_perf])
def test_threads_signals_coroutines_and_the_vdso_lead_to_the_outermost_frame(app, make):
    path = make(app)
    found = stacks(path)
    assert own_frames(found) == SPINNING
    in_vdso = [[name for _, name, _ in stack] for stack in found if "vdso" in stack[0][2]]
    assert in_vdso and all("asks_time" in names or "burn" in names for names in in_vdso)
    assert cut_stacks(path, "--symbols", "spin") == 0


def test_perf_unwinds_our_recording_to_the_same_addresses(app):
    path = record(app)
    theirs = stacks_in(perf("script", "-i", path, "-F", "ip,sym,dso", "--no-inline"))
    assert own_frames(theirs) == SPINNING
    ours = stacks(path)
    assert len(ours) == len(theirs)
    for mine, other in zip(ours, theirs):
        # perf prints offsets in the file.
        assert mine[0][1] != "spin" or [ip[-3:] for ip, _, file in mine if file == str(app)] == [
            ip[-3:] for ip, _, file in other if file == str(app)]


@pytest.mark.parametrize("options", [(), ("-z",)])
def test_our_recording_needs_no_other_file(app, options):
    path = record(app, *options)
    before = stacks(path)
    build(app, "-O0")
    assert stacks(path) == before and own_frames(before) == SPINNING
    assert stacks("-", stdin=kvmscope("inject", "-i", path, "-o", "-", text=False).stdout) == before
    assert not [text for text in as_json("--host", "report", "-i", path)["warnings"]
                if "are cut" in text or "too late" in text]


def test_another_file_at_the_path_cuts_the_stack_until_the_right_one_is_given(app, built):
    path = record_with_perf(app)
    build(app, "-O0")
    in_app = [stack for stack in stacks(path) if stack[0][2].endswith("app")]
    assert in_app and {len(stack) for stack in in_app} == {1}
    report = as_json("--host", "report", "-i", path)
    assert report["events"][0]["cut_stacks"] >= len(in_app)
    assert any("stacks are cut at app" in text and "build-id differs" in text
               for text in report["warnings"])
    assert own_frames(stacks(path, "--symfs", built.parent)) == SPINNING


def test_a_stack_beyond_the_dump_is_counted_as_cut(app):
    path = record(app, arguments=["large"])
    found = stacks(path)
    assert own_frames(found) == {"large;burn;spin"}
    assert cut_stacks(path, "--symbols", "spin") == sum(stack[0][1] == "spin" for stack in found)
    path = record(app, how="dwarf,32K", arguments=["large"])
    assert own_frames(stacks(path)) == {"_start;main;large;burn;spin"}
    assert cut_stacks(path, "--symbols", "spin") == 0


def test_an_event_may_choose_its_own_way(app):
    path = app.with_name("perf.data")
    kvmscope("--host", "record", "-e", "cpu-clock/call-graph=dwarf,stack-size=30001/u", "-e",
             "task-clock/call-graph=fp/u", "--call-graph", "dwarf", "-o", path, app, "large")
    events = perf("evlist", "-v", "-i", path).splitlines()
    assert "sample_stack_user: 30008" in events[0] and "STACK_USER" not in events[1]


def test_max_stack_export_and_children_see_the_unwound_frames(app):
    path = record(app)
    assert own_frames(stacks(path, "--max-stack", 2)) == {"burn;spin"}
    folded = kvmscope("--host", "export", "-i", path, "--format", "folded").stdout
    assert ";main;sized_late;burn;spin " in folded and ";in_thread;burn;spin " in folded
    shares = children(as_json("--host", "report", "-i", path, "-s", "sym"))
    assert shares["burn"] >= shares["spin"] > shares["in_thread"] > 0


@pytest.mark.parametrize("is_removed", [False, True])
def test_top_unwinds_a_running_program(app, top_intervals, is_removed):
    if is_removed and os.geteuid():
        pytest.skip("only root can open a process's mappings")
    with subprocess.Popen([app, "forever"]) as running:
        try:
            if is_removed:
                app.unlink()
            [shown] = top_intervals(running.pid, 1, *SAMPLING, "--call-graph", "dwarf,32768,caller",
                                    "-s", "sym")
        finally:
            running.kill()
    assert children(shown)["main"] > 90


# These programs are never run. Each label stands at an address that a sample or a stack holds.
SOURCES = {
    "x86_64": """
        _start: .cfi_startproc; .cfi_undefined rip; call outer; in_start: hlt; .cfi_endproc
        outer: .cfi_startproc; sub $24, %rsp; .cfi_def_cfa_offset 32; call leaf; in_outer: ret
        .cfi_endproc
        leaf: .cfi_startproc; nop; in_leaf: ret; .cfi_endproc
        """,
    "aarch64": """
        _start: .cfi_startproc; .cfi_undefined x30; bl outer; in_start: nop; .cfi_endproc
        outer: .cfi_startproc; str x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x30, -8
        bl leaf; in_outer: ret; .cfi_endproc
        leaf: .cfi_startproc; nop; in_leaf: ret; .cfi_endproc
        """,
}
BASE, SP = 0x550000000000, 0x7ffd00001000


class Made(Recording):
    """A recording from another machine, whose one process is in `leaf`."""

    def __init__(self, folder, arch, extra=0, build_id=True):
        compiler = f"{arch}-linux-gnu-gcc"
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        super().__init__(arch)
        program = Program(folder / "app", ".globl _start\n" + SOURCES[arch] + "\n", "-shared",
                          language="assembler", compiler=compiler)
        at = {name: BASE + address for name, address in program.addresses.items()}
        self.ip = at["in_leaf"]
        self.expected = [f"{ip:x}" for ip in (self.ip, at["in_outer"] - 1, at["in_start"] - 1)]
        if arch == "x86_64":
            mask, self.registers = 0xff0fff, [0] * 7 + [SP, self.ip] + [0] * 11
            self.words = [at["in_outer"], 0, 0, 0, at["in_start"]]
        else:
            mask, self.registers = 2**33 - 1, [0] * 30 + [at["in_outer"], SP, self.ip]
            self.words = [0, 0, 0, at["in_start"] | 0x3a << 48]  # it is signed
        self.clock = self.event(extra=CALLCHAIN | STACK_DUMP | extra, user_registers=mask)
        start, size, offset = program.mapping(BASE)
        self.mmap2(7, start, size, str(program.path), offset,
                   build_id=program.build_id if build_id else b"")

    def hit(self, mode=USER, ip=None, before=b"", abi=2, words=None):
        dump = self.stack_dump(self.registers, self.words if words is None else words, abi)
        self.sample(self.clock, 1000 + len(self.records), 7, ip=ip or self.ip, mode=mode,
                    rest=before + dump)
        return self

    def addresses(self, folder, *options):
        return [[address for address, _, _ in stack]
                for stack in stacks(self.save(folder), "--guest", *options)]


@pytest.mark.parametrize("arch", SOURCES)
def test_either_architecture_is_unwound_on_any_machine(tmp_path, arch):
    rec = Made(tmp_path, arch).hit().hit(KERNEL, 0xffffffff81000000)
    assert rec.addresses(tmp_path) == [rec.expected, ["ffffffff81000000", *rec.expected]]
    assert cut_stacks(rec.save(tmp_path)) == 0
    del rec.features[6]  # as in the file of a perf that was killed
    assert rec.addresses(tmp_path)[0] == rec.expected


def test_samples_that_differ_only_in_their_dumps_have_different_stacks(tmp_path):
    rec = Made(tmp_path, "x86_64")
    for count in range(200):
        rec.hit(words=rec.words[:4] if count % 4 == 3 else None)
    assert cut_stacks(rec.save(tmp_path)) == 50


def test_a_guests_sample_is_not_unwound_with_the_registers_of_its_vmm(tmp_path):
    assert Made(tmp_path, "x86_64").hit(GUEST_USER, 0x1234).addresses(tmp_path) == [["1234"]]


def test_branches_before_the_dump_are_passed_over(tmp_path):
    rec = Made(tmp_path, "x86_64", BRANCH_STACK)
    assert rec.hit(before=rec.pack("7Q", 2, *range(6))).addresses(tmp_path) == [rec.expected]


def test_a_file_that_nothing_shows_to_be_the_recorded_one_is_not_used(tmp_path):
    rec = Made(tmp_path, "x86_64", build_id=False).hit()
    assert rec.addresses(tmp_path) == [rec.expected[:1]]
    assert rec.addresses(tmp_path, "--symfs", "/") == [rec.expected]


def test_a_32_bit_program_is_not_unwound(tmp_path):
    rec = Made(tmp_path, "x86_64").hit(abi=1)
    assert rec.addresses(tmp_path) == [rec.expected[:1]]
    assert "x86-64 and arm64" in kvmscope("--host", "report", "-i", rec.save(tmp_path)).stderr
