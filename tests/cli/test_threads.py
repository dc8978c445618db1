"""No result depends on the number of threads. `make tsan` runs these under ThreadSanitizer."""
import pytest

from kvmbench import large_host
from kvmbench.stretch import stretch
from support.tool import FIXTURES, kvmscope


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each is several blocks long, so that it is read ahead."""
    folder = tmp_path_factory.mktemp("threads")
    large_host.exits(folder / "exits", 60_000)
    large_host.exits(folder / "exits-zstd", 130_000, compressed=True)
    large_host.profile(folder / "profile", 60_000)
    large_host.stacks(folder / "stacks", 15_000)
    large_host.kallsyms(folder / "host", large_host.HOST_TEXT)
    large_host.kallsyms(folder / "guest", large_host.GUEST_TEXT)
    for name in "kmem", "vcpu":
        fixture = FIXTURES / f"format-1-{name}.data"
        stretch(fixture, folder / name, 4_000_000 // fixture.stat().st_size)
    return folder


SYMBOLS = "--host --guest --kallsyms host --guestkallsyms guest"


@pytest.mark.parametrize("command", [
    "stat report -i exits --by vcpu --json",
    "stat report -i exits-zstd --json",
    f"report -i profile {SYMBOLS} --sort vm,sym --csv",
    f"export -i stacks {SYMBOLS} --format folded",
    "kmem stat -i kmem --caller --json",
    "vcpu report -i vcpu --json",
])
def test_one_thread_and_many_agree(folder, command):
    alone, *others = (kvmscope(*command.split(), cwd=folder, env={"KVMSCOPE_THREADS": threads})
                      for threads in ("1", "2", "16"))
    assert len(alone.stdout) > 1000
    for other in others:
        assert (other.stdout, other.stderr) == (alone.stdout, alone.stderr)
