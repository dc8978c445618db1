"""What a death of the lab's host does to a run of tests. A shell stands in for the emulator."""
import re
import subprocess
import sys

import pytest

from kvmlab.common import CHECKOUT
from support.tool import write
from support.waiting import PATIENCE_S

CONFTEST = """
import contextlib, subprocess
from pathlib import Path
import pytest
from kvmlab.host import Host
from kvmlab.machine import Boot, Machine, running
from support.hosts import Hosts

# Boot number N first runs the file boot-N, if there is one. Scripts run in the shell itself.
JOB_LOOP = '''
    echo >>boots; boot=$(wc -l <boots)
    int3() { echo '[   61.2] Oops: int3: 0000 [#1] PREEMPT SMP NOPTI'; exit; }
    int3_once() { [ -e died ] || { touch died; int3; }; }
    panic() { echo '[   61.2] Kernel panic - not syncing: Fatal exception'; exit; }
    [ ! -e boot-$boot ] || . ./boot-$boot
    touch $0/ready
    while read -r job; do . $0/$job/script; echo $? >status; mv status $0/$job; done'''

class Shell:
    boot_timeout_s = 300

    @contextlib.contextmanager
    def start(self, boot):
        with open(boot.console, "ab") as console, running(
                ["sh", "-c", JOB_LOOP, self.jobs], stdin=subprocess.PIPE, stdout=console) as shell:
            yield Machine(shell, shell.stdin)

class ShellHost(Host):
    def _prepare(self):
        self._emulator = Shell()
        self._emulator.jobs = self._jobs
        self._jobs.mkdir(parents=True)
        return Boot(None, None, "", {}, self._scratch / "console", self._scratch / "emulator")

def pytest_configure(config):
    config.pluginmanager.register(Hosts(ShellHost))

@pytest.fixture
def lab(host):
    return host

@pytest.fixture(scope="module")
def guest(host):
    host.run("guest=running")
    yield
    host.run("guest=")
"""

LATER = """
def test_later(lab, guest):
    assert lab.run('[ "$guest" = running ] && [ -z "$litter" ]').status == 0
"""


@pytest.fixture
def outcome(tmp_path):
    """Runs a test with this body, then a sound one. Gives the verdicts, boots and output."""
    def run(body, **modules):
        write(tmp_path / "conftest.py", CONFTEST)
        write(tmp_path / "test_z.py", f"def test_first(lab, guest):\n    {body}\n{LATER}")
        for name, text in modules.items():
            write(tmp_path / f"{name}.py", text)
        said = subprocess.run(
            [sys.executable, "-m", "pytest", "-v", "--tb=line"], cwd=tmp_path, text=True,
            stdout=subprocess.PIPE, timeout=PATIENCE_S,
            env={"PATH": "/usr/bin:/bin", "KVMSCOPE_LAB_CACHE": str(tmp_path),
                 "PYTHONPATH": f"{CHECKOUT / 'lab'}:{CHECKOUT / 'tests'}"}).stdout
        verdicts = re.findall(r"^test_\w+\.py::\w+ (PASSED|FAILED|SKIPPED)", said, re.M)
        return " ".join(verdicts), len((tmp_path / "boots").read_text()), said
    return run


def test_a_sound_run_boots_once(outcome):
    verdicts, boots, said = outcome("lab.run('true')")
    assert (verdicts, boots) == ("PASSED PASSED", 1) and "emulator" not in said


def test_the_emulator_s_fault_repeats_the_test_with_its_fixtures(outcome):
    verdicts, boots, said = outcome("assert lab.run('int3_once; [ $guest ]').status == 0")
    assert (verdicts, boots) == ("PASSED PASSED", 2) and "= 2 passed in" in said
    assert "ran test_z.py::test_first again: the host died of a stale int3" in said


def test_the_emulator_s_fault_is_not_borne_for_ever(outcome):
    assert outcome("lab.run('int3')")[:2] == ("FAILED PASSED", 4)


@pytest.mark.parametrize("body", [
    "lab.run('panic')",
    "lab.run('read -r nothing', timeout_s=0.1)",
    "lab.run('litter=left'); assert False",
    "try: assert False\n    finally: lab.run('int3_once')",
], ids=["panic", "hang", "assertion", "assertion, then int3"])
def test_anything_else_fails_that_test_alone(outcome, body):
    verdicts, boots, said = outcome(body)
    assert (verdicts, boots) == ("FAILED PASSED", 2) and "1 failed, 1 passed in" in said
    assert " again" not in said


@pytest.mark.parametrize("trouble, why", [("int3", "died of a stale int3"),
                                          ("echo rcu_preempt detected stalls", "stalled")])
def test_a_boot_is_started_again(outcome, tmp_path, trouble, why):
    write(tmp_path / "boot-1", trouble)
    verdicts, boots, said = outcome("pass")
    assert (verdicts, boots) == ("PASSED PASSED", 2) and f"booted again: the host {why}" in said


def test_a_boot_that_panics_is_an_error_and_no_skip(outcome, tmp_path):
    write(tmp_path / "boot-1", "panic")
    assert "1 passed, 1 error in" in outcome("pass")[2]


def test_modules_of_one_kind_share_a_boot_after_the_usual_one(outcome):
    module = ("import pytest\npytestmark = pytest.mark.host(kernel='5.10')\n"
              "def test_it(host):\n"
              "    assert host.kernel == '5.10' and host.run('[ $boot = 2 ]').status == 0\n")
    assert outcome("pass", test_a=module, test_zz=module)[:2] == (" ".join(["PASSED"] * 4), 2)


def test_a_fixture_hangs_the_host_only_once(outcome):
    module = """
import pytest
@pytest.fixture(scope="module")
def stuck(host): host.run("read -r nothing", timeout_s=0.1)
@pytest.mark.parametrize("number", range(3))
def test_needs_it(stuck, number): pass
def test_does_not(host): host.run("true")
"""
    _, boots, said = outcome("pass", test_a=module)
    assert boots == 2 and "3 passed, 3 errors in" in said
