"""Builds the small root file systems that the lab's host and guests boot from."""
import stat
from pathlib import Path
from typing import Dict, Sequence

from .common import LAB
from .kernels import Kernel


def _member(inode: int, name: str, mode: int, content: bytes) -> bytes:
    """One member of a cpio archive in the "newc" form."""
    path = name.encode() + b"\0"
    fields = (inode, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(path), 0)
    head = b"070701" + b"".join(b"%08x" % field for field in fields) + path
    return head + bytes(-len(head) % 4) + content + bytes(-len(content) % 4)


def write(target: Path, kernel: Kernel, modules: Sequence[str], programs: Dict[str, Path]) -> None:
    """`programs` maps a path in the archive to the file that goes there; one is "init"."""
    files = {name: path.read_bytes() for name, path in programs.items()}
    files["boot/common.sh"] = (LAB / "common.sh").read_bytes()
    for number, (name, module) in enumerate(kernel.load_order(modules)):
        files[f"boot/{number:02}-{name}.ko"] = module

    members = [("boot", stat.S_IFDIR | 0o755, b"")]
    members += [(name, stat.S_IFREG | 0o755, content) for name, content in files.items()]
    members.append(("TRAILER!!!", 0, b""))
    target.write_bytes(b"".join(_member(at + 1, *member) for at, member in enumerate(members)))
