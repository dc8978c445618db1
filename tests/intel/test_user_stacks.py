"""
Stacks of stock programs where KVM has no stack pointer to give. kvmscope-oracle compares each with
the one from the pointer that Bochs keeps in the VMCS.
"""
import collections
import statistics

import pytest

from support.intel import ON_INTEL
from support.lab import Lab
from support.stock import COMMS, StockGuest

pytestmark = ON_INTEL

Verdict = collections.namedtuple("Verdict", "word bytes solver_ns line")


@pytest.fixture(scope="module")
def stock(host):
    lab = Lab(host)
    lab.run("start-guest stock --programs --memory 512; wait-guest stock", timeout_s=900)
    guest = StockGuest(lab, "stock")
    # Go takes longest to start up, and so should have the CPU to itself for that.
    guest.load(*sorted(COMMS, key=lambda name: name != "go"))
    yield guest
    if host.is_on:
        lab.run("stop-guest stock")


def record(stock, seconds, environment=""):
    stock.lab.run(f"""
        folder=$PWD; cd $(mktemp -d)
        {environment} without-debug-files /build/lab/kvmscope-oracle record --vm stock -g -F 199 \\
            sleep {seconds}
        rm perf.data.guest; mv ./* "$folder" """, timeout_s=900)


def verdicts_in(path, comms):
    rows = ((line.split(), line) for line in path.read_text().splitlines())
    return [Verdict(row[0], int(row[2]), int(row[3]), line)
            for row, line in rows if row[1] in comms]


def shares_of(what, verdicts):
    """Of all stacks, the whole ones; and of those, the true ones."""
    words = collections.Counter(verdict.word for verdict in verdicts)
    whole = words["true"] + words["false"]
    assert set(words) <= {"true", "false", "cut", "lost"}, "a sample was not checked"
    assert whole > 200, words
    print(f"{what}: of {len(verdicts)} user samples, {whole / len(verdicts):.1%} are whole, and "
          f"{words['true'] / whole:.1%} of those are true; {dict(words)}; on average "
          f"{statistics.mean(verdict.bytes for verdict in verdicts):.0f} bytes, solved in "
          f"{statistics.mean(verdict.solver_ns for verdict in verdicts) / 1000:.0f} us")
    return whole / len(verdicts), words["true"] / whole


@pytest.fixture(scope="module")
def solved(stock):
    """One recording serves all programs, since starting the recorder takes long in Bochs."""
    record(stock, seconds=25)
    return (stock.lab / "user-verdicts").rename(stock.lab / "solved")


@pytest.mark.parametrize("name", COMMS)
def test_a_stock_program_has_whole_and_true_stacks(solved, name):
    verdicts = verdicts_in(solved, [COMMS[name]])
    whole, true = shares_of(name, verdicts)
    assert true >= 0.99, [verdict.line for verdict in verdicts if verdict.word == "false"]
    assert whole >= 0.8, [verdict.line for verdict in verdicts if verdict.word != "true"][-20:]


def test_the_guests_own_tick_has_the_true_pointer_too(stock):
    """kvmscope does not sample there. This keeps the figures with which the docs compare it."""
    record(stock, seconds=8, environment="ORACLE_TICKS=1")
    print((stock.lab / "bpf-times").read_text())
    assert shares_of("ticks", verdicts_in(stock.lab / "tick-verdicts", COMMS.values()))[1] >= 0.99
