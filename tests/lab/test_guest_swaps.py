"""A guest puts other code at the same address. Its task's name tells which of the two runs."""
import json
import re
from collections import Counter

import pytest

from support import pprof
from support.guests import stacks_of
from support.lab import Lab
from support.tool import kvmscope, samples_by

pytestmark = pytest.mark.slow

PLUGINS = {"libone.so": "one_plugin", "libtwo.so": "two_plugin"}
MODULES = {"rmd160": "rmd160_", "wp512": "wp512_"}

SWAP_MODULES = """while [ ! -e /tmp/stop ]; do for name in rmd160 wp512; do
    insmod /tmp/$name.ko; grep $name /proc/modules >>/tmp/places
    /tmp/swapload hash 700 $name; until rmmod $name; do sleep 0.1; done
done; done; touch /tmp/stopped"""


@pytest.fixture(scope="module")
def guest(host):
    """It is named "swaps", and has the loads and modules in /tmp."""
    Lab(host).run("""
        start-guest swaps
        cd /run/guests/swaps/share
        cp /build/lab/{swapload,libone.so,libtwo.so} .
        for name in af_alg algif_hash rmd160 wp512; do
            xz -dc /control/guests/6.12/root/lib/modules/*/kernel/crypto/$name.ko.xz >$name.ko
        done
        wait-guest swaps
        guest-run swaps 'cp /share/swapload /share/*.?o /tmp
                         insmod /tmp/af_alg.ko; insmod /tmp/algif_hash.ko'""", timeout_s=600)


def watch(lab, seconds):
    """For each command, the samples by (task, functions). `top` runs while the recorder does."""
    top = lab.run(f"""
        options="--vm swaps -F 300"
        kvmscope record $options -g -- \\
            kvmscope top $options --json --sort guest-comm,sym -- sleep {seconds}""").stdout
    path = lab / "perf.data.guest"
    seen = {"top": Counter(), "folded": Counter(), "pprof": Counter()}
    for row in json.loads(top.splitlines()[-1])["events"][0]["rows"]:
        seen["top"][row["guest_comm"], row["symbol"]] += row["samples"]
    seen["report"] = samples_by(("guest_comm", "symbol"), "-i", path, "--no-children",
                                "--sort", "guest-comm,sym")
    lines = kvmscope("script", "-G", "-F", "guest_comm,ip,sym", "-i", path).stdout.splitlines()
    seen["script"] = Counter((line.split()[0], line.split()[-1]) for line in lines)
    for stack, count in stacks_of(path):
        seen["folded"][stack[1], " ".join(stack[2:])] += count
    packed = kvmscope("export", "--format", "pprof", "-i", path, text=False).stdout
    for functions, values, labels in pprof.decode(packed)[1]:
        seen["pprof"][labels.get("guest_comm"), " ".join(functions)] += values[0]
    return seen


def assert_named_right(seen, marks, least_right):
    """`marks` has a part of the function names of each task. Shares are of its samples."""
    for command, counts in seen.items():
        for task, own in marks.items():
            (other,) = set(marks.values()) - {own}
            samples = [(names or "", n) for (comm, names), n in counts.items() if comm == task]
            total, right, wrong = (sum(n for names, n in samples if mark in names)
                                   for mark in ("", own, other))
            print(f"{command}, {task}: {right} right and {wrong} wrong of {total}")
            assert total > 100 and wrong <= right / 100, (command, task, samples)
            assert right >= least_right * total, (command, task, samples)


# Half of a plugin's samples are its own. The rest have it as a frame, and only in the stacks.
@pytest.mark.parametrize("turn_ms, least_right", [(900, 0.3), (30, 0.15)], ids=["slow", "fast"])
def test_two_libraries_at_one_address(lab, guest, turn_ms, least_right):
    lab.run(f"guest-run swaps '/tmp/swapload files {turn_ms} /tmp/libone.so /tmp/libtwo.so &'")
    try:
        assert_named_right(watch(lab, 6), PLUGINS, least_right)
    finally:
        lab.run("guest-run swaps 'kill $(pidof swapload)'")


def test_two_files_that_get_the_same_pages(lab, guest):
    lab.run("""
        guest-run swaps '/tmp/swapload copies 1500 /tmp/libone.so /tmp/libtwo.so &'
        kvmscope record --vm swaps -F 300 sleep 6
        guest-run swaps 'kill $(pidof swapload)'""")
    counts = samples_by(("guest_comm", "dso"), "-i", lab / "perf.data.guest",
                        "--sort", "guest-comm,dso")
    assert_named_right({"report": counts}, {name: name for name in PLUGINS}, 0.2)


def test_two_modules_at_one_address(lab, guest):
    (lab / "load").write_text(SWAP_MODULES)
    lab.run("cp load /run/guests/swaps/share; guest-run swaps 'sh /share/load 2>/dev/null &'")
    seen = watch(lab, 10)
    places = lab.run("""guest-run swaps 'touch /tmp/stop
        until [ -e /tmp/stopped ]; do sleep 0.1; done; cat /tmp/places'""").stdout
    starts = [set(re.findall(rf"^{name} .* (0x\w+)", places, re.M)) for name in MODULES]
    assert starts[0] & starts[1], places
    assert_named_right(seen, MODULES, 0.5)
