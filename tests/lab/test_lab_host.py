"""The lab's host itself."""
import time

import pytest

from kvmlab import text_poke


def test_the_kernel_stores_each_byte_of_a_patch_twice(lab):
    """A kernel that renames the function would bring the race back in silence."""
    if lab.host.arch != "x86_64" or lab.host.intel or lab.host.kernel == "5.10":
        pytest.skip("this host's kernel is left as it is")
    address = int(lab.run(text_poke.FIND).stdout.split()[0], 16)
    with lab.host.debugger.stopped():
        code = lab.host.debugger.read(address, 32)
    assert text_poke.COPY_TWICE in code


def test_a_guest_that_hangs_while_it_boots_is_reset_once(lab):
    """Its firmware prints "~" and spins: mov dx, 0x3f8; mov al, '~'; out dx, al; jmp $."""
    (lab / "firmware").write_bytes(bytes.fromhex("baf803b07eeeebfe") * 8192)
    said = lab.run("""
        start-guest stuck -- -bios firmware
        boots() { (($(tr -cd '~' </run/guests/stuck/console | wc -c) == $1)); }
        for count in 1 2; do
            until boots $count; do kill -0 $(guest-pid stuck); sleep 0.2; done
            GUEST_TIMEOUT=3 wait-guest stuck && false
        done
        boots 2
        stop-guest stuck
        sed -i /stuck/d /control/false-starts""").stderr
    assert said.count("guest stuck hung while it booted") == 1
    assert said.count("guest stuck died or hangs") == 2


@pytest.mark.slow
def test_the_monitors_answers_and_errors_are_printed(lab):
    job = lab.run("""
        start-guest asked -- -S
        GUEST_TIMEOUT=120 guest-monitor asked 'info status' nonsense 'info name'
        stop-guest asked""")
    assert job.stdout.splitlines() == [
        "VM status: paused (prelaunch)", "unknown command: 'nonsense'", "asked"]


@pytest.mark.slow
def test_a_guest_gets_no_interrupt_twice(lab):
    """Each stop by the debugger kicks all CPUs. Unpatched, QEMU then repeats most interrupts."""
    if lab.host.arch != "x86_64" or lab.host.intel:
        pytest.skip("this host does not run under QEMU's AMD-V")
    lab.run("start-guest kicked; wait-guest kicked; guest-run kicked 'guestload urandom &'")
    for _ in range(1000):
        with lab.host.debugger.stopped():
            pass
        time.sleep(0.004)
    taken, injected = lab.run("""
        GUEST_TIMEOUT=60 guest-run kicked 'grep ^intr /proc/stat' | cut -d' ' -f2
        cat /sys/kernel/debug/kvm/$(guest-pid kicked)-*/irq_injections
        stop-guest kicked""").stdout.split()
    assert 0 < int(taken) <= int(injected)
