"""A real terminal for tests: a tmux server of their own."""
import os
import shlex
import subprocess
import time

from .tool import KVMSCOPE, SANITIZERS
from .waiting import PATIENCE_S


class Terminal:
    """Runs a shell with job control. Use it in a `with`."""

    def __init__(self, folder, width=100, height=24):
        self.folder = folder
        # Unlike bash, dash leaves the terminal's modes as a program left them.
        self.tmux("new-session", "-d", "-x", width, "-y", height, "-c", folder,
                  "PS1='ready> ' exec dash -i")
        self.wait_for("ready>")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")

    def tmux(self, *args):
        env = {**os.environ, **SANITIZERS, "LC_ALL": "C.UTF-8", "NO_COLOR": "", "SHELL": "/bin/sh"}
        return subprocess.run(["tmux", "-S", "socket", "-f", "/dev/null", *map(str, args)], env=env,
                              cwd=self.folder, check=True, capture_output=True, text=True,
                              timeout=PATIENCE_S).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def start(self, *args, before=""):
        """Runs kvmscope, and leaves its pid in the file "pid"."""
        words = shlex.join(map(str, (KVMSCOPE, *args)))
        (self.folder / "run").write_text(f"ulimit -c 0; echo $$ > pid; {before} exec {words}")
        self.press("sh run", "Enter")

    def pid(self):
        return int((self.folder / "pid").read_text())

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def wait_until(self, condition):
        """Returns the screen, with single blanks, once `condition` holds for it."""
        began = time.monotonic()
        while True:
            text = "\n".join(" ".join(line.split()) for line in self.screen().splitlines())
            if condition(text):
                return text
            waited = time.monotonic() - began
            assert waited < PATIENCE_S / 4, self.screen()
            time.sleep(0.005 + waited / 10)

    def wait_for(self, *texts):
        return self.wait_until(lambda screen: all(text in screen for text in texts))

    def modes(self):
        """All that a program has to put back."""
        tty, *flags = self.tmux("display", "-p", "#{pane_tty} #{alternate_on} #{cursor_flag} "
                                "#{keypad_cursor_flag}").split()
        return flags, subprocess.check_output(["stty", "-g", "-F", tty])
