"""`report --off-cpu` and `export --off-cpu`, mostly on recordings that are written here."""
import gzip

import pytest

from support.seen_guest import BASE, TEXT, VMM, SeenGuest
from support.tool import FIXTURES, as_json, kvmscope, perf

THROTTLE = 5
SYMBOLS, WAIT, WAIT_SAMPLES, WAIT_WALK = 6, 32, 33, 34
BLOCKED, SLEEPING, IDLE = range(3)
FUNCTIONS = ["schedule", "io_schedule", "submit_bio_wait", "do_nanosleep", "futex_wait", "entry"]
SECOND = 10 ** 9


class WaitingGuest(SeenGuest):
    def __init__(self):
        super().__init__(version=4)
        self.time = 10 * SECOND

    def boot(self, name, number=0, vmm=VMM):
        super().boot(name, number, vmm)
        symbols = [value for at, function in enumerate(FUNCTIONS)
                   for value in (TEXT + 0x100 * at, 0x100, function)]
        self.put(SYMBOLS, "iIQIBB#s" + "QQs" * len(FUNCTIONS), vmm, number, 1, len(FUNCTIONS), 1, 0,
                 b"", "[guest]", *symbols)
        return self

    def wait(self, tid, name, kind, functions, wchan=1, user=(), is_whole=True, cgroup=""):
        ips = [TEXT + 0x100 * FUNCTIONS.index(function) + 8 for function in functions]
        ips += [BASE + offset for offset in user]
        self.put(WAIT, f"iiiIBBHHH{len(ips)}Qss", self.vmm, tid, tid, tid, kind, is_whole, len(ips),
                 len(functions), wchan, *ips, name, cgroup)

    def walk(self, seconds, *tids, kinds=7, is_partial=False, obstacle=""):
        """It finds these tasks asleep."""
        span = int(seconds * SECOND)
        self.time += span
        self.put(WAIT_SAMPLES, "iI" + "iQ" * len(tids), self.vmm, len(tids),
                 *(value for tid in tids for value in (tid, span)))
        self.put(WAIT_WALK, "iQBBs", self.vmm, span, kinds, is_partial, obstacle)


def busy_guest():
    """The daemons sleep for longer than dd is blocked, and one walk takes longer than the rest."""
    rec = WaitingGuest().boot("db")
    rec.run_kernel(0x500)
    rec.file(7, 1, "/bin/dd")
    rec.function(1, 0x100, 0x100, "main")
    rec.wait(7, "dd", BLOCKED, ["schedule", "io_schedule", "submit_bio_wait", "entry"], 2, [0x110],
             cgroup="/backup")
    rec.wait(8, "cron", SLEEPING, ["schedule", "do_nanosleep", "entry"])
    rec.wait(9, "getty", IDLE, ["schedule", "futex_wait", "entry"])
    rec.walk(1, 7, 8, 9)
    rec.walk(1, 7, 8, 9)
    rec.wait(8, "cron", SLEEPING, ["schedule", "futex_wait"], is_whole=False)
    rec.walk(3, 8, 9)
    return rec


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return busy_guest().save(tmp_path_factory.mktemp("off-cpu"))


def seconds_by(path, *options, fields=("guest_comm", "symbol")):
    return [(event["name"], [(*(row[name] for name in fields), round(row["seconds"], 3))
                             for row in event["rows"]])
            for event in as_json("report", "-i", path, *options)["events"]]


def folded(path, *options):
    return kvmscope("export", "--format", "folded", "-i", path, *options).stdout.splitlines()


def test_blocked_tasks_lead_and_time_weighs_the_rows(path):
    assert seconds_by(path, "--off-cpu") == [
        ("off-cpu:blocked", [("dd", "submit_bio_wait", 2)]),
        ("off-cpu:sleeping", [("cron", "futex_wait", 3), ("cron", "do_nanosleep", 2)]),
        ("off-cpu:idle", [("getty", "futex_wait", 5)])]


def test_the_text_has_each_stack_from_the_wait_outwards(path):
    words = kvmscope("report", "--off-cpu=Blocked", "-i", path).stdout.split()
    assert words[words.index("2.00s"):] == ["2.00s", "db", "dd", "[g]", "submit_bio_wait", "|",
                                            "---schedule", "io_schedule", "submit_bio_wait",
                                            "entry", "main"]


def test_throttled_sampling_does_not_bear_on_waits(tmp_path):
    rec = busy_guest()
    rec.add_stamped(THROTTLE, rec.pack("QQQ", rec.time, 100, 100), time=rec.time)
    path = rec.save(tmp_path)
    assert "throttled sampling" in kvmscope("report", "-i", path).stderr
    assert "throttled sampling" not in kvmscope("report", "--off-cpu", "-i", path).stderr


def test_children_count_on_request(path):
    rows = as_json("report", "--off-cpu=blocked", "--children", "-i", path)["events"][0]["rows"]
    assert {row["symbol"]: row["children_period"] for row in rows}["main"] == 2 * SECOND


def test_filters_and_sort_keys_apply(path):
    assert seconds_by(path, "--off-cpu=sleeping,idle", "--guest-comm", "getty") == [
        ("off-cpu:sleeping", []), ("off-cpu:idle", [("getty", "futex_wait", 5)])]
    assert seconds_by(path, "--off-cpu=blocked", "--sort", "guest-cgroup",
                      fields=["guest_cgroup"]) == [("off-cpu:blocked", [("/backup", 2)])]
    assert seconds_by(path, "--off-cpu=sleeping", "--time", "11.5,13") == [
        ("off-cpu:sleeping", [("cron", "futex_wait", 1), ("cron", "do_nanosleep", 0.5)])]


def test_flame_graphs_are_in_microseconds_and_leave_idle_tasks_out(path):
    usual = ["db;cron;[sleeping];[cut];futex_wait;schedule 3000000",
             "db;cron;[sleeping];entry;do_nanosleep;schedule 2000000",
             "db;dd;[blocked];main;entry;submit_bio_wait;io_schedule;schedule 2000000"]
    assert folded(path, "--off-cpu") == usual
    assert folded(path, "--off-cpu=all") == [*usual,
                                             "db;getty;[idle];entry;futex_wait;schedule 5000000"]

    def export(form):
        return kvmscope("export", "--off-cpu", "--format", form, "-i", path, text=False).stdout

    assert b"<title>dd (2000000 microseconds, 28.57%" in export("svg")
    assert b'"unit":"microseconds","samples":7000000,"cut_stacks":3000000' in export("html")
    assert b"off_cpu" in gzip.decompress(export("pprof"))


def test_waits_change_nothing_on_the_cpu(path, tmp_path):
    rec = WaitingGuest().boot("db")
    rec.run_kernel(0x500)
    plain = rec.save(tmp_path)

    assert as_json("report", "-i", path) == as_json("report", "-i", plain)
    assert folded(path) == folded(plain) == ["db;CPU 0/KVM;entry 1"]
    assert perf("script", "-f", "-i", path) == perf("script", "-f", "-i", plain)
    assert "holds no waits; record with --off-cpu" in kvmscope(
        "report", "--off-cpu", "-i", plain, status=1).stderr


def test_vms_keep_their_own_waits(tmp_path):
    rec = busy_guest().boot("web", vmm=600)
    rec.wait(7, "nginx", BLOCKED, [], wchan=0, is_whole=False)
    rec.walk(4, 7, is_partial=True)
    rec.boot("win", vmm=700).walk(0, obstacle="it runs no Linux")
    path = rec.save(tmp_path)

    assert seconds_by(path, "--off-cpu=blocked", fields=["vm", "guest_comm", "symbol"])[0][1] == [
        ("web", "nginx", None, 4), ("db", "dd", "submit_bio_wait", 2)]
    assert [text.split(":")[0] for text in as_json("report", "--off-cpu", "-i", path)["warnings"]
            if "waits" in text] == ["waits of VM web are missing",
                                    "the waits of VM win were not sampled"]
    assert not as_json("report", "--off-cpu", "--vm", "db", "-i", path)["warnings"]


def test_a_recording_from_the_lab():
    """For four seconds dd reads a throttled disk, beside the tasks of `sleepers states`."""
    path = FIXTURES / "format-4-waits.data"
    blocked, sleeping, idle = (rows for _, rows in seconds_by(path, "--off-cpu"))

    assert blocked == [("dd", "submit_bio_wait", 4.012)]
    assert [row[:2] for row in sleeping] == [("ticker", "hrtimer_nanosleep")]
    assert {("on-lock", "futex_wait_queue"), ("on-pipe", "pipe_read")} < {row[:2] for row in idle}
    assert any(line.startswith("asleep;ticker;[sleeping];clone3;start_thread;keep_waking;usleep;")
               for line in folded(path, "--off-cpu"))


def test_a_kind_that_was_not_sampled_has_no_table(tmp_path):
    rec = WaitingGuest().boot("db")
    rec.walk(1, kinds=1)
    path = rec.save(tmp_path)

    assert seconds_by(path, "--off-cpu") == [("off-cpu:blocked", [])]
    assert "no such waits" in kvmscope("report", "--off-cpu=idle", "-i", path, status=1).stderr


def test_a_malformed_wait_is_told_of(tmp_path):
    rec = busy_guest()
    rec.wait(7, "dd", BLOCKED, ["schedule"], wchan=9)
    assert "malformed" in kvmscope("report", "--off-cpu", "-i", rec.save(tmp_path)).stderr


@pytest.mark.parametrize("line, message", [
    ("report --off-cpu=asleep", "blocked, sleeping, idle or all"),
    ("report --off-cpu --vcpu 0", "on no CPU"),
    ("export --off-cpu --format trace", "the trace format cannot show --off-cpu"),
    ("export --off-cpu --format svg --event cpu-clock", "--off-cpu=blocked"),
    ("record --off-cpu --no-guest-memory true", "leave out --no-guest-memory"),
    ("ps --state Q", "RSDITtZXP"),
    ("ps --ram /dev/null --vm db", "cannot be used with --vm or -p"),
])
def test_wrong_usage(line, message):
    assert message in kvmscope(*line.split(), status=2).stderr
