"""Waits for events. It imports little, since commands that are being recorded use it too."""
import os
import time

# This only ends a test that hangs. In CI, tests may get as little as a fiftieth of a CPU.
PATIENCE_S = 600 if os.environ.get("CI") else 120


def wait_until(condition):
    """The pauses grow, so that a long wait takes hardly more CPU time than a short one."""
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        assert waited < PATIENCE_S, "it did not happen"
        time.sleep(0.005 + waited / 4)


def cpu_seconds(pid):
    with open(f"/proc/{pid}/stat") as stat:
        user, system = stat.read().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def await_work(pid, seconds):
    """Returns once the process has used so much more CPU time."""
    until = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) >= until)
