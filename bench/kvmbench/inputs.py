"""The recordings that the benchmark reads. They are made once, outside the checkout."""
import os
import subprocess
import sys
from pathlib import Path
from typing import Callable, List

from .stretch import stretch

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KVMSCOPE_BUILD", CHECKOUT / "build"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvmscope-bench"
SCRATCH = CACHE / "output.data"

# Recordings by perf, with each machine's kallsyms. Without them, our own small fixtures serve.
REAL = Path(os.environ.get("KVMSCOPE_BENCH_RECORDINGS",
                           CHECKOUT.parent / "shared/recordings/svm-6.12"))

# This keeps Python busy for two seconds, in its parser, its compiler and some of its libraries.
PYTHON_WORK = """
import argparse, ast, inspect, json, re, time, zlib
source = inspect.getsource(argparse)
while time.process_time() < 2:
    compile(source, "", "exec")
    words = sorted(re.findall("[a-z]+", ast.dump(ast.parse(source))))
    zlib.compress(json.dumps(words).encode())
"""


def made(name: str, make: Callable[[Path], None]) -> Path:
    path = CACHE / name
    if not path.exists():
        print(f"making {path}", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{name}.{os.getpid()}")
        make(partial)
        partial.rename(path)
    return path


def original(name: str, fixture: str) -> Path:
    return REAL / name if (REAL / name).exists() else CHECKOUT / "tests/fixtures" / fixture


def long_recording(name: str, copies: int, fixture: str) -> Path:
    source = original(name, fixture)
    if source.name == fixture:
        copies = 400_000_000 // source.stat().st_size
    return made(f"{source.stem}-x{copies}.data", lambda path: stretch(source, path, copies))


def _record_python(path: Path) -> None:
    subprocess.run(["perf", "record", "--quiet", "--no-buildid-cache", "-e", "cpu-clock:u",
                    "-F", "10000", "--call-graph", "dwarf", "-m", "32M", "-o", str(path),
                    sys.executable, "-c", PYTHON_WORK], check=True)


def stack_dumps() -> Path:
    """This one is of this machine, since unwinding needs the files of the recorded program."""
    return made("python-dwarf.data", _record_python)


def guest_symbols() -> List[str]:
    return ["--guestmount", str(REAL / "guestmount")] if REAL.exists() else []


def host_symbols() -> List[str]:
    return ["--kallsyms", str(REAL / "host.kallsyms")] if REAL.exists() else []
