import pytest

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
