"""What proves or refutes a file of a kernel's symbols, in every command alike."""
import collections

import pytest

from support.exits import VCPU0, VM, Arm64, Svm
from support.programs import Program
from support.recording import GUEST_KERNEL, GUEST_USER, KERNEL, Recording, kallsyms
from support.tool import (FIXTURES, SHARED, as_json, kvmscope, needs_shared, samples_by, write)

LINKED, TEXT, MIB = 0xffffffff81000000, 0xffffffff9a000000, 1 << 20
SIZE = 16 * MIB
FUNCTIONS = {"boot": 0, "native_write_msr": 0x9e000, "other_work": 0x9e100, "verify": 2 * MIB,
             "chacha": 6 * MIB, "pv_native_safe_halt": 15 * MIB, "lock": 15 * MIB + 0x20}
MSR, HLT, INTR = 0x7c, 0x78, 0x60


def symbols(folder, text=TEXT, functions=None, name="kallsyms"):
    lines = [f"{text + at:016x} T {name}\n" for name, at in (functions or FUNCTIONS).items()]
    return write(folder / name, kallsyms(text, [], SIZE) + "".join(lines))


def at(function, text=TEXT):
    return text + FUNCTIONS[function] + 8


def exit_names(path, given, *options, **more):
    result = as_json("stat", "report", "-i", path, "--by", "guest-sym", "--guestkallsyms", given,
                     *options, **more)
    return {row["symbol"] for row in result["rows"]}, " ".join(result.get("warnings", []))


def test_an_msr_exit_proves_a_file(tmp_path):
    path = Svm().run(MSR, 100, rip=at("native_write_msr")).save(tmp_path)
    assert exit_names(path, symbols(tmp_path)) == ({"native_write_msr"}, "")


def test_an_msr_exit_refutes_a_file_of_another_boot(tmp_path):
    path = Svm().run(MSR, 100, rip=at("native_write_msr")).save(tmp_path)
    names, warnings = exit_names(path, symbols(tmp_path, TEXT - 2 * MIB))
    assert names == {None} and "MSR exits, which it puts in verify" in warnings


def test_a_halt_refutes_a_build_that_begins_alike(tmp_path):
    exits = Svm().run(MSR, 100, rip=at("native_write_msr"))
    path = exits.run(HLT, 100, rip=at("pv_native_safe_halt")).save(tmp_path)
    other = {**FUNCTIONS, "pv_native_safe_halt": 15 * MIB + 0x400, "lock": 15 * MIB + 0x420}
    names, warnings = exit_names(path, symbols(tmp_path, functions=other))
    assert names == {None} and "HLT exits" in warnings


def test_an_inlined_msr_instruction_does_not_refute_what_a_halt_proves(tmp_path):
    path = Svm().run(MSR, 100, rip=at("chacha")).run(HLT, 100, rip=at("pv_native_safe_halt"))
    assert exit_names(path.save(tmp_path), symbols(tmp_path)) == (
        {"chacha", "pv_native_safe_halt"}, "")


@pytest.mark.parametrize("text", [TEXT - 2 * MIB, TEXT + 200 * MIB, LINKED])
def test_exits_show_where_another_boot_lay(tmp_path, text):
    exits = Svm().run(MSR, 100, rip=at("native_write_msr")).run(INTR, 100, rip=at("chacha"))
    path = exits.run(HLT, 100, rip=at("pv_native_safe_halt")).save(tmp_path)
    assert exit_names(path, symbols(tmp_path, text)) == (
        {"native_write_msr", "chacha", "pv_native_safe_halt"}, "")


def test_on_arm64_too(tmp_path):
    text, exits = 0xffffc8ff2be00000, Arm64()
    functions = {"__arm_smccc_hvc": 0x1000, "work": 0x1100, "cpu_do_idle": MIB, "rest": MIB + 16}
    for code, function in (0x16, "__arm_smccc_hvc"), (1, "cpu_do_idle"), (0x24, "work"):
        exits.play({"ret": 2, "esr_ec": code, "vcpu_pc": text + functions[function] + 4}, 100)
    path = exits.save(tmp_path)
    assert exit_names(path, symbols(tmp_path, text - MIB // 2, functions)) == (
        {"__arm_smccc_hvc", "cpu_do_idle", "work"}, "")
    other_build = {**functions, "cpu_do_idle": MIB + 0x400, "rest": MIB + 0x410}
    assert exit_names(path, symbols(tmp_path, text, other_build))[0] == {None}


def test_where_nothing_tells_the_names_are_said_to_be_unchecked(tmp_path):
    names, warnings = exit_names(Svm().run(INTR, 100, rip=at("chacha")).save(tmp_path),
                                 symbols(tmp_path))
    assert names == {"chacha"} and "unchecked names" in warnings


@pytest.mark.parametrize("route", ["file", "file on stdin", "pipe"])
@pytest.mark.parametrize("text, name", [(TEXT, "chacha"), (TEXT - 2 * MIB, None)])
def test_samples_are_named_by_evidence_that_comes_last(tmp_path, route, text, name):
    recording = Svm()
    clock = recording.event()
    for _ in range(3):
        recording.at(1000, clock, ip=at("chacha"), mode=GUEST_KERNEL)
        recording.round()
    recording.now += 10**9 * (5 if route == "pipe" else 100)
    recording.run(MSR, 100, rip=at("native_write_msr"))
    options = ("--guestkallsyms", symbols(tmp_path, text), "-i",
               recording.save(tmp_path) if route == "file" else "-")
    data = recording.as_pipe() if route == "pipe" else recording.as_file()
    assert kvmscope("script", "-F", "sym", "--guest", "--no-host", *options,
                    stdin=data).stdout.split() == [name or "[unknown]"] * 3
    events = as_json("report", *options, stdin=data)["events"]
    assert [row["symbol"] for event in events for row in event["rows"]] == [name]


def test_the_recordings_own_names_refute_another_build(tmp_path):
    path = FIXTURES / "format-1-full.data"
    shown = kvmscope("script", "-i", path, "--show-mmap-events", "--vm", "web").stdout
    start, size = (int(number, 16) for number in next(
        line for line in shown.splitlines() if "[guest.kernel.kallsyms." in line
        and "MMAP" in line).split("[0x")[1].split(")")[0].split("("))
    other = write(tmp_path / "k", kallsyms(start, ["wrong"], size))
    for command in "report", "script":
        done = kvmscope(command, "-i", path, "--vm", "web", "--guestkallsyms", other)
        assert "write_port" in done.stdout and "wrong" not in done.stdout
        assert "known functions are not where it has them" in done.stderr


def profile(folder, *runs):
    """Each run is the pid of a VM, or a pid and the number of its next boot, with its text."""
    recording = Recording()
    clock = recording.event()
    for time, (pid, boot, text) in enumerate(runs, 1):
        recording.chunk(4, "iIQ2x", pid, boot, 5, time=10 * time)
        recording.sample(clock, 10 * time + 1, pid, ip=at("chacha", text), mode=GUEST_KERNEL)
    return recording.save(folder)


def test_a_file_of_one_boot_names_only_the_vm_that_was_chosen(tmp_path):
    options = ("-i", profile(tmp_path, (10, 0, TEXT), (20, 0, TEXT + 2 * MIB)),
               "--guestkallsyms", symbols(tmp_path))
    assert samples_by("symbol", *options) == {None: 2}
    done = kvmscope("script", "-F", "sym", *options)
    assert done.stdout.split() == ["[unknown]"] * 2 and "choose that VM" in done.stderr
    assert samples_by("symbol", *options, "--vm", "10") == {"chacha": 1}


def test_a_kernel_that_is_not_randomised_can_be_that_of_many(tmp_path):
    assert samples_by("symbol", "-i", profile(tmp_path, (10, 0, LINKED), (20, 0, LINKED)),
                      "--guestkallsyms", symbols(tmp_path, LINKED)) == {"chacha": 2}


@pytest.mark.parametrize("second, named", [(TEXT + 2 * MIB, 0), (TEXT + 200 * MIB, 1)])
@pytest.mark.parametrize("option", ["--guestkallsyms", "--guestmount"])
def test_a_file_does_not_outlive_a_reboot(tmp_path, option, second, named):
    given = symbols(tmp_path, name="10/proc/kallsyms")
    found = samples_by("symbol", "-i", profile(tmp_path, (10, 0, TEXT), (10, 1, second)),
                       option, tmp_path if option == "--guestmount" else given)
    assert (found.get("chacha", 0), found[None]) == (named, 2 - named)


@pytest.mark.parametrize("shift, name", [(0, "chacha"), (2 * MIB, None)])
def test_a_file_that_was_found_must_be_proved(tmp_path, shift, name):
    """The size is padded, so it is no proof; the address that KASLR chose is."""
    build_id = b"h" * 20
    symbols(tmp_path, name=f".debug/.build-id/68/{build_id[1:].hex()}/kallsyms")
    recording = Recording()
    clock = recording.event()
    recording.kernel(-1, TEXT + shift, SIZE)
    recording.build_id(-1, "[kernel.kallsyms]", build_id, KERNEL)
    recording.sample(clock, 1, 10, ip=at("chacha", TEXT + shift))
    assert samples_by("symbol", "--host", "-i", recording.save(tmp_path),
                      env={"HOME": str(tmp_path)}) == {name: 1}


class Nesting(Svm):
    def __init__(self):
        super().__init__()
        self.clock = self.event()
        self.nested_entry = self.tracepoint("kvm:kvm_nested_vmenter", {"rip": "Q"})
        self.nested_exit = self.tracepoint("kvm:kvm_nested_vmexit", {"guest_rip": "Q"})
        self.nested_return = self.tracepoint("kvm:kvm_nested_vmexit_inject", {"exit_code": "I"})


def test_a_nested_guest_gets_no_names_and_refutes_nothing(tmp_path):
    recording, inner = Nesting(), at("verify")
    recording.at(10, recording.clock, ip=inner, mode=GUEST_KERNEL)
    recording.run(0x80, 100, (recording.nested_entry, {}), rip=at("chacha"))
    recording.at(10, recording.clock, ip=inner, mode=GUEST_KERNEL)
    recording.run(HLT, 100, (recording.nested_exit, {"guest_rip": inner + 1}),
                  (recording.nested_return, {}), rip=inner + 1)
    recording.at(10, recording.clock, ip=inner, mode=GUEST_KERNEL)
    recording.run(MSR, 100, rip=at("native_write_msr"))
    path, given = recording.save(tmp_path), symbols(tmp_path)
    assert exit_names(path, given) == ({"chacha", None, "native_write_msr"}, "")
    events = as_json("report", "-i", path, "--guestkallsyms", given)["events"]
    assert {(row["dso"] == "[nested guest]", row["symbol"], row["samples"])
            for event in events for row in event["rows"]} == {(False, "verify", 2), (True, None, 1)}


@pytest.mark.parametrize("label", ["", "_text: _stext:"])
@pytest.mark.parametrize("mapped", [False, True])
def test_a_unikernel_runs_in_ring_0_at_low_addresses(tmp_path, mapped, label):
    elf = Program(tmp_path / "uni", f"""
        .text; .globl _start; {label} _start: .skip 16
        .type spin, %function; spin: .skip 32; .size spin, 32; .skip 16""",
                  "-static", "-Wl,-Ttext=0x200000", language="assembler").path
    recording = Recording()
    clock = recording.event()
    if mapped:
        recording.kernel(0, 0x200000, 0x100)
    for ip, mode in (0x200014, GUEST_KERNEL), (0x200034, GUEST_KERNEL), (0x200014, GUEST_USER):
        recording.sample(clock, 1, VM, VCPU0, ip=ip, mode=mode)
    assert samples_by(("mode", "symbol"), "-i", recording.save(tmp_path), "-s", "mode,sym",
                      "--guestvmlinux", elf) == {
        ("guest-kernel", "spin"): 1, ("guest-kernel", None): 1, ("guest-user", None): 1}


@pytest.mark.parametrize("high, modes", [
    (0xfffff80412345678, {"guest-kernel": 3}), (TEXT, {"guest-kernel": 1, "guest-user": 2})],
    ids=["another system", "linux"])
def test_the_address_decides_the_mode_only_in_linux(tmp_path, high, modes):
    recording = Recording()
    clock = recording.event()
    for time, ip in enumerate([high, 0x200000, 0x140001000], 1):
        recording.sample(clock, time, VM, ip=ip, mode=GUEST_KERNEL)
    assert samples_by("mode", "-i", recording.save(tmp_path), "-s", "mode") == modes


@needs_shared
@pytest.mark.parametrize("host", ["svm-6.12", "arm64-6.12"])
def test_real_guests_take_their_own_symbols_and_no_others(host):
    mounts = sorted((SHARED / host / "guestmount").iterdir())
    named = collections.Counter()
    for vm in mounts:
        for owner in mounts:
            names, _ = exit_names(mounts[0].parent.parent / "stat.data", owner / "proc/kallsyms",
                                  "-p", vm.name)
            named[vm == owner] += len(names - {None}) > 0
    assert (named[True], named[False]) == (len(mounts), 0)
