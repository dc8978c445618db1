"""From a VM in `vcpu live` to its exits, profile, devices and tasks, and back."""
import re

import pytest

from support.live import WATCHING

pytestmark = pytest.mark.slow

# `shows PATTERN NAME` keeps the screen, and what the process holds open, under that name.
WALK = WATCHING + r"""
    tmux() { command tmux -S /tmp/tmux.$$ -f /dev/null "$@"; }
    trap 'tmux kill-server; clean_up' EXIT
    shows() {
        local deadline=$((SECONDS + 20))
        until tmux capture-pane -p >$2; grep -Eq "$1" $2; do
            ((SECONDS < deadline)) || { echo "never shown: $1"; cat $2; break; }
            sleep 0.1
        done
        ls -l /proc/$(<pid)/fd | sed -n 's/.* -> //; T; s/:\[[0-9]*\]$//; p' >$2.fds || true
    }
    back() { tmux send-keys Escape; shows 'vcpu live > vCPUs' $1; }
    tinyvm --name asker --exit cpuid --count 0 &
    tinyvm --name porter --exit out --count 0 &
    porter=$!
    echo 'echo $$ >pid; exec kvmscope vcpu live -d 0.5' >run
    tmux new-session -d -x 100 -y 24 'sh run; echo "status $?"; sleep 600'
    shows '^ *asker +0 ' first
    shows '^ *porter +0 ' first
    tmux send-keys / porter Enter
    shows 'Tasks of porter' host

    tmux send-keys x
    shows '^ *io +[0-9]+' exits
    back after-exits
    tmux send-keys f
    shows 'no known process' processes
    # An interval without a sample has no row to open.
    await "tmux send-keys Enter; tmux capture-pane -p | grep 'process > rows' >/dev/null"
    shows '% .*\[[gu]\] ' functions
    tmux send-keys d
    shows 'only what the host sees|No disk' devices
    tmux send-keys t
    shows 'cannot start' tasks
    back after-all

    tmux send-keys x
    shows '^ *io +[0-9]+' again
    kill $porter
    shows 'has stopped' ended
    back after-end
    tmux send-keys Escape
    shows 'Tasks of asker' other
    tmux send-keys x
    shows '^ *cpuid +[0-9]+' other-exits
    tmux send-keys q
    shows 'status 0' last 2>/dev/null
"""


def test_each_view_runs_only_while_it_is_open(lab):
    def screen(name):
        return (lab / name).read_text()

    def held(name):
        return sorted(re.findall(r".*(?:bpf|perf_event|/mem|/pagemap).*", screen(f"{name}.fds")))

    job = lab.run(WALK, timeout_s=80)
    for name in ("host", "exits", "processes", "functions", "devices", "tasks", "ended"):
        print(screen(name), held(name))
    assert job.stdout == ""
    assert "vcpu live > porter > Exits > rows" in screen("exits")
    assert "cpuid" not in screen("exits")
    assert "porter > Profile > processes" in screen("processes")
    assert "porter > Profile > no known process > rows" in screen("functions")
    assert "porter > Devices" in screen("devices") and "asker" not in screen("devices")
    assert "no tasks for VM porter" in screen("tasks")
    assert "the VM has ended" in screen("ended")
    assert "asker > Exits" in screen("other-exits")
    assert not re.search(r"^ *io ", screen("other-exits"), re.M)

    for name in ("exits", "processes", "devices"):
        assert len(held(name)) > len(held("host")), name
    for name in ("after-exits", "tasks", "after-all", "ended", "after-end"):
        assert held(name) == held("host"), name
