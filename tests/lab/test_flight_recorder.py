"""The flight recorder beside a real guest, whose vCPU a real-time process stalls."""
import os
import re

import pytest

from support.guests import GENERATOR, share, stacks_of
from support.lab import Lab
from support.tool import as_json, perf, write

pytestmark = pytest.mark.why

QUIET_SECONDS = int(os.environ.get("KVMSCOPE_LAB_QUIET_SECONDS", 120))
# The lab's own machine may hold up the emulated host, so the limit is not far below the stall.
SET_UP = r"""
    cd $(mktemp -d); trap 'kill $(jobs -p) 2>/dev/null || true; wait; cp -r . $OLDPWD' EXIT
    fly() { taskset -c 0 kvmscope record "$@" 2>said & recorder=$!
            until grep -q Ctrl-C said; do kill -0 $recorder; sleep 0.2; done; }
    land() { kill -INT $recorder; wait $recorder; }
    stall() { taskset -c 1 chrt --fifo 10 /tmp/staller $OLDPWD/spin.py $1; }
    await() { until [[ $(grep -c "$1" said) -ge ${2:-1} ]]; do kill -0 $recorder; sleep 0.2; done; }
    cp -L /usr/bin/python3 /tmp/staller
"""
SPIN = """
import sys, time
until = time.monotonic() + float(sys.argv[1])
while time.monotonic() < until:
    pass
"""


@pytest.fixture(scope="module")
def busy_guest(host):
    Lab(host).run("""
        start-guest app --cpus 1; wait-guest app
        guest-run app 'guestload urandom >/dev/null 2>&1 &'""", timeout_s=600)


def fly(lab, script):
    write(lab / "spin.py", SPIN)
    lab.run(SET_UP + script, timeout_s=QUIET_SECONDS + 200)
    said = (lab / "said").read_text()
    print(said)
    return sorted(lab.folder.glob("dump.*")), said


def test_after_a_quiet_time_a_stall_gives_one_dump_that_names_its_culprit(busy_guest, lab):
    [dump], said = fly(lab, f"""
        fly --keep 10s --trigger stall=400ms -o dump
        for second in $(seq {QUIET_SECONDS}); do
            sleep 1; grep RssAnon /proc/$recorder/status
        done >rss
        ls >before
        stall 0.5; await wrote; sleep 3; land""")
    assert "dump" not in (lab / "before").read_text()
    kib = list(map(int, re.findall(r"\d+", (lab / "rss").read_text())))
    third = len(kib) // 3
    print(f"at most {max(kib[third:2 * third])} KiB, and then {max(kib[2 * third:])} KiB")
    assert max(kib[2 * third:]) < 1.1 * max(kib[third:2 * third])

    assert re.search(r"vCPU 0 of app stalled for \d+ ms( or more)? at \d\d:\d\d:\d\d", said)
    # The stall is a twentieth of the dump, which is too little for the average to show.
    answer = as_json("why", "-i", dump)
    trigger = answer["triggers"][0]
    assert (trigger["trigger"], trigger["vm"], trigger["fired"]) == ("stall", "app", True), answer
    assert trigger["lost_ns"] >= 400e6, answer
    cause = trigger["causes"][0]
    assert (cause["cause"], cause["subject"]) == ("steal", "staller"), answer
    assert "staller" in answer["findings"][0]
    info = as_json("info", "-i", dump)
    assert info["complete"] and not info["warnings"]
    assert 10e9 < info["last_sample_ns"] - info["first_sample_ns"] < 32e9
    in_kernel = [(stack, count) for stack, count in stacks_of(dump) if stack[1] == "urandom"]
    assert share(in_kernel, lambda stack: "read_urandom" in stack and "ksys_read" in stack) > 0.8
    assert any(GENERATOR.search(stack[-1]) for stack, _ in in_kernel)
    by_perf = re.search(r"SAMPLE events: +(\d+)", perf("report", "--stats", "-f", "-i", dump))
    assert int(by_perf[1]) == info["records"]["SAMPLE"]
    for report in ("stat", "report"), ("vcpu", "report"):
        assert not as_json(*report, "-i", dump)["warnings"]


def test_a_stall_that_goes_on_is_dumped_once(busy_guest, lab):
    [dump], _ = fly(lab, """
        fly --keep 2s --trigger stall=400ms --dump-interval 1s -o dump; sleep 2
        kill -STOP $(guest-pid app); await wrote; sleep 3; kill -CONT $(guest-pid app)
        sleep 1; land""")
    [vcpu] = as_json("vcpu", "report", "-i", dump)["vcpus"]
    assert vcpu["blocked_ns"] > 1e9
    trigger = as_json("why", "-i", dump)["triggers"][0]
    assert trigger["ongoing"] and trigger["causes"][0]["cause"] == "paused", trigger


def test_a_storm_of_stalls_stays_within_the_limits(busy_guest, lab):
    dumps, said = fly(lab, """
        fly --keep 2s --trigger stall=200ms,steal=30 --dump-interval 3s --switch-max-files 2 -o dump
        until [[ $(grep -c wrote said) -ge 3 ]]; do stall 0.3; sleep 0.2; done
        cp said during; land""")
    names = re.findall(r"to (dump\.\d+)", said)
    assert [dump.name for dump in dumps] == names[-2:]
    stamps = re.findall(r"to dump\.\d{8}(\d\d)(\d\d)(\d{4})", (lab / "during").read_text())
    seconds = [3600 * int(hh) + 60 * int(mm) + int(rest) / 100 for hh, mm, rest in stamps]
    assert all((later - earlier) % 86400 >= 3 for earlier, later in zip(seconds, seconds[1:]))


def test_a_full_disk_loses_no_earlier_dump(busy_guest, lab):
    [dump], said = fly(lab, """
        mkdir small; mount -t tmpfs -o size=32M tmpfs small
        fly --keep 1s --switch-max-files 1 -o small/dump
        kill -USR2 $recorder; await wrote
        cat /dev/zero >small/filler 2>/dev/null || true
        kill -USR2 $recorder; await 'is lost'
        land || echo "status $?" >>said
        cp small/dump.* .; umount small""")
    assert "No space left on device" in said and "status 1" in said
    assert as_json("info", "-i", dump)["complete"]
