"""What woke each vCPU, and which of its idle time waited for I/O."""
import pytest

from support.scheduling import MS
from support.tool import kvmscope
from support.wakes import Wakes

VCPU, SIBLING, IOTHREAD, VHOST, KWORKER = 101, 102, 105, 106, 900
DISK, CONSOLE, NIC = 0xfe803000, 0xfe807000, 0xfe80b000


def halted(**options):
    """The vCPU runs from 0 on, on CPU 0."""
    rec = Wakes(**options)
    rec.vm(100, "web")
    for tid, name in {IOTHREAD: "IO io0", VHOST: "vhost-100", KWORKER: "kworker/1:0"}.items():
        rec.names[tid] = name
        rec.switch(0, tid, 0, cpu=1, sleeps=True)
    rec.enter(0, VCPU)
    return rec


def result(rec, folder, *args):
    report = rec.report(folder, *args)
    vcpu = next(row for row in report["vcpus"] if row["tid"] == VCPU)
    woken = {key[len("woken_by_"):]: count for key, count in vcpu.items()
             if key.startswith("woken_by_") and count}
    return woken, {row["waker"]: row["wakes"] for row in report["wakers"]}, vcpu


def by_timer(rec, at, bystander=0):
    rec.timer(at, bystander)
    rec.waking(at, VCPU, bystander, in_interrupt=True)
    rec.timer(at, bystander, ends=True)


def by_thread(rec, at, tid=IOTHREAD):
    rec.msi(at, tid)
    rec.waking(at, VCPU, tid)


def by_sibling(rec, at):
    rec.enter(at - 1, SIBLING, cpu=1)
    rec.leave(at, SIBLING, cpu=1)
    rec.waking(at, VCPU, SIBLING)


def by_sibling_in_the_vmm(rec, at):
    rec.enter(at - 2, SIBLING, cpu=1)
    rec.leave(at - 1, SIBLING, cpu=1)
    rec.to_vmm(at - 1, SIBLING, cpu=1)
    rec.waking(at, VCPU, SIBLING)


def by_posted_interrupt(rec, at):
    """It hits the iothread just after a tick."""
    rec.timer(at - 0.01, IOTHREAD)
    rec.timer(at - 0.005, IOTHREAD, ends=True)
    rec.waking(at, VCPU, IOTHREAD, in_interrupt=True)


def by_vfio(rec, at):
    rec.msi(at, IOTHREAD, in_interrupt=True)
    rec.waking(at, VCPU, IOTHREAD, in_interrupt=True)


def by_irqfd_worker(rec, at):
    rec.waking(at - 0.1, KWORKER, IOTHREAD)
    rec.irq_line(at, KWORKER)
    rec.waking(at, VCPU, KWORKER)


def by_pit(rec, at):
    rec.names[800] = "kvm-pit/100"
    rec.switch(at, 0, 800, cpu=1)
    rec.irq_line(at, 800)
    rec.waking(at, VCPU, 800)


def by_other_process(rec, at):
    rec.names[700] = "virtiofsd"
    rec.switch(at, 0, 700, cpu=1)
    by_thread(rec, at, 700)


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
@pytest.mark.parametrize("wake, source, waker", [
    (by_timer, "timer", None),
    (lambda rec, at: by_timer(rec, at, IOTHREAD), "timer", None),
    (by_pit, "timer", None),
    (by_sibling, "vcpu", None),
    (by_thread, "device", "IO io0 of web"),
    (by_irqfd_worker, "device", "IO io0 of web"),
    (by_other_process, "device", "virtiofsd"),
    (by_sibling_in_the_vmm, "device", "web "),
    (by_posted_interrupt, "unknown", None),
    (lambda rec, at: rec.waking(at, VCPU, KWORKER), "unknown", None),
])
def test_each_source(tmp_path, arch, wake, source, waker):
    rec = halted(arch=arch)
    rec.nap(10, 20, VCPU, wake)
    woken, wakers, _ = result(rec, tmp_path)
    assert woken == {source: 1}
    assert [name[:len(waker)] for name in wakers] == ([waker] if waker else [])


def test_a_device_that_is_passed_through(tmp_path):
    rec = halted()
    rec.nap(10, 20, VCPU, by_vfio)
    assert result(rec, tmp_path)[:2] == ({"device": 1}, {"host interrupt": 1})


def test_a_finished_page_fault(tmp_path):
    rec = halted()
    rec.nap(10, 20, VCPU, lambda rec, at: rec.waking(at, VCPU, KWORKER),
            then=lambda: rec.emit("kvm_async_pf_ready", 20, VCPU, 0, {"token": 1}))
    assert result(rec, tmp_path)[:2] == ({"page_fault": 1}, {})


def test_a_signal_from_the_vmm_is_no_device(tmp_path):
    rec = halted()
    rec.nap(10, 20, VCPU, lambda rec, at: rec.waking(at, VCPU, IOTHREAD),
            then=lambda: rec.to_vmm(20, VCPU))
    assert result(rec, tmp_path)[:2] == ({"signal": 1}, {})


def test_without_the_events_nothing_is_claimed(tmp_path):
    rec = halted(without=["sched_waking"])
    rec.nap(10, 20, VCPU, by_thread)
    vcpu = result(rec, tmp_path)[2]
    assert vcpu["woken_by_device"] is vcpu["woken_by_unknown"] is vcpu["idle_io_ns"] is None


def test_without_timer_events_an_interrupt_is_unknown(tmp_path):
    rec = halted(without=["hrtimer_expire_exit"])
    rec.nap(10, 20, VCPU, by_timer)
    assert result(rec, tmp_path)[0] == {"unknown": 1}


def io_ms(rec, folder, *args):
    vcpu = result(rec, folder, *args)[2]
    assert vcpu["idle_io_ns"] <= vcpu["idle_ns"]
    return vcpu["idle_io_ns"] / MS


def slow_request(**options):
    """It takes from 21 to 100, in which the vCPU idles for 70 ms, and talks to another device."""
    rec = halted(**{key: value for key, value in options.items() if key == "arch"})
    rec.nap(10, 20, VCPU, by_timer)
    rec.ring(21, VCPU, DISK, IOTHREAD, fast=options.get("fast", False))
    rec.nap(25, 50, VCPU, by_timer)
    rec.ring(51, VCPU, CONSOLE, IOTHREAD)
    rec.nap(52, 53, VCPU, by_thread)
    rec.nap(56, 100, VCPU, by_thread)
    rec.nap(110, 200, VCPU, by_thread)
    return rec


@pytest.mark.parametrize("options", [{}, {"fast": True}, {"arch": "aarch64"}])
def test_a_wait_for_io_outlasts_timers_and_other_requests(tmp_path, options):
    assert io_ms(slow_request(**options), tmp_path) == 70


def test_only_the_part_of_a_wait_within_the_time_range_counts(tmp_path):
    assert io_ms(slow_request(), tmp_path, "--time", "5.060,5.080") == 20


def test_text_shows_the_sources_and_the_wait(tmp_path):
    lines = kvmscope("vcpu", "report", "-i", slow_request().save(tmp_path)).stdout.splitlines()
    row = next(line for line in lines[lines.index("What woke each vCPU from its halts"):]
               if "IO io0" in line)
    assert row.split() == "web 0 2 0 3 0 0 0 35.00% IO io0 of web".split()


def test_a_request_that_was_answered_while_the_vcpu_ran(tmp_path):
    rec = halted()
    rec.ring(1, VCPU, DISK, IOTHREAD)
    rec.msi(2, IOTHREAD)
    rec.nap(10, 100, VCPU, by_thread)
    assert io_ms(rec, tmp_path) == 0


@pytest.mark.parametrize("fast", [False, True])
def test_a_server_that_waits_for_its_next_client_is_idle(tmp_path, fast):
    rec = halted()
    rec.ring(1, VCPU, NIC, VHOST, fast=fast)
    rec.nap(10, 100, VCPU, lambda rec, at: by_thread(rec, at, VHOST))
    rec.nap(110, 200, VCPU, by_thread)
    assert io_ms(rec, tmp_path) == 0


@pytest.mark.parametrize("address, to_vmm", [(0xfee00380, False), (0xd0000064, True)])
def test_a_write_that_is_no_doorbell(tmp_path, address, to_vmm):
    rec = halted()
    rec.leave(1, VCPU)
    rec.emit("kvm_mmio", 1, VCPU, 0, {"gpa": address, "type": 2})
    if to_vmm:
        rec.to_vmm(1, VCPU)
    rec.enter(2, VCPU)
    rec.nap(10, 100, VCPU, by_thread)
    assert io_ms(rec, tmp_path) == 0


def test_each_vcpu_gets_the_answer_to_its_own_queue(tmp_path):
    rec = halted()
    rec.ring(1, VCPU, DISK, IOTHREAD)
    rec.enter(2, SIBLING, cpu=2)

    def meanwhile(rec, at):
        rec.ring(20, SIBLING, DISK + 4, IOTHREAD, cpu=2)
        by_thread(rec, at)

    rec.nap(10, 50, VCPU, meanwhile)
    rec.nap(60, 90, VCPU, lambda rec, at: (rec.msi(70, IOTHREAD), by_timer(rec, at)))
    assert io_ms(rec, tmp_path) == 40
