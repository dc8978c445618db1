import pytest

from support.recording import GUEST_KERNEL, GUEST_USER, KERNEL, USER, Recording, kallsyms
from support.tool import as_json, kvmscope, samples_by, write

TEXT, MODULE = 0xffffffff81000000, 0xffffffffc0000000


@pytest.fixture
def recorded(tmp_path):
    """A host and two guests, whose kernels all lie at the same address."""
    rec = Recording()
    clock = rec.event()
    for pid in (-1, 10, 20):
        rec.kernel(pid, TEXT, 0x100000)
    rec.mmap(20, MODULE, 0x4000, "[xfs]", mode=GUEST_KERNEL)
    rec.comm(10, 10, "qemu")
    rec.comm(10, 11, "CPU 3/KVM")
    for time, (pid, tid, cpu, mode, ip) in enumerate(
            [(10, 11, 0, GUEST_KERNEL, TEXT + 0x110)] * 4
            + [(20, 21, 1, GUEST_KERNEL, TEXT + 0x110)] * 3
            + [(20, 21, 1, GUEST_KERNEL, MODULE + 8), (20, 21, 2, GUEST_USER, 0x401000),
               (10, 11, 0, KERNEL, TEXT + 0x110), (30, 30, 0, USER, 0x1000)], 1):
        rec.sample(clock, time, pid, tid, cpu, ip, mode, period=100)
    write(tmp_path / "mount/10/proc/kallsyms", kallsyms(TEXT, ["web_work"]))
    write(tmp_path / "mount/20/proc/kallsyms",
          kallsyms(TEXT, ["db_work"], modules=[(MODULE, "xfs_read", "xfs")]))
    write(tmp_path / "host", kallsyms(TEXT, ["host_work"]))
    return ["-i", rec.save(tmp_path), "--guestmount", tmp_path / "mount",
            "--kallsyms", tmp_path / "host"]


def test_each_vm_has_its_own_symbols(recorded):
    assert samples_by(("vm_pid", "dso", "symbol"), *recorded) == {
        (10, "[guest.kernel.kallsyms.10]", "web_work"): 4,
        (20, "[guest.kernel.kallsyms.20]", "db_work"): 3,
        (20, "[xfs]", "xfs_read"): 1, (20, None, None): 1}


@pytest.mark.parametrize("sides, expected", [
    ([], {"guest-kernel": 8, "guest-user": 1}),
    (["--host"], {"guest-kernel": 8, "guest-user": 1, "host-kernel": 1, "host-user": 1}),
    (["--host", "--no-guest"], {"host-kernel": 1, "host-user": 1}),
    (["--no-guest"], {"guest-kernel": 8, "guest-user": 1}),
])
def test_sides(recorded, sides, expected):
    assert samples_by("mode", *recorded, *sides, "--sort", "mode") == expected


@pytest.mark.parametrize("key, expected", [
    ("vm", {"qemu:10": 5, "vm:20": 5, None: 1}),
    ("comm", {"CPU 3/KVM": 5, None: 6}),
    ("pid", {10: 5, 20: 5, 30: 1}),
    ("tid", {11: 5, 21: 5, 30: 1}),
    ("vcpu", {3: 5, None: 6}),
    ("cpu", {0: 6, 1: 4, 2: 1}),
    ("symbol", {"web_work": 4, "db_work": 3, "xfs_read": 1, "host_work": 1, None: 2}),
])
def test_sort_keys(recorded, key, expected):
    assert samples_by(key, *recorded, "--host", "-s", key) == expected


def test_totals_and_text(recorded):
    event = as_json("report", *recorded, "-s", "sym")["events"][0]
    assert (event["name"], event["samples"], event["period"]) == ("cpu-clock", 9, 900)
    text = kvmscope("report", *recorded, "-n", "-s", "sym", "--no-children", "-g", "none",
                    "--stdio", "-f").stdout
    assert "44.44% 4 [g] web_work" in " ".join(text.split())
    assert "[u] 0x0000000000401000" in text


def one_guest(tmp_path, ips, mode=GUEST_KERNEL, text=TEXT):
    rec = Recording()
    clock = rec.event()
    rec.kernel(0, text, 0x100000)
    for ip in ips:
        rec.sample(clock, 1, 10, ip=ip, mode=mode)
    return rec.save(tmp_path)


def test_symbols_of_another_boot_are_shifted(tmp_path):
    path = one_guest(tmp_path, [TEXT + 0x5000210], text=TEXT + 0x5000000)
    symbols = write(tmp_path / "k", kallsyms(TEXT, ["first", "second"]))
    assert samples_by("symbol", "-i", path, "--guestkallsyms", symbols) == {"second": 1}


@pytest.mark.parametrize("symbols, cause", [
    (kallsyms(TEXT, ["other"], size=0x200000), "from another kernel"),
    ("0000000000000000 T _text\n0000000000000000 T work\n", "addresses are all zero"),
    ("hello\n", "lists no kernel function"),
])
def test_wrong_symbols_give_a_warning_and_no_names(tmp_path, symbols, cause):
    result = as_json("report", "-i", one_guest(tmp_path, [TEXT + 0x110]),
                     "--guestkallsyms", write(tmp_path / "k", symbols))
    assert [row["symbol"] for row in result["events"][0]["rows"]] == [None]
    assert cause in result["warnings"][0]


def test_an_address_outside_the_text_gets_no_name(tmp_path):
    path = one_guest(tmp_path, [TEXT - 8, TEXT + 0x100008])
    symbols = write(tmp_path / "k", kallsyms(TEXT, ["work"]))
    assert samples_by("symbol", "-i", path, "--guestkallsyms", symbols) == {None: 2}


@pytest.mark.parametrize("flag", [GUEST_KERNEL, GUEST_USER])
def test_the_address_decides_a_linux_guests_mode(tmp_path, flag):
    path = one_guest(tmp_path, [0x401000, 0x401000, TEXT + 8], flag)
    assert samples_by("mode", "-i", path, "-s", "mode") == {"guest-user": 2, "guest-kernel": 1}


def test_the_running_kernel_never_names_another_hosts_samples(recorded):
    result = as_json("report", *recorded[:2], "--host", "--no-guest")
    assert {row["symbol"] for row in result["events"][0]["rows"]} == {None}
    assert "--kallsyms" in result["warnings"][0]


def test_names_stay_text(tmp_path):
    rec = Recording()
    clock = rec.event()
    rec.comm(1, 1, b"=\x1b[2J\xff\"\x7f\xc2\x9b")
    rec.sample(clock, 1, 1, mode=USER)
    args = ["report", "--host", "-i", rec.save(tmp_path), "-s", "comm"]
    assert '=\\x1b[2J\\xff"\\x7f\\xc2\\x9b' in kvmscope(*args).stdout
    assert ',"\'=\\x1b[2J\\xff""' in kvmscope(*args, "--csv").stdout
    assert kvmscope(*args, "--json").stdout.replace("\n", "").isprintable()
    assert list(samples_by("comm", *args[1:])) == ['=\x1b[2J\\xff"\x7f\x9b']
