"""Plants faults, swap and migrations in the lab."""
import re
import struct

from .tool import as_json

MIB = 1 << 20
CGROUP = "/sys/fs/cgroup/limited"

# For a script that starts a VMM, so that all its memory is charged to the cgroup.
JOIN_CGROUP = f"""
    echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    mkdir -p {CGROUP}; echo $BASHPID >{CGROUP}/cgroup.procs"""

ZRAM = """
    modprobe zram; echo 1G >/sys/block/zram0/disksize; mkswap -q /dev/zram0; swapon /dev/zram0"""
NO_ZRAM = f"echo max >{CGROUP}/memory.high; swapoff /dev/zram0; echo 1 >/sys/block/zram0/reset"
SLOW_SWAP = """
    modprobe null_blk memory_backed=1 gb=1 irqmode=2 completion_nsec=20000000 bs=4096
    mkswap -q /dev/nullb0; swapon /dev/nullb0"""


def limit(mib):
    return f"\necho {mib}M >{CGROUP}/memory.high"


class Monitor:
    """QEMU's monitor on a pipe. Its members and methods are pieces of a script."""

    def __init__(self, name):
        self.path = f"/tmp/{name}-monitor"
        self.create = f"rm -f {self.path}.*; mkfifo {self.path}.in; touch {self.path}.out"
        self.option = f"-monitor pipe:{self.path}"

    def say(self, *commands):
        return "".join(f"\necho '{command}' >{self.path}.in" for command in commands)

    def until(self, command, answer):
        """Asks until a new answer matches."""
        return f"""
            seen=$(wc -c <{self.path}.out)
            until [[ $(tail -c +$((seen + 1)) {self.path}.out) =~ {answer} ]]; do
                {self.say(command)}; sleep 0.3
            done"""

    def until_migration(self, status):
        return self.until("info migrate", rf"status:\ {status}")

    def figures(self, lab):
        """What QEMU last said of its migration: the downtime in ms, and its reads of the log."""
        text = lab.run(f"cat {self.path}.out").stdout
        return [int(re.findall(rf"^{label}: (\d+)", text, re.M)[-1])
                for label in ("downtime", "dirty sync count")]


def dirtying_firmware(arch, mib):
    """A firmware that writes to every page of so much RAM, again and again."""
    if arch == "aarch64":
        # x0 = 0x48000000; x1 = x0 + size; do { *x0 = x0; x0 += 4096; } while (x0 < x1); again
        return struct.pack("<8I", 0xd2a90000, 0xd2a00001 | (0x4800 + 16 * mib) << 5, 0xf9000000,
                           0x91400400, 0xeb01001f, 0x54ffffa3, 0x17fffffa, 0)
    image = bytearray(1 << 16)
    pieces = {
        # lgdt cs:[0x100]; set CR0.PE; jmp 8:0xffff0020
        0: bytes.fromhex("662e0f01160001 0f20c0 0c01 0f22c0 66ea2000ffff0800"),
        # ds = 16; ebx = 1 MiB; do { *ebx = ebx; ebx += 4096; } while (ebx < end); again
        0x20: bytes.fromhex("66b81000 8ed8 bb00001000 891b 81c300100000 81fb")
        + struct.pack("<I", (1 + mib) * MIB) + bytes.fromhex("72f0 ebe9"),
        0x100: struct.pack("<HI2xQQQ", 23, 0xffff0108, 0, 0xcf9b000000ffff, 0xcf93000000ffff),
        0xfff0: bytes.fromhex("e90d00"),
    }
    for at, piece in pieces.items():
        image[at:at + len(piece)] = piece
    return bytes(image)


def memory_report(recording, *options):
    return as_json("memory", "report", "-i", recording, *options)


def faults_of(report, vm_pid=None):
    """The faults of each cause, summed over the vCPUs."""
    causes = {}
    for row in report["faults"]:
        if vm_pid in (None, row["vm_pid"]):
            sums = causes.setdefault(row["cause"], {})
            for key in ("count", "handling_ns", "waiting_ns", "time_ns"):
                sums[key] = sums.get(key, 0) + row[key]
    return causes


def assert_stop_agrees(source, downtime_ms):
    stop_ms = source["stop_ns"] / 1e6
    print(f"final stop: {stop_ms:.1f} ms, and by QEMU {downtime_ms} ms")
    assert abs(stop_ms - downtime_ms) <= max(20, 0.2 * downtime_ms), (source, downtime_ms)
