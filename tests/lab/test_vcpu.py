"""Each planted cause comes out first, recorded and live."""
import pytest

from support.lab import Lab
from support.scenes import Play, Scene
from support.scheduling import shares
from support.tool import as_json, perf

SPIN = "tinyvm --exit none --count 0 --thread-names --name"
HOG = "taskset -c 1 sha1sum /dev/zero &"
CGROUPS = "/sys/fs/cgroup"
SCOPE = f"{CGROUPS}/web.scope"
POLL_NS = "/sys/module/kvm/parameters/halt_poll_ns"


def under_quota(percent, beside="", vcpus=1):
    """The quota is on the cgroup above the VM's own."""
    return Scene(f"""
        echo +cpu >{CGROUPS}/cgroup.subtree_control
        mkdir -p {CGROUPS}/limited/inner
        echo {percent}000 100000 >{CGROUPS}/limited/cpu.max
        limited={CGROUPS}/limited
        {beside}
        (echo $BASHPID >{CGROUPS}/limited/inner/cgroup.procs
         exec {SPIN} web --vcpus {vcpus}) & vm=$!""",
                 then=f"rmdir {CGROUPS}/limited/inner {CGROUPS}/limited; "
                      f"echo -cpu >{CGROUPS}/cgroup.subtree_control")


def as_libvirt(scope_percent, vcpu_percent):
    """The VMM and each vCPU have a cgroup. vCPU 1 has a quota, and the VM as a whole another."""
    return Scene(f"""
        echo +cpu >{CGROUPS}/cgroup.subtree_control
        mkdir -p {SCOPE}/{{emulator,vcpu0,vcpu1}}
        for group in {SCOPE}/*/; do echo threaded >$group/cgroup.type; done
        echo +cpu >{SCOPE}/cgroup.subtree_control
        echo {scope_percent}000 100000 >{SCOPE}/cpu.max
        echo {vcpu_percent}000 100000 >{SCOPE}/vcpu1/cpu.max
        (echo $BASHPID >{SCOPE}/emulator/cgroup.procs
         CPUS=1,2 exec {SPIN} web --vcpus 2) & vm=$!
        for number in 0 1; do
            until file=$(grep -ls "CPU $number/KVM" /proc/$vm/task/*/comm); do kill -0 $vm; done
            file=${{file%/comm}}
            echo ${{file##*/}} >{SCOPE}/vcpu$number/cgroup.threads
            taskset -pc $((2 - number)) ${{file##*/}} >/dev/null
        done""", seconds=1.5, then=f"rmdir {SCOPE}/*/ {SCOPE}; "
                                   f"echo -cpu >{CGROUPS}/cgroup.subtree_control")


@pytest.fixture(scope="module")
def tiny(host):
    return Play(Lab(host), before=f"""
        export CPUS=1
        {SPIN} paused & export paused=$!
        until kvmscope list --json --vm paused 2>&1 | grep '"tid": *[0-9]' >/dev/null; do
            kill -0 $paused
        done
        kill -STOP $paused""", scenes=dict(
        paused=Scene("vm=$paused", then="kill -KILL $vm", seconds=1.5),
        hog=Scene(f"{HOG}\n{SPIN} web & vm=$!"),
        pair=Scene(f"{SPIN} db &\n{SPIN} web & vm=$!"),
        quota=under_quota(50),
        quota_and_hog=under_quota(20, beside=HOG),
        quota_for_two=under_quota(50, vcpus=2),
        vcpu_quota=as_libvirt(190, 30),
        # A pause of the emulator counts as run time, and must not use up the inner quota.
        scope_quota=as_libvirt(60, 900),
        starved=Scene(f"""
            {SPIN} web & vm=$!
            {HOG}
            until grep -qs /KVM /proc/$vm/task/*/comm; do kill -0 $vm; done
            sleep 0.3
            chrt -f -p 1 $!""")))


def test_a_host_process_on_a_vcpus_cpu(tiny):
    for view in tiny.views("hog"):
        web = view.vcpu("web")
        assert web["steal"] > 0.35 and web["throttled_ns"] == 0
        assert view.culprit(web) == "sha1sum" and view.leads_with("behind the host task sha1sum")


def test_two_vms_on_one_cpu(tiny):
    for view in tiny.views("pair"):
        assert view.culprit(view.vcpu("web")) == "db vCPU 0"
        assert view.culprit(view.vcpu("db")) == "web vCPU 0"
        assert view.leads_with("db vCPU 0 and web vCPU 0 share CPU 1")


def test_a_quota_is_throttling_and_no_steal(tiny):
    for view in tiny.views("quota"):
        web = view.vcpu("web")
        assert web["throttled"] > 0.35 and web["quota_cgroup"] == "/limited"
        assert view.leads_with("by the CPU quota of the cgroup /limited.")


def test_a_quota_on_a_cpu_that_never_idles(tiny):
    """
    It takes turns for 40 ms to use up its 20, and is throttled for the other 60. The scheduler
    need not keep to that, so view.vcpu() holds steal and throttling to the kernel's own counts.
    """
    for view in tiny.views("quota_and_hog"):
        web = view.vcpu("web")
        assert web["throttled"] > 0.4 and view.culprit(web) == "sha1sum"
        assert view.leads_with("CPU quota")


def test_two_vcpus_that_share_a_quota_and_a_cpu(tiny):
    for view in tiny.views("quota_for_two"):
        for number in (0, 1):
            vcpu = view.vcpu("web", number)
            assert vcpu["throttled"] > 0.35 and vcpu["steal"] > 0.15
            assert view.culprit(vcpu) == f"web vCPU {1 - number}"


def test_the_vcpu_with_a_quota_of_its_own(tiny):
    for view in tiny.views("vcpu_quota"):
        assert view.leads_with("web vCPU 1 is throttled")
        assert view.leads_with("by the CPU quota of the cgroup /web.scope/vcpu1.")


def test_a_quota_above_that_is_tighter(tiny):
    for view in tiny.views("scope_quota"):
        assert {row["quota_cgroup"] for row in view.reports[-1]["vcpus"]} == {"/web.scope"}, view


def test_a_wait_that_outlasts_an_interval_has_its_culprit(tiny):
    for view in tiny.views("starved"):
        long = [report for report in view.reports if report["vcpus"][0]["wall_ns"] > 400e6]
        assert long and all("sha1sum" in [row["culprit"] for row in report["steal"]]
                            for report in long)


def test_a_stopped_vm_is_blocked_from_the_start(tiny):
    for view in tiny.views("paused"):
        assert view.vcpu("paused")["blocked"] == 1 and view.leads_with("paused is blocked")


def test_perf_reads_the_recording(tiny):
    assert "sched:sched_switch" in perf("script", "-f", "-F", "event", "-i", tiny.recording)


@pytest.fixture(scope="module")
def linux(host):
    lab = Lab(host)
    lab.run("start-guest app --cpus 1; wait-guest app", timeout_s=600)
    try:
        return Play(lab, dict(
            polling=Scene(f"""
                vm=$(guest-pid app) usual=$(<{POLL_NS}) usual_start=$(<{POLL_NS}_grow_start)
                echo 1000000000 | tee {POLL_NS} >{POLL_NS}_grow_start""", seconds=4,
                          then=f"echo $usual >{POLL_NS}; echo $usual_start >{POLL_NS}_grow_start"),
            clock=Scene("vm=$(guest-pid app); guest-run app 'guestload mmio &'")))
    finally:
        lab.run("stop-guest app")


def test_an_idle_guest_with_long_halt_polling(linux):
    for view in linux.views("polling"):
        app = view.vcpu("app")
        assert app["poll"] > 0.2 * (app["poll"] + app["idle"]) and app["wakeups_saved"] > 0
        for report in view.reports:
            # A late refresh shortens the next interval, and less than 50 ms is not judged.
            row = report["vcpus"][0]
            if row["wall_ns"] >= 50e6 and shares(row)["poll"] > 0.1:
                assert "halt polling" in "".join(report["findings"])


def test_a_guest_that_hammers_a_clock(linux, host):
    """The slower the emulator, the more of the exits are the timers', whose rate is fixed."""
    device = "RTC" if host.arch == "aarch64" else "HPET"
    exits = as_json("stat", "report", "-i", linux.recording, "--by", "cause",
                    "--time", ",".join(map(str, linux.span_s("clock"))))
    share = sum(row["count"] for row in exits["rows"] if device in str(row)) / exits["count"]
    assert share > 0
    if share > 1 / 2:
        assert device in "".join(exits["findings"])
    for view in linux.views("clock"):
        app = view.vcpu("app")
        assert app["vmm"] > 0
        if share > 2 / 3 and app["kvm"] + app["vmm"] > 0.4:
            assert view.leads_with(device)


def test_the_recording_names_the_guest_function_that_halts(linux):
    rows = as_json("stat", "report", "-i", linux.recording, "--by", "guest-sym")["rows"]
    symbol = next(row["symbol"] for row in rows if row["name"] in ("hlt", "WFx"))
    assert symbol.endswith(("safe_halt", "idle"))
