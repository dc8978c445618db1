import re
import subprocess

import pytest

from kvmlab.perf import newest
from support.lab import perf_exits
from support.tool import as_json, exits


def test_every_exit_is_counted_and_perf_agrees(lab):
    perf = lab.run("""
        kvmscope stat record -o exits.data tinyvm --exit cpuid --count 60000
        perf kvm -i exits.data stat report 2>&1""").stdout
    rows = exits(lab / "exits.data")
    assert rows["cpuid"]["count"] == 60000
    assert perf_exits(perf) == {name: row["count"] for name, row in rows.items()}


def test_each_kind_and_each_vcpu(lab):
    lab.run("""kvmscope stat record -a -o exits.data -- sh -c '
        for kind in out in mmio-write mmio-read msr; do
            tinyvm --exit $kind --count 150 --vcpus 2
        done'""")
    for kind, names in [("ioport", ["0x80:POUT", "0x71:PIN"]), ("msr", ["0x1b:R"]),
                        ("mmio", ["0x100000:W", "0x100000:R"])]:
        for selection, count in [([], 300), (["--vcpu", "1"], 150)]:
            rows = exits(lab / "exits.data", "--event", kind, *selection)
            assert {name: row["count"] for name, row in rows.items()} == dict.fromkeys(names, count)


def test_one_of_two_vms_until_it_ends(lab):
    lab.run("""
        tinyvm --exit out --count 0 & other=$!
        tinyvm --count 500 --vcpus 2 --gate /tmp/gate.$$ &
        kvmscope stat record -p $! -o exits.data 2>log & recorder=$!
        until grep -q Ctrl-C log; do kill -0 $recorder; sleep 0.2; done
        touch /tmp/gate.$$
        wait $recorder
        kill $other""")
    rows = exits(lab / "exits.data")
    assert rows["cpuid"]["count"] == 1000 and "io" not in rows


@pytest.mark.parametrize("signal, status", [("INT", 0), ("TERM", 0), ("KILL", 3)])
def test_a_signal_leaves_a_readable_file(lab, signal, status):
    lab.run(f"""
        kvmscope stat record -a -o exits.data 2>log & recorder=$!
        until grep -q Ctrl-C log; do kill -0 $recorder; sleep 0.2; done
        tinyvm --count 700
        sleep 1
        kill -{signal} $recorder
        wait $recorder""", status=137 if status else 0)
    assert as_json("info", "-i", lab / "exits.data", status=status)["complete"] == (not status)
    assert exits(lab / "exits.data", status=status)["cpuid"]["count"] == 700


def test_a_full_disk_leaves_a_readable_file(lab):
    stderr = lab.run("""
        mkdir small
        unshare -m bash -c '
            mount -t tmpfs -o size=2m none small
            kvmscope record --full -F 500 -o small/x.data tinyvm --count 0
            status=$?
            cp small/x.data .
            exit $status'""", status=1).stderr
    assert "No space left" in stderr
    assert exits(lab / "x.data", status=3)["cpuid"]["count"] > 1000
    assert as_json("report", "--host", "-i", lab / "x.data", status=3)["events"][0]["samples"]


def test_a_killed_recorder_leaves_nothing_behind(lab):
    before, after = lab.run("""
        unshare -m bash -e -c '
            umount -l /sys/kernel/tracing /sys/kernel/debug
            state() { cat /proc/mounts; grep -c "bpf_prog_" /proc/kallsyms || true; }
            state; echo ---
            kvmscope record --full -z -F 500 -o x.data 2>log & recorder=$!
            until grep -q Ctrl-C log; do kill -0 $recorder; sleep 0.2; done
            tinyvm --count 3000
            sleep 1
            kill -KILL $recorder
            wait $recorder || true
            sleep 0.5
            state'
        test $(cat /sys/kernel/tracing/events/enable) = 0""").stdout.split("---\n")
    assert before == after
    assert exits(lab / "x.data", status=3)["cpuid"]["count"] == 3000
    assert as_json("report", "--host", "-i", lab / "x.data", status=3)["events"][0]["samples"]


def test_delivered_and_lost_events_add_up(lab):
    """The recorder is stopped for the first VM, so its ring of one page has to overflow."""
    lab.run("""
        kvmscope record -q -m 1 -e kvm:kvm_cpuid -p $$ -o x.data -- \
            sh -c 'touch ready; sleep 600' & recorder=$!
        until [ -e ready ]; do kill -0 $recorder; sleep 0.2; done
        kill -STOP $recorder
        tinyvm --count 2000
        kill -CONT $recorder
        tinyvm --count 3000
        kill $recorder; wait $recorder""")
    info = as_json("info", "-i", lab / "x.data")
    assert info["lost_events"] > 1900
    assert info["records"]["SAMPLE"] + info["lost_events"] == 5000


@pytest.mark.parametrize("options", ["-o x.data", "-z -o x.data", "-o - | cat >x.data",
                                     "-z -o - | cat >x.data"])
def test_the_oldest_and_the_newest_perf_read_each_form(lab, options):
    lab.run(f"""record() {{ kvmscope stat record -a "$@" -- tinyvm --count 900; }}
        record {options}""")
    assert exits(lab / "x.data")["cpuid"]["count"] == 900
    data = (lab / "x.data").read_bytes()
    for program in ("perf", newest()):
        source = "-" if "cat" in options else lab / "x.data"
        done = subprocess.run([program, "script", "-i", source, "-F", "event,trace"], input=data,
                              capture_output=True, timeout=60, check=True)
        assert len(re.findall(rb"kvm_exit: .*reason cpuid", done.stdout)) == 900


def test_an_offline_cpu_and_little_locked_memory(lab):
    log = lab.run("""
        trap 'echo 1 >/sys/devices/system/cpu/cpu2/online' EXIT
        echo 0 >/sys/devices/system/cpu/cpu2/online
        ulimit -l 0
        CPUS=1 setpriv --bounding-set -ipc_lock kvmscope stat record -v -a -o x.data \
            tinyvm --count 200""").stderr
    assert "more memory cannot be locked" in log
    assert exits(lab / "x.data")["cpuid"]["count"] == 200


def test_output_files(lab):
    assert lab.run("""
        cd $(mktemp -d)
        echo precious >perf.data.guest
        umask 0
        kvmscope stat record tinyvm
        kvmscope stat record -o /dev/null tinyvm
        stat -c %a perf.data.guest
        cat perf.data.guest.old
        stat -c %F /dev/null*""").stdout.splitlines() == [
        "600", "precious", "character special file"]


@pytest.mark.parametrize("command, cause", [
    ("kvmscope stat record -a true", "no VM was running"),
    ("kvmscope record -p 1 true", "process 1 ran no VM"),
    ("kvmscope record --vm nobody", "no VM named 'nobody'"),
    ("kvmscope record -C 99", "no CPU that -C names is online"),
    ("kvmscope record -p 999999", "no process 999999"),
    ("kvmscope stat record no-such-program", "cannot run no-such-program"),
    ("kvmscope stat record -o /usr/x tinyvm", "cannot write /usr/x"),
    ("setpriv --reuid 65534 kvmscope stat record -a true", "run as root"),
    ("setpriv --reuid 65534 kvmscope record -a true", "run as root"),
    ("""unshare -m sh -c 'mount -t tmpfs none /sys/kernel/tracing/events/kvm/..
        kvmscope stat record -a true'""", "modprobe kvm_"),
])
def test_one_clear_message(lab, command, cause):
    stderr = lab.run(command, status=1).stderr
    assert cause in stderr and stderr.count("\n") == 1
