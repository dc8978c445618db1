"""The unit as it is installed. It needs a boot of its own, with systemd as process 1."""
import pytest

from support import pprof
from support.serving import FUNCTIONS, UNIT, Metrics
from support.tool import as_json

pytestmark = pytest.mark.host(guests=(), append="lab.systemd")

WITHOUT_SYS_ADMIN = r"""
echo 2 >/proc/sys/kernel/perf_event_paranoid
mkdir /etc/systemd/system/kvmscope.service.d
printf '%s\n' '[Service]' {CapabilityBoundingSet,AmbientCapabilities}=~CAP_SYS_ADMIN \
    >/etc/systemd/system/kvmscope.service.d/override.conf
"""


@pytest.mark.parametrize("change", ["", WITHOUT_SYS_ADMIN], ids=["whole", "without-sys-admin"])
def test_it_starts_and_serves_exact_counts_and_a_profile(lab, change):
    (lab / "unit").write_text(UNIT.read_text().replace("@BINDIR@", "/build"))
    lab.run(f"""{FUNCTIONS}
        trap 'journalctl -u kvmscope >&2; end $(jobs -pr); systemctl stop kvmscope' EXIT
        cp unit /etc/systemd/system/kvmscope.service
        {change}
        systemctl daemon-reload
        systemctl start kvmscope
        echo http://127.0.0.1:9477 >service.url
        answers() {{ ! systemctl -q is-active kvmscope || get service /metrics &>/dev/null; }}
        await answers
        finished_vm --name tiny --count 1234
        get service /metrics >metrics
        tinyvm --name busy --exit none --count 0 &
        get service /debug/pprof/profile?seconds=2 >profile
        process=/proc/$(systemctl show -P MainPID kvmscope)
        cat $process/status >status
        [[ -e $process/root/dev/null && ! -e $process/root/dev/kvm ]]
        [[ ! -w $process/root/etc ]]""", timeout_s=180)
    metrics = Metrics(lab / "metrics")
    assert metrics.by("source", "kvmscope_collector_info") == {"bpf": 2}
    assert metrics.by("vm", "kvmscope_exits_total", reason="cpuid") == {"tiny": 1234}
    samples = pprof.decode((lab / "profile").read_bytes())[1]
    assert "busy" in {labels["vm"] for _, _, labels in samples}

    status = dict(line.split(":", 1) for line in (lab / "status").read_text().splitlines())
    has_sys_admin = int(status["CapEff"], 16) >> 21 & 1
    assert int(status["Uid"].split()[0]) and int(status["Seccomp"]) == 2
    assert has_sys_admin == (not change)


@pytest.mark.slow
def test_it_dumps_into_its_folder_and_outlives_a_worker_that_runs_out_of_memory(lab):
    (lab / "unit").write_text(UNIT.read_text().replace("@BINDIR@", "/build"))
    lab.run(f"""{FUNCTIONS}
        trap 'journalctl -u kvmscope >&2; end $(jobs -pr); systemctl stop kvmscope
              rm /etc/default/kvmscope' EXIT
        cp unit /etc/systemd/system/kvmscope.service
        rm -rf /etc/systemd/system/kvmscope.service.d; mkdir -p /etc/default
        echo 'OPTIONS="--guest-memory --keep 2s --trigger stall=1s \\
            --dump-dir /var/lib/kvmscope"' >/etc/default/kvmscope
        systemctl daemon-reload
        tinyvm --name busy --exit none --count 0 &
        systemctl start kvmscope
        server=$(systemctl show -P MainPID kvmscope)
        echo http://127.0.0.1:9477 >service.url
        await shows service 'worker_up.worker="flight". 1' 2>/dev/null
        await shows service 'worker_up.worker="profiler". 1'
        sleep 1
        kill -STOP $!
        await shows service 'dumps_total.trigger="stall". 1'
        kill -CONT $!
        systemctl kill -s USR2 kvmscope
        await shows service 'dumps_total.trigger="signal". 1'
        cp -rL /var/lib/kvmscope dumps; cp service.metrics dumped

        group=/sys/fs/cgroup/system.slice/kvmscope.service
        until grep -q '^oom_kill [1-9]' $group/memory.events; do
            echo $(($(<$group/memory.current) - (2 << 20))) >$group/memory.max
        done
        echo 1G >$group/memory.max
        await shows service 'worker_failures_total.* 1'
        await shows service 'worker_up.worker="flight". 1'
        get service /debug/pprof/profile?seconds=1 >profile
        [[ $(systemctl show -P MainPID kvmscope) == "$server" ]]""", timeout_s=180)
    assert Metrics(lab / "dumped").sum("kvmscope_migrations_total", vm="busy") == 0
    stalled, signalled = sorted((lab / "dumps").iterdir())
    assert as_json("info", "-i", signalled)["complete"]
    [vm] = as_json("why", "-i", stalled)["vms"]
    assert vm["vm"] == "busy" and "paused" in {cause["cause"] for cause in vm["causes"]}
    samples = pprof.decode((lab / "profile").read_bytes())[1]
    assert "busy" in {labels["vm"] for _, _, labels in samples}
