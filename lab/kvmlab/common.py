"""What every part of the lab needs: its folders, its error, and its way to run a program."""
import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable, Iterator, Optional, Sequence, Union

LAB = Path(__file__).resolve().parent.parent
CHECKOUT = LAB.parent
BUILD = Path(os.environ.get("KVMSCOPE_BUILD", CHECKOUT / "build")).resolve()
CACHE = Path(
    os.environ.get("KVMSCOPE_LAB_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvmscope-lab"
)


class LabError(Exception):
    """The lab could not be set up, or stopped answering."""


def progress(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def run(argv: Sequence[Union[str, Path]], cwd: Optional[Path] = None,
        timeout_s: int = 1200) -> str:
    """Runs a set-up program and returns its output."""
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=timeout_s)
    except FileNotFoundError:
        raise LabError(f"{words[0]} is not installed; `make deps` lists what is needed") from None
    except subprocess.TimeoutExpired:
        raise LabError(f"{words[0]} did not finish in {timeout_s // 60} minutes") from None
    if done.returncode:
        raise LabError(f"{' '.join(words)} failed:\n{done.stdout[-1000:]}{done.stderr[-2000:]}")
    return done.stdout


@contextlib.contextmanager
def locked(name: str, waiting: str) -> Iterator[None]:
    """Holds a lock that all checkouts of this user share. It dies with its holder."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(waiting)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns a folder of the cache, which `fill` makes the first time: whole, or not at all."""
    folder = CACHE / name
    if not folder.exists():
        with locked(name, f"waiting for another download of {name}"):
            if not folder.exists():
                partial = CACHE / f"{name}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                fill(partial)
                partial.rename(folder)
    return folder
