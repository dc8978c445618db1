"""What an emulator is asked to boot, and what it hands back."""
import contextlib
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import (IO, Any, ContextManager, Dict, Iterator, Optional, Protocol, Sequence, Tuple,
                    Union)

from .debugger import Debugger


@dataclass(frozen=True)
class Share:
    folder: Path
    writable: bool = False


@dataclass(frozen=True)
class Boot:
    kernel: Path
    initrd: Path
    command_line: str
    shares: Dict[str, Share]  # by the tag that the host mounts
    console: Path  # the file that the host's console goes to
    scratch: Path  # an empty folder for the emulator's own files


@dataclass(frozen=True)
class Machine:
    process: "subprocess.Popen[bytes]"
    keyboard: IO[bytes]  # what the host's job loop reads
    debugger: Optional[Debugger] = None


class Emulator(Protocol):
    modules: Tuple[str, ...]  # what the host's kernel needs to mount the shares
    programs: Tuple[str, ...]  # those of lab/programs that it needs for them
    boot_timeout_s: int

    def start(self, boot: Boot) -> ContextManager[Machine]:
        """Switches the machine on for the time of a `with` block."""


@contextlib.contextmanager
def running(argv: Sequence[Union[str, Path]],
            **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A process that ends with the `with` block, or with this process."""
    with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *argv], bufsize=0,
                          **options) as process:
        try:
            yield process
        finally:
            process.kill()
