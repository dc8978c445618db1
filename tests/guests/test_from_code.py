"""Variables and unwind rules that are found in a kernel's code, against its own tables."""
import collections
import subprocess

import pytest

from kvmlab import ram_image
from kvmlab.common import BUILD
from kvmlab.platforms import PLATFORMS
from support.lab import ARCH

KERNELS = {"x86_64": ("5.10", "6.1", "6.12", "7"), "aarch64": ("6.12", "7")}


@pytest.fixture(scope="module", params=KERNELS[ARCH])
def image(request, tmp_path_factory):
    path = ram_image.take(request.param, PLATFORMS[ARCH], "true", tmp_path_factory.mktemp("guest"))
    yield request.param, path
    path.unlink()


@pytest.mark.parametrize("kept", [(), ("exports", "btf")], ids=["code-only", "all-sources"])
def test_each_variable_is_found_and_right(image, kept):
    kind, path = image
    lines = subprocess.run([BUILD / "compare_variables", ARCH, path, *kept], check=True, text=True,
                           stdout=subprocess.PIPE, timeout=120).stdout.splitlines()
    verdicts = {name: verdict for name, verdict, *_ in map(str.split, lines)}
    hidden = set() if kept else {"btf", "btf_end", "init_pid_ns"}
    # From Linux 6.10 kallsyms always lists the notes. Only x86-64 needs max_pfn.
    needless = {"notes"} if kind == "7" else set()
    needless |= {"max_pfn"} if ARCH == "aarch64" else set()
    assert {name: verdict for name, verdict in verdicts.items() if verdict != "right"} == \
        dict.fromkeys(hidden | needless, "missed")
    assert {"current_task", "cpus", "modules", "vmemmap", "vdso"} <= verdicts.keys()


@pytest.mark.skipif(ARCH != "x86_64", reason="only x86-64 has ORC tables")
def test_rules_from_code_are_those_of_orc(image):
    """The few wrong ones are in assembly code, and the unwinder checks each step by its call."""
    lines = subprocess.run([BUILD / "compare_rules", image[1]], check=True, text=True,
                           stdout=subprocess.PIPE, timeout=120).stdout.splitlines()
    verdicts = collections.Counter(line.split()[1] for line in lines)
    print(image[0], verdicts)
    assert verdicts["right"] > 0.85 * len(lines) > 50000
    assert verdicts["WRONG"] < verdicts["right"] / 10000
