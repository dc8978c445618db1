"""How a report reads what the recorder saw in a guest's RAM."""
import pytest

from support.recording import GUEST_KERNEL, GUEST_USER, Recording, kallsyms
from support.tool import as_json, kvmscope, samples_by, write

BEGIN, END, TASK, MAPPING = 1, 2, 7, 8
VMM, VCPU, TEXT, CODE = 500, 501, 0xffffffff81000000, 0x400000


class Guest(Recording):
    def __init__(self):
        super().__init__()
        self.clock, self.time = self.event(), 0
        self.kernel(0, TEXT, 0x100000)

    def later(self):
        self.time += 10
        return self.time

    def task(self, pid, name, space, nested=False):
        self.chunk(TASK, f"iiiiI{len(name) + 1}sB", VMM, VCPU, pid, pid, space, name.encode(),
                   nested, time=self.later())

    def mapping(self, space, path):
        self.chunk(MAPPING, "iIQQQ21x32s", VMM, space, CODE, CODE + 0x1000, 0x3000, path.encode(),
                   time=self.later())

    def run_at(self, ip):
        self.sample(self.clock, self.later(), VMM, VCPU, ip=ip,
                    mode=GUEST_KERNEL if ip >= TEXT else GUEST_USER)


def places(guest, folder):
    symbols = write(folder / "kallsyms", kallsyms(TEXT, ["work"]))
    return samples_by(("guest_comm", "dso", "symbol"), "-i", guest.save(folder),
                      "--guestkallsyms", symbols, "--sort", "guest-comm,dso,sym")


def test_a_nested_guest_s_addresses_get_no_names_of_the_outer_one(tmp_path):
    guest = Guest()
    guest.mapping(0, "/bin/qemu")
    for nested in False, True, False:
        guest.task(7, "qemu", 0, nested)
        guest.run_at(TEXT + 0x1000)
        guest.run_at(CODE)
    assert places(guest, tmp_path) == {("qemu", "[guest.kernel.kallsyms]", "work"): 2,
                                       ("qemu", "qemu", None): 2,
                                       ("qemu", "[nested guest]", None): 2}


def test_a_space_that_takes_an_old_one_s_room_has_none_of_its_files(tmp_path):
    guest = Guest()
    guest.run_at(TEXT + 0x1000)
    guest.mapping(3, "/bin/old")
    for pid, name, space in (7, "old", 3), (8, "new", 3 + 32768):
        guest.task(pid, name, space)
        guest.run_at(CODE)
    files = {comm: dso for comm, dso, _ in places(guest, tmp_path)}
    assert files["old"] == "old" and files["new"] != "old"


def test_a_file_may_have_the_name_of_a_command(tmp_path):
    guest = Guest()
    guest.run_at(TEXT + 0x100)
    write(tmp_path / "kallsyms", kallsyms(TEXT, ["work"]))
    assert "work" in kvmscope("--guestkallsyms", "kallsyms", "report", "-i", guest.save(tmp_path),
                              cwd=tmp_path).stdout


def with_missed_tasks(folder, missed):
    """The recorder could not read the task for so many of 100 samples."""
    guest = Guest()
    guest.chunk(BEGIN, "I", 4)
    for pid, count in (7, 100 - missed), (-1, missed):
        guest.task(pid, "work", 0)
        for _ in range(count):
            guest.run_at(TEXT + 0x100)
    guest.chunk(END, "")
    return guest.save(folder)


@pytest.mark.parametrize("missed, is_told, is_warning", [
    (0, False, False), (5, True, False), (6, True, True), (100, False, False)])
def test_samples_whose_task_the_recorder_missed_are_counted(tmp_path, missed, is_told, is_warning):
    """A VM that has no task at all gets its reason from the recorder."""
    path = with_missed_tasks(tmp_path, missed)
    told = kvmscope("report", "-v", "-i", path).stderr
    assert (f"{missed} of 100 samples of VM" in told) == ("no task or stack" in told) == is_told
    report = as_json("report", "-i", path)
    assert any("no task or stack" in warning for warning in report["warnings"]) == is_warning
    assert (report["lost_events"], report["events"][0]["samples"]) == (0, 100)


@pytest.mark.parametrize("options", [("--sort", "vm,sym"), ("--host", "--no-guest")])
def test_a_report_without_guests_tasks_does_not_miss_them(tmp_path, options):
    path = with_missed_tasks(tmp_path, 50)
    assert "no task" not in kvmscope("report", "-v", "-i", path, *options).stderr
