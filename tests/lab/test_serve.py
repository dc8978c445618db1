"""`serve` on a real KVM host, read by Prometheus, promtool and pprof's schema."""
import json
import re

import pytest

from kvmlab import prometheus
from kvmlab.common import CACHE
from support import pprof
from support.lab import Lab
from support.serving import FUNCTIONS, Metrics, as_the_unit_would, promtool

STATES = {"guest", "kvm", "vmm", "poll", "idle", "blocked", "steal", "throttled", "unknown"}


@pytest.fixture(scope="module")
def servers(host):
    """Two that have just the unit's rights: "bpf" with no options, and "events" without BPF."""
    lab = Lab(host)
    lab.run(f"""{FUNCTIONS}
        serve /run/bpf {as_the_unit_would()} kvmscope serve
        serve /run/events {as_the_unit_would()} kvmscope serve --listen 0 --no-bpf""")
    yield
    lab.run(f"{FUNCTIONS} end $(cat /run/bpf.pid /run/events.pid)")


@pytest.fixture
def run(lab, servers):
    """Runs a script, and ends the jobs that it leaves."""
    return lambda script: lab.run(
        f"{FUNCTIONS}\ntrap 'end $(jobs -pr) 2>/dev/null || true' EXIT\n{script}").stdout


def test_prometheus_scrapes_it_and_a_query_gives_the_exact_count(run, lab):
    program = "/cache" / prometheus.programs().relative_to(CACHE) / "prometheus"
    query = "/api/v1/query?query=sum(kvmscope_exits_total%7Bvm=%22tiny%22,reason=%22cpuid%22%7D)"
    run(f"""
        finished_vm --name tiny --count 1234 --vcpus 2
        cp /src/packaging/prometheus/* .
        sed -i 's/15s/2s/' prometheus.yml
        {program} --config.file prometheus.yml --storage.tsdb.path "$(mktemp -d)" \\
            --web.listen-address 127.0.0.1:9090 2>prometheus.log &
        echo http://127.0.0.1:9090 >prometheus.url
        answers() {{ get prometheus '{query}' >answer && grep -q value answer; }}
        await answers || {{ cat prometheus.log; false; }}""")
    assert json.loads((lab / "answer").read_text())["data"]["result"][0]["value"][1] == "2468"


@pytest.mark.parametrize("server, source", [("bpf", "bpf"), ("events", "perf_event")])
def test_vms_of_one_name_stay_apart_and_their_series_end_with_them(run, lab, server, source):
    first, second = run(f"""
        get /run/{server} /metrics >before
        finished_vm --name twin --count 300 --vcpus 2
        first=$vm
        finished_vm --name twin --count 200 --exit out
        get /run/{server} /metrics >both
        end $first
        has_ended() {{ get /run/{server} /metrics >one && ! grep -q "vm_pid=.$first\\"" one; }}
        await has_ended
        echo $first $vm""").split()
    before, both, one = (Metrics(lab / name) for name in ("before", "both", "one"))
    assert promtool("check", "metrics", stdin=both.text.encode()) == ""
    assert both.by("source", "kvmscope_collector_info") == {source: 2}
    assert both.sum("kvmscope_lost_events_total", collector="exits") == 0
    # Without BPF the vcpu collector gets the whole host's context switches, those of earlier
    # tests too.
    assert one.sum("kvmscope_lost_events_total") == before.sum("kvmscope_lost_events_total")

    assert both.by("vm_pid", "kvmscope_vm_vcpus", vm="twin") == {first: 2, second: 1}
    assert both.by("vm_pid", "kvmscope_exits_total", vm="twin", reason="cpuid") == {first: 600}
    assert both.sum("kvmscope_exits_total", vm_pid=second, reason="io") == 200
    assert (both.sum("kvmscope_exit_duration_seconds_count", vm_pid=first)
            == both.sum("kvmscope_exit_duration_seconds_bucket", vm_pid=first, le="+Inf")
            == both.sum("kvmscope_exits_total", vm_pid=first))
    for vcpu in 0, 1:
        states = both.by("state", "kvmscope_vcpu_seconds_total", vm_pid=first, vcpu=vcpu)
        assert set(states) == STATES and states["guest"] > 0 and states["kvm"] > 0

    assert set(one.by("vm_pid", "kvmscope_exits_total", vm="twin")) == {second}
    earlier = before.by("reason", "kvmscope_host_exits_total").get("cpuid", 0)
    assert one.sum("kvmscope_host_exits_total", reason="cpuid") == earlier + 600
    assert both.fallen_since(before) == one.fallen_since(both) == []


@pytest.mark.parametrize("lacking, source", [(["CAP_SYS_ADMIN"], "bpf"),
                                             (["CAP_SYS_ADMIN", "CAP_BPF"], "perf_event")])
def test_it_counts_with_fewer_rights_and_only_the_chosen_vms(run, lab, lacking, source):
    run(f"""
        setting=/proc/sys/kernel/perf_event_paranoid
        usual=$(<$setting)
        echo 2 >$setting
        serve less {as_the_unit_would(but=lacking)} kvmscope serve --listen 0 --vm chosen || true
        echo $usual >$setting
        finished_vm --name neighbour --count 10
        finished_vm --name chosen --count 50
        get less /metrics >metrics""")
    metrics = Metrics(lab / "metrics")
    assert metrics.by("source", "kvmscope_collector_info") == {source: 2}
    assert metrics.by("vm", "kvmscope_exits_total", reason="cpuid") == {"chosen": 50}
    assert "neighbour" not in metrics.text


def test_hostile_names_stay_text(run, lab):
    names = {
        r"""$'a"} 1\nup{b="\\'""": 'a"} 1\\x0aup{b="\\',
        r"$'</script>;\xff\xfe'": r"</script>;\xff\xfe",
        "x" * 200: "x" * 128,
    }
    run("".join(f"finished_vm --count 7 --name {name}\n" for name in names)
        + "get /run/bpf /metrics >metrics")
    metrics = Metrics(lab / "metrics")
    assert promtool("check", "metrics", stdin=metrics.text.encode()) == ""
    counts = metrics.by("vm", "kvmscope_exits_total", reason="cpuid")
    assert [counts.get(name) for name in names.values()] == [7, 7, 7]


def test_it_keeps_to_loopback_and_counts_on_through_bad_requests(run, lab):
    said = run(r"""
        cat /run/bpf.url
        ask() { exec {fd}<>/dev/tcp/127.0.0.1/9477; printf "$@" >&$fd; }
        status() { local code; read -r _ code _ <&"${1:-$fd}"; echo "$code"; }
        tinyvm --name steady --count 5000 --linger 900 &
        vm=$!
        ask ''; oldest=$fd
        for _ in {1..100}; do ask 'GET /met'; done
        slow=$fd
        ask 'GET /%09000d' 0; status
        ask 'nonsense\n\n'; status
        for path in /nothing /debug/pprof/profile?seconds={0,301,-1,1.5,}; do
            ask 'GET %s HTTP/1.1\n\n' "$path"; status
        done
        status $oldest; status $slow
        await is_lingering $vm
        get /run/bpf /metrics >metrics""").split()
    assert said[:-2] == ["http://127.0.0.1:9477", "431", "400", "404", *["400"] * 5]
    assert said[-2] in ("503", "408") and said[-1] == "408"
    assert Metrics(lab / "metrics").sum("kvmscope_exits_total", vm="steady", reason="cpuid") == 5000


def test_one_profile_at_a_time_and_none_for_a_client_that_left(run, lab):
    said = run("""
        children() { cat /proc/$(</run/bpf.pid)/task/*/children; }
        is_profiling() { [[ $(children) ]]; }
        is_idle() { ! is_profiling; }
        tinyvm --name spin --count 0 --exit none --thread-names &
        echo $! "$(date +%s)"
        has_vcpu() { grep -q KVM /proc/$!/task/*/comm; }
        await has_vcpu
        exec {fd}<>/dev/tcp/127.0.0.1/9477
        printf 'GET /debug/pprof/profile?seconds=300 HTTP/1.1\\n\\n' >&$fd
        await is_profiling
        get /run/bpf /debug/pprof/profile 2>refusal && false
        get /run/bpf /metrics >metrics
        exec {fd}>&-
        await is_idle
        get /run/bpf /debug/pprof/profile?seconds=2 >profile
        date +%s""").split()
    pid, earliest_s, latest_s = said
    assert "503" in (lab / "refusal").read_text()
    assert Metrics(lab / "metrics").sum("kvmscope_http_requests_total", code=503) >= 1
    packed = (lab / "profile").read_bytes()
    fields = dict(re.findall(r"^(\w+): (\d+)$", pprof.as_text(packed), re.M))
    assert int(earliest_s) <= int(fields["time_nanos"]) // 10**9 <= int(latest_s) - 2
    assert int(fields["duration_nanos"]) >= 2 * 10**9
    samples = pprof.decode(packed)[1]
    ours = [labels for _, _, labels in samples if labels["vm"] == "spin"]
    assert {(labels["vm_pid"], labels["vcpu"], labels["mode"]) for labels in ours} == {
        (pid, "0", "guest-kernel")}


def test_a_profile_that_dies_leaves_the_metrics_and_the_next_profile(run, lab):
    run("""
        tinyvm --name spin --count 0 --exit none &
        get /run/bpf /debug/pprof/profile?seconds=300 2>refusal &
        kill -KILL "$(await worker_pid $(</run/bpf.pid) profiler)"
        wait $! && false
        get /run/bpf /debug/pprof/profile?seconds=1 >profile
        get /run/bpf /metrics >metrics""")
    assert "500" in (lab / "refusal").read_text()
    assert Metrics(lab / "metrics").sum("kvmscope_worker_failures_total", worker="profiler") == 1
    samples = pprof.decode((lab / "profile").read_bytes())[1]
    assert "spin" in {labels["vm"] for _, _, labels in samples}
