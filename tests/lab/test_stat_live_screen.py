"""`stat live` on a terminal."""
import os
import re
import signal

from support.live import WATCHING

# Unlike bash, dash leaves the terminal's modes as a program left them.
TERMINAL = WATCHING + r"""
    tmux() { command tmux -S /tmp/tmux.$$ -f /dev/null "$@"; }
    trap 'tmux kill-server; clean_up' EXIT
    shows() { await "tmux capture-pane -p >screen.log; grep -Eq '$1' screen.log"; }
    modes() {
        tmux display -p '#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}'
        stty -g -F $(tmux display -p '#{pane_tty}')
    }
    start() {
        echo "ulimit -c 0; echo \$\$ >pid; exec kvmscope stat live $*" >run
        tmux send-keys 'sh run' Enter
    }
    SHELL=/bin/sh tmux new-session -d -x 150 -y 20 "PS1='ready> ' exec dash -i"
    shows 'ready>'
    before=$(modes)
"""

HARMLESS = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH, signal.SIGPIPE,
            signal.SIGXFSZ}
STOPPING = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def test_from_all_exits_to_one_vcpus(lab):
    lab.run(TERMINAL + """
        tinyvm --name porter --exit out --count 0 --vcpus 2 &
        start -d 0.5
        shows '^ *io +[0-9]+'
        shows 'From bpf'
        cp screen.log exits
        tmux send-keys 1
        shows 'porter +[0-9]+'
        cp screen.log vms
        tmux send-keys Enter
        shows 'porter +1 +[0-9]+'
        cp screen.log vcpus
        tmux send-keys Down Enter
        shows '^ *io +[0-9]+'
        cp screen.log vcpu
        kill -STOP $!
        shows 'us +porter +[01] +[0-9]+ +[a-z]+ +the VMM'
        cp screen.log stopped
        kill -KILL $!
        tmux send-keys q
        shows 'ready> *$'
        await '[[ $(modes) == "$before" ]]'""")
    for name in ("exits", "vms", "vcpus", "vcpu", "stopped"):
        print((lab / name).read_text())
    assert "Still open after a second" in (lab / "stopped").read_text()
    assert "From bpf" in (lab / "exits").read_text()
    assert re.search(r"porter.*vCPU \d", (lab / "vcpu").read_text().splitlines()[0])


def test_signals_restore_the_terminal(lab):
    """A few of each sort; KVMSCOPE_ALL_SIGNALS=1 asks for every one, which takes minutes."""
    chosen = {signal.SIGINT, signal.SIGTERM, signal.SIGSEGV, signal.SIGRTMIN}
    if os.environ.get("KVMSCOPE_ALL_SIGNALS"):
        chosen = signal.valid_signals() - HARMLESS - STOPPING - {signal.SIGKILL}
    job = lab.run(TERMINAL + f"""
        for signal in {" ".join(str(int(number)) for number in chosen)}; do
            start
            await '[[ $(modes) == "1 0 1"* ]]'
            kill -$signal $(<pid)
            await '[[ ! -e /proc/$(<pid) ]]'
            await '[[ $(modes) == "$before" ]]'
            echo $signal
        done""", timeout_s=900)
    assert set(map(int, job.stdout.split())) == chosen
