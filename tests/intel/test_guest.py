"""A Linux guest's symbols and tasks under VMX, with no file of its kernel's given."""
import pytest

from support.guests import GENERATOR, WITHOUT_BPF, share, share_named_as
from support.intel import ON_INTEL
from support.lab import Lab
from support.tool import as_json, samples_by

pytestmark = ON_INTEL


@pytest.fixture(scope="module")
def two_loads(host, guest):
    """A folder with a recording of two loads, their pids, and the guest's own kallsyms."""
    lab = Lab(host)
    lab.run(f"""
        guest-run seen 'for load in urandom burn; do guestload $load & echo $! $load; done
                        until pidof urandom && pidof burn; do sleep 0.1; done >/dev/null' >pids
        trap 'guest-run seen killall urandom burn' EXIT
        install -D /build/lab/guestload /tmp/files/boot/guestload
        kvmscope record --vm seen -F 997 --guest-symfs /tmp/files sleep 1.5
        cp /run/guestmount/{guest}/proc/kallsyms .""", timeout_s=600)
    return lab


@pytest.mark.parametrize("prefix", ["", WITHOUT_BPF], ids=["bpf", "no-bpf"])
def test_symbols_are_the_guest_s_own(lab, guest, prefix):
    notes = lab.run(f"""
        {prefix} kvmscope kallsyms -v --vm seen >/tmp/ours
        cp /tmp/ours /run/guestmount/{guest}/proc/kallsyms .""").stderr
    assert ("among its VMM's mappings" in notes) == bool(prefix), notes
    assert (lab / "ours").read_text().splitlines() == (
        lab / "kallsyms").read_text().replace("\x02", r"\x02").splitlines()


def test_samples_get_the_names_of_the_guest_s_kallsyms(two_loads):
    assert share_named_as(two_loads / "kallsyms", "-i", two_loads / "perf.data.guest") >= 0.99


def test_each_function_has_the_task_that_runs_it(two_loads):
    pids = {comm: int(pid) for pid, comm in
            map(str.split, (two_loads / "pids").read_text().splitlines())}
    counts = samples_by(("symbol", "guest_comm", "guest_pid"), "-i", two_loads / "perf.data.guest",
                        "--sort", "sym,guest-comm,guest-pid")
    for comm, is_its in ("urandom", GENERATOR.search), ("burn", lambda name: "burn_" in name):
        tasks = [(key[1:], count) for key, count in counts.items() if is_its(str(key[0]))]
        assert share(tasks, lambda task: task == (comm, pids[comm])) >= 0.99, tasks


def test_an_idle_guest_halts_in_its_idle_function(lab, guest):
    lab.run("kvmscope vcpu record --vm seen -o idle.data sleep 1", timeout_s=600)
    rows = as_json("stat", "report", "-i", lab / "idle.data", "--by", "guest-sym")["rows"]
    assert {row["symbol"] for row in rows if row["name"] == "HLT"} == {"pv_native_safe_halt"}
    vcpu, = as_json("vcpu", "report", "-i", lab / "idle.data")["vcpus"]
    assert vcpu["idle_ns"] > vcpu["wall_ns"] / 2
