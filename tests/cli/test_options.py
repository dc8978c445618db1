"""Each option of a reading command changes what it does, is told of, or is listed as a no-op.

The options come from the commands' own tables, so one that has no case here fails the test.
tests/lab/test_options.py has the commands that watch the host.
"""
import re
import shlex
import shutil

import pytest

from support.kmem import Allocations
from support.options import commands, options_of
from support.programs import Program
from support.recording import (CALLCHAIN, GUEST_KERNEL, KERNEL, KSYMBOL, SWITCH_CPU_WIDE, USER,
                               X86Exits, kallsyms)
from support.tool import FIXTURES, as_json, kvmscope, write

TEXT, MODULE, BASE = 0xffffffff81000000, 0xffffffffc0000000, 0x400000
FUNCTIONS = ["native_cpuid", "_ZN2vm3runEv", "caller"]
CONTEXT_GUEST_KERNEL, GUEST_TASK = 2 ** 64 - 2176, 7

WATCHING = {"record", "stat record", "vcpu record", "kmem record", "stat", "stat live", "vcpu live",
            "io live", "top", "serve", "list", "doctor", "kallsyms", "ps"}

# What each command is given in every run. `scene` is made below; the other files are fixtures.
READING = {
    "report": "-i scene",
    "script": "-i scene",
    "diff": "scene other",
    "export": "-i scene",
    "info": "-i scene",
    "buildid-list": "-i scene",
    "inject": "-i scene",
    "stat report": "-i scene",
    "stat diff": "scene other",
    "vcpu report": "-i full",
    "vcpu diff": "full full",
    "io report": "-i full",
    "kmem stat": "-i kmem",
    "why": "-i full",
    "memory report": "-i full",
}

# "VALUE", or "VALUE | OPTIONS THAT IT WORKS WITH". A command's own cases come before the shared.
NAMED = "| --guestkallsyms guest.kallsyms"
CASES = {
    "--input": "full", "--json": "", "--csv": "", "--stdio": None, "--verbose": "",
    "--quiet": "| --pid 999",
    "--guest": None, "--host": "", "--guestmount": "mount", "--guestkallsyms": "guest.kallsyms",
    "--guestmodules": f"modules {NAMED}", "--guestvmlinux": "guest.elf", "--guest-symfs": "debug",
    "--guest-code": "", "--kallsyms": "host.kallsyms | --host", "--vmlinux": "host.elf | --host",
    "--symfs": "root | --guest-code", "--buildid-dir": "cache", "--no-demangle": NAMED,
    "--ignore-vmlinux": "| --buildid-dir cache",
    "--vm": "10", "--pid": "10", "--tid": "11", "--vcpu": "1", "--cpu": "1", "--time": "0,0.0001",
    "--comms": "other", "--dsos": "vmm | --guest-code", "--symbols": f"native_cpuid {NAMED}",
    "--guest-pid": "1", "--guest-comm": "other",
    "--hide-unresolved": "", "--sort": "cpu", "--field-separator": ";", "--max-stack": "1",
    "--percentage": f"relative {NAMED} --symbols native_cpuid",
    "--header": "", "--header-only": "", "--dump-raw-trace": "", "--off-cpu": None,
    "report": {
        "--show-nr-samples": "", "--show-total-period": "", "--show-cpu-utilization": "",
        "--no-children": "", "--percent-limit": "30", "--fields": "period,sym",
        "--call-graph": "folded", "--inverted": "| --no-children", "--show-info": "", "--stats": "",
    },
    "script": {
        "--host": "| --guest", "--fields": "time", "--ns": "", "--reltime": "", "--deltatime": "",
        "--hide-call-graph": "", "--show-mmap-events": "", "--show-task-events": "",
        "--show-switch-events": "", "--show-lost-events": "", "--show-bpf-events": "",
    },
    "diff": {
        "--host": "| --guest", "--compute": "ratio", "--order": "0", "--baseline-only": "",
        "--period": "",
    },
    "export": {"--format": None, "--output": None, "--event": "kvm:kvm_exit"},
    "info": {"--host": None, "--quiet": "", "--verbose": None},
    "buildid-list": {
        "--host": None, "--with-hits": "", "--kernel": None, "--kernel-maps": None,
        "--guest-code": "| --with-hits", "--quiet": "", "--verbose": None,
    },
    "inject": {
        "--output": None, "--build-ids": "", "--buildid-all": "",
        "--mmap2-buildids": "", "--known-build-ids": f"'{'ab' * 20} /gone/plain'",
        "--symfs": "root | --buildid-all", "--guestmount": None,
        "--guest-data": None, "--guest-samples": None, "--quiet": "", "--verbose": None,
        "--jit": None, "--sched-stat": None,
    },
    "stat report": {
        "--host": None, "--verbose": "| --guestmount mount",
        "--event": "ioport", "--key": "time", "--by": "vm", "--histogram": "",
        "--duration": "2", "--slowest": "2", "--interval": "50us", "--range": "4K | --event fault",
    },
    "stat diff": {"--event": "ioport", "--fail-over": "0", "--quiet": "", "--verbose": None},
    "vcpu report": {
        "--host": None, "--interval": "100ms", "--vm": "web", "--pid": "184", "--time": "0%-50%",
        "--input": "vcpu", "--verbose": None,
    },
    "vcpu diff": {
        "--vm": "web", "--pid": "184", "--time": "0%-50%", "--fail-over": None, "--verbose": None,
        "--quiet": "| --pid 184,999",
    },
    "why": {
        "--vm": "web", "--pid": "184", "--time": "0%-50%", "--input": "vcpu", "--verbose": None,
        "--quiet": "| --pid 184,999", "--output": None, "--no-guest-memory": None,
        "--guest-btf": None,
        "--mmap-pages": None, "--no-bpf": None,
    },
    "io report": {
        "--host": None, "--vm": "web", "--pid": "184", "--time": "0%-50%", "--input": "vcpu",
        "--verbose": None,
    },
    "memory report": {
        "--vm": "web", "--pid": "184", "--time": "0%-50%", "--input": "vcpu", "--verbose": None,
    },
    "kmem stat": {
        "--slab": "| --page", "--page": "", "--caller": "", "--alloc": "", "--sort": "bytes",
        "--line": "1", "--live": "", "--raw-ip": "", "--by": "vm", "--vm": "little", "--pid": "450",
        "--time": "0%-50%", "--input": "pages", "--kallsyms": None, "--verbose": None,
    },
}
# A case of None needs a terminal, another kind of input or a file to look at, and has a test below
# or among those of its command. --verbose is None where a command has no details to add.

# Without these, a command would print nothing, or nothing that has a name.
USUAL = {"export": "--format folded", "stat report": "--by guest-sym"}


def make_kernel(path, functions):
    source = ".text; .globl _text, _stext, _etext; _text: _stext: .skip 0x100\n" + "".join(
        f".globl {name}; .type {name}, %function; {name}: .skip 0x100; .size {name}, 0x100\n"
        for name in functions) + ".org 0x1000; _etext: nop"
    return Program(path, source, "-static", "-no-pie", "-Wl,--build-id,-e,_text",
                   f"-Wl,-Ttext={TEXT:#x}", language="assembler")


def make_scene(guest, host, vmm, is_other):
    """Two VMs, and something for each option to act on."""
    rec = X86Exits()
    clock = rec.event(extra=CALLCHAIN)
    fault = rec.tracepoint("kvm:kvm_page_fault", {"fault_address": "Q"})
    start, size, offset = vmm.mapping(BASE)
    work = BASE + vmm.addresses["work"]
    rec.kernel(-1, TEXT, 0x1000)
    rec.build_id(-1, "[kernel.kallsyms]", host.build_id, KERNEL)
    rec.add_stamped(KSYMBOL, rec.pack("QIHH8s", MODULE + 0x8000, 16, 1, 0, b"bpf_x"))
    rec.add_stamped(SWITCH_CPU_WIDE, rec.pack("II", 1, 1), pid=1, tid=1)
    rec.lost(1, 1)
    for pid, vcpu, name in [(10, 0, "CPU 0/KVM"), (20, 1, "other")]:
        rec.comm(pid, pid, "qemu")
        rec.comm(pid, pid + 1, name)
        if pid == 20:
            rec.chunk(GUEST_TASK, "iiiiI8s", pid, pid + 1, 1, 1, 0, name.encode())
        rec.kernel(pid, TEXT, 0x1000)
        rec.build_id(pid, f"[guest.kernel.kallsyms.{pid}]", guest.build_id, GUEST_KERNEL)
        rec.mmap2(pid, start, size, "/gone/vmm", offset, build_id=vmm.build_id)
        rec.mmap(pid, BASE * 2, size, "/gone/plain", offset)
        places = [TEXT + 0x110] * 3 + [TEXT + 0x210] * 2 + [MODULE + 8, MODULE + 0x108, work]
        time = pid * 6000
        rec.sample(rec.entry, time, pid, pid + 1, vcpu, vcpu_id=vcpu)
        for at, ip in enumerate([TEXT + 0x310] * (pid // 3) + places[3:] if is_other else places):
            time += 1000
            rec.sample(clock, time, pid, pid + 1, vcpu, ip, GUEST_KERNEL, 1000,
                       (CONTEXT_GUEST_KERNEL, ip, TEXT + 0x320))
            rec.sample(clock, time, pid, pid + 1, vcpu, *[(TEXT + 0x110, KERNEL),
                                                          (BASE * 2, USER)][at % 2])
            reason = 0x72 if at < 5 else 0x7b if at == 5 else 0x400
            rec.sample(rec.exit, time, pid, pid + 1, vcpu, exit_reason=reason, isa=rec.SVM,
                       guest_rip=ip)
            if reason == 0x7b:
                rec.sample(rec.pio, time + 1, pid, pid + 1, vcpu, port=0x80)
            if reason == 0x400:
                rec.sample(fault, time + 1, pid, pid + 1, vcpu, fault_address=at << 12)
            time += 100 + at ** 4 * (1 + is_other)
            rec.sample(rec.entry, time, pid, pid + 1, vcpu, vcpu_id=vcpu)
    return rec


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("options")
    guest, host = make_kernel(path / "guest.elf", FUNCTIONS), make_kernel(path / "host.elf", ["h"])
    vmm = Program(path / "root/gone/vmm", "void work(void) {}", "-shared", "-Wl,--build-id")
    shutil.copy(vmm.path, path / "root/gone/plain")
    make_scene(guest, host, vmm, False).save(path, "scene")
    make_scene(guest, host, vmm, True).save(path, "other")
    for name in ("guest.kallsyms", "mount/10/proc/kallsyms"):
        write(path / name, kallsyms(TEXT, FUNCTIONS, 0x1000, [(MODULE, "xfs_read", "xfs")]))
    write(path / "host.kallsyms", kallsyms(TEXT, ["h"], 0x1000))
    write(path / "modules", f"xfs 256 0 - Live {MODULE:#x}\n")
    by_id = f".build-id/{guest.build_id[:1].hex()}/{guest.build_id[1:].hex()}"
    for name in (f"cache/{by_id}/elf", f"debug/usr/lib/debug/{by_id}.debug"):
        write(path / name, guest.path.read_bytes())
    for name in ("full", "kmem", "vcpu"):
        shutil.copy(FIXTURES / f"format-1-{name}.data", path / name)
    pages = Allocations()
    pages.free_pages(1)
    pages.save(path, "pages")
    return path


def run(folder, command, *pieces):
    """Of the words in READING and USUAL, those are left out that a piece gives anew."""
    given = shlex.split(" ".join(pieces))
    for usual in (READING[command].split(), USUAL.get(command, "").split()):
        if usual and {"-i": "--input"}.get(usual[0], usual[0]) not in given:
            given += usual
    done = kvmscope(*command.split(), *given, cwd=folder, status=(0, 1, 2), text=False,
                    env={"HOME": str(folder)})
    return done.returncode, done.stdout, done.stderr


def cases_of(command):
    """Each option that should have an effect, with its value, and what it works with."""
    for name, option in options_of(command).items():
        case = None if option.is_no_op else CASES[command].get(name, CASES.get(name, "missing"))
        assert case != "missing", f"{command} {name} needs a case"
        if case is not None:
            value, _, beside = case.partition("|")
            yield name, f"{name} {value}", beside


def test_every_command_is_swept_here_or_in_the_lab():
    assert set(commands()) == WATCHING | set(READING)


@pytest.mark.parametrize("command", READING)
def test_every_option_has_an_effect(folder, command):
    idle = []
    for name, words, beside in cases_of(command):
        before, after = run(folder, command, beside), run(folder, command, beside, words)
        assert (before[0], after[0]) == (0, name == "--fail-over"), (words, before[2], after[2])
        stream = 2 if name in ("--quiet", "--verbose") else 1
        if before[stream] == after[stream]:
            idle.append(words)
    assert not idle


@pytest.mark.parametrize("command", READING)
def test_a_listed_no_op_is_one(folder, command):
    plain = run(folder, command)[:2]
    for name, option in options_of(command).items():
        if option.is_no_op:
            words = [name, "1"] if option.value else [name]
            words += f"{command} {READING[command]} {USUAL.get(command, '')}".split()
            done = kvmscope(*words, cwd=folder, text=False, env={"HOME": str(folder)})
            assert (done.returncode, done.stdout) == plain, name


# An option that changes the kind of result, and those which it rightly leaves without effect,
# because the result has what they ask for. Sides and symbols go with everything, as in perf.
ALWAYS = {"--quiet", "--verbose", "--host", "--guestmount", "--guestkallsyms", "--guestmodules",
          "--guestvmlinux", "--guest-symfs", "--guest-code", "--kallsyms", "--vmlinux", "--symfs",
          "--buildid-dir", "--no-demangle", "--ignore-vmlinux"}
SUMS = "--show-nr-samples --show-total-period"
MODES = [
    ("report", "--stats", ""), ("report", "--header-only", "--header --show-info"),
    ("report", "--dump-raw-trace", ""), ("report", "--json", SUMS), ("report", "--csv", SUMS),
    ("script", "--dump-raw-trace", ""), ("script", "--header-only", "--header"),
    ("script", "--hide-call-graph", ""),
    ("diff", "--json", "--period"), ("diff", "--csv", "--period"),
    ("info", "--json", "--header"), ("info", "--csv", ""),
    *(("export", f"--format {name}", "") for name in ("svg", "pprof", "html", "trace")),
    *((command, form, "") for form in ("--json", "--csv")
      for command in ("buildid-list", "stat report", "stat diff", "vcpu report", "vcpu diff")),
    ("kmem stat", "--json", ""), ("kmem stat", "--csv", "--caller"),
]


@pytest.mark.parametrize("command, mode, fulfilled", MODES)
def test_no_option_silently_cancels_another(folder, command, mode, fulfilled):
    cancelled = []
    for name, words, beside in cases_of(command):
        if name in {*ALWAYS, *fulfilled.split(), mode}:
            continue
        by = "--by vm" if command == "stat report" and "--by" not in words else ""
        before, after = (run(folder, command, mode, by, beside, more) for more in ("", words))
        if after[0] == 2:
            assert " has no effect with " in after[2], words
        elif before[:2] == after[:2] and f"{name} has no effect with " not in after[2]:
            cancelled.append(words)
    assert not cancelled


@pytest.mark.parametrize("command", READING)
def test_a_value_that_a_second_replaces_is_told_of(folder, command):
    others = {"--time": "0,1", "--percentage": "absolute", "--compute": "delta", "--range": "8K",
              "--call-graph": "flat", "--fields": "comm"}
    for name, words, beside in cases_of(command):
        value = options_of(command)[name].value
        adds_up = (",..." in value or name == "--by") and name not in others and (
            name != "--sort" or command == "kmem stat")
        if name in others or (value and not adds_up and "'" not in value):
            status, _, said = run(folder, command, beside, words, name, others.get(name, "7"))
            assert re.search(f"{name} .*(given twice|replaces it)", said), words
            assert status == 2 or name != "--time"


@pytest.mark.parametrize("command", ["report", "script", "info", "buildid-list", "stat report",
                                     "vcpu report", "export --format svg"])
def test_the_sides_choose_the_default_file(tmp_path, command):
    for sides, name in [("--host", "kvm"), ("--host --no-guest", "host"), ("--guest", "guest")]:
        assert f"perf.data.{name}:" in kvmscope(*command.split(), *sides.split(), cwd=tmp_path,
                                                status=1).stderr


@pytest.mark.parametrize("command, words", [
    ("export", "--format SVG"), ("report", "--call-graph 'Folded, Caller'"),
    ("report", "--sort 'VM, Sym'"), ("report", "--percentage Relative"),
    ("script", "-F 'Comm, TID'"),
    ("diff", "-c Ratio"), ("stat report", "--key TIME"), ("stat report", "--by 'VM, Guest-Sym,'"),
    ("stat report", "--event IOPORT"), ("stat diff", "--event IOPort"), ("kmem stat", "--by VM"),
    ("kmem stat", "--sort 'Bytes, HIT'"),
])
def test_a_keyword_may_have_any_case(folder, command, words):
    name, value = shlex.split(words)
    plain = run(folder, command, name, value.lower().replace(" ", "").strip(","))
    assert plain[0] == 0 and run(folder, command, words) == plain


@pytest.mark.parametrize("name, start", [("X.HTML", b"<!"), ("x.Svg", b"<"), ("X.PB.GZ", b"\x1f")])
def test_so_may_the_ending_of_a_file(tmp_path, folder, name, start):
    kvmscope("export", "-i", folder / "scene", "-o", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("line, cause", [
    *((f"stat report --csv {words}", f"{words.split()[0]} has no effect with --csv")
      for words in ("--slowest 3", "--duration 2", "--interval 1", "--histogram")),
    ("report --stats --vm web", "--vm has no effect with --stats"),
    ("report --stats --time 1,2", "--time has no effect with --stats"),
    ("script -D --vm web", "--vm has no effect with --dump-raw-trace"),
    ("stat --symfs / true", "--symfs is not supported"),
])
def test_what_would_mislead_is_refused(tmp_path, line, cause):
    assert cause in kvmscope(*line.split(), cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("command, words, same_as, told", [
    ("report", "-s comm -s sym", "-s sym", "--sort 'comm' has no effect"),
    ("report", "-k nothing --vmlinux host.elf", "-k host.elf", "-k 'nothing' has no effect"),
    ("report", "-G -g callee", "-G", "-g callee has no effect with --inverted"),
    ("report", "--header-only --vm typo", "--header-only", "--vm has no effect"),
    ("report", "--max-stack 0", "", ""),
    ("stat report", "--slowest 0 --interval 0", "", ""),
    ("export", "--format trace --comms x", "--format trace", "--comms has no effect with a trace"),
    ("inject", "--symfs root", "", "--symfs has no effect without one of --build-ids"),
    ("kmem stat", "--by vm -s bytes --csv", "--by vm --csv", "--sort has no effect with --by vm"),
])
def test_what_cannot_mislead_is_told_of(folder, command, words, same_as, told):
    status, result, said = run(folder, command, words)
    assert (status, result) == (0, run(folder, command, same_as)[1])
    assert told in said and "matches nothing" not in said


def test_a_repeat_that_cancels_nothing_is_taken(folder):
    folded = run(folder, "report", "-g folded -s sym")
    assert folded[0] == 0
    assert run(folder, "report", "-g --call-graph folded -s sym -s sym") == folded


def test_the_help_gives_each_commands_own_rate():
    assert "(default: 1000)" in kvmscope("top", "--help").stdout
    assert "4000" not in kvmscope("top", "--help").stdout
    assert "(default: 4000)" in kvmscope("record", "--help").stdout


def test_text_has_no_empty_table(folder):
    events = as_json("report", "-i", folder / "full")["events"]
    text = kvmscope("report", "-i", folder / "full").stdout
    with_rows = [event for event in events if event["rows"]]
    assert 0 < text.count("# Samples: ") == len(with_rows) < len(events)
