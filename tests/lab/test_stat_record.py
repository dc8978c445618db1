import pytest

from support.lab import perf_exits
from support.tool import as_json, exits


def test_every_exit_is_counted_and_perf_agrees(lab):
    report = lab.run("""
        kvmscope stat record -o exits.data tinyvm --exit cpuid --count 60000
        perf kvm -i exits.data stat report 2>&1""").stdout
    rows = exits(lab / "exits.data")
    assert rows["cpuid"]["count"] == 60000
    assert perf_exits(report) == {name: row["count"] for name, row in rows.items()}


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


@pytest.mark.parametrize("command, cause", [
    ("kvmscope stat record -a true", "no VM was running"),
    ("kvmscope record -p 1 true", "process 1 ran no VM"),
    ("kvmscope record --vm nobody", "no VM named 'nobody'"),
    ("kvmscope record -C 99", "no CPU that -C names is online"),
    ("kvmscope record -p 999999", "no process 999999"),
    ("kvmscope stat record no-such-program", "cannot run no-such-program"),
    ("kvmscope stat record -k realtime true", "choose -k monotonic"),
    ("""unshare -m sh -c 'mount -t tmpfs none /sys/kernel/tracing/events/kvm/..
        kvmscope stat record -a true'""", "modprobe kvm_"),
])
def test_one_clear_message(lab, command, cause):
    stderr = lab.run(command, status=1).stderr
    assert cause in stderr and stderr.count("\n") == 1
