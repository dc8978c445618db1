"""`top` on a process of our own. tests/lab has it on guests."""
import os
import re
import signal
import subprocess
import time

import pytest

from kvmlab.common import BUILD
from support.terminal import Terminal
from support.tool import kvmscope

BURNER = BUILD / "lab/guestload"
EVENT = ("-e", "cpu-clock:u")


@pytest.fixture
def burner(may_record):
    with subprocess.Popen([BURNER, "burn"]) as process:
        yield process.pid
        process.kill()


def test_off_a_terminal_each_interval_is_a_line(burner, top_intervals):
    results = top_intervals(burner, 3, *EVENT, "-g", "-E", 2)
    assert [result["final"] for result in results] == [False] * 3
    assert [result["start_ns"] for result in results[1:]] == [r["end_ns"] for r in results[:-1]]
    rows = results[-1]["events"][0]["rows"]
    assert len(rows) == 2 and "children_percent" in rows[0]
    [hidden] = top_intervals(burner, 1, *EVENT, "-U")
    assert hidden["events"][0]["samples"] == 0 and "filtered out" in hidden["warnings"][0]


def test_on_a_terminal_it_refreshes_pauses_and_gives_the_terminal_back(burner, tmp_path):
    def count(screen):
        return re.findall(r"Samples: (\d+)", screen)

    with Terminal(tmp_path) as terminal:
        modes = terminal.modes()
        terminal.start("--host", "top", *EVENT, "-p", burner, "-d", 0.1)
        terminal.wait_for("kvmscope top > rows", "[.] burn_three_quarters", "pPause")
        terminal.press("p")
        still = terminal.wait_for("PAUSED", "pGo on")
        time.sleep(0.4)
        assert terminal.wait_for("PAUSED") == still
        terminal.press("p")
        terminal.wait_until(lambda screen: "pPause" in screen and count(screen) != count(still))
        os.kill(terminal.pid(), signal.SIGTERM)
        terminal.wait_until(lambda screen: screen.rstrip().endswith("ready>"))
        assert terminal.modes() == modes


@pytest.mark.parametrize("args, named", [
    (["-s", "srcline"], "'srcline'"), (["--call-graph", "lbr"], "'lbr'"),
    (["-f", "5"], "--count-filter"),
])
def test_refusals(args, named):
    assert named in kvmscope("top", *args, "-p", os.getpid(), status=2).stderr
