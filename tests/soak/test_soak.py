"""
`serve` with its flight recorder and its profiles, and the live views, on a host whose VMs start,
reboot and are killed, whose pids are reused and whose last CPU comes and goes.
KVMSCOPE_SOAK_SECONDS says for how long.
"""
import json
import os
import time
from collections import Counter, defaultdict

import pytest

from kvmlab.host import Host
from support import pprof
from support.lab import HOST_KERNEL, Lab
from support.serving import FUNCTIONS, Metrics
from support.tool import as_json

SECONDS = float(os.environ.get("KVMSCOPE_SOAK_SECONDS", 600))
# A shorter run ends before a Linux guest has booted twice, and while buffers still fill.
FULL_SECONDS = 400

MAX_DUMPS = 3
# What the flight recorder holds follows the rate of events, up to this.
KEEP_KIB = 4096
SERVERS = {"serve": "", "serve-no-bpf": "--no-bpf",
           "serve-all": f"--guest-memory --keep 2s --keep-size {KEEP_KIB}K --dump-dir /run/dumps "
                        f"--trigger stall=1s --switch-max-files {MAX_DUMPS}"}
WORKERS = ["profiler", "flight"]  # of the last server
VIEWS = {"stat-live": "stat live", "stat-live-by-vm": "stat live --by vm",
         "vcpu-live": "vcpu live", "top": "top --sort vm"}
SCREENS = {"top-screen": "--host --guest top -g", "stat-live-screen": "stat live --by vm",
           "vcpu-live-screen": "vcpu live"}
WATCHERS = [*SERVERS, *WORKERS, *VIEWS, *SCREENS]
LASTING = {"linux", "anchor"}
VCPUS = 2
VMS_IN_A_ROUND = 5
# These end with totals that list each VM that ran, up to 16,384 vCPUs, and so have to keep them.
KIB_FOR_EACH_VM = {"stat-live-by-vm": 8, "vcpu-live": 3, "top": 2}


class Soak:
    """One run, and all that was seen in it."""

    def __init__(self, lab):
        self.lab = lab
        self.expected = {}  # exits by the name of the VM
        self.pids, self.done = Counter(), Counter()
        self.scrapes, self.usage = defaultdict(list), defaultdict(list)
        self.profiles, self.dumps = [], []
        self.rests = []  # (rounds so far, KiB by watcher) with no Linux guest running

    def run(self, script):
        return self.lab.run(f"{FUNCTIONS}\n. /src/tests/soak/turmoil.sh\n{script}").stdout

    def start(self):
        self.run("start_anchor")
        for name, options in SERVERS.items():
            self.run(f"serve {name} kvmscope serve --listen 0 {options}")
        for name in WORKERS:
            self.run(f"""
                await shows serve-all 'worker_up.worker="{name}". 1'
                worker_pid $(<serve-all.pid) {name} >{name}.pid; : >{name}.log""")
        for name, command in VIEWS.items():
            self.run(f"watch {name} {command}")
        for name, command in SCREENS.items():
            self.run(f"watch_screen {name} {command}")
        self.run("start-guest linux")

    def round(self, number):
        name, count = f"counted-{number}", 200 + number
        self.expected[name] = count * VCPUS
        self.pids[self.run(f"counted_vm {name} {count} {' '.join(SERVERS)}")] += 1
        for server in SERVERS:
            self.scrapes[server].append((name, Metrics(self.lab / f"{server}.metrics")))
        self.run("churn")
        if number % 4 == 1:
            self.run("flip_cpu")
            self.done["CPU changes"] += 1
        if number % 4 == 3:
            turn = "kill" if self.done["reboot"] > self.done["kill"] else "reboot"
            done = self.run(f"disturb_guest {turn}").split()
            self.done.update(done)
            if done == ["kill"]:
                self.rest()
                self.run("start-guest linux")
        if number % 16 == 2:
            self.profiles.append(self.profile("serve"))
        if number % 2:
            self.profiles.append(self.profile("serve-all"))
        if number % 4 == 2:
            self.dump()
        for watcher, usage in self.measure().items():
            self.usage[watcher].append(usage)

    def measure(self):
        rows = map(str.split, self.run(f"usage {' '.join(WATCHERS)}").splitlines())
        return {watcher: (int(kib), int(descriptors)) for watcher, kib, descriptors in rows}

    def rest(self):
        """
        Watching a Linux guest takes tens of MiB, so memory is compared while none runs, and once
        what has ended has had the time to be swept. Buffers follow the rate of events, so the
        lowest reading counts: a leak raises that too.
        """
        readings = []
        for _ in range(8):
            self.run("await_refresh")
            readings.append(self.measure())
        lowest_kib = {name: min(usage[name][0] for usage in readings) for name in WATCHERS}
        self.rests.append((len(self.expected), lowest_kib))

    def dump(self):
        self.dumps.append(self.lab / f"dump-{len(self.dumps)}")
        self.run(f"ask_for_dump serve-all /run/dumps {self.dumps[-1].name}")

    def profile(self, server):
        self.run(f"""
            tinyvm --name spin --count 0 --exit none --thread-names &
            has_vcpu() {{ grep -qs KVM /proc/$!/task/*/comm; }}
            await has_vcpu
            get {server} /debug/pprof/profile?seconds=1 >profile
            end $!""")
        return pprof.decode((self.lab / "profile").read_bytes())[1]

    def finish(self):
        """The last VM runs on the CPU that has come and gone."""
        self.run("""
            stop-guest linux
            echo 1 >$LAST_CPU
            CPUS=2 tinyvm --name last --count 0 --exit none &
            await grep -q '"last"' /run/vcpu-live.json
            sleep 5
            end $! $(<anchor.pid)""")
        for server in SERVERS:
            self.run(f"""
                is_empty() {{ get {server} /metrics >last && grep -qx 'kvmscope_host_vms 0' last; }}
                await is_empty || true""")
            self.scrapes[server].append((None, Metrics(self.lab / "last")))
        self.rest()
        self.run(f"end $(cat {' '.join(f'{name}.pid' for name in [*SERVERS, *VIEWS, *SCREENS])})")
        self.kept_dumps = self.run("ls /run/dumps").split()
        self.dumps = [as_json("info", "-i", path) for path in self.dumps]
        self.run("cp /run/*.json .")
        self.lines = {name: list(map(json.loads, (self.lab / f"{name}.json").open()))
                      for name in VIEWS}

    def thirds(self, watcher, column):
        """The highest value in each third of the run."""
        values = [row[column] for row in self.usage[watcher]]
        return [max(values[len(values) * i // 3:len(values) * (i + 1) // 3]) for i in range(3)]

    def summary(self):
        yield (f"\n{len(self.expected)} rounds, {len(self.profiles)} profiles, "
               f"{len(self.dumps)} dumps on request, {dict(self.done)}")
        for name in WATCHERS:
            yield (f"{name}: {[kib[name] for _, kib in self.rests]} KiB at rest; at most "
                   f"{self.thirds(name, 0)} KiB and {self.thirds(name, 1)} descriptors by thirds")
            log = (self.lab / f"{name}.log").read_text()
            yield from (f"    {line}" for line in log.splitlines() if "warning" in line)


@pytest.fixture(scope="module")
def soak():
    # One huge page more or less would feign a leak, or hide one.
    with Host(kernel=HOST_KERNEL, guests=["6.12"], append="transparent_hugepage=madvise") as host:
        soak = Soak(Lab(host))
        soak.start()
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline or len(soak.expected) < 8:
            soak.round(len(soak.expected))
        soak.finish()
        print(*soak.summary(), sep="\n")
    return soak


full_length = pytest.mark.skipif(SECONDS < FULL_SECONDS, reason=f"needs {FULL_SECONDS} s")


def test_pids_were_reused_and_a_cpu_came_back(soak):
    assert max(soak.pids.values()) > len(soak.expected) / 2
    assert soak.done["CPU changes"] >= 2


@full_length
def test_a_linux_guest_rebooted_and_was_killed(soak):
    assert soak.done["reboot"] and soak.done["kill"]


@full_length
@pytest.mark.parametrize("watcher", WATCHERS)
def test_memory_stays_flat(soak, watcher):
    (early_rounds, early), *_, (rounds, late) = soak.rests
    totals = KIB_FOR_EACH_VM.get(watcher, 0) * VMS_IN_A_ROUND * (rounds - early_rounds)
    held = KEEP_KIB if watcher == "flight" else 0
    assert late[watcher] <= early[watcher] * 1.05 + 512 + totals + held


@pytest.mark.parametrize("watcher", WATCHERS)
def test_descriptors_stay_flat(soak, watcher):
    *earlier, last = soak.thirds(watcher, 1)
    assert last <= max(earlier) + 3  # a file of /proc may be open at the moment


@pytest.mark.parametrize("server", SERVERS)
def test_served_counts_are_exact(soak, server):
    assert soak.expected == {
        name: metrics.by("vm", "kvmscope_exits_total", reason="cpuid").get(name)
        for name, metrics in soak.scrapes[server] if name}


@pytest.mark.parametrize("server", SERVERS)
def test_every_vcpu_has_its_time_served(soak, server):
    for name, metrics in soak.scrapes[server][:-1]:
        in_guest = metrics.by("vcpu", "kvmscope_vcpu_seconds_total", vm=name, state="guest")
        assert {vcpu for vcpu, seconds in in_guest.items() if seconds} == {"0", "1"}, name


@pytest.mark.parametrize("server", SERVERS)
def test_counters_never_fall_and_series_end(soak, server):
    scrapes = soak.scrapes[server]
    for (_, earlier), (name, later) in zip(scrapes, scrapes[1:]):
        assert later.fallen_since(earlier) == []
        assert set(later.by("vm", "kvmscope_vm_info")) - LASTING == ({name} if name else set())
    assert "vm_pid=" not in scrapes[-1][1].text


def test_every_profile_has_the_busy_vm(soak):
    assert {any(labels["vm"] == "spin" for _, _, labels in samples)
            for samples in soak.profiles} == {True}


def test_no_worker_failed(soak):
    _, last = soak.scrapes["serve-all"][-1]
    assert last.by("worker", "kvmscope_worker_failures_total") == dict.fromkeys(WORKERS, 0)


def test_dumps_are_whole_and_counted_and_stay_within_their_limit(soak):
    _, last = soak.scrapes["serve-all"][-1]
    assert {(info["complete"], info["records"]["SAMPLE"] > 0) for info in soak.dumps} == {
        (True, True)}
    assert last.sum("kvmscope_lost_dumps_total") == 0
    written = last.sum("kvmscope_dumps_total")
    assert written >= len(soak.dumps)
    assert min(written, MAX_DUMPS) <= len(soak.kept_dumps) <= MAX_DUMPS


def test_stat_live_counts_exactly_in_its_intervals_and_its_totals(soak):
    for final in False, True:
        counts = Counter()
        for line in soak.lines["stat-live-by-vm"]:
            for row in line["rows"] if line["final"] == final else ():
                if row["name"] == "cpuid" and row["vm"] not in LASTING:
                    counts[row["vm"]] += row["count"]
        assert counts == soak.expected


def test_stat_live_loses_no_exit_when_it_forgets_vms(soak):
    *intervals, totals = soak.lines["stat-live"]
    assert totals["count"] == sum(line["count"] for line in intervals) > sum(soak.expected.values())


def test_vcpu_live_has_every_vcpu_once_and_its_parts_sum_up(soak):
    totals = soak.lines["vcpu-live"][-1]
    assert totals["final"]
    found = Counter((row["vm"], row["vcpu"]) for row in totals["vcpus"]
                    if row["vm"] in soak.expected and row["guest_ns"])
    assert found == {(name, vcpu): 1 for name in soak.expected for vcpu in range(VCPUS)}
    parts = "guest kvm vmm poll idle blocked steal throttled unknown".split()
    # A vCPU that is in the intervals before and after one has lived all through that.
    *steps, _ = soak.lines["vcpu-live"]
    for before, step, after in zip(steps, steps[1:], steps[2:]):
        lasting = set.intersection(*({(row["vm"], row["tid"]) for row in line["vcpus"]}
                                     for line in (before, after)))
        for row in step["vcpus"]:
            if (row["vm"], row["tid"]) in lasting:
                assert sum(row[f"{part}_ns"] or 0 for part in parts) == step["duration_ns"]


def test_top_still_samples_the_cpu_that_came_back(soak):
    totals = soak.lines["top"][-1]
    assert totals["final"]
    assert {"linux", "last"} <= {row["vm"] for row in totals["events"][0]["rows"]}
