"""VMs are found, named and chosen."""
import json
import re
from collections import Counter

from support.recorder import HELPERS
from support.tool import as_json, exits, samples_by

# Defines `await N`, which waits until so many vCPUs have run.
AWAIT = """
    await() {
        until (($(grep -sv '^0$' /sys/kernel/debug/kvm/*/vcpu*/pid | wc -l) >= $1)); do
            sleep 0.2
        done
    }
    trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
"""


def documents(text):
    return [json.loads(part) for part in text.split("---")]


def test_list_tells_names_and_threads(lab):
    pids, usual, unmounted, chosen, stranger = documents(lab.run(AWAIT + r"""
        name=$'"we\\b\n\e[2J'
        tinyvm --name "$name" --vcpus 2 --count 0 --exit none & web=$!
        tinyvm --gate /never & waiting=$!
        (exec taskset -c 1,2 unshare --pid --fork --mount --kill-child bash -c \
            'exec -a firecracker /build/lab/tinyvm --count 0 -name x --exit none') &
        await 3
        echo "[$web, $waiting, $(cat /sys/kernel/debug/kvm/$web-*/vcpu1/pid)] ---"
        kvmscope list --json; echo ---
        unshare -m sh -c 'umount -l /sys/kernel/debug; kvmscope list --json'; echo ---
        kvmscope list --vm tinyvm:$waiting --json; echo ---
        setpriv --reuid 65534 kvmscope list --json
        kvmscope list >text
        kill -KILL %3""").stdout)
    web, waiting, tid = pids
    vms = {vm["pid"]: vm for vm in usual["vms"]}
    assert usual == unmounted and len(vms) == 3
    assert vms[web]["name"] == '"we\\b\n\x1b[2J' and vms[web]["vcpus"][1]["tid"] == tid
    assert chosen["vms"] == [vms[waiting]] and vms[waiting]["vcpus"][0]["tid"] is None
    contained, = (vm for vm in vms.values() if vm["vmm"] == "firecracker")
    assert contained["vcpus"][0]["tid"] > contained["pid"] > 1
    assert not stranger["vms"] and "run as root" in stranger["warnings"][0]
    text = (lab / "text").read_text()
    assert text.count("\n") == 4 and "\x1b" not in text


def exits_by_vm(path, name=None):
    counts = Counter()
    for row in as_json("stat", "report", "-i", path, "--by", "vm")["rows"]:
        if name in (None, row["name"]):
            counts[row["vm"]] += row["count"]
    return counts


def test_a_hundred_vms_are_all_listed_and_counted(lab):
    listed = json.loads(lab.run(AWAIT + HELPERS + """
        start log stat record -a -z -o exits.data
        for i in {1..100}; do
            taskset -c 1,2 /build/lab/tinyvm --name vm$i --count $i --linger 600 &
        done >/dev/null
        await 100
        kvmscope list --json
        # Until the last guest has finished. The assertions tell what is missing.
        soon sh -c 'kvmscope -q stat report -i exits.data | grep -Eq "cpuid +5,?050 "' || true
        kill $recorder; wait $recorder
        kill $(jobs -p); wait""").stdout)
    names = {f"vm{i}" for i in range(1, 101)}
    assert {vm["name"] for vm in listed["vms"] if vm["vcpus"][0]["tid"]} == names
    assert exits_by_vm(lab / "exits.data", "cpuid") == {f"vm{i}": i for i in range(1, 101)}


def test_vm_chooses_by_name_now_and_later(lab):
    gate = f"/tmp/{lab.folder.name}"
    lab.run(AWAIT + f"""
        tinyvm --name other --exit none --count 0 &
        tinyvm --name early --count 300 --vcpus 2 --gate {gate} &
        until kvmscope list --vm early,other &>/dev/null; do sleep 0.2; done
        kvmscope stat record --vm early -o early.data 2>log & recorder=$!
        until grep -q Ctrl-C log; do kill -0 $recorder; sleep 0.2; done
        touch {gate}
        wait $recorder
        kvmscope stat record --vm late,never -o late.data \
            until-named late.data late --count 400 2>log""")
    assert re.findall("no VM named '(.*)' ran", (lab / "log").read_text()) == ["never"]
    for name, count in [("early", 600), ("late", 400)]:
        assert set(exits_by_vm(lab / f"{name}.data")) == {name}
        assert exits(lab / f"{name}.data", "--vm", name)["cpuid"]["count"] == count


def test_samples_of_a_new_vm_have_its_name_and_vcpu(lab):
    lab.run(AWAIT + HELPERS + """
        start log record -a -F 500 -o x.data
        tinyvm --name new --vcpus 2 --exit none --count 0 & vm=$!
        await 2
        sleep 1
        kill $recorder; wait $recorder
        kill $vm; wait""")
    assert set(samples_by(("vm", "vcpu"), "-i", lab / "x.data", "--sort", "vm,vcpu")) == {
        ("new", 0), ("new", 1)}


def test_threads_cpus_and_a_low_descriptor_limit(lab):
    tid = int(lab.run(AWAIT + """
        CPUS=1 tinyvm --name a --vcpus 8 --exit none --count 0 & a=$!
        CPUS=2 tinyvm --name b --exit none --count 0 &
        await 9
        tid=$(cat /sys/kernel/debug/kvm/$a-*/vcpu1/pid)
        kvmscope record -F 500 -t $tid -o thread.data sleep 1
        kvmscope record -F 500 -C 2 -o cpu.data sleep 0.5
        (ulimit -n 60; setpriv --bounding-set -sys_resource \
            kvmscope record -v -F 500 --vm a -o few.data sleep 0.5 2>&1 | tee log >&2)
        echo $tid""").stdout)
    assert set(samples_by("tid", "-i", lab / "thread.data", "--sort", "tid")) == {tid}
    assert set(samples_by(("vm", "cpu"), "-i", lab / "cpu.data", "--sort", "vm,cpu")) == {("b", 2)}
    assert "too many descriptors" in (lab / "log").read_text()
    assert set(samples_by("vm", "--host", "-i", lab / "few.data", "--sort", "vm")) == {"a"}


def test_a_full_recording_serves_every_report(lab):
    lab.run("kvmscope record --full -F 500 -o x.data until-named x.data one --count 8000")
    assert exits(lab / "x.data")["cpuid"]["count"] == 8000
    assert samples_by("vm", "--host", "-i", lab / "x.data", "--sort", "vm")["one"] > 0
    vcpu, = as_json("vcpu", "report", "-i", lab / "x.data")["vcpus"]
    assert vcpu["vm"] == "one" and vcpu["guest_ns"] > 0


def test_a_pid_namespace_leaves_out_the_vms_outside_it(lab):
    """The kernel gives all of them thread 0."""
    log, refusal = lab.run(AWAIT + """
        tinyvm --exit none --count 0 &
        await 1
        unshare --pid --fork --mount-proc kvmscope stat record -a -o x.data \
            until-named x.data inside --count 300 2>&1
        echo ---
        ! unshare --pid --fork kvmscope stat record -a true 2>&1""").stdout.split("---")
    assert set(exits_by_vm(lab / "x.data")) == {"inside"}
    assert exits(lab / "x.data")["cpuid"]["count"] == 300
    assert "VMs outside this pid namespace" in log and "--mount-proc" in refusal
