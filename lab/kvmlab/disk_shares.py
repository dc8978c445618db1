"""Serves 9P shares through a disk image. lab/programs/diskshare.c is the other end."""
import contextlib
import getpass
import os
import socket
import threading
from pathlib import Path
from typing import IO, Dict, Iterator, Sequence

from .machine import Share, running

SECTOR_BYTES = 512
# Bochs takes longer over a seek the larger a part of the disk it crosses. The file is sparse.
DISK_BYTES = 1024 * 16 * 63 * SECTOR_BYTES
# The name that lab/common.sh attaches to. Each diod runs in the folder that it serves.
EXPORT = "/proc/self/cwd/."


def _relay(disk: int, doorbell: Path, servers: Dict[str, socket.socket]) -> None:
    with open(doorbell, "rb", buffering=0) as rings:
        while rings.read(1):
            server = servers[os.pread(disk, SECTOR_BYTES, 0).rstrip(b"\0").decode()]
            size = int.from_bytes(os.pread(disk, 4, SECTOR_BYTES), "little")
            server.sendall(os.pread(disk, size, SECTOR_BYTES))
            head = server.recv(4, socket.MSG_WAITALL)
            rest = server.recv(int.from_bytes(head, "little") - 4, socket.MSG_WAITALL)
            os.pwrite(disk, head + rest, SECTOR_BYTES)
            os.pwrite(disk, b"\0", 0)


@contextlib.contextmanager
def served(shares: Dict[str, Share], diod: Sequence[str], disk: Path, doorbell: Path,
           log: IO[bytes]) -> Iterator[None]:
    """Makes `disk` and `doorbell`. The emulator must end before the `with` block does."""
    with contextlib.ExitStack() as stack:
        servers = {}
        for tag, share in shares.items():
            servers[tag], theirs = socket.socketpair()
            stack.enter_context(servers[tag])
            with theirs:
                stack.enter_context(running(
                    [*diod, "--config-file=/dev/null", "--foreground", "--rfdno=0", "--wfdno=0",
                     f"--export={EXPORT}", *([] if share.writable else ["--export-opts=ro"]),
                     "--no-auth", "--allsquash", f"--squashuser={getpass.getuser()}",
                     "--nwthreads=1", "--logdest=stderr"],
                    cwd=share.folder, stdin=theirs, stderr=log))
        image = stack.enter_context(open(disk, "w+b"))
        image.truncate(DISK_BYTES)
        os.mkfifo(doorbell)
        relay = threading.Thread(target=_relay, args=(image.fileno(), doorbell, servers),
                                 daemon=True)
        relay.start()
        stack.callback(relay.join)
        # The relay ends with the doorbell's last writer, even if the emulator never opens it.
        stack.enter_context(open(doorbell, "wb"))
        yield
