"""What wakes a vCPU, the time of the VMM's other threads, and the cause `backend`."""
import json
import shutil
from collections import Counter

import pytest

from support.scenes import Play, Scene
from support.tool import as_json
from support.why import HALVES, KEEP, answer_from, ask, guest

pytestmark = pytest.mark.why

SOURCES = ["timer", "vcpu", "device", "page_fault", "signal", "unknown"]
THREAD_PARTS = ["running", "sleeping", "blocked", "steal", "throttled", "unknown"]
CGROUPS = "/sys/fs/cgroup"
POLL_NS = "/sys/module/kvm/parameters/halt_poll_ns"
STOPS = 20
READS = 40
NULL_DISK = "{0}driver=null-co,{0}read-zeroes=on,{0}size=1099511627776"
# Each of its requests is read eight times over, and compared.
QUORUM = "driver=quorum,vote-threshold=1," + ",".join(
    NULL_DISK.format(f"children.{number}.") for number in range(8))


def disk(slot, iothread, driver):
    return (f"-blockdev {driver},node-name=disk{slot} "
            f"-device virtio-blk-pci,drive=disk{slot},iothread={iothread},addr={slot}")


booted = guest("app", " ".join([
    "--vcpus 2 -- -device vhost-vsock-pci,guest-cid=77",
    *(f"-object iothread,id={name},poll-max-ns=0" for name in ("slow", "fast")),
    disk(16, "slow", NULL_DISK.format("") + ",latency-ns=50000000"),
    disk(17, "fast", NULL_DISK.format("")), disk(18, "fast", QUORUM)]),
    before="modprobe vhost_vsock")

THREADS = """
    vm=$(guest-pid app)
    tid() { local file; file=$(grep -lx "$1" /proc/$vm/task/*/comm); basename "${file%/comm}"; }
    fast=$(tid 'IO fast')"""
# Both vCPUs keep off the hog's CPU, and the iothread gets only what the hog leaves.
STARVE = """
    taskset -pc 1 $(tid 'CPU 1/KVM') >/dev/null
    chrt -i -p 0 $fast
    taskset -c 2 sha1sum /dev/zero &"""
RELIEVE = "chrt -o -p 0 $fast; taskset -pc 2 $(tid \"CPU 1/KVM\") >/dev/null"
STOP_LOAD = "guest-run app killall -q dd sh-load || true"


def read_disk(name, size="4k"):
    return f"guest-run app 'taskset 1 dd if=/dev/{name} of=/dev/null bs={size} iflag=direct &'"


@pytest.fixture(scope="module")
def app(booted):
    booted.lab.run(f"""{THREADS}
        share=/run/guests/app/share
        modules=/control/guests/6.12/root/lib/modules
        busybox xzcat $modules/*/kernel/drivers/block/virtio_blk.ko.xz >$share/blk.ko
        printf '#!/busybox/sh\\n%s\\n' 'while :; do usleep 50000; echo; done' >$share/sh-load
        guest-run app 'insmod /share/blk.ko; cp /share/sh-load /tmp; chmod +x /tmp/sh-load'
        for name in 'IO slow' 'IO fast' 'CPU 1/KVM'; do taskset -pc 2 $(tid "$name"); done
        taskset -pc 1 $(tid 'CPU 0/KVM')""")
    return booted


@pytest.fixture(scope="module")
def play(app):
    """With no polling every halt sleeps, so an interrupt of an idle vCPU is a wake-up."""
    usual = app.lab.run(f"cat {POLL_NS}; echo 0 >{POLL_NS}").stdout.strip()
    try:
        return Play(app.lab, dict(
            ipis=Scene(f"""{THREADS}
                guest-run app 'taskset 1 /tmp/sh-load | taskset 2 cat >/dev/null &'""",
                       then=STOP_LOAD, seconds=2),
            disk=Scene(f"{THREADS}\n{read_disk('vda')}", then=STOP_LOAD),
            stops=Scene(f"""{THREADS}
                for _ in $(seq {STOPS}); do
                    kill -STOP $vm; sleep 0.05; kill -CONT $vm; sleep 0.05
                done""", seconds=0.5),
            starved=Scene(f"{THREADS}\n{read_disk('vdb')}\n{STARVE}",
                          then=f"{RELIEVE}; {STOP_LOAD}", seconds=2),
            throttled=Scene(f"""{THREADS}
                echo +cpu >{CGROUPS}/cgroup.subtree_control
                mkdir -p {CGROUPS}/app/io
                echo threaded >{CGROUPS}/app/io/cgroup.type
                echo +cpu >{CGROUPS}/app/cgroup.subtree_control
                echo $vm >{CGROUPS}/app/cgroup.procs
                limited={CGROUPS}/app/io
                echo 5000 100000 >$limited/cpu.max
                echo $fast >$limited/cgroup.threads
                taskset -pc 2 $fast >/dev/null
                {read_disk('vdb')}
                sleep 1""", seconds=2,
                            then=f"echo $vm >{CGROUPS}/cgroup.procs; {STOP_LOAD}; "
                                 f"rmdir {CGROUPS}/app/io {CGROUPS}/app")))
    finally:
        app.lab.run(f"echo {usual} >{POLL_NS}")
        if KEEP:
            shutil.copytree(app.lab.folder, KEEP, dirs_exist_ok=True)


def summed(reports, table, **wanted):
    total = Counter()
    for report in reports:
        for row in report[table]:
            if all(row[key] == value for key, value in wanted.items()):
                total.update({key: value for key, value in row.items() if type(value) is int})
    return total


def thread(view, name):
    """Its shares, having checked them against the time that passed and the kernel's counts."""
    total = summed(view.reports, "threads", thread=name)
    total["tid"] //= len(view.reports)
    assert sum(total[f"{part}_ns"] for part in THREAD_PARTS) == sum(
        report["duration_ns"] for report in view.reports), view
    assert total["unknown_ns"] < 0.05 * total["wall_ns"], view
    view.check(total, "ran", total["running_ns"])
    view.check(total, "waited", total["steal_ns"] + total["throttled_ns"])
    return {**total, **{part: total[f"{part}_ns"] / total["wall_ns"] for part in THREAD_PARTS}}


def last_report(path, source):
    report = json.loads(path.read_text().splitlines()[-1])
    assert report["final"] and report["source"] == source, report["warnings"]
    return report


def wholes(play):
    """What each source saw from the first scene to the last."""
    yield as_json("vcpu", "report", "-i", play.recording)
    for source in ("bpf", "perf_event"):
        yield last_report(play.lab / source, source)


def test_a_task_that_naps_and_wakes_one_on_another_vcpu(play):
    for view in play.views("ipis"):
        first, second = (summed(view.reports, "vcpus", vcpu=number) for number in (0, 1))
        assert first["woken_by_timer"] > 0.8 * first["halts"] > 0, (view, first)
        assert second["woken_by_vcpu"] > 4 * second["wall_ns"] / 1e9, (view, second)
        for vcpu in first, second:
            assert vcpu["woken_by_device"] == vcpu["idle_io_ns"] == 0, (view, vcpu)


def test_a_slow_disk_is_idle_time_for_io_of_the_vcpu_that_asks(play):
    for view in play.views("disk"):
        first, second = (summed(view.reports, "vcpus", vcpu=number) for number in (0, 1))
        assert first["idle_ns"] >= first["idle_io_ns"] > 0.9 * first["idle_ns"] > 0, (view, first)
        assert second["idle_io_ns"] == 0
        wakes = summed(view.reports, "wakers", waker="IO slow of app")["wakes"]
        assert 0 < wakes == pytest.approx(first["woken_by_device"], abs=1)
        assert wakes <= thread(view, "IO slow")["interrupts"] + 1
        assert thread(view, "IO fast")["sleeping"] == 1


def test_every_halt_that_slept_has_its_source(play):
    for whole in wholes(play):
        for vcpu in whole["vcpus"]:
            woken = {source: vcpu[f"woken_by_{source}"] for source in SOURCES}
            slept = vcpu["halts"] - vcpu["wakeups_saved"]
            assert sum(woken.values()) == pytest.approx(slept, abs=1)
            assert woken["unknown"] <= 0.02 * vcpu["halts"] and woken["page_fault"] == 0, woken
            # A stop may find a vCPU awake, and QEMU kicks one now and then.
            assert woken["signal"] == pytest.approx(STOPS, rel=0.5), woken


def test_the_budget_of_a_starved_iothread(play):
    for view in play.views("starved"):
        fast = thread(view, "IO fast")
        assert fast["steal"] > 0.5 and fast["throttled"] == 0, (view, fast)
        assert summed(view.reports, "thread_steal", victim_tid=fast["tid"],
                      culprit="sha1sum")["time_ns"] > fast["steal_ns"] / 2


def test_the_budget_of_a_throttled_iothread(play):
    for view in play.views("throttled"):
        fast = thread(view, "IO fast")
        view.check(fast, "throttled", fast["throttled_ns"])
        assert fast["throttled"] > 0.4, (view, fast)
        assert "/app/io" in {row["quota_cgroup"] for row in view.reports[-1]["threads"]}


@pytest.fixture(scope="module")
def counted(app):
    """What each source saw of so many reads of the slow disk."""
    app.lab.run(f"""
        echo guest-run app taskset 1 dd if=/dev/vda of=/dev/null bs=4k count={READS} \\
            iflag=direct >reads
        live='taskset -c 0 kvmscope vcpu live --json -d 1000'
        $live -- sh -c "$live --no-bpf -- kvmscope vcpu record --no-guest-memory -o reads.data \\
            bash -e reads >reads.perf_event" >reads.bpf""")
    if KEEP:
        shutil.copytree(app.lab.folder, KEEP, dirs_exist_ok=True)
    return [as_json("vcpu", "report", "-i", app.lab / "reads.data"), *(
        last_report(app.lab / f"reads.{source}", source) for source in ("bpf", "perf_event"))]


def test_a_disks_thread_has_a_kick_and_an_interrupt_for_each_request(counted):
    for report in counted:
        slow = summed([report], "threads", thread="IO slow")
        vcpu = summed([report], "vcpus", vcpu=0)
        wakes = summed([report], "wakers", waker="IO slow of app")["wakes"]
        # A doorbell may find the thread awake, and a lock may wake it.
        assert slow["kicks"] == pytest.approx(READS, rel=0.1), slow
        assert slow["interrupts"] == pytest.approx(READS, rel=0.1), slow
        assert 0 < wakes <= slow["interrupts"] and vcpu["idle_io_ns"] > 0, (wakes, vcpu)
        # Linux 6.1's kvmclock work kicks vCPUs from a kworker, which is none of the sources.
        assert vcpu["woken_by_unknown"] < 0.2 * vcpu["woken_by_timer"], vcpu


def test_vhost_belongs_to_its_vm(counted):
    for report in counted:
        vhost, = (row for row in report["threads"] if row["role"] == "vhost")
        assert (vhost["vm"], vhost["thread"]) == ("app", f"vhost-{vhost['vm_pid']}")
        assert vhost["sleeping_ns"] == vhost["wall_ns"] == report["duration_ns"]


def test_a_starved_iothread_comes_before_the_disk_that_it_slows(app):
    for answer in ask(app, "starved-io", plant=f"{THREADS}\n{read_disk('vdb')}\n{STARVE}",
                      then=f"{RELIEVE}; {STOP_LOAD}"):
        cause = answer.first("backend")
        assert cause["subject"] == "IO fast" and "sha1sum" in cause["evidence"], answer
        assert "disk" not in answer.kinds, answer
    for window in HALVES:
        part = answer_from(answer.recording, "app", "--time", window)
        assert part.first("backend")["subject"] == "IO fast" and "disk" not in part.kinds, part


def test_a_saturated_iothread(app):
    plant = f"{THREADS}\ntaskset -pc 1 $(tid 'CPU 1/KVM') >/dev/null\n" + "\n".join(
        [read_disk("vdc", "4M")] * 2)
    for answer in ask(app, "saturated-io", plant=plant, then=f"{RELIEVE}; {STOP_LOAD}", full=False):
        running, = (row["running_ns"] / row["wall_ns"] for row in as_json(
            "vcpu", "report", "-i", answer.recording)["threads"] if row["thread"] == "IO fast")
        assert running > 0.85, answer
        assert "IO fast is saturated" in answer.first("backend")["evidence"], answer
        assert "disk" not in answer.kinds, answer
    for window in HALVES:
        part = answer_from(answer.recording, "app", "--time", window)
        assert part.first("backend")["subject"] == "IO fast" and "disk" not in part.kinds, part


def test_threads_that_wait_for_a_disk_or_for_work_are_no_cause(app):
    for answer in ask(app, "slow-io", plant=read_disk("vda"), then=STOP_LOAD, full=False):
        assert "backend" not in answer.kinds + list(answer.unchecked), answer
