"""QEMU's software emulation, which provides AMD-V and arm64's EL2."""
import contextlib
import os
import socket
import subprocess
from pathlib import Path
from typing import Dict, Iterator, List, Tuple

from . import debian, event_injection
from .common import cached, progress
from .debugger import Debugger
from .machine import Boot, Machine, running
from .platforms import NS_PER_INSTRUCTION, Platform

MEMORY_MB = 4096


def _fetch(package: str, folder: Path) -> None:
    """Unpacks QEMU 10. Debian 12's own 7.2 is less steady."""
    progress(f"downloading {package} from bookworm-backports")
    suites = ("bookworm", "bookworm-security", "bookworm-backports")
    with debian.Archive(suites, debian.native_arch(), on_top_of_machine=True) as archive:
        debian.unpack(archive.download_with_dependencies(
            "bookworm-backports", package, "qemu-system-common", "qemu-system-data", "seabios"),
            folder)
    if (package, debian.native_arch()) == ("qemu-system-x86", "amd64"):
        event_injection.deliver_once(folder / "usr/bin/qemu-system-x86_64")


def _processors(counts_instructions: bool, two_nodes: bool) -> List[str]:
    if counts_instructions:
        return ["-accel", "tcg", "-icount", f"shift={NS_PER_INSTRUCTION.bit_length() - 1}"]
    options = ["-accel", "tcg,thread=multi", "-smp", "3,sockets=3" if two_nodes else "3"]
    # Each node gets one of the two CPUs that vCPU threads run on.
    for node, cpus in enumerate(("0-1", "2") if two_nodes else ()):
        options += ["-object", f"memory-backend-ram,id=node{node},size={MEMORY_MB // 2}M",
                    "-numa", f"node,nodeid={node},cpus={cpus},memdev=node{node}"]
    return options


def program(platform: Platform) -> Tuple[List[str], Dict[str, str]]:
    """The start of a command line of the lab's QEMU, and its environment."""
    root = cached(f"{platform.emulator_package}-10",
                  lambda folder: _fetch(platform.emulator_package, folder))
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    return ([str(root / f"usr/bin/qemu-system-{platform.arch}"),
             "-L", str(root / "usr/share/qemu"), "-L", str(root / "usr/share/seabios"),
             "-nic", "none", "-display", "none", "-monitor", "none", "-serial", "stdio",
             "-no-reboot"],
            dict(os.environ, LD_LIBRARY_PATH=":".join(map(str, libraries)),
                 QEMU_MODULE_DIR=str(libraries[0] / "qemu")))


class Qemu:
    modules: Tuple[str, ...] = ("virtio_pci", "9pnet_virtio", "9p")
    programs: Tuple[str, ...] = ()
    boot_timeout_s = 180

    def __init__(self, platform: Platform, counts_instructions: bool, two_nodes: bool):
        self._command, self._environment = program(platform)
        self._command += [*_processors(counts_instructions, two_nodes), *platform.machine,
                          "-m", str(MEMORY_MB)]

    @contextlib.contextmanager
    def start(self, boot: Boot) -> Iterator[Machine]:
        command = [*self._command, "-kernel", str(boot.kernel), "-initrd", str(boot.initrd),
                   "-append", boot.command_line]
        for tag, share in boot.shares.items():
            escaped = str(share.folder).replace(",", ",,")
            command += ["-virtfs", f"local,path={escaped},mount_tag={tag},security_model=none,"
                        f"multidevs=remap,readonly={'off' if share.writable else 'on'}"]
        ours, theirs = socket.socketpair()
        command += ["-chardev", f"socket,id=stub,fd={theirs.fileno()}", "-gdb", "chardev:stub"]
        with ours, theirs, open(boot.console, "wb") as console, running(
                command, env=self._environment, stdin=subprocess.PIPE, stdout=console,
                stderr=subprocess.STDOUT, pass_fds=[theirs.fileno()]) as process:
            theirs.close()
            assert process.stdin
            yield Machine(process, process.stdin, Debugger(ours))
