"""--vm takes a VM by what its operator calls it: a UUID, its manager's id, or a pattern."""
import pytest

from support.seen_guest import SeenGuest, TEXT, VM
from support.tool import FIXTURES, as_json, kvmscope, samples_by

UUID = "db1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
ID = "4f9c2a7be01d" + "5c33" * 13
TWIN = ID[:-1] + "0"


def recording(tmp_path, *vms):
    """The first VM has one sample, the second two, and so on. Their pids are 500, 510, ..."""
    guest = SeenGuest(version=4)
    for number, (name, uuid, vm_id) in enumerate(vms):
        guest.vmm = 500 + 10 * number
        guest.put(VM, "iIQssss", guest.vmm, 0, 1, name, "qemu", uuid, vm_id)
        guest.kernel(guest.vmm, TEXT, 0x100000, guest.later())
        for _ in range(number + 1):
            guest.run_kernel(0x10)
    return guest.save(tmp_path)


@pytest.fixture
def fleet(tmp_path):
    return recording(tmp_path, ("web-1", UUID, "100"), ("web-2", "", "1001"), ("db", "", ""),
                     ("a[1]", "not a UUID", ""), (f"sandbox-{ID}", "", ID))


@pytest.mark.parametrize("text, counts", [
    (UUID, [1]), (UUID.upper(), [1]), (UUID.replace("-", ""), [1]), ("100", [1]), ("1001", [2]),
    ("web-*", [1, 2]), ("*-2", [2]), ("web-[2-9]", [2]), ("d?", [3]), ("db*", [3]), ("a[1]", [4]),
    (f"{UUID}, db", [1, 3]), (ID, [5]), (ID[:13], [5]), (f"sandbox-{ID}", [5]),
    (f"sandbox-{ID[:12]}", [5]), (f"sandbox-{ID[:12]}:540", [5]), ("sandbox-4f9*", [5]),
    ("web", []), ("10", []), (UUID[:-1], []), (ID[:11], []), ("not a UUID", []), ("db:500", [])])
def test_what_an_entry_takes(fleet, text, counts):
    report = as_json("report", "-i", fleet, "--sort", "vm", "--vm", text)
    assert sorted(row["samples"] for event in report["events"] for row in event["rows"]) == counts
    assert counts or "match" in " ".join(report["warnings"])


def test_info_has_the_aliases(fleet):
    vms = {vm["name"]: (vm["uuid"], vm["id"]) for vm in as_json("info", "-i", fleet)["vms"]}
    assert vms["web-1"] == (UUID, "100") and vms["db"] == vms["a[1]"] == (None, None)


def test_a_container_id_is_short_in_text_and_whole_in_json(fleet):
    text = kvmscope("report", "-i", fleet, "--sort", "vm", "--stdio").stdout
    assert f"sandbox-{ID[:12]}" in text and ID[:13] not in text
    assert samples_by("vm", "-i", fleet)[f"sandbox-{ID}"] == 5


def test_ids_that_begin_alike_are_told_apart(tmp_path):
    path = recording(tmp_path, (f"sandbox-{ID}", "", ID), (f"sandbox-{TWIN}", "", TWIN))
    text = kvmscope("report", "-i", path, "--sort", "vm", "--stdio").stdout
    assert f"sandbox-{ID[:12]}:500" in text and f"sandbox-{ID[:12]}:510" in text


@pytest.mark.parametrize("command", ["report", "script", "stat report", "vcpu report",
                                     "export --format folded -o -"])
def test_every_command_takes_a_pattern(command):
    def output(text):
        words = [*command.split(), "-i", FIXTURES / "format-1-full.data", "--vm", text]
        return kvmscope(*words).stdout.replace(text, "web")

    assert output("w?[a-c]*") == output("web") != output("db")
