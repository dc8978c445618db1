"""Gives a guest in the lab virtio disks and network interfaces."""
from kvmlab import drivers, platforms

from .lab import ARCH, HOST_KERNEL

NULL_DISK = "driver=null-co,read-zeroes=on,size=1073741824"
LOAD = r"for module in {}/*.ko; do insmod \$module 2>/dev/null || true; done"


def tap(number, options=""):
    """QEMU's options for an interface, which leads only to the lab's host."""
    return (f"-netdev tap,id=n{number},ifname=tap{number},script=no,downscript=no{options} "
            f"-device virtio-net-pci,netdev=n{number},romfile=")


def boot(lab, name, options, devices, taps, kernel="6.12"):
    """Behind ethN, the host has the address 10.9.N.1."""
    arch = platforms.PLATFORMS[ARCH].debian_arch
    drivers.copy(HOST_KERNEL, arch, ["tun", "vhost_net"], lab / "of-host")
    drivers.copy(kernel, arch, ["virtio_blk", "virtio_net"], lab / "of-guest")
    lab.run(f"""
        sh -c "{LOAD.format('of-host')}"
        start-guest {name} --kernel {kernel} {options} -- {devices}; wait-guest {name}
        cp -r of-guest /run/guests/{name}/share
        guest-run {name} "{LOAD.format('/share/of-guest')}"
        for n in $(seq 0 {taps - 1}); do
            busybox ip addr add 10.9.$n.1/24 dev tap$n; busybox ip link set tap$n up
            guest-run {name} "ip addr add 10.9.$n.2/24 dev eth$n; ip link set eth$n up"
        done
        """, timeout_s=600)
