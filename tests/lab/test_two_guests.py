"""What needs Linux guests that it does not change. A boot is slow, so they share one."""
import re

import pytest

from support import pprof
from support.guests import share_named_as
from support.lab import Lab
from support.live import SOURCES, WATCHING, totals
from support.recorder import HELPERS
from support.serving import FUNCTIONS, as_the_unit_would
from support.tool import as_json, samples_by

GENERATOR = {"chacha_permute", "chacha_block_generic"}
PORTS = {"write_port", "read_port"}


@pytest.fixture(scope="module")
def guests(host):
    """
    The VMM pids of "web" (Linux 6.1, 2 vCPUs, uses I/O ports) and "db" (6.12, reads /dev/urandom).
    They run until the module's last test, and their symbols are in /run/guestmount.
    """
    lab = Lab(host)
    pids = lab.run("""
        start-guest web --kernel 6.1 --vcpus 2
        start-guest db --kernel 6.12
        wait-guest web db
        guest-run web 'guestload ports &'
        guest-run db 'guestload urandom &'
        guest-pid web
        guest-pid db""", timeout_s=600).stdout.split()
    return dict(zip(("web", "db"), map(int, pids)))


def hottest(names, pid, among):
    """On a slow emulator a guest spends most time on its timer, so a load need not come first."""
    found = [symbol for symbol in among if (pid, symbol) in names]
    assert found, names
    return max(found, key=lambda symbol: names[pid, symbol])


def test_two_guests_are_named_from_their_own_symbols(lab, guests):
    perf = lab.run("""
        options='--host --guest --guestmount /run/guestmount'
        kvmscope $options record -a -F 500 sleep 4
        perf kvm $options report --stdio -n --sort dso,sym
        cp -rL /run/guestmount .""").stdout
    path = lab / "perf.data.kvm"
    names = samples_by(("vm_pid", "symbol"), "-i", path)
    assert not any((guests["db"], symbol) in names for symbol in PORTS)
    for name, pid in guests.items():
        kallsyms = lab / f"guestmount/{pid}/proc/kallsyms"
        assert share_named_as(kallsyms, "-i", path, "--vm", name) >= 0.99
    # What the recording carries is what the guests' own files give.
    assert names == samples_by(("vm_pid", "symbol"), "-i", path, "--guestmount", lab / "guestmount")
    assert as_json("report", "-i", path)["events"][0]["name"] == "cpu-clock"

    for pid, load in (guests["db"], GENERATOR), (guests["web"], PORTS):
        symbol = hottest(names, pid, load)
        count = re.search(rf"(\d+) +\[guest.kernel.kallsyms.{pid}\] +\[g\] {symbol}$", perf, re.M)
        # perf leaves out what the kernel flagged as user mode by mistake.
        assert count and 0 < int(count[1]) <= names[pid, symbol], perf


def test_one_guest_by_pid_with_its_kallsyms(lab, guests):
    pid = guests["db"]
    perf = lab.run(f"""
        options="--guestkallsyms /run/guestmount/{pid}/proc/kallsyms
                 --guestmodules /run/guestmount/{pid}/proc/modules"
        kvmscope $options record -p {pid} -e cpu-clock -c 2000000 sleep 2
        perf kvm $options report --stdio""").stdout
    event = as_json("report", "-i", lab / "perf.data.guest")["events"][0]
    assert {row["vm_pid"] for row in event["rows"]} == {pid}
    assert event["period"] == 2000000 * event["samples"]
    assert "chacha_permute" in [row["symbol"] for row in event["rows"]]
    assert "[g] chacha_permute" in perf


def test_a_killed_recorder_leaves_no_bpf_program(lab, guests):
    """Only a Linux guest has the recorder load one."""
    lab.run(HELPERS + """
        state >before
        start log record -g -F 500 --vm db -o x.data
        soon sh -c 'kvmscope -q report -i x.data | grep -q chacha'
        state >during
        kill -KILL $recorder
        wait $recorder || true
        state_returns""")
    assert (lab / "during").read_text().count("bpf_prog_") > (
        lab / "before").read_text().count("bpf_prog_")
    names = samples_by(("vm_pid", "symbol"), "-i", lab / "x.data", status=3)
    assert any((guests["db"], symbol) in names for symbol in GENERATOR)


def test_stat_live_names_guest_functions_from_guest_memory(lab, guests):
    lab.run(f"""{WATCHING}
        live='--event ioport --by guest-sym --vm web'
        watch bpf $live
        watch perf_event $live --no-bpf
        watch mounted $live --guestmount /run/guestmount --no-guest-memory
        watch blind $live --no-guest-memory
        for name in ${{!watchers[@]}}; do printed $name 0x80:; done
        finish""")
    tops = {name: totals(lab, name) for name in (*SOURCES, "mounted", "blind")}
    for name, result in tops.items():
        top = next(row for row in result["rows"] if row["name"] == "0x80:POUT")
        assert top["mode"] == "guest-kernel"
        assert top["symbol"] == (None if name == "blind" else "write_port")
        assert any("guest memory" in text for text in result["warnings"]) == (name in SOURCES)


def test_serve_reads_guest_memory_only_when_asked(lab, guests):
    """The kernel counts the reads of /proc/PID/mem by serve and its children."""
    lab.run(f"""{FUNCTIONS}
        probes=/sys/kernel/tracing/kprobe_events
        echo p:proc_mem_read mem_read >>$probes
        trap 'end $(jobs -pr) 2>/dev/null || true; echo -:proc_mem_read >>$probes' EXIT
        for how in no-guest-memory guest-memory; do
            option=--$how
            [[ $how == guest-memory ]] || option=
            serve $how perf stat -x , -o $how.calls -e kprobes:proc_mem_read \\
                {as_the_unit_would()} kvmscope serve --listen 0 --no-vcpu-time --host $option
            get $how /debug/pprof/profile?seconds=3 >$how.profile
            kill $(cat /proc/$(<$how.pid)/task/*/children)
            wait $(<$how.pid)
        done""")

    def reads(how):
        return int(re.search(r"^(\d+),", (lab / f"{how}.calls").read_text(), re.M)[1])

    def functions(how, mode):
        samples = pprof.decode((lab / f"{how}.profile").read_bytes())[1]
        return {name for names, _, labels in samples if labels["mode"] == mode for name in names}

    assert reads("no-guest-memory") == 0 < reads("guest-memory")
    assert "reading the guests' memory" in (lab / "guest-memory.log").read_text()
    # With no guest memory there is no stack either, so each address stands under the mark for that.
    assert {"0x" if name.startswith("0x") else name
            for name in functions("no-guest-memory", "guest-kernel")} == {"0x", "[cut]"}
    assert any("chacha" in name for name in functions("guest-memory", "guest-kernel"))
    assert "do_idle" in functions("no-guest-memory", "host-kernel")
