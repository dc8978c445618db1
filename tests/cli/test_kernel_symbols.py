"""Names for kernels and modules: every form that their symbols come in, and the wrong ones."""
import gzip
import lzma
import os
import re
import struct
from pathlib import Path

import pytest

from support.programs import Program
from support.recording import GUEST_KERNEL, GUEST_USER, KERNEL, Recording, kallsyms
from support.tool import as_json, kvmscope, samples_by, write, zstd

TEXT, MODULE, SIZE, KASLR = 0xffffffff81000000, 0xffffffffc0000000, 0x100000, 0x5000000
CLEAN = kallsyms(TEXT, ["first", "second"], modules=[(MODULE, "xfs_read", "xfs")])
HOST_ID, GUEST_ID = b"h" * 20, b"g" * 20


def record(folder, ips, pid=0, text=TEXT, modules=(), build_id=None):
    rec = Recording()
    clock = rec.event()
    mode = KERNEL if pid < 0 else GUEST_KERNEL
    for start, size, name in modules:
        rec.mmap(pid, start, size, name, mode=mode)
    if text:
        rec.kernel(pid, text, SIZE)
    if build_id:
        rec.build_id(pid, "[kernel.kallsyms]", build_id, mode)
    for ip in ips:
        rec.sample(clock, 1, 10, ip=ip, mode=mode)
    return rec.save(folder)


def report(path, *args, **options):
    result = as_json("report", "--host", "-s", "dso,sym", "-i", path, *args, **options,
                     env={"HOME": str(path.parent), "DEBUGINFOD_URLS": ""})
    return result["events"][0]["rows"], " ".join(result.get("warnings", []))


def names(*args, **options):
    return {row["symbol"] for row in report(*args, **options)[0]}


def notes(build_id):
    return struct.pack("<III4s", 4, len(build_id), 3, b"GNU") + build_id


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "prompt": "root@db:~# cat /proc/kallsyms\n\x1b[?2004l\r" + CLEAN + "root@db:~# ",
    "reversed": "\n".join(reversed(CLEAN.splitlines())),
    "indented": "".join(f"  {line.replace(' ', '   ')} \n" for line in CLEAN.splitlines()),
    "hex": "".join(f"0x{line[:16].upper()}{line[16:]}\n" for line in CLEAN.splitlines()),
    "gzip": gzip.compress(CLEAN[:70].encode()) + gzip.compress(CLEAN[70:].encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": zstd,
}


@pytest.mark.parametrize("form", SAVED)
def test_kallsyms_however_it_was_saved(tmp_path, form):
    content = SAVED[form](CLEAN.encode()) if callable(SAVED[form]) else SAVED[form]
    path = record(tmp_path, [TEXT + KASLR + 0x110, MODULE + 0x8008], text=TEXT + KASLR,
                  modules=[(MODULE + 0x8000, 0x1000, "[xfs]")])
    rows, warnings = report(path, "--guestkallsyms", write(tmp_path / "k", content))
    assert {row["symbol"] for row in rows} == {"first", "xfs_read"}
    assert warnings == report(path, "--guestkallsyms", write(tmp_path / "k", CLEAN))[1]


def test_kallsyms_from_a_pipe(tmp_path):
    path = record(tmp_path, [TEXT + 0x210])
    assert names(path, "--guestkallsyms", "/dev/stdin", stdin=CLEAN.encode()) == {"second"}


@pytest.mark.parametrize("content, cause", [
    (gzip.compress(CLEAN.encode())[:-20], "cut short"),
    ("xfs 4096 0 - Live 0xffffffffc0000000\n", "lists modules"),
    (bytes(1000), "not a 64-bit Linux kernel"),
    ("", "it is empty"),
], ids=["cut", "modules", "binary", "empty"])
def test_a_useless_file_says_why(tmp_path, content, cause):
    rows, warnings = report(record(tmp_path, [TEXT + 0x110]),
                            "--guestkallsyms", write(tmp_path / "k", content))
    assert [row["symbol"] for row in rows] == [None] and cause in warnings


@pytest.fixture(scope="module", name="vmlinux")
def build_vmlinux(tmp_path_factory):
    source = f"""
        .text; .globl _text, _etext, first; _text: .skip 0x100
        .type first, %function; first: .skip 0x100; second: .skip {SIZE - 0x200}; _etext:"""
    return Program(tmp_path_factory.mktemp("kernel") / "vmlinux", source, "-static",
                   f"-Wl,-Ttext={TEXT:#x},-e,_text,--build-id=0x{GUEST_ID.hex()}",
                   language="assembler").path


@pytest.mark.parametrize("option, pid", [
    ("--guestvmlinux", 0), ("--guestkallsyms", 0), ("--guestmodules", 10), ("--guestvmlinux", 10),
    ("--vmlinux", -1), ("--kallsyms", -1)])
def test_a_file_is_known_by_its_content(tmp_path, vmlinux, option, pid):
    path = record(tmp_path, [TEXT + KASLR + 0x110, TEXT + KASLR + 0x210], pid, TEXT + KASLR)
    for symbols in (vmlinux, write(tmp_path / "k", CLEAN),
                    write(tmp_path / "z", gzip.compress(vmlinux.read_bytes(), 1))):
        assert names(path, option, symbols) == {"first", "second"}


def test_a_vmlinux_of_another_build_is_refused(tmp_path, vmlinux):
    rows, warnings = report(record(tmp_path, [TEXT + 0x110], 10, build_id=b"other"),
                            "--guestvmlinux", vmlinux)
    assert [row["symbol"] for row in rows] == [None] and "build-id differs" in warnings


def test_a_vmlinux_without_a_recorded_address_is_doubted(tmp_path, vmlinux):
    assert "nokaslr" in report(record(tmp_path, [TEXT + 0x110], text=0),
                               "--guestvmlinux", vmlinux)[1]


@pytest.mark.parametrize("pid, leaf, found", [
    (-1, "kallsyms", "first"), (-1, "elf", "first"), (10, "elf", "first"), (10, "kallsyms", None)])
def test_kernels_in_perfs_cache(tmp_path, vmlinux, pid, leaf, found):
    write(tmp_path / ".debug/.build-id" / GUEST_ID[:1].hex() / GUEST_ID[1:].hex() / leaf,
          vmlinux.read_bytes() if leaf == "elf" else CLEAN)
    path = record(tmp_path, [TEXT + KASLR + 0x110], pid, TEXT + KASLR, build_id=GUEST_ID)
    assert names(path) == {found}


def cache_kallsyms(home, text):
    write(home / ".debug/.build-id" / HOST_ID[:1].hex() / HOST_ID[1:].hex() / "kallsyms", text)


def test_perfs_cache_may_hold_a_kernel_of_another_size(tmp_path):
    cache_kallsyms(tmp_path, kallsyms(TEXT, ["other"], size=SIZE + 16))
    rows, warnings = report(record(tmp_path, [TEXT + 0x110], -1, build_id=HOST_ID))
    assert rows[0]["symbol"] is None and "--kallsyms" in warnings


def test_perfs_cache_may_hold_the_kernel_of_the_machine_that_read_the_recording(tmp_path):
    """The recording has no size, as on arm64, and the address of the running kernel."""
    running = Path("/proc/kallsyms").read_text()
    text = int(re.search(r"(\w+) . _stext\n", running)[1], 16) or TEXT
    cache_kallsyms(tmp_path, running)
    rec = Recording()
    clock = rec.event()
    rec.mmap(-1, text, 2**64 - 1 - text, "[kernel.kallsyms]_stext", text, KERNEL)
    rec.build_id(-1, "[kernel.kallsyms]", HOST_ID, KERNEL)
    rec.sample(clock, 1, 10, ip=text + 0x100000)
    assert names(rec.save(tmp_path)) == {None}


@pytest.mark.parametrize("size, doubted", [(0x1000000, True), (0xe01d32, False)])
def test_a_padded_text_size_does_not_show_the_same_kernel(tmp_path, size, doubted):
    rec = Recording()
    clock = rec.event()
    rec.kernel(-1, TEXT + KASLR, size)
    rec.sample(clock, 1, 10, ip=TEXT + KASLR + 0x110)
    rows, warnings = report(rec.save(tmp_path), "--kallsyms",
                            write(tmp_path / "k", kallsyms(TEXT, ["first"], size)))
    assert (rows[0]["symbol"], "unchecked" in warnings) == ("first", doubted)


@pytest.mark.parametrize("described", [False, True])
def test_samples_outside_the_text_show_that_symbols_are_another_vms(tmp_path, described):
    """The kernel of VM 20 lies higher, so that half of its samples would get wrong names."""
    rec = Recording()
    clock = rec.event()
    if described:
        rec.kernel(0, TEXT, SIZE)
    for pid, text in (10, TEXT), (20, TEXT + SIZE // 2):
        for offset in range(0x200, SIZE, SIZE // 64):
            rec.sample(clock, 1, pid, ip=text + offset, mode=GUEST_KERNEL)
    options = "-i", rec.save(tmp_path), "--guestkallsyms", write(tmp_path / "k", CLEAN)
    assert samples_by(("vm_pid", "symbol"), *options) == {(10, "second"): 64, (20, None): 64}
    assert "50% of the samples lie outside" in kvmscope("report", *options).stderr


def test_in_our_recordings_a_guest_may_run_the_hosts_kernel(tmp_path, vmlinux):
    rec = Recording()
    clock = rec.event()
    rec.chunk(1, "I", 1)
    rec.build_id(-1, "[kernel.kallsyms]", GUEST_ID, KERNEL)
    rec.build_id(10, "[kernel.kallsyms]", GUEST_ID, GUEST_KERNEL)
    rec.kernel(10, TEXT + KASLR, 2**64 - 1 - TEXT - KASLR, time=1)
    rec.sample(clock, 2, 10, ip=TEXT + KASLR + 0x110, mode=GUEST_KERNEL)
    rec.chunk(2)
    rows, warnings = report(rec.save(tmp_path), "--guestvmlinux", vmlinux)
    assert (rows[0]["symbol"], warnings) == ("first", "")


def test_kallsyms_that_was_cut_short(tmp_path):
    rows, warnings = report(record(tmp_path, [TEXT + 0x110]), "--guestkallsyms",
                            write(tmp_path / "k", CLEAN[:CLEAN.index("_etext")]))
    assert rows[0]["symbol"] == "first" and "cut short" in warnings


def test_a_name_that_was_cut_in_two_is_not_used(tmp_path):
    assert names(record(tmp_path, [TEXT + 0x110, TEXT + 0x210]), "--guestkallsyms",
                 write(tmp_path / "k", CLEAN[:CLEAN.index("second") + 3])) == {"first", None}


def test_a_named_pipe_with_no_writer(tmp_path):
    os.mkfifo(tmp_path / "k")
    assert "empty" in report(record(tmp_path, [TEXT]), "--guestkallsyms", tmp_path / "k")[1]


@pytest.mark.parametrize("mounted_id, found", [(GUEST_ID, "first"), (None, "first"),
                                               (b"x" * 20, None)])
def test_a_guestmount_needs_only_kallsyms(tmp_path, mounted_id, found):
    write(tmp_path / "mount/10/proc/kallsyms", CLEAN)
    if mounted_id:
        write(tmp_path / "mount/10/sys/kernel/notes", notes(mounted_id))
    path = record(tmp_path, [TEXT + 0x110], 10, build_id=GUEST_ID)
    assert names(path, "--guestmount", tmp_path / "mount") == {found}


def test_a_guest_that_perf_7_gave_the_hosts_build_id(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.mmap2(-1, TEXT, SIZE, "[kernel.kallsyms]_text", TEXT, KERNEL, build_id=HOST_ID)
    for pid in 10, 20:
        rec.mmap2(pid, TEXT, SIZE, f"[guest.kernel.kallsyms.{pid}]_text", TEXT, GUEST_KERNEL,
                  build_id=HOST_ID)
        rec.sample(clock, 1, pid, ip=TEXT + 0x110, mode=GUEST_KERNEL)
        write(tmp_path / f"mount/{pid}/proc/kallsyms", kallsyms(TEXT, [f"work_{pid}"]))
        write(tmp_path / f"mount/{pid}/sys/kernel/notes", notes(bytes([pid]) * 20))
    assert samples_by(("vm_pid", "symbol"), "-i", rec.save(tmp_path), "-s", "vm,sym",
                      "--guestmount", tmp_path / "mount") == {(10, "work_10"): 1,
                                                              (20, "work_20"): 1}


@pytest.mark.parametrize("text, user", [(TEXT, 0x401000), (0xc1000000, 0xb7f01000)])
def test_the_address_overrules_a_stale_flag(tmp_path, text, user):
    rec = Recording()
    clock = rec.event()
    rec.kernel(0, text, SIZE)
    rec.sample(clock, 1, 10, ip=user, mode=GUEST_KERNEL)
    rec.sample(clock, 2, 10, ip=text + 0x110, mode=GUEST_USER)
    symbols = write(tmp_path / "k", kallsyms(text, ["work"]))
    assert samples_by(("mode", "symbol"), "-i", rec.save(tmp_path), "-s", "mode,sym",
                      "--guestkallsyms", symbols) == {("guest-user", None): 1,
                                                      ("guest-kernel", "work"): 1}


@pytest.mark.parametrize("plant, cause", [
    (lambda at, outside: at.symlink_to(outside), "cannot lead out"),
    (lambda at, outside: os.mkfifo(at), "not a regular file"),
], ids=["link", "fifo"])
def test_a_guest_controls_its_mount(tmp_path, plant, cause):
    (tmp_path / "mount/10/proc").mkdir(parents=True)
    plant(tmp_path / "mount/10/proc/kallsyms", write(tmp_path / "outside", CLEAN))
    rows, warnings = report(record(tmp_path, [TEXT + 0x110], 10), "--guestmount",
                            tmp_path / "mount")
    assert [row["symbol"] for row in rows] == [None] and cause in warnings


@pytest.mark.parametrize("swapped", [False, True])
def test_a_list_of_modules_bounds_and_names_them(tmp_path, swapped):
    files = [write(tmp_path / "k", CLEAN), write(tmp_path / "m", (
        f"xfs 256 0 - Live {MODULE:#x}\r\nbare 4096 1 xfs, Live {MODULE + 0x4000:#x} (OE)\r\n"))]
    rows, _ = report(record(tmp_path, [MODULE + 8, MODULE + 0x108, MODULE + 0x4008]),
                     "--guestkallsyms", files[swapped], "--guestmodules", files[not swapped])
    assert {(row["dso"], row["symbol"]) for row in rows} == {
        ("[xfs]", "xfs_read"), ("[guest.kernel.kallsyms]", None), ("[bare]", None)}


def test_a_list_of_modules_with_zeroed_addresses(tmp_path):
    rows, warnings = report(record(tmp_path, [TEXT + 0x110]),
                            "--guestkallsyms", write(tmp_path / "k", CLEAN), "--guestmodules",
                            write(tmp_path / "m", "xfs 256 0 - Live 0x0000000000000000\n"))
    assert rows[0]["symbol"] == "first" and "/proc/modules as root" in warnings


def test_symbols_of_another_architecture_where_no_size_is_recorded(tmp_path):
    rec, text = Recording(arch="aarch64"), 0xffffc8ff2be00000
    clock = rec.event()
    rec.kernel(0, text, 2**64 - 1 - text)
    rec.sample(clock, 1, 10, ip=text + 0x110, mode=GUEST_KERNEL)
    rows, warnings = report(rec.save(tmp_path), "--guestkallsyms", write(tmp_path / "k", CLEAN))
    assert rows[0]["symbol"] is None and "address range differs" in warnings


def test_a_modules_size_does_not_hide_the_next(tmp_path):
    symbols = kallsyms(TEXT, [], modules=[(MODULE, "low_work", "low"),
                                          (MODULE + 0x2000, "high_work", "high")])
    path = record(tmp_path, [MODULE + 8, MODULE + 0x2008],
                  modules=[(MODULE + 0x2000, 0x1000, "[high]"), (MODULE, 0x8000, "[low]")])
    rows, _ = report(path, "--guestkallsyms", write(tmp_path / "k", symbols))
    assert {(row["dso"], row["symbol"]) for row in rows} == {("[low]", "low_work"),
                                                             ("[high]", "high_work")}


def test_a_module_gets_no_name_of_one_that_lay_there_before(tmp_path):
    path = record(tmp_path, [MODULE + 8], modules=[(MODULE, 0x1000, "[btrfs]")])
    assert names(path, "--guestkallsyms", write(tmp_path / "k", CLEAN)) == {None}


@pytest.mark.parametrize("name", ["[my_fs]", "/lib/modules/6.12.0/fs/my-fs.ko.xz"])
def test_module_files(tmp_path, vmlinux, name):
    module = Program(tmp_path / "module.o", """
        .text; hot: .skip 0x30
        .section .init.text, "ax"; start: .skip 0x1000
        .section .text.unlikely, "ax"; .balign 64; cold: .skip 0x10""", "-c", language="assembler")
    folder = tmp_path / "root/lib/modules/6.12.0"
    write(folder / "fs/my-fs.ko.xz", lzma.compress(module.path.read_bytes()))
    write(folder / "modules.dep", "fs/my-fs2.ko:\nfs/my-fs.ko.xz: fs/my-fs2.ko\n")
    path = record(tmp_path, [MODULE + 0x2f, MODULE + 0x38, MODULE + 0x40], -1,
                  modules=[(MODULE, 0x1000, name)])
    rows, _ = report(path, "--vmlinux", vmlinux, "--symfs", tmp_path / "root")
    assert {(row["dso"], row["symbol"]) for row in rows} == {
        ("[my_fs]", "hot"), ("[my_fs]", None), ("[my_fs]", "cold")}


def test_a_folder_in_place_of_a_file(tmp_path):
    done = kvmscope("report", "-i", record(tmp_path, [TEXT]), "--guestkallsyms", tmp_path, status=1)
    assert "--guestkallsyms takes a file" in done.stderr


def test_warnings_about_many_vms_hide_no_other(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.kernel(-1, TEXT, SIZE)
    for pid in range(100, 200):
        rec.sample(clock, pid, pid, ip=TEXT, mode=GUEST_KERNEL)
    rec.sample(clock, 200, 10, ip=TEXT, mode=KERNEL)
    path, empty = rec.save(tmp_path), write(tmp_path / "empty", "")
    warnings = report(path, "--guest", "--kallsyms", empty)[1]
    assert warnings.count("for the kernel of VM") == 10
    assert "-v shows the others" in warnings and "for the host's kernel" in warnings
    told = kvmscope("report", "--guest", "-v", "-i", path).stderr
    assert told.count("no names for the kernel of VM") == 100
