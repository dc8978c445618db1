"""Struct offsets that are worked out from a guest's memory, against the BTF that goes unused."""
import subprocess

import pytest

from kvmlab import built_kernels, ram_image
from kvmlab.common import BUILD
from kvmlab.platforms import PLATFORMS
from support.lab import ARCH

KERNELS = {"x86_64": ("5.10", "6.1", "6.12", "7", "fp-btf", "orc-btf"), "aarch64": ("6.12", "7")}

# One process has a cgroup, shared libraries and a BPF program, which is "r0 = 0; exit".
SCRIPT = f"""
mkfifo /programs/tmp/ready
in-programs --cgroup load/python python3 -Sc '
import ctypes, struct, time
code = ctypes.create_string_buffer(struct.pack("QQ", 0xb7, 0x95) + b"GPL")
at = ctypes.addressof(code)
request = struct.pack("IIQQ", 1, 2, at, at + 16)
print(ctypes.CDLL(None).syscall({321 if ARCH == "x86_64" else 280}, 5, request, len(request)),
      flush=True)
time.sleep(9999)' >/programs/tmp/ready &
read -r program </programs/tmp/ready
[ "$program" -gt 0 ]
for task in /proc/[0-9]*/task/*; do cat $task/stat $task/stack || true; done >/tmp/tasks
cp /tmp/tasks /share
"""

# These have a default or another source, or nothing reads them in a kernel that lacks BTF.
NOT_NEEDED = ("hot.", "section.", "inode.generation", "rb_left", "rb_right")


@pytest.fixture(scope="module", params=KERNELS[ARCH])
def offsets(request, tmp_path_factory):
    """For each member, the inferred offset and that of BTF. None is absent."""
    image = ram_image.take(request.param, PLATFORMS[ARCH], SCRIPT, tmp_path_factory.mktemp("guest"))
    lines = subprocess.run([BUILD / "compare_layouts", ARCH, image], check=True, text=True,
                           stdout=subprocess.PIPE, timeout=120).stdout.splitlines()
    image.unlink()
    found = {name: tuple(None if value == "-1" else int(value) for value in values)
             for name, *values in map(str.split, lines)}
    assert found["task.comm"][1], "the kernel's BTF was not read"
    return request.param, found


def test_no_inferred_offset_differs_from_btf(offsets):
    _, found = offsets
    assert {name: pair for name, pair in found.items() if pair[0] not in (None, pair[1])} == {}


def test_all_that_is_needed_is_inferred(offsets):
    kind, found = offsets
    # The kernels that the lab builds interpret BPF, and so list no program.
    skipped = NOT_NEEDED + (("bpf.",) if kind in built_kernels.KINDS else ())
    assert [name for name, (inferred, true) in found.items()
            if inferred is None and true is not None and not name.startswith(skipped)] == []
