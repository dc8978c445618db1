"""A file of symbols that fits in part, or that the recorder was given, is not taken on trust."""
import fcntl
import os
import shutil
import struct

import pytest

from support.exits import VCPU0, VM, Svm
from support.programs import Program
from support.recording import GUEST_KERNEL, MMAP2, USER, Recording, c_string, kallsyms
from support.tool import as_json, kvmscope, samples_by, write

LINKED, TEXT, MIB, SECOND = 0xffffffff81000000, 0xffffffff9a000000, 1 << 20, 10**9
SIZE = 16 * MIB + 0x123
FUNCTIONS = {"native_read_msr": 0x9d000, "native_write_msr": 0x9e000, "early": 0x9e100,
             "verify": 2 * MIB, "chacha": 6 * MIB, "pv_native_safe_halt": 15 * MIB,
             "lock": 15 * MIB + 0x20}
MSR, HLT, INTR = 0x7c, 0x78, 0x60
BEGIN, END, SYMBOLS, CLOCK, VERDICT, CLOCK_DATA = 1, 2, 6, 21, 28, 29
UNCHECKED, PROVED, REFUTED = range(3)
FS_IOC_GETVERSION = 0x80087601


def symbols(folder, text=TEXT, functions=None):
    lines = [f"{text + at:016x} T {name}\n" for name, at in (functions or FUNCTIONS).items()]
    return write(folder / f"{text:x}", kallsyms(text, [], SIZE) + "".join(lines))


def exit_names(folder, text, *runs):
    exits = Svm()
    for reason, function, shift in runs:
        exits.run(reason, 100, rip=text + FUNCTIONS[function] + 8 + shift)
    result = as_json("stat", "report", "-i", exits.save(folder), "--by", "guest-sym",
                     "--guestkallsyms", symbols(folder, text))
    return {row["symbol"] for row in result["rows"]}, " ".join(result.get("warnings", []))


@pytest.mark.parametrize("runs, is_proved", [
    ([(MSR, "native_write_msr", 0)], False),
    ([(MSR, "native_write_msr", 0), (MSR, "native_read_msr", 0)], False),
    ([(MSR, "native_write_msr", 0), (HLT, "pv_native_safe_halt", 0)], True)])
def test_early_functions_do_not_prove_a_build_without_kaslr(tmp_path, runs, is_proved):
    names, warnings = exit_names(tmp_path, LINKED, *runs)
    assert None not in names and ("unchecked" not in warnings) == is_proved


@pytest.mark.parametrize("reason, function, shift", [
    (MSR, "native_write_msr", 2 * MIB), (MSR, "native_write_msr", -2 * MIB),
    (HLT, "pv_native_safe_halt", 2 * MIB), (HLT, "pv_native_safe_halt", -6 * MIB),
    (HLT, "pv_native_safe_halt", -0x1234)])
def test_a_fitting_exit_does_not_excuse_those_of_another_boot(tmp_path, reason, function, shift):
    names, warnings = exit_names(tmp_path, TEXT, (reason, function, 0), (reason, function, shift),
                                 (INTR, "chacha", shift))
    assert names == {None} and "another kernel or boot" in warnings


def test_a_boot_that_lay_far_away_does_no_harm(tmp_path):
    assert exit_names(tmp_path, TEXT, (MSR, "native_write_msr", 0),
                      (MSR, "native_write_msr", 200 * MIB)) == ({"native_write_msr", None}, "")


def named(path, *options):
    """The names and the warnings, on which report and script must agree."""
    done = kvmscope("script", "-F", "sym", "-i", path, *options)
    report = as_json("report", "-i", path, *options)
    names = {row["symbol"] for row in report["events"][0]["rows"]}
    assert set(done.stdout.split()) == {name or "[unknown]" for name in names}
    assert all(warning in done.stderr for warning in report.get("warnings", []))
    return names, done.stderr


@pytest.mark.parametrize("pid", [0, VM], ids=["guestkallsyms", "guestmount"])
@pytest.mark.parametrize("time", [0, 1], ids=["from the file", "from RAM"])
def test_only_a_mapping_from_ram_proves_a_file(tmp_path, pid, time):
    rec = Recording()
    clock = rec.event()
    rec.chunk(BEGIN, "I", 2)
    rec.mmap(VM if time else pid, TEXT, SIZE, "[guest.kernel.kallsyms]_text", TEXT, GUEST_KERNEL,
             time)
    rec.sample(clock, 2, VM, VCPU0, ip=TEXT + 6 * MIB + 8, mode=GUEST_KERNEL)
    rec.chunk(END)
    names, warnings = named(rec.save(tmp_path), "--guestkallsyms", symbols(tmp_path))
    assert names == {"chacha"} and ("unchecked" in warnings) == (not time)


@pytest.mark.parametrize("mapped, given, is_right", [(0, 0, True), (2, 2, False), (2, 0, True)])
def test_samples_at_the_entries_of_functions_judge_a_file(tmp_path, mapped, given, is_right):
    functions = {f"f{n}": 0x1000 + 0x3010 * n for n in range(1300)}
    rec = Recording()
    clock = rec.event()
    rec.kernel(0, TEXT + mapped * MIB, SIZE)
    for time, n in enumerate(range(400, 1000, 50), 1):
        rec.sample(clock, time, VM, VCPU0, ip=TEXT + functions[f"f{n}"], mode=GUEST_KERNEL)
    names, warnings = named(rec.save(tmp_path), "--guestkallsyms",
                            symbols(tmp_path, TEXT + given * MIB, functions))
    if is_right:
        assert (names, warnings) == ({f"f{n}" for n in range(400, 1000, 50)}, "")
    else:
        assert names == {None} and "2 MiB lower" in warnings


def recorded_with_a_file(folder, *verdicts):
    """The first verdict comes with the names, and the others a minute apart."""
    rec = Recording()
    clock = rec.event()
    rec.chunk(BEGIN, "I", 2 if verdicts else 1)
    for minute, verdict in enumerate(verdicts or [None]):
        time = 1 + 60 * SECOND * minute
        if verdict is not None:
            rec.chunk(VERDICT, "iIQB7s", VM, 0, 0, verdict, b"/given", time=time)
        if not minute:
            rec.chunk(SYMBOLS, "iIQIBB20s7sQQ7s", VM, 0, 0, 1, 1, 0, b"", b"/given",
                      TEXT + 6 * MIB - 16, 64, b"stored", time=time)
        for second in range(30):
            rec.sample(clock, time + second * SECOND, VM, VCPU0, ip=TEXT + 6 * MIB + 8,
                       mode=GUEST_KERNEL)
            rec.round()
    rec.chunk(END)
    return rec.save(folder)


@pytest.mark.parametrize("verdicts, name, warning", [
    ([], "stored", "unchecked names"), ([UNCHECKED], "stored", "unchecked names"),
    ([UNCHECKED, PROVED], "stored", ""), ([PROVED, REFUTED], None, "another kernel or boot")])
def test_names_from_the_recorders_file_keep_their_doubt(tmp_path, verdicts, name, warning):
    names, warnings = named(recorded_with_a_file(tmp_path, *verdicts))
    assert names == {name} and warning in warnings and bool(warnings) == bool(warning)


@pytest.mark.parametrize("verdicts", [[], [UNCHECKED], [UNCHECKED, REFUTED]])
def test_names_from_the_recorders_file_do_not_refute_the_right_one(tmp_path, verdicts):
    assert named(recorded_with_a_file(tmp_path, *verdicts),
                 "--guestkallsyms", symbols(tmp_path))[0] == {"chacha"}


def test_the_hosts_names_from_the_recorders_file_are_no_better(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.chunk(BEGIN, "I", 2)
    rec.kernel(-1, TEXT, SIZE)
    rec.chunk(VERDICT, "iIQB7s", -1, 0, 0, UNCHECKED, b"/given", time=1)
    rec.chunk(SYMBOLS, "iIQIBB20s7sQQ7s", -1, 0, 0, 1, 1, 0, b"", b"/given", TEXT + 6 * MIB - 16,
              64, b"stored", time=1)
    rec.sample(clock, 2, 7, ip=TEXT + 6 * MIB + 8)
    rec.chunk(END)
    for options, name in ([], "stored"), (["--kallsyms", symbols(tmp_path)], "chacha"):
        names, warnings = named(rec.save(tmp_path), "--host", *options)
        assert names == {name} and "unchecked names for the host's kernel" in warnings


@pytest.fixture(name="library")
def built_library(tmp_path):
    return Program(tmp_path / "lib.so", "int work(int x) { return 3 * x + 1; }", "-shared", "-fPIC")


def sampled_in(library, device=0, inode=0, generation=0):
    rec, base = Recording(here=True), 0x7f0000000000
    clock = rec.event()
    start, size, offset = library.mapping(base)
    rec.add_stamped(MMAP2, rec.pack("iiQQQIIQQII", 7, 7, start, size, offset, os.major(device),
                                    os.minor(device), inode, generation, 5, 2)
                    + c_string(str(library.path)), USER)
    rec.sample(clock, SECOND, 7, ip=base + library.addresses["work"], mode=USER)
    return rec


@pytest.mark.parametrize("has_changed", [False, True])
@pytest.mark.parametrize("clue", ["CLOCK_DATA", "CLOCK", "inode"])
def test_a_changed_program_is_noticed_in_a_copy_and_in_a_pipe(tmp_path, library, clue, has_changed):
    status = library.path.stat()
    wall = status.st_ctime_ns + (-60 if has_changed else 60) * SECOND
    if clue == "inode":
        rec = sampled_in(library, status.st_dev, status.st_ino + has_changed)
    else:
        rec = sampled_in(library)
    if clue == "CLOCK_DATA":
        rec.features[CLOCK_DATA] = rec.pack("IIQQ", 1, 1, wall, 1)
    if clue == "CLOCK":
        rec.chunk(CLOCK, "QQQ", 1, 0, wall)
    expected = {None if has_changed else "work": 1}
    assert samples_by("symbol", "--host", "-i", rec.save(tmp_path)) == expected
    assert kvmscope("script", "--host", "-F", "sym", "-i", "-", stdin=rec.as_pipe()
                    ).stdout.split() == ["[unknown]" if has_changed else "work"]


@pytest.mark.parametrize("later, name", [(0, "work"), (1, None)])
def test_a_new_file_with_the_number_of_the_old_inode(tmp_path, library, later, name):
    with library.path.open() as file:
        try:
            [generation] = struct.unpack("I4x", fcntl.ioctl(file, FS_IOC_GETVERSION, bytes(8)))
        except OSError:
            pytest.skip("this file system shows no generations")
    status = library.path.stat()
    rec = sampled_in(library, status.st_dev, status.st_ino, generation + later)
    assert samples_by("symbol", "--host", "-i", rec.save(tmp_path)) == {name: 1}


@pytest.mark.parametrize("options", [[], ["-b"], ["--buildid-all"]])
def test_inject_keeps_the_time_of_the_recording(tmp_path, library, options):
    path, injected = sampled_in(library).save(tmp_path), tmp_path / "injected"
    os.utime(path, (0, library.path.stat().st_ctime - 60))
    kvmscope("inject", *options, "-i", path, "-o", injected)
    if options:
        injected = shutil.copy(injected, tmp_path / "copy")
    assert samples_by("symbol", "--host", "-i", injected) == {None: 1}
