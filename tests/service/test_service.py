"""The unit as it is installed. It needs a boot of its own, with systemd as process 1."""
import pytest

from support import pprof
from support.serving import FUNCTIONS, UNIT, Metrics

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
