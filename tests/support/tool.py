"""Runs the kvmscope that was built, and knows where the test inputs are."""
import json
import os
import subprocess
from pathlib import Path

import pytest

from kvmlab.common import BUILD, CHECKOUT

from .waiting import PATIENCE_S

KVMSCOPE = BUILD / "kvmscope"
FIXTURES = CHECKOUT / "tests/fixtures"
SHARED = CHECKOUT.parent / "shared/recordings"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is not here")

# Sanitizers exit with 1 by default, which would pass for a clean failure.
SANITIZERS = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1"}

# No test asks a server for symbols, whatever the user's profile sets.
os.environ.pop("DEBUGINFOD_URLS", None)


def kvmscope(*args, status=0, stdin=b"", env=None, cwd=None, text=True):
    """Runs it, and checks its exit status: one, or any of a tuple."""
    done = subprocess.run([KVMSCOPE, *map(str, args)], input=stdin, capture_output=True,
                          timeout=PATIENCE_S, cwd=cwd,
                          env={**os.environ, **SANITIZERS, **(env or {})})
    done.stderr = done.stderr.decode()
    assert done.returncode in (status if isinstance(status, tuple) else (status,)), done.stderr
    if text:
        done.stdout = done.stdout.decode()
    return done


def as_json(*args, **options):
    document = json.loads(kvmscope(*args, "--json", **options).stdout)
    assert document["schema"] == 1
    return document


def exits(path, *args, **options):
    """The rows of `stat report`, by name."""
    rows = as_json("stat", "report", "-i", path, *args, **options)["rows"]
    by_name = {row["name"]: row for row in rows}
    assert len(by_name) == len(rows)
    return by_name


def samples_by(fields, *args, **options):
    """The samples of `report`'s first event, summed by one field or a tuple of them."""
    sums = {}
    for row in as_json("report", *args, **options)["events"][0]["rows"]:
        key = row[fields] if isinstance(fields, str) else tuple(row[name] for name in fields)
        sums[key] = sums.get(key, 0) + row["samples"]
    return sums


def perf(*args, cwd=None):
    """All that the installed perf prints. It keeps no cache, and must succeed."""
    done = subprocess.run(["perf", "--buildid-dir", "/dev/null", *map(str, args)], cwd=cwd,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          timeout=PATIENCE_S, stdin=subprocess.DEVNULL,
                          env={**os.environ, "PERF_CONFIG": "/dev/null"})
    assert done.returncode == 0, done.stdout
    return done.stdout


def zstd(data):
    return subprocess.run(["zstd"], input=data, stdout=subprocess.PIPE, check=True).stdout


def write(path: Path, content) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
