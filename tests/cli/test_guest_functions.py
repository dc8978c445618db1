"""The files, functions and whole stacks that format version 3 holds of a guest's programs."""
import pytest

from support.seen_guest import BASE, IN_KERNEL, IN_USER, SeenGuest
from support.tool import as_json, kvmscope, perf, samples_by


def symbols(path, *args):
    return samples_by("symbol", "-i", path, "-s", "sym", *args)


@pytest.fixture(name="redis")
def make_redis(tmp_path):
    guest = SeenGuest(stacks=True).boot("db")
    guest.task(7, "redis-server")
    guest.file(7, 1, "/usr/bin/redis-server", b"\x11" * 20)
    guest.function(1, 0x100, 0x100, "main")
    guest.function(1, 0x5d3e0, 0x40)
    guest.run(0x5d3e4, 0x110, is_whole=True)
    guest.run(0x5d41f, 0x120, is_whole=True)
    guest.run(0x5d420, 0x120)
    return guest.save(tmp_path)


def test_a_function_with_no_name_is_one_row_and_one_frame(redis):
    assert symbols(redis) == {"redis-server+0x5d3e0": 2, None: 1, "main": 0}
    assert kvmscope("export", "-i", redis, "--format", "folded").stdout.splitlines() == [
        "db;redis-server;[cut];main;redis-server+0x5d420 1",
        "db;redis-server;main;redis-server+0x5d3e0 2"]
    assert kvmscope("script", "-i", redis, "-G", "-F", "ip,sym").stdout.split()[1::2] == [
        "redis-server+0x5d3e0"] * 2 + ["[unknown]"]
    assert symbols(redis, "--symbols", "redis-server+0x5d3e0") == {"redis-server+0x5d3e0": 2}


def test_it_still_counts_as_having_no_name(redis):
    assert as_json("report", "-i", redis)["events"][0]["unnamed_samples"] == 3
    assert symbols(redis, "--hide-unresolved") == {"main": 0}
    assert "it is stripped, or was not all in" in kvmscope("report", "-v", "-i", redis).stderr


def test_a_name_wins_however_late_it_comes(tmp_path):
    guest = SeenGuest().boot("db")
    guest.task(7, "app")
    guest.file(7, 1, "/app")
    guest.function(1, 0x100, 0x40)
    guest.run(0x104)
    guest.time += 10 ** 10
    guest.run(0x108)
    guest.time += 10 ** 10
    guest.function(1, 0x100, 0x40, "_ZN2db3runEv")
    path = guest.save(tmp_path)
    assert symbols(path) == {"db::run": 2}
    assert kvmscope("script", "-i", path, "-F", "ip,sym").stdout.split()[1::2] == ["db::run"] * 2


def test_of_overlapping_functions_the_one_that_starts_last_counts(tmp_path):
    guest = SeenGuest().boot("db")
    guest.task(7, "app")
    guest.file(7, 1, "/app")
    for function in (0x100, 0x100), (0x110, 0x10, "a@plt"), (0x200, 0x100, "label"), (0x280, 0x10):
        guest.function(1, *function)
    for offset in 0x104, 0x114, 0x124, 0x204, 0x284:
        guest.run(offset)
    assert symbols(guest.save(tmp_path)) == {"app+0x100": 2, "a@plt": 1, "label": 1, "app+0x280": 1}


def test_files_of_one_path_have_their_own_names_and_equal_names_merge(tmp_path):
    guest = SeenGuest().boot("db")
    for number, name in (1, "old"), (2, "new"), (3, "new"), (4, None):
        guest.task(number, "app")
        guest.file(number, number, "/app")
        if name:
            guest.function(number, 0x100, 0x40, name)
        guest.run(0x104)
    rows = as_json("report", "-i", guest.save(tmp_path), "-s", "dso,sym")["events"][0]["rows"]
    assert sorted((row["symbol"] or "", row["samples"]) for row in rows) == [
        ("", 1), ("new", 2), ("old", 1)]


def test_a_guest_names_no_code_of_another_guest_or_boot_or_of_the_host(tmp_path):
    guest, build_id = SeenGuest(), b"\x11" * 20
    for name, boot, vmm in ("forger", 0, 500), ("forger", 1, 500), ("other", 0, 600):
        guest.boot(name, boot, vmm).task(7, "app")
        guest.file(7, 1, "/gone/app", build_id)
        if (boot, vmm) == (0, 500):
            guest.function(1, 0x100, 0x40, "forged")
        guest.run(0x104)
    guest.mmap2(9, BASE, 0x1000, "/gone/app", build_id=build_id)
    guest.sample(guest.clock, guest.later(), 9, ip=BASE + 0x104, mode=2)
    assert symbols(guest.save(tmp_path), "--host") == {"forged": 1, None: 3}


def test_a_function_of_no_known_file_is_passed_over(tmp_path):
    guest = SeenGuest().boot("db")
    guest.task(7, "app")
    guest.file(7, 1, "/app")
    for number in 0, 2, 2 ** 32 - 1:
        guest.function(number, 0x100, 0x40, "stray")
    guest.run(0x104)
    assert symbols(guest.save(tmp_path)) == {None: 1}


# The kernel itself gives a guest's sample the last chain, which has no frame.
@pytest.mark.parametrize("version, chain, is_cut", [
    (3, [IN_USER, BASE + 0x204, IN_USER], False), (2, [IN_USER, BASE + 0x204, IN_USER], True),
    (3, [IN_USER, BASE + 0x204, BASE + 0x104], True),
    (2, [IN_USER, BASE + 0x204, BASE + 0x104], False),
    (3, [], True), (3, [IN_KERNEL, IN_USER], True),
])
def test_from_version_3_the_last_marker_says_whether_a_stack_is_cut(tmp_path, version, chain,
                                                                    is_cut):
    guest = SeenGuest(version, stacks=True).boot("db")
    guest.task(7, "app")
    guest.file(7, 1, "/app")
    guest.function(1, 0x100, 0x40, "main")
    guest.run(0x204, chain=chain)
    assert as_json("report", "-i", guest.save(tmp_path))["events"][0]["cut_stacks"] == is_cut


def test_equal_frames_can_be_whole_once_and_cut_once(tmp_path):
    guest = SeenGuest(stacks=True).boot("db")
    guest.task(7, "app")
    for is_whole in True, False, True:
        guest.run(0x204, 0x104, is_whole=is_whole)
    assert as_json("report", "-i", guest.save(tmp_path))["events"][0]["cut_stacks"] == 1


@pytest.mark.parametrize("options", [[], ["-b"], ["--buildid-all"], ["-B"]])
def test_inject_keeps_it_all(redis, tmp_path, options):
    piped = kvmscope("inject", "-i", redis, *options, text=False).stdout
    kvmscope("inject", "-o", tmp_path / "copy.data", *options, stdin=piped)
    assert as_json("report", "-i", tmp_path / "copy.data", "-g") == as_json("report", "-i", redis,
                                                                            "-g")
    assert as_json("info", "-i", tmp_path / "copy.data")["format_version"] == 3
    listed = as_json("buildid-list", "-i", tmp_path / "copy.data")["files"]
    assert [file["path"] for file in listed] == ["/usr/bin/redis-server"]


def test_perf_reads_a_chain_that_ends_with_a_marker(redis):
    stacks = perf("script", "-i", redis, "--guest-code", "-F", "ip").strip().split("\n\n")
    assert [[int(ip, 16) - BASE for ip in stack.split()] for stack in stacks] == [
        [0x5d3e4, 0x110], [0x5d41f, 0x120], [0x5d420, 0x120]]
