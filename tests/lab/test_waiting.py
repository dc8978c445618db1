"""`ps` and --off-cpu against a guest's own /proc. It runs on the AMD, Intel and arm64 hosts."""
import json
import re

import pytest

from support.guest_tasks import read_listing, read_truth
from support.guests import WITHOUT_BPF
from support.lab import ARCH, DEFAULT_HOST, GUEST_KERNELS, Lab
from support.tool import as_json, kvmscope, perf

pytestmark = pytest.mark.slow

SLOW_DISK = "-drive driver=null-co,read-zeroes=on,size=1073741824,if=virtio,throttling.iops-total=5"
PLANTED = {"in-vfork": "D", "vfork-child": "S", "zombie": "Z", "stopped": "T", "traced": "t",
           "ended-leader": "Z", "left-behind": "S", "on-lock": "S", "on-pipe": "S",
           "a) b;\t\033[1m": "S"}
SECONDS = 4


@pytest.fixture(scope="module", params=GUEST_KERNELS)
def guest(host, request):
    """The guest "asleep" has tasks in every state, and a second disk that is throttled."""
    lab = Lab(host)
    lab.run(f"""
        start-guest asleep --kernel {request.param} --vcpus {1 if DEFAULT_HOST["intel"] else 2} \\
            --memory 512 --programs -- {SLOW_DISK}
        cp /build/lab/sleepers /run/guests/asleep/share
        wait-guest asleep
        guest-run asleep 'cp /share/sleepers /tmp
            in-programs sleep 1000000 &
            /tmp/sleepers states >/tmp/said &
            until grep -q ready /tmp/said && pidof sleep; do sleep 1; done; sleep 2'
        """, timeout_s=900)
    yield lab
    lab.run("stop-guest asleep")


@pytest.fixture(scope="module")
def listed(guest):
    """A folder with listings, which were made between two readings of /proc."""
    guest.run(f"""
        ps() {{ "${{@:2}}" kvmscope ps --vm asleep --stacks --json >$1.json; }}
        guest-run asleep /tmp/sleepers truth >before
        ps running
        kill -STOP $(guest-pid asleep)
        ps paused {WITHOUT_BPF} || true
        kill -CONT $(guest-pid asleep)
        guest-run asleep /tmp/sleepers truth >after""")
    return guest.folder


def without_work(comm):
    return re.sub(r"(?<=\d|H)[-+].*", "", comm) if comm.startswith("kworker/") else comm


@pytest.mark.parametrize("when", ["running", "paused"])
def test_ps_equals_proc(listed, when):
    result = json.loads((listed / f"{when}.json").read_text())
    before, after = (read_truth((listed / name).read_bytes()) for name in ("before", "after"))
    ours = read_listing(result)
    lasting = before.keys() & after.keys()
    still = {tid: before[tid][0] for tid in lasting if before[tid] == after[tid]}

    assert not result["warnings"]
    assert {tid: ours.get(tid) for tid in still} == still
    assert len(still) > len(lasting) / 2
    assert {task.comm: task.state for task in still.values()}.items() >= PLANTED.items()
    assert all(task.stack for task in still.values() if task.state != "Z")
    assert any(task.state == "I" for task in still.values())
    for tid in lasting:
        assert (ours[tid].pid, without_work(ours[tid].comm)) == (
            after[tid][0].pid, without_work(after[tid][0].comm))
    assert not [tid for tid in ours if tid < max(before) and tid not in before]
    print(f"{len(still)} of {len(lasting)} tasks did not run, and are equal")


def test_stacks_go_on_in_programs(listed):
    tasks = json.loads((listed / "running.json").read_text())["tasks"]
    by_name = {task["guest_comm"]: task for task in tasks}

    for name, function in [("on-lock", "wait_for_lock"), ("on-pipe", "wait_for_pipe"),
                           ("sleepers", "main"), ("sleep", "clock_nanosleep")]:
        task = by_name[name]
        assert function in " ".join(task["stack"][task["kernel_frames"]:]), task
        assert task["stack_is_cut"] is False, task


def test_lasting_tasks_are_listed_once_while_others_come_and_go(guest, listed):
    guest.run("""
        guest-run asleep '/tmp/sleepers churn & echo $! >/tmp/churn
            /tmp/sleepers threads 50 >/tmp/crowd & echo $! >>/tmp/churn
            until grep -q ready /tmp/crowd; do sleep 1; done'
        for run in 1 2 3; do kvmscope ps --vm asleep --json >churn$run.json; done
        guest-run asleep 'kill $(cat /tmp/churn)'""")
    for run in "123":
        result = json.loads((listed / f"churn{run}.json").read_text())
        names = [task["guest_comm"] for task in result["tasks"]]

        assert not result["warnings"]
        assert len({task["guest_tid"] for task in result["tasks"]}) == len(names)
        assert [names.count(name) for name in PLANTED] == [1] * len(PLANTED)
        assert names.count("crowd") == 50


@pytest.fixture(scope="module")
def recorded(guest, listed):
    """The vfork would block for ever. The ticker sleeps nearly all the time, but keeps waking."""
    guest.run(f"""
        guest-run asleep 'kill -9 $(pidof in-vfork)
            dd if=/dev/vdb of=/dev/null bs=4k iflag=direct &
            sleep 3'
        kvmscope record --off-cpu -F 199 --vm asleep -o off-cpu.data sleep {SECONDS}
        kvmscope record --full --vm asleep -o full.data sleep {SECONDS}""")
    return guest.folder


def waits_of(path):
    return {event["name"]: event["rows"]
            for event in as_json("report", "--off-cpu", "-i", path)["events"]}


@pytest.mark.parametrize("name", ["off-cpu.data", "full.data"])
def test_the_task_that_waits_for_a_throttled_disk_leads(recorded, name):
    first = as_json("report", "--off-cpu", "-i", recorded / name)["events"][0]["rows"][0]
    lines = kvmscope("export", "--off-cpu", "--format", "folded", "-i", recorded / name).stdout
    stack = max(re.findall(r"(?m)^(asleep;dd;\[blocked\];.*) (\d+)$", lines),
                key=lambda line: int(line[1]))[0].split(";")

    assert first["guest_comm"] == "dd"
    assert first["seconds"] > SECONDS / 2
    assert {"vfs_read", "blkdev_read_iter", first["symbol"]} <= set(stack)
    assert any(name.startswith("io_schedule") for name in stack)
    print(first, stack)


def test_each_sleep_has_its_kind(recorded):
    waits = {kind: {row["guest_comm"] for row in rows}
             for kind, rows in waits_of(recorded / "off-cpu.data").items()}

    assert "ticker" in waits["off-cpu:sleeping"]
    assert waits["off-cpu:idle"] >= {"on-lock", "on-pipe", "sleep", "stopped"}
    assert not waits["off-cpu:sleeping"] & {"on-lock", "on-pipe", "stopped"}
    assert not set().union(*waits.values()) & {"kthreadd", "zombie", "pool_workqueue_release"}
    assert list(waits_of(recorded / "full.data")) == ["off-cpu:blocked"]


def test_perf_reads_it_and_counts_the_same_samples(recorded):
    path = recorded / "off-cpu.data"
    event = as_json("report", "--host", "--guest", "-i", path)["events"][0]

    assert re.search(r"SAMPLE events: +(\d+)", perf("report", "--stats", "-f", "-i", path))[
        1] == str(event["samples"])
    assert not as_json("report", "--off-cpu", "-i", path)["warnings"]


@pytest.mark.skipif(ARCH != "x86_64" or DEFAULT_HOST["intel"], reason="it takes minutes there")
def test_thousands_of_idle_threads_do_not_hide_it(guest, recorded):
    print(guest.run(f"""
        guest-run asleep '/tmp/sleepers threads 2000 >/tmp/crowd2 &
            until grep -q ready /tmp/crowd2; do sleep 1; done'
        time kvmscope record --off-cpu --vm asleep -o crowd.data sleep {3 * SECONDS}""").stderr)
    waits = waits_of(recorded / "crowd.data")
    crowd_seconds = sum(row["seconds"] for row in waits["off-cpu:idle"]
                        if row["guest_comm"] == "crowd")

    assert waits["off-cpu:blocked"][0]["guest_comm"] == "dd"
    assert waits["off-cpu:blocked"][0]["seconds"] > SECONDS
    assert 2000 * 2 * SECONDS < crowd_seconds
