"""What further guests of one kernel cost the recorder."""
import re

import pytest

from support.guests import is_true_for_urandom, stacks_of

pytestmark = pytest.mark.slow

LOAD = "guestload urandom & until pidof urandom >/dev/null; do sleep 0.1; done"
CLONES = [f"ten-{number}" for number in range(9)]


def test_ten_guests_cost_at_most_3_mib_each_beyond_the_first(lab):
    """The first has booted by itself, so KASLR has put its kernel elsewhere than the others'."""
    (lab / "measure").write_text("sleep 4; grep VmHWM /proc/$PPID/status")
    job = lab.run(f"""
        clones="{" ".join(CLONES)}"
        trap 'stop-guest ten-first $clones; rm -f /tmp/snapshot.*' EXIT
        start-guest ten-first
        snapshot-guest save
        wait-guest ten-first
        guest-run ten-first '{LOAD}'
        kvmscope record -a --vm ten-first -g -F 199 -o one.data bash measure
        kill -STOP $(guest-pid ten-first)
        printf '%s\\n' $clones | xargs -P3 -n1 snapshot-guest restore
        kill -CONT $(guest-pid ten-first)
        printf '%s\\n' $clones | xargs -P9 -I@ guest-run @ '{LOAD}'
        kvmscope record -a --vm 'ten-*' -g -F 199 -o ten.data bash measure""", timeout_s=900)
    one, ten = map(int, re.findall(r"VmHWM:\s+(\d+) kB", job.stdout))
    print(f"{one} KiB for one guest, {ten} for ten: {(ten - one) / 9:.0f} for each further one")
    unwound = {stack[0] for stack, _ in stacks_of(lab / "ten.data") if is_true_for_urandom(stack)}
    assert unwound == {"ten-first", *CLONES}
    assert ten - one <= 9 * 3 * 1024
