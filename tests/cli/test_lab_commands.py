"""The commands of the lab's host, as far as they run without it."""
import subprocess

import pytest

from kvmlab.common import LAB

# The other two pass their arguments on to a program that has its own help.
COMMANDS = sorted({path.name for path in (LAB / "host/bin").iterdir()} - {"perf-new", "tinyvm"})


def run(command, option):
    return subprocess.run([LAB / "host/bin" / command, option], capture_output=True, text=True,
                          timeout=120)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_a_wrong_option_print_the_usage(command):
    asked, wrong = run(command, "--help"), run(command, "--nonsense")
    assert (asked.returncode, asked.stderr) == (0, "")
    assert asked.stdout.split()[0] == command and asked.stdout.endswith(".\n")
    assert (wrong.returncode, wrong.stdout, wrong.stderr) == (2, "", asked.stdout)
