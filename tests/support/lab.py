"""What lab tests share."""
import os
import re
import tempfile
from pathlib import Path

HOST_KERNEL = os.environ.get("KVMSCOPE_LAB_KERNEL", "6.12")
ARCH = os.environ.get("KVMSCOPE_LAB_ARCH", "x86_64")
# Each one adds a download, and a minute of tests.
GUEST_KERNELS = os.environ.get("KVMSCOPE_LAB_GUESTS",
                               "6.1,6.12" if ARCH == "x86_64" else "6.12,7").split(",")
DEFAULT_HOST = dict(kernel=HOST_KERNEL, arch=ARCH, guests=GUEST_KERNELS,
                    intel=os.environ.get("KVMSCOPE_LAB_CPU") == "intel")


class Lab:
    """Runs scripts on the emulated host, in a folder that the test sees as `folder`."""

    def __init__(self, host):
        self.host = host
        self.folder = Path(tempfile.mkdtemp(dir=host.out))

    def run(self, script, status=0, timeout_s=300):
        job = self.host.run(f"cd /out/{self.folder.name}\n{script}", timeout_s)
        assert job.status == status, f"{job.stdout}{job.stderr}--- console\n{self.host.console()}"
        return job

    def __truediv__(self, name):
        return self.folder / name


def perf_exits(text):
    """The counts in what `perf kvm stat report` prints, by name."""
    return {name: int(count) for name, count in re.findall(r"^ *(\S+) +(\d+) +[\d.]+%", text, re.M)}
