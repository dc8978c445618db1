"""A recording of some VMs names the others only where they can be culprits."""
import pytest

from support.lab import Lab
from support.tool import as_json, kvmscope

RECORDINGS = {
    "by-thread": "record --host --guest --all-cgroups --vm mine",
    "all-cpus": "record --host --guest --all-cgroups -a --vm mine",
    "awaited": "record --host --guest -a --vm late",
    "with-culprits": "record --full --host --guest --all-cgroups --vm mine",
}

# One neighbour is there before a recording, and one starts during it. So does the VM "late",
# whose VMM is there for a while before it has a VM.
SCRIPT = """
    export CPUS=1
    cp /build/lab/tinyvm /tmp/secret-vmm
    cat >during <<'END'
    mkdir /sys/fs/cgroup/secret-new
    taskset -c 1 /tmp/secret-vmm --name secret-new --count 100 --linger 900 &
    until [[ $(</proc/$!/wchan) == *nanosleep ]]; do kill -0 $!; sleep 0.1; done
    # A recorder can tell a VMM from a host task only while it runs.
    while [[ -e with-culprits ]] && ! grep -qa secret-new with-culprits; do sleep 0.2; done
    kill $!; wait
    rmdir /sys/fs/cgroup/secret-new
    tinyvm --exit none --count 0 --thread-names --name late &
    until grep -qs /KVM /proc/$!/task/*/comm; do kill -0 $!; done
    sleep 1
    kill $!
END
    start() {
        mkdir /sys/fs/cgroup/$1
        (echo $BASHPID >/sys/fs/cgroup/$1/cgroup.procs
         exec taskset -c 1 $2 --exit none --count 0 --thread-names --name $1) &
        until grep -qs /KVM /proc/$!/task/*/comm; do kill -0 $!; done
    }
    trap 'kill $(jobs -p); wait; rmdir /sys/fs/cgroup/{mine,secret-old}; rm /tmp/secret-vmm' EXIT
    start mine /build/lab/tinyvm
    start secret-old /tmp/secret-vmm
"""


@pytest.fixture(scope="module")
def recorded(host):
    lab = Lab(host)
    lab.run(SCRIPT + "".join(
        f"kvmscope {command} --no-guest-memory -F 200 -o {name} -- bash -e during\n"
        for name, command in RECORDINGS.items()))
    return lab


@pytest.mark.parametrize("name, vm", [("by-thread", "mine"), ("all-cpus", "mine"),
                                      ("awaited", "late")])
def test_a_profile_has_nothing_of_the_others(recorded, name, vm):
    assert b"secret" not in (recorded / name).read_bytes()
    [listed] = as_json("info", "-i", recorded / name)["vms"]
    rows = as_json("report", "--host", "-s", "vm,comm", "-i", recorded / name)["events"][0]["rows"]
    assert listed["name"] == vm and (rows[0]["vm"], rows[0]["comm"]) == (vm, "CPU 0/KVM")
    records = kvmscope("script", "--show-mmap-events", "-i", recorded / name).stdout
    assert "/build/lab/tinyvm" in records


@pytest.mark.parametrize("name", ["by-thread", "all-cpus", "with-culprits"])
def test_its_own_cgroup_has_a_name(recorded, name):
    assert b"/mine\0" in (recorded / name).read_bytes()


def test_culprits_keep_their_names_but_not_their_files_or_cgroups(recorded):
    path = recorded / "with-culprits"
    assert b"/secret" not in path.read_bytes()
    assert "secret-old vCPU 0" in [row["culprit"]
                                   for row in as_json("vcpu", "report", "-i", path)["steal"]]
    page = kvmscope("export", "--format", "html", "-i", path).stdout
    assert "another VM" in page and "secret" not in page
