"""Names for programs and libraries: where their files are found, and when they are trusted."""
import functools
import http.server
import lzma
import os
import shutil
import threading
from pathlib import Path

import pytest

from support.programs import Program, run
from support.recording import GUEST_USER, ID_INDEX, USER, Recording
from support.tool import as_json, kvmscope, write

BASE, PID = 0x7f0000000000, 4000000
SOURCE = """
void imported(void), also_imported(void);
static void hidden(void) { imported(); }
void exported(void) { hidden(); also_imported(); }
__asm__(".text; .type sized, %function; sized: nop; inner: nop; .size sized, . - sized;"
        "label: nop; nop");
"""
MANGLED = {
    "_ZN2vm4vcpu3runEi": "vm::vcpu::run",
    "_ZN3vmm4main17h0123456789abcdefE": "vmm::main",
    "_RNvCs1234_7mycrate3foo": "mycrate::foo",
    "_Znonsense": "_Znonsense",
}


@pytest.fixture(scope="module", name="library")
def build_library(tmp_path_factory):
    source = SOURCE + "".join(f"void {name}(void) {{}}\n" for name in MANGLED)
    library = Program(tmp_path_factory.mktemp("lib") / "libwork.so", source, "-shared", "-fPIC",
                      "-Wl,--build-id")
    library.debug = library.path.with_name("work.debug")
    library.stripped = library.path.with_name("stripped")
    run("objcopy", "--only-keep-debug", library.path, library.debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={library.debug}", library.path,
        library.stripped)
    return library


def record(folder, program, addresses, path=None, build_id=None, mapping=None, base=BASE):
    """Address number N is sampled N + 1 times, which tells the rows apart."""
    rec = Recording()
    clock = rec.event()
    start, size, offset = mapping or program.mapping(base)
    rec.mmap2(PID, start, size, str(path or program.path), offset,
              build_id=program.build_id if build_id is None else build_id)
    for at, address in enumerate(addresses):
        for _ in range(at + 1):
            rec.sample(clock, 1, PID, ip=base + address, mode=USER)
    return rec.save(folder)


def report(path, *args, env=None):
    return as_json("report", "--host", "-i", path, "-s", "dso,sym", *args,
                   env={"HOME": str(path.parent), "DEBUGINFOD_URLS": "", **(env or {})})


def names(*args, **options):
    return [row["symbol"] for row in reversed(report(*args, **options)["events"][0]["rows"])]


def both(folder, library, **options):
    return record(folder, library, [library.addresses[name] + 1 for name in ("hidden", "exported")],
                  **options)


def copy(source, target):
    return write(target, source.read_bytes())


def by_id(folder, library, suffix):
    return folder / ".build-id" / library.build_id[:1].hex() / (library.build_id[1:].hex() + suffix)


def test_functions_and_labels(tmp_path, library):
    at = library.addresses
    path = record(tmp_path, library, [at["hidden"], at["exported"], at["inner"], at["label"] + 1])
    assert names(path) == ["hidden", "exported", "sized", "label"]


def test_a_program_at_a_fixed_address(tmp_path):
    program = Program(tmp_path / "fixed", "void _start(void) {}", "-static", "-Wl,--build-id")
    assert names(record(tmp_path, program, [program.addresses["_start"]], base=0)) == ["_start"]


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,now"], ["-fcf-protection", "-Wl,-z,ibtplt"]])
def test_plt_stubs(tmp_path, flags):
    program = Program(tmp_path / "lib.so", SOURCE, "-shared", "-fPIC", "-Wl,--build-id", *flags)
    stubs = program.stubs()
    assert stubs.keys() == {"imported@plt", "also_imported@plt"}
    assert names(record(tmp_path, program, [at + 2 for at in stubs.values()])) == list(stubs)


def test_demangling(tmp_path, library):
    path = record(tmp_path, library, [library.addresses[name] for name in MANGLED])
    assert names(path) == list(MANGLED.values())
    assert names(path, "--no-demangle") == list(MANGLED)


def test_a_stripped_file_names_only_what_it_exports(tmp_path, library):
    path = both(tmp_path, library, path=copy(library.stripped, tmp_path / "lib.so"))
    assert names(path) == [None, "exported"]


@pytest.mark.parametrize("place", [
    "opt/work.debug", "opt/.debug/work.debug",
    "usr/lib/debug/opt/work.debug", "usr/lib/debug/opt/lib.so.debug",
])
def test_debug_files_by_name(tmp_path, library, place):
    copy(library.stripped, tmp_path / "root/opt/lib.so")
    copy(library.debug, tmp_path / "root" / place)
    path = both(tmp_path, library, path="/opt/lib.so")
    assert names(path, "--symfs", tmp_path / "root") == ["hidden", "exported"]


def test_a_debug_link_with_no_build_id_needs_its_checksum(tmp_path):
    program = Program(tmp_path / "lib.so", SOURCE, "-shared", "-fPIC", "-Wl,--build-id=none")
    debug = tmp_path / "lib.debug"
    run("objcopy", "--only-keep-debug", program.path, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program.path)
    path = both(tmp_path, program, path="/lib.so")
    assert names(path, "--symfs", tmp_path) == ["hidden", "exported"]
    write(debug, debug.read_bytes() + b"\0")
    assert names(path, "--symfs", tmp_path) == [None, "exported"]


def test_a_debug_file_alone_is_enough(tmp_path, library):
    copy(library.debug, by_id(tmp_path / "root/usr/lib/debug", library, ".debug"))
    path = both(tmp_path, library, path="/gone/lib.so")
    assert names(path, "--symfs", tmp_path / "root") == ["hidden", "exported"]


def test_symbols_packed_into_a_stripped_file(tmp_path, library):
    packed = write(tmp_path / "mini.xz", lzma.compress(library.debug.read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={packed}", library.stripped, tmp_path / "lib.so")
    assert names(both(tmp_path, library, path=tmp_path / "lib.so")) == ["hidden", "exported"]


@pytest.mark.parametrize("leaf", ["/elf", "/debug", ""])
def test_perfs_cache(tmp_path, library, leaf):
    path = both(tmp_path, library, path="/gone/lib.so")
    assert names(path) == [None, None]
    copy(library.path, by_id(tmp_path / ".debug", library, leaf))
    assert names(path) == ["hidden", "exported"]
    shutil.move(tmp_path / ".debug", tmp_path / "moved")
    assert names(path, "--buildid-dir", tmp_path / "moved") == ["hidden", "exported"]


def test_debuginfod(tmp_path, library):
    copy(library.debug, tmp_path / "served/buildid" / library.build_id.hex() / "debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler,
                                directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            found = names(both(tmp_path, library, path="/gone/lib.so"), env={
                "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
                "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache"), "no_proxy": "127.0.0.1"})
        finally:
            server.shutdown()
    assert found == ["hidden", "exported"]


def test_a_file_that_has_changed_gives_a_warning_and_no_names(tmp_path, library):
    path = both(tmp_path, library, build_id=b"another build")
    assert names(path) == [None, None]
    assert "build-id differs" in report(path)["warnings"][0]


def test_another_machines_file_without_a_build_id(tmp_path, library):
    path = both(tmp_path, library, build_id=b"")
    assert names(path) == [None, None]
    assert names(path, "--symfs", "/") == ["hidden", "exported"]
    done = kvmscope("inject", "-b", "-i", path, "-o", tmp_path / "injected")
    assert "is from elsewhere" in done.stderr and names(tmp_path / "injected") == [None, None]


def test_a_file_that_was_replaced_since_a_recording_without_build_ids(tmp_path, library):
    rec = Recording(here=True)
    clock = rec.event()
    rec.mmap2(PID, *library.mapping(BASE)[:2], str(library.path), library.mapping(BASE)[2])
    rec.sample(clock, 1, PID, ip=BASE + library.addresses["hidden"], mode=USER)
    path = rec.save(tmp_path)
    assert names(path) == ["hidden"]
    os.utime(path, (0, library.path.stat().st_ctime - 60))
    assert names(path) == [None] and "has changed since" in report(path)["warnings"][0]
    kvmscope("inject", "-b", "-i", path, "-o", tmp_path / "injected")
    assert library.build_id not in (tmp_path / "injected").read_bytes()


@pytest.mark.parametrize("here, name", [(True, "compiled"), (False, None)])
def test_this_machines_jit_map_is_for_its_own_recordings(tmp_path, here, name):
    pid = PID + os.getpid()
    rec = Recording(here=here)
    clock = rec.event()
    rec.mmap(pid, 0x1000, 0x1000, "//anon")
    rec.sample(clock, 1, pid, ip=0x1004, mode=USER)
    jit_map = write(Path(f"/tmp/perf-{pid}.map"), "1000 20 compiled\n")
    try:
        assert names(rec.save(tmp_path)) == [name]
    finally:
        jit_map.unlink()


def test_the_vdso_of_the_running_kernel(tmp_path):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if line.endswith("[vdso]\n")]
    if not ranges:
        pytest.skip("this kernel maps no vdso")
    start, end = (int(number, 16) for number in ranges[0])
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        memory.seek(start)
        vdso = write(tmp_path / "vdso.so", memory.read(end - start))
    address = next(int(line.split()[0], 16) for line in run("nm", "-D", vdso).splitlines()
                   if "gettimeofday" in line)
    rec = Recording()
    rec.features.update({3: rec.string(os.uname().nodename), 4: rec.string(os.uname().release)})
    clock = rec.event()
    rec.mmap(PID, BASE, end - start, "[vdso]")
    rec.sample(clock, 1, PID, ip=BASE + address % 0x100000, mode=USER)
    assert "gettimeofday" in names(rec.save(tmp_path))[0]


def test_a_jit_compilers_list(tmp_path):
    write(tmp_path / "tmp/perf-7.map", "1000 20 stale\n0x1020 0x10 Ljava/lang/String; hash\r\n"
                                       "rubbish\n1000 18 fresh\n")
    rec = Recording()
    clock = rec.event()
    for pid in 7, 8:
        rec.mmap(pid, 0x1000, 0x1000, "//anon")
    for pid, ip in (7, 0x1004), (7, 0x101c), (7, 0x1024), (8, 0x1004):
        rec.sample(clock, 1, pid, ip=ip, mode=USER)
    rows = report(rec.save(tmp_path), "--symfs", tmp_path)["events"][0]["rows"]
    assert {(row["dso"], row["symbol"]) for row in rows} == {
        ("[JIT] tid 7", "fresh"), ("[JIT] tid 7", None),
        ("[JIT] tid 7", "Ljava/lang/String; hash"), ("[JIT] tid 8", None)}


def in_guest(folder, library):
    rec = Recording()
    event = rec.event()
    rec.add(ID_INDEX, rec.pack("7q", 1, event.id, 0, -1, 11, 10, 0))
    start, size, offset = library.mapping(BASE)
    rec.mmap2(1, start, size, "/lib/lib.so", offset, GUEST_USER, build_id=library.build_id)
    rec.sample(event, 1, 1, ip=BASE + library.addresses["hidden"], mode=GUEST_USER)
    return rec.save(folder)


def test_a_guests_files(tmp_path, library):
    path, root = in_guest(tmp_path, library), tmp_path / "mount/10"
    copy(library.path, root / "usr/lib/lib.so.1")
    (root / "lib").symlink_to("/usr/lib")
    (root / "usr/lib/lib.so").symlink_to("../../../../usr/lib/lib.so.1")
    assert names(path) == [None]
    assert names(path, "--guestmount", root.parent) == ["hidden"]
    assert names(path, "--guest-symfs", root) == ["hidden"]


@pytest.mark.parametrize("plant", [
    lambda at, outside: at.symlink_to(outside),
    lambda at, outside: at.symlink_to(os.path.relpath(outside, at.parent)),
    lambda at, outside: at.symlink_to(at.name),
    lambda at, outside: os.mkfifo(at),
], ids=["absolute link", "relative link", "loop", "fifo"])
def test_a_guest_cannot_lead_us_out_or_hold_us_up(tmp_path, library, plant):
    (tmp_path / "mount/10/lib").mkdir(parents=True)
    plant(tmp_path / "mount/10/lib/lib.so", library.path)
    assert names(in_guest(tmp_path, library), "--guestmount", tmp_path / "mount") == [None]


def test_guest_code(tmp_path, library):
    rec = Recording()
    clock = rec.event()
    start, size, offset = library.mapping(0x400000)
    rec.mmap2(10, start, size, str(library.path), offset, build_id=library.build_id)
    rec.sample(clock, 1, 10, 11, ip=0x400000 + library.addresses["hidden"], mode=4)
    assert names(rec.save(tmp_path)) == [None]
    assert names(rec.save(tmp_path), "--guest-code") == ["hidden"]
