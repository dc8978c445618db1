"""Recording on a real arm64 KVM host. The reports are made on this machine."""
import pytest

from support.exits import counts
from support.lab import Lab, perf_exits
from support.tool import as_json, exits, samples_by

GENERATOR = {"chacha_permute", "chacha_block_generic", "_copy_to_iter", "__arch_copy_to_user"}


@pytest.fixture(scope="module")
def edge(host):
    """The VMM's pid of a Linux guest that reads /dev/urandom, and hammers its RTC."""
    lab = Lab(host)
    yield int(lab.run("""
        start-guest edge --vcpus 2
        wait-guest edge
        guest-run edge 'taskset 1 guestload urandom &'
        guest-run edge 'taskset 2 guestload mmio &'
        guest-pid edge""", timeout_s=600).stdout)
    lab.run("stop-guest edge")


def test_every_exit_is_counted_for_its_vcpu(lab):
    perf = lab.run("""
        kvmscope stat record -a -o exits.data -- sh -c '
            for kind in hvc sysreg mmio-write mmio-read; do
                tinyvm --exit $kind --count 150 --vcpus 2 --thread-names
            done'
        perf kvm -i exits.data stat report 2>&1""").stdout
    path = lab / "exits.data"
    for selection, count in [([], 300), (["--vcpu", "1"], 150)]:
        rows = exits(path, *selection)
        assert rows["HVC64"]["count"] == rows["SYS64"]["count"] == count
        assert rows["DABT_LOW"]["vmm_count"] >= 2 * count
        assert counts(exits(path, "--event", "mmio", *selection)) == {
            "0x100000:W": count, "0x100000:R": count}
    assert perf_exits(perf)["HVC64"] == 300
    row, = exits(path, "--event", "sysreg").values()
    assert (row["meaning"], row["count"]) == ("ID_AA64PFR0_EL1", 300)


def test_faults(lab):
    lab.run("kvmscope stat record -o exits.data tinyvm --exit fault --count 16")
    rows = exits(lab / "exits.data", "--event", "fault", "--range", "64K")
    assert rows["0x10000-0x1ffff"]["count"] >= 16 and len(rows) == 2  # and the guest's code


def test_a_linux_guests_exits(lab, edge):
    lab.run(f"kvmscope stat record -p {edge} -o exits.data sleep 3")
    result = as_json("stat", "report", "-i", lab / "exits.data", "--by", "vcpu,cause")
    top = result["rows"][0]
    assert (top["vm"], top["vcpu"], top["name"]) == ("edge", 1, "DABT_LOW")
    assert top["cause"].startswith("0x9010000:R")
    assert "for the virt board's RTC" in result["findings"][0], result["findings"]


def test_a_linux_guests_profile(lab, edge):
    lab.run("kvmscope --guestmount /run/guestmount record -a -F 300 sleep 4")
    names = samples_by(("vcpu", "mode", "symbol"), "-i", lab / "perf.data.guest", "--pid", edge,
                       "--sort", "vcpu,sym")

    def hottest(*where):
        return max((key for key in names if key[:2] == where), key=names.get)[2]

    assert hottest(0, "guest-kernel") in GENERATOR
    assert hottest(1, "guest-user") == "read_device"
