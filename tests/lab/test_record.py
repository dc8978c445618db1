import re

from support.recorder import HELPERS
from support.tool import as_json, samples_by

GENERATOR = {"chacha_permute", "chacha_block_generic", "_copy_to_iter", "rep_movs_alternative"}
PORTS = {"write_port", "read_port"}


def hottest(names, pid):
    return max((count, symbol) for (vm, symbol), count in names.items() if vm == pid and symbol)[1]


def test_two_guests_are_named_from_their_own_symbols(lab, guests):
    perf = lab.run("""
        options='--host --guest --guestmount /run/guestmount'
        kvmscope $options record -a -F 500 sleep 4
        perf kvm $options report --stdio -n --sort dso,sym
        cp -rL /run/guestmount .""").stdout
    path = lab / "perf.data.kvm"
    names = samples_by(("vm_pid", "symbol"), "-i", path)
    assert hottest(names, guests["db"]) in GENERATOR
    assert hottest(names, guests["web"]) in PORTS
    # What the recording carries is what the guests' own files give.
    assert names == samples_by(("vm_pid", "symbol"), "-i", path, "--guestmount", lab / "guestmount")
    assert as_json("report", "-i", path)["events"][0]["name"] == "cpu-clock"

    for pid in guests.values():
        symbol = hottest(names, pid)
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
    assert event["rows"][0]["symbol"] in GENERATOR
    assert f"[g] {event['rows'][0]['symbol']}" in perf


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
    assert hottest(samples_by(("vm_pid", "symbol"), "-i", lab / "x.data", status=3),
                   guests["db"]) in GENERATOR


def test_a_host_program_is_named_and_has_its_build_id(lab):
    ids, notes = lab.run("""
        kvmscope --host --no-guest record -F 500 timeout 2 /build/lab/guestload burn
        perf buildid-list -i perf.data.host
        echo ---
        readelf -n /build/lab/guestload""").stdout.split("---")
    names = samples_by(("dso", "symbol"), "--host", "-i", lab / "perf.data.host")
    assert max(names, key=names.get) == ("guestload", "burn_three_quarters")
    assert re.search(r"Build ID: (\w+)", notes)[1] + " /build/lab/guestload" in ids
    assert "[kernel.kallsyms]" in ids
