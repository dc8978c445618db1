"""`why` names the cgroup in which libvirt has put a quota."""
import pytest

from support.tool import write
from support.why import Guest, ask

pytestmark = pytest.mark.why

# The whole firmware is a jump to itself, at the reset vector.
FIRMWARE = b"\xf4" * 0xfff0 + b"\xeb\xfe" + b"\xf4" * 14
DOMAIN = """<domain type="kvm">
  <name>tenant</name>
  <memory unit="MiB">32</memory>
  <vcpu cpuset="1-2">2</vcpu>
  <os><type arch="x86_64">hvm</type><loader type="rom">/tmp/firmware</loader></os>
  <cputune><period>100000</period><quota>30000</quota></cputune>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <controller type="usb" model="none"/>
    <memballoon model="none"/>
  </devices>
</domain>"""


def test_a_quota_names_the_cgroup_that_holds_it(lab):
    write(lab / "firmware", FIRMWARE)
    write(lab / "tenant.xml", DOMAIN)
    lab.run("cp firmware /tmp; start-libvirt >daemon; virsh create tenant.xml")
    try:
        holder = lab.run("grep -rlx --include=cpu.max '30000 100000' /sys/fs/cgroup | grep vcpu0")
        cgroup = holder.stdout.strip().removeprefix("/sys/fs/cgroup").removesuffix("/cpu.max")
        for answer in ask(Guest(lab, "tenant"), "libvirt", during="sleep 2"):
            quota = answer.first("quota")
            assert quota["subject"] == cgroup and 0.6 < quota["share"] < 0.8, answer
            assert "vcpu_quota" in quota["advice"] and answer.kinds == ["quota"], answer
    finally:
        lab.run("virsh destroy tenant; kill $(<daemon)")
