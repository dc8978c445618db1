"""Stacks that lack their outermost frames are counted, stated and marked."""
import pytest

from support.profiles import Profile
from support.programs import Program
from support.recording import CALLCHAIN, KERNEL, USER, Recording, kallsyms
from support.tool import as_json, kvmscope, write

TEXT = 0xffffffff81000000
KERNEL_FUNCTIONS = ["ret_from_fork", "kthread", "work", "entry_SYSCALL_64"]
BASES = {"app": 0x10000000, "libc.so.6": 0x20000000, "stripped": 0x30000000}
EXCLUDE_CALLCHAIN_USER = 22
CONTEXT = {KERNEL: 2**64 - 128, USER: 2**64 - 512}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    sources = {"app": "main serve parse", "libc.so.6": "start_thread send", "stripped": "a b c"}
    made = {}
    for name, functions in sources.items():
        source = "".join(f"void {each}(void) {{}}" for each in functions.split())
        made[name] = Program(folder / name, source, "-shared", "-w", "-fno-builtin")
    made["stripped"].path.unlink()
    return made


def cut_stacks(folder, programs, stack):
    """Frames run from the root: a function of the kernel, FILE:FUNCTION, or FILE:? with no name."""
    rec = Recording()
    event = rec.event(extra=CALLCHAIN)
    rec.kernel(-1, TEXT, 0x100000)
    for name, program in programs.items():
        start, size, offset = program.mapping(BASES[name])
        rec.mmap2(7, start, size, str(program.path), offset, build_id=program.build_id)
    chain, modes = [], []
    for frame in reversed(stack.split()):
        file, _, function = frame.rpartition(":")
        modes.append(USER if file else KERNEL)
        chain += [CONTEXT[modes[-1]]] * (modes[-1] not in modes[:-1])
        if not file:
            chain.append(TEXT + 0x100 * (KERNEL_FUNCTIONS.index(function) + 1))
        elif file == "nowhere":
            chain.append(0x7570632d34365f)
        elif function == "?":
            chain.append(programs[file].mapping(BASES[file])[0] + 0xf00 + len(chain))
        else:
            chain.append(BASES[file] + programs[file].addresses[function] + 1)
    rec.sample(event, 1000, 7, ip=chain[1], mode=modes[0], chain=chain)
    symbols = write(folder / "kallsyms", kallsyms(TEXT, KERNEL_FUNCTIONS))
    return as_json("report", "--host", "-s", "comm", "-i", rec.save(folder), "--kallsyms",
                   symbols)["events"][0]["cut_stacks"]


@pytest.mark.parametrize("stack", [
    "ret_from_fork kthread work",
    "app:main app:serve libc.so.6:send entry_SYSCALL_64 work",
    "nowhere:? app:main app:parse",
    "libc.so.6:start_thread app:serve",
    "libc.so.6:? app:serve",
    "stripped:a stripped:b stripped:c",
])
def test_whole(tmp_path, programs, stack):
    assert cut_stacks(tmp_path, programs, stack) == 0


@pytest.mark.parametrize("stack", [
    "work",
    "entry_SYSCALL_64 work",
    "app:parse",
    "app:serve app:serve app:parse",
    "libc.so.6:send entry_SYSCALL_64 work",
    "libc.so.6:? libc.so.6:send",
    "stripped:a libc.so.6:send entry_SYSCALL_64 work",
    "nowhere:? stripped:b stripped:c",
    "app:serve ret_from_fork work",
])
def test_cut(tmp_path, programs, stack):
    assert cut_stacks(tmp_path, programs, stack) == 1


@pytest.fixture
def quarter_cut(tmp_path):
    rec = Profile(["kthread", "work", "copy"], vms=[100], stacks=True)
    return rec.hit("kthread;work;copy", 3, pid=100).hit("work;copy", 1, pid=100).options(tmp_path)


def test_a_report_states_and_marks_them(quarter_cut):
    assert "# Cut stacks: 1 (25.0%)" in kvmscope("report", *quarter_cut).stdout
    [event] = as_json("report", "-s", "sym", "-g", "graph,0,caller", *quarter_cut)["events"]
    rows = {row["symbol"]: row for row in event["rows"]}
    assert event["cut_stacks"] == 1 and set(rows) == {"kthread", "work", "copy"}
    assert {node["name"]: node["samples"] for node in rows["copy"]["call_graph"]} == {
        "kthread": 3, "[cut]": 1}


def test_csv_has_the_share_as_a_warning(quarter_cut):
    assert "25.0% of the stacks" in kvmscope("report", "--csv", *quarter_cut).stderr


def test_an_event_that_takes_no_user_frames_lacks_none(tmp_path):
    rec = Profile(["entry_SYSCALL_64", "work"], stacks=True).hit("entry_SYSCALL_64;work")
    rec.clock.flags = (EXCLUDE_CALLCHAIN_USER,)
    assert as_json("report", "--host", *rec.options(tmp_path))["events"][0]["cut_stacks"] == 0


def test_max_stack_cuts_none(quarter_cut):
    assert as_json("report", "--max-stack", "1", *quarter_cut)["events"][0]["cut_stacks"] == 1


def test_exports_state_and_mark_them(quarter_cut):
    folded = kvmscope("export", "--format", "folded", *quarter_cut)
    assert [line.split(";", 2)[2] for line in folded.stdout.splitlines()] == [
        "[cut];work;copy 1", "kthread;work;copy 3"]
    assert "25.0% of the stacks end before" in folded.stderr
    assert "25.0% of the stacks" in kvmscope("export", "--format", "svg", *quarter_cut).stdout


def test_a_recording_without_stacks_has_none(tmp_path):
    options = Profile(["work"], vms=[100]).hit("work", pid=100).options(tmp_path)
    assert as_json("report", *options)["events"][0]["cut_stacks"] == 0
    assert "[cut]" not in kvmscope("export", "--format", "folded", *options).stdout
