"""What --guest-symfs and --guestmount add to the names that were read in a guest."""
import os
import shutil

import pytest

from support.programs import Program, run
from support.seen_guest import VMM, SeenGuest
from support.tool import as_json, kvmscope, samples_by, write

SOURCE = """
static void hidden(void) { __asm__("nop; nop"); }
void exported(void) { hidden(); }
"""


@pytest.fixture(scope="module", name="library")
def build_library(tmp_path_factory):
    library = Program(tmp_path_factory.mktemp("lib") / "whole", SOURCE, "-shared", "-fPIC",
                      "-fasynchronous-unwind-tables", "-Wl,--build-id")
    run("objcopy", "--only-keep-debug", library.path, library.path.with_name("debug"))
    run("objcopy", "--strip-all", library.path, library.path.with_name("stripped"))
    offset, address, _ = library.code
    library.hidden, library.exported = (library.addresses[name] - address + offset
                                        for name in ("hidden", "exported"))
    return library


def record(folder, library, build_id=None, functions=()):
    guest = SeenGuest().boot("db")
    guest.task(7, "app")
    guest.file(7, 1, "/lib/libwork.so", library.build_id if build_id is None else build_id)
    for function in functions:
        guest.function(1, *function)
    for offset in library.hidden, library.hidden + 1, library.exported:
        guest.run(offset)
    return guest.save(folder)


def place(library, form, path):
    return write(path, library.path.with_name(form).read_bytes())


def names(path, *args):
    return samples_by("symbol", "-i", path, "-s", "sym", *args, env={"HOME": str(path.parent)})


NAMED = {"hidden": 2, "exported": 1}


@pytest.mark.parametrize("option, folder", [("--guest-symfs", ""), ("--guestmount", str(VMM))])
@pytest.mark.parametrize("files", [
    {"srv/chroot/lib/libwork.so": "whole"}, {"var/lib/docker/overlay2/ab/diff/x": "whole"},
    {"home/me/dev/sys/a": "stripped", "elsewhere/b": "debug"}, {"only/symbols": "debug"},
    {"a/1": "whole", "a/2": "stripped", "lib/libwork.so/x": "debug"},
])
def test_a_file_is_found_by_its_build_id_wherever_it_lies(tmp_path, library, option, folder, files):
    for path, form in files.items():
        place(library, form, tmp_path / "root" / folder / path)
    assert names(record(tmp_path, library), option, tmp_path / "root") == NAMED


def test_another_file_at_the_path_does_not_hide_the_right_one(tmp_path, library):
    Program(tmp_path / "root/lib/libwork.so", "void other(void) {}", "-shared", "-Wl,--build-id")
    args = "-i", record(tmp_path, library), "--guest-symfs", tmp_path / "root"
    assert "its build-id differs" in as_json("report", *args)["warnings"][0]
    place(library, "whole", tmp_path / "root/container/lib/libwork.so")
    assert names(*args[1:]) == NAMED and not as_json("report", *args)["warnings"]


def test_one_guest_s_folder_names_no_other_s_code(tmp_path, library):
    place(library, "whole", tmp_path / "root/600/x")
    (tmp_path / f"root/{VMM}").mkdir()
    args = record(tmp_path, library), "--guestmount", tmp_path / "root"
    assert names(*args) == {None: 3}
    assert f"no file under {tmp_path}/root/{VMM} has" in kvmscope("report", "-vi", *args).stderr


def test_the_scan_follows_no_link_and_opens_no_fifo(tmp_path, library):
    outside, root = place(library, "whole", tmp_path / "outside/whole"), tmp_path / "root"
    place(library, "whole", root / "proc/1/file")
    for name, target in ("file", outside), ("folder", outside.parent), ("up", ".."), (
            "loop", "."), ("proc/self", "1"):
        (root / name).symlink_to(target)
    os.mkfifo(root / "fifo")
    path = record(tmp_path, library)
    assert names(path, "--guest-symfs", root) == {None: 3}
    shutil.copy(outside, root / "inside")
    assert names(path, "--guest-symfs", root) == NAMED


def test_a_scan_that_is_cut_short_says_so(tmp_path, library):
    place(library, "whole", tmp_path / "root" / ("d/" * 50) / "whole")
    said = kvmscope("report", "-i", record(tmp_path, library), "--guest-symfs", tmp_path / "root")
    assert f"put the file at {tmp_path}/root/lib/libwork.so" in said.stderr


def test_a_stripped_file_gives_the_bounds_of_its_functions(tmp_path, library):
    place(library, "stripped", tmp_path / "root/lib/libwork.so")
    assert names(record(tmp_path, library), "--guest-symfs", tmp_path / "root") == {
        f"libwork.so+{library.hidden:#x}": 2, "exported": 1}


def test_a_build_id_folder_adds_to_the_recorded_names(tmp_path, library):
    size = library.exported - library.hidden
    path = record(tmp_path, library, functions=[(library.hidden, size),
                                                (library.exported, 1, "recorded")])
    assert names(path) == {f"libwork.so+{library.hidden:#x}": 2, "recorded": 1}
    hexed = library.build_id.hex()
    place(library, "debug", tmp_path / f".debug/.build-id/{hexed[:2]}/{hexed[2:]}/debug")
    assert names(path) == {"hidden": 2, "recorded": 1}


def test_with_no_build_id_a_file_must_agree_with_the_recorded_functions(tmp_path, library):
    place(library, "whole", tmp_path / "root/lib/libwork.so")
    size, given = library.exported - library.hidden, ("--guest-symfs", tmp_path / "root")
    assert names(record(tmp_path, library, b"", [(library.hidden, size)]), *given) == NAMED
    path = record(tmp_path, library, b"", [(library.hidden, size + 1)])
    assert names(path, *given) == {f"libwork.so+{library.hidden:#x}": 3}
    assert "is not the file that was recorded" in kvmscope("report", "-i", path, *given).stderr
