"""The forms of `stat` and `record` that need a whole host, on VMs that make known exits."""
import functools
import json
import re

import pytest

from support.lab import Lab
from support.stat_patterns import PLACES, TIME, assert_lines, columns, fields
from support.tool import as_json, exits, perf

pytestmark = pytest.mark.slow

LIMIT_S = 75
EVENT = "kvm:kvm_cpuid"
TOOLS = {"perf": "perf kvm", "ours": "kvmscope"}
# `in-box CGROUP COMMAND` runs it there. `work` makes 300 exits in box/a, and 200 in box/b.
SET_UP = r"""
    shared=$PWD; cd $(mktemp -d); PATH=$PWD:$PATH
    # Until a controller is enabled at the root, no cgroup has that of perf_event.
    echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
    echo -cpu >/sys/fs/cgroup/cgroup.subtree_control
    mkdir -p /sys/fs/cgroup/box/{a,b}
    trap 'cp ./* $shared; rmdir /sys/fs/cgroup/box/{a,b,} || true' EXIT
    echo 'echo $$ >/sys/fs/cgroup/$1/cgroup.procs; shift; exec "$@"' >in-box
    echo 'in-box box/a tinyvm --count 300; in-box box/b tinyvm --count 200' >work
    sed -i '1i #!/bin/sh' in-box work; chmod +x in-box work
    await() { until kvmscope list --vm $1 &>/dev/null; do kill -0 $!; sleep 0.2; done; }
"""
FORMS = {
    **{place: f"-a {place} -x, -e {EVENT}" for place in PLACES},
    "cgroup": f"-a -x, -e {EVENT} -G box/a",
    "cgroups": f"-a -x, -e {EVENT},{EVENT},{EVENT} -G box/a,,box/b",
    "each": f"-a -x, -e {EVENT} --for-each-cgroup 'box/.*'",
    "intervals": f"-a -x, -I 100 --per-socket -e {EVENT}",
    "text-cpus": f"-a -A -e {EVENT}",
    "text-sockets": f"-a --per-socket -e {EVENT}",
    "text-cgroup": f"-a -e {EVENT} -G box",
    "filter": f"-x, -e {EVENT} --filter 'common_pid == 0'",
}


@pytest.fixture(scope="module")
def counted(host):
    """What a tool prints in a form, after the line that says when it started."""
    lab = Lab(host)

    @functools.cache
    def run(tool, form):
        lab.run(f"{SET_UP}{TOOLS[tool]} stat {FORMS[form]} -o counts work", timeout_s=LIMIT_S)
        return (lab / "counts").read_text().partition("\n")[2]
    return run


@pytest.fixture(params=TOOLS)
def printed(request, counted):
    return functools.partial(counted, request.param)


def column(text, index):
    return [line.split(",")[index] for line in text.splitlines() if line]


@pytest.mark.parametrize("place", PLACES)
def test_rows_by_place(counted, printed, place):
    text, per_cpu = printed(place), place == "-A"
    before = PLACES[place] + ("," if per_cpu else r",\d+,")
    places = column(counted("perf", place), 0)
    assert_lines(text, len(places) * [fields(EVENT, before=before)])
    assert column(text, 0) == places
    assert sum(map(int, column(text, 1 if per_cpu else 2))) == 500
    assert per_cpu or sum(map(int, column(text, 1))) == 3


def test_cgroups(printed):
    a, b = fields(EVENT, 300, after="box/a,"), fields(EVENT, 200, after="box/b,")
    assert_lines(printed("cgroup"), [a])
    assert_lines(printed("cgroups"), [a, fields(EVENT, 500, after=","), b])
    assert_lines("\n".join(sorted(printed("each").splitlines())), [b, a])


def test_intervals_by_socket(printed):
    counts = column(printed("intervals"), 3)
    assert_lines(printed("intervals"), len(counts) * [fields(EVENT, before=rf"{TIME},S\d+,\d+,")])
    assert len(counts) > 1 and sum(map(int, counts)) == 500


def test_text(printed):
    first, last = " Performance counter stats for 'system wide':", f"{TIME} seconds time elapsed"
    assert_lines(printed("text-cpus"),
                 [first, *(columns(EVENT, before=f"CPU{cpu}") for cpu in range(3)), last])
    assert_lines(printed("text-sockets"),
                 [first, columns(EVENT, 500, before="S0 +3"), last])
    assert_lines(printed("text-cgroup"), [first, columns(EVENT, 500, after="box +"), last])


def test_a_filter(printed):
    assert_lines(printed("filter"), [fields(EVENT, 0)])


def test_each_vm_has_its_count(lab):
    """Two VMs of one name wait at the start. The third starts later, and waits to be counted."""
    lab.run(SET_UP + f"""
        tinyvm --name twin --count 300 --vcpus 2 --gate go & first=$!
        tinyvm --name twin --count 200 --gate go & second=$!
        until kvmscope list -p $first,$second 2>&1 | grep -c twin | grep -qx 2; do sleep 0.2; done
        echo $first $second >pids
        kvmscope stat --per-vm -e {EVENT} -x, -I 200 -o fields & watcher=$!
        until grep -qs twin fields; do sleep 0.1; done
        kvmscope stat --per-vm -e {EVENT} --json bash -c '
            touch go; tinyvm --name late --count 100 --gate later &
            until (($(grep -c late fields) > 4)); do sleep 0.1; done
            touch later; wait; while kvmscope list 2>&1 | grep -q twin; do sleep 0.1; done
            ' >json
        kill $watcher; wait""", timeout_s=LIMIT_S)
    first, second = map(int, (lab / "pids").read_text().split())
    result = json.loads((lab / "json").read_text())
    assert {(row["vm"], row["vm_pid"] if row["vm"] == "twin" else 0): row["count"]
            for row in result["events"]} == {
        ("twin", first): 600, ("twin", second): 200, ("late", 0): 100}
    assert result["warnings"] == [
        "VM late started during the count, so its first moments are missing"]
    sums = {}
    for name, count in re.findall(rf"(?m)^{TIME},([^,]+),(\d+),", (lab / "fields").read_text()):
        sums[name] = sums.get(name, 0) + int(count)
    assert sums == {f"twin:{first}": 600, f"twin:{second}": 200, "late": 100}


@pytest.fixture(scope="module")
def recorded(host):
    lab = Lab(host)
    lab.run(SET_UP + """
        kvmscope stat record -o /dev/null -a sleep 0.01 2>probe
        kvmscope record -e cycles -a -o cycles timeout 0.5 tinyvm --exit none --count 0 2>said
        kvmscope kmem record -c 10 -o kmem tinyvm --count 1
        kvmscope record -o filter -e kvm:kvm_exit --filter 'exit_reason == 0x72' --exclude-perf \\
            sh -c 'tinyvm --count 30; tinyvm --exit out --count 20'
        kvmscope stat record -a -D 3s -o delay \\
            sh -c 'tinyvm --exit out --count 20; sleep 4; tinyvm --count 30'

        chmod o+rw /dev/kvm
        in-box box/a tinyvm --name inside --count 300 --gate go &
        await inside
        in-box box/b setpriv --reuid 65534 --regid 65534 --clear-groups \\
            tinyvm --name outside --count 200 --gate /tmp/go &
        await outside
        chmod o-rw /dev/kvm
        kvmscope stat record -u 65534 -o user 2>user.log & user=$!
        kvmscope vcpu record -G /sys/fs/cgroup/box/a -o vcpu 2>vcpu.log & vcpu=$!
        until (($(cat ./*.log | grep -c Ctrl-C) == 2)); do kill -0 $user $vcpu; sleep 0.2; done
        kvmscope stat record -G box/a -o cgroup sh -c "
            touch go /tmp/go; in-box box/a tinyvm --name joiner --count 50 --linger 1
            while kvmscope list 2>&1 | grep -q side; do sleep 0.1; done"
        kill $vcpu; wait; rm /tmp/go""", timeout_s=LIMIT_S)
    return lab


def counts_by_vm(path):
    rows = as_json("stat", "report", "-i", path, "--by", "vm")["rows"]
    return {row["vm"]: row["count"] for row in rows if row["name"] == "cpuid"}


def test_a_cgroup_has_its_own_vms_and_nothing_of_others(recorded):
    assert counts_by_vm(recorded / "cgroup") == {"inside": 300, "joiner": 50}
    assert b"outside" not in (recorded / "cgroup").read_bytes()
    names = set(re.findall(r"RECORD_COMM.*: (\S+):",
                           perf("script", "-f", "-i", recorded / "cgroup", "--show-task-events")))
    assert "tinyvm" in names and not names & {"kthreadd", "kvmscope", "bash"}


def test_the_budgets_of_a_cgroup(recorded):
    result = as_json("vcpu", "report", "-i", recorded / "vcpu")
    assert {row["vm"] for row in result["vcpus"]} == {"inside", "joiner"}


def test_a_user(recorded):
    assert counts_by_vm(recorded / "user") == {"outside": 200}


def test_a_filter_keeps_one_reason(recorded):
    assert re.findall(r"reason (\w+)", perf("script", "-f", "-i", recorded / "filter")) == [
        "cpuid"] * 30


def test_a_delay(recorded):
    rows = exits(recorded / "delay")
    assert rows["cpuid"]["count"] == 30 and rows.get("io", {"count": 0})["count"] < 20


def test_a_probe_needs_no_vm(recorded):
    assert "warning: no VM was running" in (recorded / "probe").read_text()


def test_cycles_fall_back(recorded):
    assert "cycles falls back to cpu-clock" in (recorded / "said").read_text()
    event = as_json("report", "-i", recorded / "cycles")["events"][0]
    assert event["name"] == "cpu-clock" and event["samples"]


def test_a_sample_of_allocations_is_told_of(recorded):
    assert "sample_freq }: 10," in perf("evlist", "-v", "-f", "-i", recorded / "kmem")
    result = as_json("kmem", "stat", "-i", recorded / "kmem")
    assert result["slab"]["allocations"] and "record without -c" in result["warnings"][0]
