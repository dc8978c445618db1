"""--guest-btf on the RAM of a kernel that has no BTF, with its twin's BTF and with others'."""
import gzip
import lzma
import subprocess
import zlib

import pytest

from kvmlab import kernels, ram_image
from kvmlab.platforms import PLATFORMS
from support.lab import ARCH
from support.tool import as_json, kvmscope, write

pytestmark = pytest.mark.skipif(ARCH != "x86_64", reason="the lab builds only x86-64 kernels")


def vmlinux_of(kind, folder):
    image = kernels.get(kind, "amd64").image.read_bytes()
    payload = image[512 * (image[0x1f1] + 1) + int.from_bytes(image[0x248:0x24c], "little"):]
    unpacker = zlib.decompressobj(31) if payload[0] == 0x1f else lzma.LZMADecompressor()
    return write(folder / f"vmlinux-{kind}", unpacker.decompress(payload))


def btf_of(kind, folder):
    path = folder / f"{kind}.btf"
    subprocess.run(["objcopy", "-O", "binary", "-j", ".BTF", vmlinux_of(kind, folder), path],
                   check=True, timeout=60)
    return path


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = ram_image.take("fp-modules", PLATFORMS[ARCH], "true", tmp_path_factory.mktemp("guest"))
    yield path
    path.unlink()


def listing(image, *options):
    result = as_json("ps", "--ram", image, "--stacks", *options)
    return result.pop("warnings", []), result


def test_the_btf_of_the_same_build_is_taken_raw_or_compressed(image, tmp_path):
    raw = btf_of("fp-btf", tmp_path)
    for path in raw, write(tmp_path / "btf.gz", gzip.compress(raw.read_bytes(), 1)):
        assert listing(image, "--guest-btf", path) == ([], listing(image)[1])


@pytest.mark.parametrize("make, kind, reason", [
    (vmlinux_of, "fp-btf", "its build-id differs"),
    (btf_of, "6.1", "its task_struct does not fit")])
def test_that_of_another_kernel_is_refuted(image, tmp_path, make, kind, reason):
    (warning,), tasks = listing(image, "--guest-btf", make(kind, tmp_path))
    assert "is not used" in warning and reason in warning
    assert tasks == listing(image)[1]


def test_a_file_without_btf_is_an_error(image, tmp_path):
    for path, reason in ((vmlinux_of("fp-modules", tmp_path), "no .BTF section"),
                         (write(tmp_path / "text", "struct task_struct;"), "complete BTF"),
                         (tmp_path / "missing", "No such file")):
        assert reason in kvmscope("ps", "--ram", image, "--guest-btf", path, status=1).stderr
