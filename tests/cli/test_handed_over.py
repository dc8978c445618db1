"""Recordings as people hand them over: packed, in a folder, or with perf's archive of symbols."""
import bz2
import gzip
import io
import lzma
import random
import struct
import tarfile

import pytest

from support.programs import Program
from support.recording import USER, Recording
from support.tool import FIXTURES, as_json, kvmscope, samples_by, write, zstd

PACKERS = {"gzip": lambda data: gzip.compress(data, 1),
           "xz": lambda data: lzma.compress(data, preset=0), "zstd": zstd}
FULL, KMEM = FIXTURES / "format-1-full.data", FIXTURES / "format-1-kmem.data"
SAMPLES = 30_000
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


@pytest.fixture(scope="module")
def long():
    """Even packed, it is several times as large as a piece that is read at once."""
    rec, chance = Recording(), random.Random(1)
    clock = rec.event()
    for time in range(SAMPLES):
        rec.sample(clock, time + 1, 7, ip=chance.getrandbits(64), period=chance.getrandbits(32))
    return rec


def counted(*args, **options):
    return sum(samples_by("comm", "--host", "-s", "comm", "-i", *args, **options).values())


def tar(members, packing=""):
    made = io.BytesIO()
    with tarfile.open(fileobj=made, mode=f"w:{packing}") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return made.getvalue()


@each_packer
@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_a_packed_copy_gives_the_same_records(tmp_path, long, pack, form):
    plain = getattr(long, form)()
    wanted = kvmscope("inject", stdin=plain, text=False).stdout
    path = write(tmp_path / "no-telling-name", pack(plain))
    assert kvmscope("inject", "-i", path, text=False).stdout == wanted
    assert kvmscope("inject", stdin=path.read_bytes(), text=False).stdout == wanted


@each_packer
def test_streams_may_follow_each_other(long, pack):
    plain = long.as_file()
    assert counted("-", stdin=pack(plain[:9]) + pack(plain[9:999]) + pack(plain[999:])) == SAMPLES


def test_pzstd_begins_with_a_frame_to_skip(long):
    skipped = struct.pack("<III", 0x184d2a50, 4, 0)
    assert counted("-", stdin=skipped + zstd(long.as_file())) == SAMPLES


@pytest.mark.parametrize("command", [
    "report", "script", "report -D", "info", "buildid-list", "export --format folded -o -",
    "stat report", "vcpu report", "io report", "memory report", "why", "kmem stat", "diff",
    "stat diff", "vcpu diff"])
def test_every_command_reads_a_packed_file_and_a_folder(tmp_path, command):
    plain = (KMEM if "kmem" in command else FULL).read_bytes()
    write(tmp_path / "plain/in/a", plain)
    write(tmp_path / "packed/in/a", zstd(plain))

    def run(folder, path):
        operands = (path, path) if "diff" in command else ("-i", path)
        return kvmscope(*command.split(), *operands, cwd=tmp_path / folder).stdout

    wanted = run("plain", "in/a")
    assert wanted and run("packed", "in/a") == wanted
    assert run("packed", "in").replace("in/a", "in") == wanted.replace("in/a", "in")


@each_packer
@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_a_cut_copy_gives_what_it_has(long, pack, form):
    packed = pack(getattr(long, form)())
    cut = packed[:len(packed) * 3 // 4]
    assert SAMPLES / 2 < counted("-", stdin=cut, status=3) < SAMPLES
    assert "data is cut short or corrupt" in kvmscope("info", "-", stdin=cut, status=3).stderr
    assert "data is cut short" in kvmscope("info", "-", stdin=packed[:17], status=1).stderr


def test_a_wrong_checksum_is_damage(long):
    packed = bytearray(PACKERS["gzip"](long.as_file()))
    packed[-6] ^= 1
    assert "corrupt" in kvmscope("info", "-", stdin=bytes(packed), status=3).stderr


def test_a_bomb_is_refused():
    bomb = zstd(Recording().as_pipe()) + zstd(bytes(8 << 20)) * 1000
    assert "over 2000 times its size" in kvmscope("info", "-", stdin=bomb, status=1).stderr


def test_no_room_for_the_copy():
    done = kvmscope("info", "-", stdin=zstd(Recording().as_file()), status=1,
                    env={"TMPDIR": "/nonexistent"})
    assert "set TMPDIR" in done.stderr


def test_a_folder_with_one_recording_among_other_things(tmp_path, long):
    write(tmp_path / "notes.txt.gz", gzip.compress(b"slow since Monday"))
    write(tmp_path / "data/kallsyms", "")
    assert "holds no recording" in kvmscope("info", tmp_path, status=1).stderr
    write(tmp_path / "perf.data.old", FULL.read_bytes())
    assert as_json("info", tmp_path)
    write(tmp_path / "perf.data/data", long.as_file())
    assert counted(tmp_path) == SAMPLES
    write(tmp_path / "after.xz", lzma.compress(Recording().as_file()))
    assert "2 recordings (after.xz, perf.data)" in kvmscope("info", tmp_path, status=1).stderr


@pytest.mark.parametrize("command", ["inject", "export --format folded"])
def test_the_recording_in_a_folder_is_not_overwritten(tmp_path, command):
    path = write(tmp_path / "a", FULL.read_bytes())
    kvmscope(*command.split(), "-i", tmp_path, "-o", path, status=1)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == FULL.read_bytes()


@pytest.mark.parametrize("content, advice", [
    (tar({"perf.data": b"PERFILE2"}), "tar xf"), (tar({"perf.data": b"PERFILE2"}, "gz"), "tar xf"),
    (bz2.compress(b"PERFILE2"), "bzip2 -dc"), (gzip.compress(b"text" * 9999), "not a perf.data"),
], ids=["tar", "tgz", "bzip2", "text"])
def test_what_is_no_recording_gets_advice(tmp_path, content, advice):
    assert advice in kvmscope("report", "-i", write(tmp_path / "in", content), status=1).stderr


def test_the_advice_on_perfs_archive_works(tmp_path):
    library = Program(tmp_path / "lib.so", "void work(void) {}", "-shared", "-Wl,--build-id")
    digits, rec = library.build_id.hex(), Recording()
    clock = rec.event()
    start, size, offset = library.mapping(0x10000000)
    rec.mmap2(7, start, size, "/gone/lib.so", offset, build_id=library.build_id)
    rec.sample(clock, 1, 7, ip=0x10000000 + library.addresses["work"], mode=USER)
    path = rec.save(tmp_path, "perf.data")
    archive = write(tmp_path / "perf.data.tar.bz2", tar(
        {f".build-id/{digits[:2]}/{digits[2:]}/elf": library.path.read_bytes()}, "bz2"))

    advice = f"`mkdir DIR && tar xf {archive} -C DIR`, and give --buildid-dir DIR"
    assert advice in kvmscope("report", "--host", "-i", path).stderr
    for option in "--symfs", "--buildid-dir":
        assert advice in kvmscope("report", "-i", path, option, archive, status=1).stderr
    assert "perf archive" in kvmscope("report", "-i", archive, status=1).stderr
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path / "DIR")
    assert samples_by("symbol", "--host", "-i", path, "--buildid-dir", tmp_path / "DIR") == {
        "work": 1}


def test_a_window_that_is_too_large_is_not_called_damage(tmp_path):
    """This zstd frame has a window of 1 GiB, and one block that is stored as it is."""
    block = FULL.read_bytes()[:1000]
    frame = b"\x28\xb5\x2f\xfd\0\xa0" + (len(block) << 3 | 1).to_bytes(3, "little") + block
    said = kvmscope("info", "-i", write(tmp_path / "long.zst", frame), status=1).stderr
    assert "unpack it first" in said and "corrupt" not in said
