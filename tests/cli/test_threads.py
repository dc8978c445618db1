"""No result depends on the number of threads. `make tsan` runs these under ThreadSanitizer."""
import pytest

from kvmbench import large_host
from kvmbench.stretch import stretch
from support.recording import GUEST_KERNEL, Recording
from support.tool import FIXTURES, kvmscope


def guests_at_one_address(folder):
    """The host's symbols fit each of these, so the verdict for one looks at the others."""
    rec = Recording()
    clock = rec.event()
    for time in range(1, 2000):
        rec.sample(clock, time, 100 + time % 40, ip=large_host.HOST_TEXT + 0x103 + 0x100 * time,
                   mode=GUEST_KERNEL)
    rec.save(folder, "rivals")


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
    guests_at_one_address(folder)
    for name in "kmem", "vcpu":
        fixture = FIXTURES / f"format-1-{name}.data"
        stretch(fixture, folder / name, 4_000_000 // fixture.stat().st_size)
    return folder


SYMBOLS = "--host --guest --kallsyms host --guestkallsyms guest"


@pytest.mark.parametrize("command", [
    "stat report -i exits --by vcpu --json",
    "stat report -i exits-zstd --json",
    f"report -i profile {SYMBOLS} --sort vm,sym --csv",
    "report -i rivals --guest --guestkallsyms host --sort vm,sym -v",
    "report -i stacks --host --kallsyms host --sort sym -g graph,0.1",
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
