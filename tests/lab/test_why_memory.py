"""The causes that lie in memory, planted in one Linux guest. The last ones take its share away."""
import json

import pytest

from support import memory
from support.memory import MIB, Monitor, faults_of, memory_report
from support.tool import as_json
from support.why import ask, guest

pytestmark = pytest.mark.why

MONITOR = Monitor("app")
OURS = {"migration", "balloon", "host-swap", "first-touch", "guest-memory"}
BLIND = {"options": "--no-guest-memory"}

app = guest("app", f"--memory 768 --cpus 1,2 -- -device virtio-balloon-pci {MONITOR.option}",
            before=f"{MONITOR.create}\n{memory.JOIN_CGROUP}")


def end_load(name):
    return f"guest-run app 'kill -9 $(pidof {name})'"


def test_a_fresh_guest_under_light_load(app):
    plant = "guest-run app 'until [ -e /done ]; do sleep 0.2; done >/dev/null 2>&1 &'"
    for answer in ask(app, "light", plant=plant, then="guest-run app touch /done", full=False):
        assert not OURS & {*answer.kinds, *answer.unchecked}, answer


def test_first_touch(app):
    for answer in ask(app, "fresh", during="guest-run app guestload fresh",
                      then=end_load("fresh")):
        answer.first("first-touch")
        sizes, = memory_report(answer.recording)["vms"]
        grown = sizes["resident_bytes"] - sizes["start_resident_bytes"]
        assert 96 * MIB < grown < 256 * MIB and sizes["huge_page_bytes"] > grown, sizes


def test_a_guest_that_is_short_of_memory(app):
    plant = """guest-run app 'mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup
        echo +memory >cgroup.subtree_control; mkdir small; echo 8M >small/memory.high
        sh -c "echo \\$\\$ >small/cgroup.procs; exec guestload dirty" &'"""
    for answer in ask(app, "short", plant=plant, then=end_load("dirty"), full=False):
        answer.first("guest-memory")


def test_a_balloon(app):
    plant = """
        module=$(find /control/guests/6.12/root/lib/modules/ -name 'virtio_balloon.ko*')
        xzcat -f $module >/run/guests/app/share/balloon.ko
        guest-run app insmod /share/balloon.ko; echo 768 >target"""
    during = (f"""echo $(($(<target) - 64)) >target; echo "balloon $(<target)" >{MONITOR.path}.in"""
              + MONITOR.until("info balloon", "actual=$(<target)"))
    for answer in ask(app, "balloon", plant=plant, during=during):
        answer.first("balloon")
        balloon, = memory_report(answer.recording)["balloons"]
        assert balloon["inflated_bytes"] == pytest.approx(64 * MIB, rel=0.02), balloon


@pytest.fixture(scope="module")
def dirtying(app):
    """The guest writes to 64 MiB again and again. A mounted share would block a migration."""
    app.lab.run("""
        guest-run app 'cd /; setsid sh -c "until umount /share; do sleep 1; done
            exec guestload dirty" >/dev/null 2>&1 &'
        sleep 4""")
    return app


def test_a_migration(dirtying):
    """Each measurement has its own, since a guest that is recorded lets one converge."""
    during = MONITOR.say("cont", "migrate_set_parameter downtime-limit 20000",
                         'migrate -d "exec:cat >/dev/null"') + MONITOR.until_migration("completed")
    answers = ask(dirtying, "stop", during=during, then=MONITOR.say("cont"))
    downtime_ms, log_reads = MONITOR.figures(dirtying.lab)
    for answer in answers:
        assert answer.first("migration")["subject"] == "source"
    # QEMU keeps the log of the first on until the second resumes the guest.
    first, source = memory_report(answers[-1].recording)["migrations"]
    assert (first["state"], source["state"]) == ("ended", "sent")
    assert source["log_reads"] == log_reads
    memory.assert_stop_agrees(source, downtime_ms)


def test_swap_on_zram(dirtying):
    for answer in ask(dirtying, "zram", plant=memory.ZRAM + memory.limit(48), then=memory.NO_ZRAM):
        assert answer.first("host-swap")["subject"] == "/limited"
        swap_ins = faults_of(memory_report(answer.recording))["swap-in"]
        assert swap_ins["handling_ns"] > swap_ins["waiting_ns"], swap_ins


def test_swap_on_a_slow_device(dirtying):
    live = "kvmscope vcpu live --json sleep 2 >slow-swap.live; stop-guest app"
    for answer in ask(dirtying, "slow-swap", plant=memory.SLOW_SWAP + memory.limit(48), then=live,
                      **BLIND):
        assert answer.first("host-swap")["subject"] == "/limited"
    totals = json.loads((dirtying.lab / "slow-swap.live").read_text().splitlines()[-1])
    assert totals["source"] == "bpf"
    for report in totals, as_json("vcpu", "report", "-i", answer.recording):
        vcpu, = report["vcpus"]
        assert vcpu["idle_ns"] < 0.1 * vcpu["wall_ns"] < vcpu["blocked_memory_ns"], vcpu
        assert vcpu["blocked_memory_ns"] <= vcpu["blocked_ns"]
