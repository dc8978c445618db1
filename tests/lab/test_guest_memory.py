"""What reading a guest's RAM costs it, which commands do so, and each step of seeing less."""
import json
import re

import pytest

from support.guests import GENERATOR, WITHOUT_BPF, share_named_as
from support.lab import Lab
from support.tool import as_json, kvmscope, samples_by

RAM = "/dev/shm/large.ram"


@pytest.fixture(scope="module")
def large(host):
    """The pid of "large", which reads /dev/urandom. Its 2 GiB are a file that tests can change."""
    lab = Lab(host)
    yield int(lab.run(f"""
        start-guest large --memory 2048 -- -machine memory-backend=ram \\
            -object memory-backend-file,id=ram,size=2G,mem-path={RAM},share=on
        wait-guest large
        guest-run large 'guestload urandom &'
        guest-pid large""", timeout_s=600).stdout)
    lab.run(f"stop-guest large; rm {RAM}")


def sight(path):
    """Whether a recording has the load's kernel function, and its task; and its warnings."""
    report = as_json("report", "-i", path, "--no-children", "--sort", "guest-comm,sym")
    rows = report["events"][0]["rows"]
    assert sum(row["samples"] for row in rows) > 20
    return (any(GENERATOR.search(row["symbol"] or "") for row in rows),
            any(row["guest_comm"] == "urandom" for row in rows), " ".join(report["warnings"]))


def test_attaching_makes_no_page_resident_and_passes_over_most_ram(lab, large):
    measure = f"grep -E '^(Rss|Anonymous)' /proc/{large}/smaps_rollup; du {RAM}"
    notes = lab.run(f"""
        kill -STOP {large}
        padding=/sys/kernel/mm/transparent_hugepage/khugepaged/max_ptes_none
        trap "kill -CONT {large}; echo $(<$padding) >$padding" EXIT
        echo 0 >$padding  # else the host itself fills gaps, to make huge pages
        while grep -q '^State:.[^T]' /proc/{large}/task/*/status; do sleep 0.1; done
        ({measure}) >before
        kvmscope kallsyms -v --vm large >/dev/null
        {WITHOUT_BPF} kvmscope kallsyms -v --vm large >/dev/null
        kvmscope record --vm large -g true 2>/dev/null
        ({measure}) >after""").stderr
    before, after = ([int(kib) for kib in re.findall(r"\d+", (lab / name).read_text())]
                     for name in ("before", "after"))
    assert len(before) == 3 and all(old >= new for old, new in zip(before, after)), (before, after)
    assert before[0] < 512 << 10
    with_bpf, without = map(int, re.findall(r"took (\d+) reads", notes))
    print(f"{before[0]} KiB are resident, then {after[0]}; {with_bpf} reads, without BPF {without}")
    # One look at each 64 KiB of its RAM would take 32,768.
    assert with_bpf < 4000 and without < 12000


def test_top_and_stat_record_name_the_guest_s_code(lab, large):
    job = lab.run("""
        kvmscope top --vm large --json -F 300 -- sleep 2
        kvmscope stat record --vm large -o exits.data sleep 2""")
    assert job.stderr.count("reading guest memory") == 2, job.stderr
    rows = json.loads(job.stdout.splitlines()[-1])["events"][0]["rows"]
    assert any(row["guest_comm"] == "urandom" and GENERATOR.search(row["symbol"] or "")
               for row in rows), rows
    rows = as_json("stat", "report", "-i", lab / "exits.data", "--by", "guest-sym")["rows"]
    assert GENERATOR.search(str(rows))


def test_stat_live_takes_a_file_only_where_it_fits(lab, large):
    """One file is of another boot, and one of another build: its functions have changed places."""
    lines = lab.run(f"cat /run/guestmount/{large}/proc/kallsyms").stdout.splitlines()
    text = [(int(line[:16], 16), line[16:].replace(" chacha", " given_chacha"))
            for line in lines if line.startswith("ffff") and "[" not in line]
    (lab / "moved").write_text("".join(f"{at + (2 << 20):x}{rest}\n" for at, rest in text))
    (lab / "other").write_text("".join(
        f"{at:x}{rest if rest[3:].startswith('_') else text[number - 40][1]}\n"
        for number, (at, rest) in enumerate(text)))
    for name, expected, is_refuted in ("moved", "given_chacha", False), ("other", "chacha", True):
        job = lab.run(f"kvmscope stat live --vm large --json --by guest-sym "
                      f"--guestkallsyms {name} -- sleep 2")
        rows = json.loads(job.stdout.splitlines()[-1])["rows"]
        names = {row["symbol"] for row in rows if GENERATOR.search(row["symbol"] or "")}
        assert names and all(name.startswith(expected) for name in names), rows
        assert (f"{name} is not used for VM large" in job.stderr) == is_refuted, job.stderr


def test_tasks_are_seen_on_a_cpu_that_comes_back(lab, large):
    lab.run(f"""
        online=/sys/devices/system/cpu/cpu2/online
        trap "echo 1 >$online; taskset -apc 1,2 {large} >/dev/null" EXIT
        taskset -apc 1 {large} >/dev/null
        kvmscope record --vm large -F 300 bash -ec "
            echo 0 >$online; echo 1 >$online; taskset -apc 2 {large} >/dev/null; sleep 3"
        """)
    counts = samples_by(("cpu", "guest_comm"), "-i", lab / "perf.data.guest",
                        "--sort", "cpu,guest-comm")
    assert counts[2, "urandom"] > 100


def test_given_files_win_and_a_bzimage_is_one(lab, large):
    """A file is refuted if it renames a quarter of the known functions. Stacks show enough."""
    lab.run(f"""
        cp /run/guestmount/{large}/proc/kallsyms .
        sed 's/ chacha_permute$/ given_chacha_permute/' kallsyms >/tmp/given
        kvmscope --guestkallsyms /tmp/given record --vm large -g -F 300 -o given.data sleep 1
        kvmscope --guestvmlinux /control/guests/6.12/root/vmlinuz \\
            record --vm large -F 300 -o image.data sleep 2""")
    names = samples_by(("guest_comm", "symbol"), "-i", lab / "given.data")
    assert ("urandom", "given_chacha_permute") in names
    assert ("urandom", "chacha_permute") not in names
    assert share_named_as(lab / "kallsyms", "-i", lab / "image.data") >= 0.99


@pytest.mark.parametrize("command, has_symbols, reason", [
    (f"{WITHOUT_BPF} kvmscope", True, "no tasks or stacks: BPF needs root"),
    ("kvmscope --no-guest-memory", False, "--no-guest-memory was given"),
], ids=["no-bpf", "no-guest-memory"])
def test_a_host_may_see_less(lab, large, command, has_symbols, reason):
    lab.run(f"""
        paranoid=/proc/sys/kernel/perf_event_paranoid
        trap "echo $(<$paranoid) >$paranoid" EXIT
        echo 2 >$paranoid  # above that, Debian's kernels ignore CAP_PERFMON
        {command} record --vm large -g -F 300 sleep 1""")
    symbols, tasks, warnings = sight(lab / "perf.data.guest")
    assert (symbols, tasks) == (has_symbols, False) and reason in warnings


def test_the_service_s_capabilities_give_tasks_and_stacks_without_sys_admin(lab, large):
    granted = "-all,+bpf,+perfmon,+dac_read_search,+sys_ptrace,+ipc_lock,+syslog"
    lab.run(f"""
        paranoid=/proc/sys/kernel/perf_event_paranoid
        trap "echo $(<$paranoid) >$paranoid" EXIT
        echo 2 >$paranoid
        setpriv --reuid 999 --regid 999 --clear-groups --bounding-set {granted} \\
            --inh-caps {granted} --ambient-caps {granted} \\
            kvmscope record --vm large -g -F 300 -o /tmp/unprivileged.data sleep 1
        mv /tmp/unprivileged.data perf.data.guest""")
    assert sight(lab / "perf.data.guest")[:2] == (True, True)
    assert "vfs_read" in kvmscope("script", "-i", lab / "perf.data.guest").stdout


@pytest.mark.parametrize("table, is_seen, reason", [
    ("__start_BTF", True, ""),
    ("kallsyms_token_index", False, "it runs Linux, but no symbol tables"),
], ids=["no-btf", "no-kallsyms"])
def test_a_guest_may_show_less(lab, large, table, is_seen, reason):
    """The table is wiped out in the guest's RAM for as long as the recording takes."""
    notes = lab.run(f"""
        gva() {{ grep -m1 " $1$" /run/guestmount/{large}/proc/kallsyms | cut -c1-16; }}
        text=$(guest-run large cat /proc/iomem | sed -n 's/ *\\(.*\\)-.*Kernel code/\\1/p')
        at=$((0x$(gva {table}) - 0x$(gva _text) + 0x$text))
        dd if={RAM} of=saved bs=1 skip=$at count=64 status=none
        trap "dd if=saved of={RAM} bs=1 seek=$at conv=notrunc status=none" EXIT
        dd if=/dev/zero of={RAM} bs=1 seek=$at count=64 conv=notrunc status=none
        kvmscope record --vm large -g -F 300 sleep 1""").stderr
    symbols, tasks, warnings = sight(lab / "perf.data.guest")
    assert (symbols, tasks) == (is_seen, is_seen) and reason in warnings and reason in notes


@pytest.mark.parametrize("descriptor, reason", [
    ("/dev/null", "it runs no 64-bit Linux"), ("/dev/sev", "its memory is encrypted")])
def test_other_guests_are_recorded_and_named_as_such(lab, descriptor, reason):
    """Its firmware spins. The emulator has no SEV, so a plain file stands for that device."""
    (lab / "firmware").write_bytes(b"\xeb\xfe" * 32768)
    notes = lab.run(f"""
        touch /dev/sev
        taskset -c 1,2 qemu-system-x86_64 -enable-kvm -name other -nodefaults -display none \\
            -bios firmware 9<{descriptor} >/dev/null 2>&1 &
        trap "kill -KILL $!; wait $! || rm /dev/sev" EXIT
        until grep -qs kvm-vcpu /proc/$!/maps; do sleep 0.1; done
        kvmscope record --vm other -g -F 300 sleep 2""").stderr
    symbols, tasks, warnings = sight(lab / "perf.data.guest")
    assert (symbols, tasks) == (False, False) and reason in notes and reason in warnings


GUEST_MEMFD_VMM = """
import fcntl, mmap, os, struct, subprocess
CREATE_VM, CREATE_VCPU, CREATE_GUEST_MEMFD = 0xae01, 0xae41, 0xc040aed4
SIZE = 64 << 20
vm = fcntl.ioctl(os.open("/dev/kvm", os.O_RDWR), CREATE_VM, 0)
fcntl.ioctl(vm, CREATE_VCPU, 0)
try:
    fcntl.ioctl(vm, CREATE_GUEST_MEMFD, bytearray(struct.pack("8Q", SIZE, *[0] * 7)))
except OSError:
    raise SystemExit(0)
shared = mmap.mmap(-1, SIZE)
raise SystemExit(not subprocess.call(["kvmscope", "kallsyms", "-p", str(os.getpid())]))
"""


def test_a_guest_memfd_is_named_as_the_cause(lab):
    (lab / "vmm.py").write_text(GUEST_MEMFD_VMM)
    notes = lab.run("python3 vmm.py").stderr
    if not notes:
        pytest.skip("this kernel has no guest_memfd")
    assert "guest_memfd" in notes


def test_a_reboot_is_noticed(lab, large):
    notes = lab.run(f"""
        cp /run/guestmount/{large}/proc/kallsyms before
        kvmscope record -v --vm large -F 500 bash -ec '
            sleep 2
            guest-run large "(sleep 1; rm /share/jobs/ready; reboot -f) &"
            while [[ -e /run/guests/large/share/jobs/ready ]]; do sleep 0.2; done
            wait-guest large
            guest-run large "guestload urandom &"
            sleep 3'
        cp /run/guestmount/{large}/proc/kallsyms after""", timeout_s=600).stderr
    assert "VM large has rebooted" in notes, notes
    path = lab / "perf.data.guest"
    lines = kvmscope("script", "-F", "time,misc,ip", "-i", path).stdout
    times = re.findall(r"^[Gg] +([\d.]+): +ffff", lines, re.M)
    for kallsyms, span in ("before", f",{times[150]}"), ("after", f"{times[-150]},"):
        assert share_named_as(lab / kallsyms, "-i", path, "--time", span) >= 0.99
    rows = as_json("report", "-i", path, "--time", f"{times[-150]},")["events"][0]["rows"]
    assert rows[0]["guest_comm"] == "urandom"


PAGE_OUT = f"""
import ctypes, os, struct, sys
PROCESS_MADVISE, MADV_PAGEOUT, GIB = 440, 21, 1 << 30
pid = int(sys.argv[1])
start = next(int(line.split("-")[0], 16) for line in open(f"/proc/{{pid}}/maps") if "{RAM}" in line)
for at in start, start + GIB:
    assert ctypes.CDLL(None).syscall(PROCESS_MADVISE, os.pidfd_open(pid),
                                     struct.pack("2Q", at, GIB), 1, MADV_PAGEOUT, 0) > 0
"""


def test_a_guest_that_is_swapped_out_is_said_to_be(lab, large):
    """It comes last, since the guest's symbols do not come back."""
    (lab / "page_out.py").write_text(PAGE_OUT)
    notes = lab.run(f"""
        guest-run large killall urandom
        modprobe zram
        echo 1G >/sys/block/zram0/disksize
        mkswap /dev/zram0 >/dev/null
        swapon /dev/zram0
        trap "swapoff /dev/zram0; rmmod zram" EXIT
        python3 page_out.py {large}
        guest-run large 'guestload burn &'
        kvmscope record --vm large -F 300 sleep 1""").stderr
    assert "not resident on the host (swapped out" in notes and "CONFIG" not in notes, notes
