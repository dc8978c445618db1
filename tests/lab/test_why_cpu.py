"""`why` on the causes that take a vCPU's time, each planted under a Linux guest."""
import pytest

from support.why import ask, guest

pytestmark = pytest.mark.why
app = guest("app", "--vcpus 2 --cpus 1,2")

BURN = "guest-run app 'taskset 1 guestload burn &'"
CLOCK = "guest-run app 'taskset 2 guestload mmio &'"
CALM = "guest-run app 'killall burn mmio nap guestload 2>/dev/null || true'"
PIN = """for number in 0 1; do
             file=$(grep -l "CPU $number/KVM" /proc/$vm/task/*/comm); file=${file%/comm}
             taskset -pc $((number + 1)) ${file##*/} >/dev/null
         done"""
HOG = f"{PIN}\ntaskset -c 1 sha1sum /dev/zero &"
POLL_NS = "/sys/module/kvm/parameters/halt_poll_ns"
CGROUPS = "/sys/fs/cgroup"
QUOTA = f"""echo +cpu >{CGROUPS}/cgroup.subtree_control
            mkdir {CGROUPS}/capped
            echo 30000 100000 >{CGROUPS}/capped/cpu.max
            echo $vm >{CGROUPS}/capped/cgroup.procs"""
NO_QUOTA = f"echo $vm >{CGROUPS}/cgroup.procs; rmdir {CGROUPS}/capped"


def monitor(command):
    """Ctrl-A c switches between the guest's serial port and QEMU's monitor."""
    return rf"printf '\001c{command}\n\001c' 1<>/run/guests/app/keyboard"


def test_a_host_process_on_the_vcpus_cpu(app):
    for answer in ask(app, "hog", plant=f"{BURN}\n{HOG}", then=CALM):
        steal = answer.first("steal")
        assert steal["subject"] == "sha1sum" and 0.35 < steal["share"] < 0.65, answer
        assert answer.kinds == ["steal"], answer


def test_the_hpet(app, host):
    device = "virt board's RTC" if host.arch == "aarch64" else "HPET"
    for answer in ask(app, "clock", plant=CLOCK, then=CALM):
        assert answer.first("exits")["subject"] == device and answer.kinds == ["exits"], answer


def test_long_halt_polling(app):
    for answer in ask(app, "polling", plant=f"""
            usual=$(<{POLL_NS}) usual_start=$(<{POLL_NS}_grow_start)
            echo 100000000 | tee {POLL_NS} >{POLL_NS}_grow_start
            guest-run app '(while usleep 50000; do :; done) & echo $! >/tmp/napper'""", then=f"""
            echo $usual >{POLL_NS}; echo $usual_start >{POLL_NS}_grow_start
            guest-run app 'kill $(cat /tmp/napper)'"""):
        assert answer.first("polling")["subject"] == "halt_poll_ns", answer


def test_a_paused_vm(app):
    for answer in ask(app, "paused", plant=f"{monitor('stop')}; sleep 0.5", during="sleep 1",
                      then=monitor("cont")):
        assert answer.first("paused")["share"] > 0.95 and answer.kinds == ["paused"], answer


def test_an_idle_vm_that_is_paused_meanwhile(app):
    try:
        for answer in ask(app, "pausing", during=f"sleep 1; {monitor('stop')}; sleep 1.5",
                          full=False):
            assert 0.3 < answer.first("paused")["share"] < 0.8, answer
    finally:
        app.lab.run(monitor("cont"))


def test_a_guest_whose_own_process_burns_its_cpu(app):
    for answer in ask(app, "burn", plant=BURN, then=CALM, options="--vm app"):
        assert answer.first("guest-cpu")["subject"] == "burn", answer
        assert answer.kinds == ["guest-cpu"], answer


def test_two_causes_at_once(app):
    for answer in ask(app, "two", plant=f"{BURN}\n{CLOCK}\n{HOG}", then=CALM):
        assert sorted(answer.kinds) == ["exits", "steal"], answer
        assert answer.cause("steal")["subject"] == "sha1sum", answer


def test_steal_and_a_quota_without_guest_memory(app):
    options = dict(options="--no-guest-memory", full=False, during="sleep 2")
    for answer in ask(app, "blind-hog", plant=f"{BURN}\n{HOG}", **options):
        assert answer.first("steal")["subject"] == "sha1sum", answer
    for answer in ask(app, "blind-quota", plant=QUOTA, then=f"{NO_QUOTA}\n{CALM}", **options):
        assert answer.first("quota")["subject"] == "/capped", answer
