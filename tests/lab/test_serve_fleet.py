"""
`serve` as a fleet runs it: with the unit's rights, under a real Prometheus, while one cause after
another is planted. The scenes run once, and the tests read the scrapes that they leave.
"""
import json
import os
import re
import shutil
from urllib.parse import urlencode

import pytest

from kvmlab import drivers, platforms, prometheus
from kvmlab.common import CACHE
from support import memory, pprof
from support.guests import GENERATOR
from support.lab import ARCH, Lab
from support.memory import MIB, Monitor
from support.serving import (DASHBOARD, FUNCTIONS, Metrics, as_the_unit_would, panel_queries,
                             promtool, with_variables)
from support.tool import write
from support.why import KEEP, answer_from

pytestmark = pytest.mark.slow

MONITOR = Monitor("tiny")
DIRTY_MIB = 64
LATENCY_S = 0.05
PROFILE_S = 3
CLONES = int(os.environ.get("KVMSCOPE_LAB_CLONES", 5))
EARLIER_DUMPS = ["flight.2020010100000000", "flight.2020010100000001"]
OWN_FILE = "flight.2020010100000000.keep"

SCENE_FUNCTIONS = r"""
# scene NAME PATTERN [SERVER]: scrapes into NAME until a line matches. The tests tell if none has.
scene() {
    local deadline=$((SECONDS + 25)) server=${3:-fleet}
    until shows "$server" "$2" || ((SECONDS > deadline)); do sleep 1; done
    cp "$server.metrics" "$1"
}
# cause VM CAUSE
cause() { scene "$2" "^kvmscope_cause_ratio.vm=\"$1\".*cause=\"$2\". [0-9]\.[0-9]"; }
# hog CPU MILLISECONDS
hog() {
    taskset -c "$1" chrt --fifo 10 /tmp/hog -c '
        end=$((${EPOCHREALTIME/./} + $1 * 1000))
        while ((${EPOCHREALTIME/./} < end)); do :; done' hog "$2"
}
# profile NAME SECONDS
profile() {
    local start=${EPOCHREALTIME/./}
    get fleet "/debug/pprof/profile?seconds=$2" >"$1"
    echo "$1, of $2 s, came after $(((${EPOCHREALTIME/./} - start) / 1000)) ms" >>times
}
"""


class Fleet(Lab):
    def play(self, script, timeout_s=300):
        return self.run(FUNCTIONS + SCENE_FUNCTIONS + script, timeout_s=timeout_s).stdout

    def start(self):
        """The guest boots only after the server has started, and is not sampled meanwhile."""
        program = "/cache" / prometheus.programs().relative_to(CACHE) / "prometheus"
        arch = platforms.PLATFORMS[ARCH].debian_arch
        drivers.copy("6.12", arch, ["virtio_blk"], self / "drivers")
        write(self / "prometheus.yml", json.dumps({"scrape_configs": [{
            "job_name": "kvmscope", "scrape_interval": "3s",
            "static_configs": [{"targets": ["127.0.0.1:9477", "127.0.0.1:9478"]}]}]}))
        self.play(f"""
            cp /usr/bin/bash /tmp/hog
            serve fleet taskset -c 0 {as_the_unit_would()} kvmscope serve --guest-memory -v
            taskset -c 0 {program} --config.file prometheus.yml \\
                --storage.tsdb.path "$(mktemp -d)" --web.listen-address 127.0.0.1:9090 \\
                2>prometheus.log &
            echo $! >prometheus.pid; echo http://127.0.0.1:9090 >prometheus.url
            start-guest app --cpus 1 -- -object iothread,id=io -blockdev \\
                driver=null-co,read-zeroes=on,node-name=slow,latency-ns={int(LATENCY_S * 1e9)} \\
                -device virtio-blk-pci,drive=slow,iothread=io
            has_scraped() {{ get prometheus /api/v1/query?query=kvmscope_host_vms | grep value; }}
            await has_scraped &>/dev/null""")

    def play_with_firmware(self):
        (self / "firmware").write_bytes(memory.dirtying_firmware(ARCH, DIRTY_MIB))
        machine = "" if ARCH == "x86_64" else "-M virt,gic-version=3"
        self.play(f"""
            {MONITOR.create}
            echo never >/sys/kernel/mm/transparent_hugepage/enabled
            ({memory.JOIN_CGROUP}
                exec taskset -c 2 qemu-system-{ARCH} -enable-kvm -cpu host {machine} -m 192 \\
                    -name tiny,debug-threads=on -nodefaults -display none -bios firmware \\
                    {MONITOR.option}) >tiny.log 2>&1 &
            echo $! >tiny.pid
            cause tiny first-touch
            {MONITOR.say("migrate_set_parameter downtime-limit 1",
                         'migrate -d "exec:cat >/dev/null"')}
            cause tiny migration
            {MONITOR.say("migrate_cancel")}
            {memory.ZRAM}
            {memory.limit(DIRTY_MIB // 2)}
            cause tiny host-swap
            {MONITOR.say("stop")}
            cause tiny paused
            end $(<tiny.pid)
            {memory.NO_ZRAM}
            echo always >/sys/kernel/mm/transparent_hugepage/enabled""")

    def play_with_linux(self):
        self.play(f"""
            wait-guest app
            cp -r drivers /run/guests/app/share
            guest-run app 'for module in /share/drivers/*; do insmod $module || true; done
                dd if=/dev/vda of=/dev/null bs=4k iflag=direct >/dev/null 2>&1 &'
            scene attached '^kvmscope_guest_attached.vm="app".* 1'
            cause app disk
            guest-run app 'kill $(pidof dd); guestload urandom >/dev/null 2>&1 &'
            worker_pid $(<fleet.pid) profiler >workers
            profile first {PROFILE_S}; profile second {PROFILE_S}
            worker_pid $(<fleet.pid) profiler >>workers

            mkdir /run/dumps
            (cd /run/dumps; touch -d 2020-01-01 {" ".join(EARLIER_DUMPS)} {OWN_FILE})
            chown -R 61000 /run/dumps
            serve flight taskset -c 0 {as_the_unit_would()} kvmscope serve --listen 9478 \\
                --no-profiles --no-vcpu-time --no-kprobes \\
                --keep 3s --trigger stall=700ms --dump-dir /run/dumps --switch-max-files 2
            await shows flight 'worker_up.worker="flight". 1'
            sleep 2; hog 1 1600
            cause app steal &
            scene dumped 'dumps_total.trigger="stall". 1' flight
            cp -r /run/dumps .
            wait $!

            kill -KILL $(worker_pid $(<fleet.pid) profiler)
            scene killed 'worker_failures_total.worker="profiler". 1'
            profile revived 1""")

    def ask_prometheus(self):
        variables = json.loads(DASHBOARD.read_text())["templating"]["list"][1:]
        lookups = [re.fullmatch(r"label_values\((.*), (\w+)\)", v["query"]) for v in variables]
        self.queries = panel_queries() + [
            (found[0], f"count by ({found[2]}) ({with_variables(found[1])})") for found in lookups]
        now = int(self.play("date +%s"))
        self.play("".join(
            "get prometheus '/api/v1/query_range?%s' >answer-%d || true\n" % (urlencode(
                {"query": query, "start": now - 600, "end": now, "step": 5}), number)
            for number, (_, query) in enumerate(self.queries)))
        self.play("end $(cat prometheus.pid flight.pid); stop-guest app")

    def scrape(self, name):
        return Metrics(self / name)


@pytest.fixture(scope="module")
def fleet(host):
    fleet = Fleet(host)
    try:
        fleet.start()
        fleet.play_with_firmware()
        fleet.play_with_linux()
        fleet.ask_prometheus()
        fleet.play("end $(<fleet.pid); rm -r /run/dumps")
    finally:
        if KEEP:
            shutil.copytree(fleet.folder, KEEP, dirs_exist_ok=True)
    print((fleet / "times").read_text())
    return fleet


@pytest.mark.parametrize("vm, cause", [("tiny", "first-touch"), ("tiny", "migration"),
                                       ("tiny", "host-swap"), ("tiny", "paused"),
                                       ("app", "disk"), ("app", "steal")])
def test_a_planted_cause_is_served(fleet, vm, cause):
    metrics = fleet.scrape(cause)
    shares = metrics.by("cause", "kvmscope_cause_ratio", vm=vm)
    print({cause: share for cause, share in shares.items() if share})
    assert shares[cause] > 0 and not shares["exits"], shares
    assert metrics.sum("kvmscope_cause_seconds_total", vm=vm, cause=cause) > 0
    assert promtool("check", "metrics", stdin=metrics.text.encode()) == ""


def test_no_counter_falls(fleet):
    scrapes = list(map(fleet.scrape, ["first-touch", "migration", "host-swap", "paused", "disk",
                                      "steal", "killed"]))
    assert [later.fallen_since(earlier) for earlier, later in zip(scrapes, scrapes[1:])] == [[]] * 6


def test_faults_migration_and_swap_are_counted(fleet):
    migrating, swapped = fleet.scrape("migration"), fleet.scrape("host-swap")
    assert migrating.sum("kvmscope_vm_minor_faults_total", vm="tiny") >= DIRTY_MIB * MIB / 4096
    assert migrating.sum("kvmscope_migrations_total", vm="tiny") == 1
    assert migrating.sum("kvmscope_migration_rounds_total", vm="tiny") >= 1
    assert migrating.sum("kvmscope_migration_logged_bytes", vm="tiny") == pytest.approx(
        192 * MIB, rel=0.02)
    assert migrating.sum("kvmscope_vm_swapped_bytes", vm="tiny") == 0
    assert swapped.sum("kvmscope_vm_swapped_bytes", vm="tiny") > DIRTY_MIB * MIB / 4
    assert swapped.sum("kvmscope_vm_major_faults_total", vm="tiny") > 100
    assert fleet.scrape("paused").sum("kvmscope_migration_logged_bytes", vm="tiny") == 0


def test_a_slow_disk_has_its_latency_and_its_thread(fleet):
    metrics = fleet.scrape("disk")
    requests = metrics.sum("kvmscope_disk_requests_total", vm="app", device="vda")
    latency_s = metrics.sum("kvmscope_disk_request_seconds_total", vm="app") / requests
    assert LATENCY_S <= latency_s < 3 * LATENCY_S
    assert metrics.sum("kvmscope_disk_bytes_total", vm="app", operation="read") == pytest.approx(
        4096 * requests, rel=0.1)
    roles = metrics.by("role", "kvmscope_vmm_thread_seconds_total", vm="app", state="running")
    assert roles["main"] > 0 and roles["io"] > 0


def test_a_stall_has_its_length_and_its_culprit(fleet):
    """Real-time tasks are throttled after 0.95 s, which may cut the stall in two."""
    metrics = fleet.scrape("steal")
    assert metrics.sum("kvmscope_longest_stall_seconds", vm="app") > 0.7
    stolen = metrics.by("culprit", "kvmscope_steal_seconds_total", vm="app", kind="task")
    assert 1 < stolen["hog"] < 2.5


def test_the_stall_is_dumped_and_counted_and_replaces_the_oldest_dump_of_an_earlier_run(fleet):
    own, earlier, dump = sorted((fleet / "dumps").iterdir())
    assert [own.name, earlier.name] == [OWN_FILE, EARLIER_DUMPS[1]]
    assert fleet.scrape("dumped").by("trigger", "kvmscope_dumps_total") == {
        "stall": 1, "steal": 0, "signal": 0}
    answer = answer_from(dump, "app")
    assert answer.first("steal")["subject"] == "hog", answer
    # That server was not asked to read guests' memory.
    assert b"urandom" not in dump.read_bytes().replace(b"/dev/urandom", b"")


@pytest.mark.parametrize("name", ["first", "second", "revived"])
def test_every_sample_of_a_profile_has_its_task_and_its_names(fleet, name):
    samples = [sample for sample in pprof.decode((fleet / name).read_bytes())[1]
               if sample[2]["vm"] == "app"]
    assert all("guest_comm" in labels for _, _, labels in samples)
    assert any(GENERATOR.search(stack[0]) and "read_urandom" in stack for stack, _, _ in samples)
    assert sum(values[0] for _, values, _ in samples) <= 1.1 * 99 * PROFILE_S


def test_one_worker_takes_every_profile_until_it_is_killed(fleet):
    before, after = (fleet / "workers").read_text().split()
    assert before == after
    assert fleet.scrape("attached").sum("kvmscope_guest_attached", vm="app") == 1
    assert fleet.scrape("killed").sum("kvmscope_worker_failures_total", worker="profiler") == 1


def test_each_query_of_the_dashboard_has_an_answer_with_the_labels_of_its_legend(fleet):
    legends = [target["legendFormat"] for panel in json.loads(DASHBOARD.read_text())["panels"]
               for target in panel.get("targets", ())] + ["{{instance}}", "{{vm}}"]
    assert len(legends) == len(fleet.queries)
    for number, (legend, query) in enumerate(zip(legends, fleet.queries)):
        series = json.loads((fleet / f"answer-{number}").read_text())["data"]["result"]
        assert any(value != "NaN" for one in series for _, value in one["values"]), query
        assert all(set(re.findall(r"{{(\w+)}}", legend)) <= set(one["metric"])
                   for one in series), query


def test_fifty_guests_fit_in_a_quarter_of_the_unit_s_memory(host):
    """It starts KVMSCOPE_LAB_CLONES of them. The others are taken to cost the same."""
    clones = Fleet(host)
    clones.play(f"""
        trap 'end $(<fleet.pid); stop-guest $(ls /run/guests); rm /tmp/snapshot.*' EXIT
        serve fleet {as_the_unit_would()} kvmscope serve --guest-memory --listen 0
        snapshot-guest save
        chmod a+w /tmp/snapshot.ram  # else the server cannot tell which pages of tmpfs are swapped
        has_attached() {{ shows fleet . && (($(grep -c 'attached.vm.* 1$' fleet.metrics) == $1)); }}
        # add FIRST LAST
        add() {{
            seq -f clone-%g $1 $2 | xargs -P3 -n1 snapshot-guest restore
            await has_attached $2
            seq -f clone-%g $1 $2 | xargs -I@ guest-run @ 'guestload urandom >/dev/null 2>&1 &'
            profile profile-of-$2 {PROFILE_S}
            get fleet /metrics >with-$2
            seq -f clone-%g $1 $2 | xargs -P9 -I@ guest-run @ 'kill $(pidof urandom guestload)'
        }}
        add 1 1; add 2 {CLONES}""", timeout_s=300 + 20 * CLONES)
    one, many = (metrics.sum("kvmscope_worker_resident_bytes")
                 + metrics.sum("process_resident_memory_bytes")
                 for metrics in map(clones.scrape, ["with-1", f"with-{CLONES}"]))
    each = (many - one) / (CLONES - 1)
    print(f"{one / MIB:.1f} MiB with one guest, and {each / MIB:.2f} for each further one")
    print((clones / "times").read_text())
    assert one + 49 * each < 256 * MIB
