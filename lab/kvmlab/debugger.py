"""Reads and writes an emulated machine's memory, in gdb's remote protocol."""
import contextlib
import re
import socket
from typing import Iterator

from .common import LabError


class Debugger:
    def __init__(self, stub: socket.socket):
        self._stub = stub
        stub.settimeout(60)

    def _send(self, packet: str) -> None:
        self._stub.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())

    def _receive(self) -> str:
        received = b""
        while not (packet := re.search(rb"\$(.*)#..", received)):
            if not (byte := self._stub.recv(1)):
                raise LabError("the emulator has ended")
            received += byte
        self._stub.sendall(b"+")
        if packet[1].startswith(b"E"):
            raise LabError(f"the emulator's debugger answers {packet[1].decode()}")
        return packet[1].decode()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Holds all CPUs still, as `read` and `write` need."""
        self._stub.sendall(b"\x03")
        self._receive()
        yield
        self._send("c")

    def read(self, address: int, size: int) -> bytes:
        self._send(f"m{address:x},{size:x}")
        return bytes.fromhex(self._receive())

    def write(self, address: int, data: bytes) -> None:
        self._send(f"M{address:x},{len(data):x}:{data.hex()}")
        self._receive()

    def monitor(self, command: str) -> str:
        """Returns what QEMU's monitor prints for a command."""
        self._send(f"qRcmd,{command.encode().hex()}")
        printed = b""
        while (packet := self._receive()) != "OK":
            printed += bytes.fromhex(packet[1:])
        return printed.decode()
