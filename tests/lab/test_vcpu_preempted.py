"""`vcpu live` under a real-time task. From Linux 7 on, that preempts BPF programs too."""
import json

from support.tool import write

BURSTS = """
import time
open("bursting", "w").close()
while True:
    time.sleep(0.001)
    until = time.monotonic() + 0.001
    while time.monotonic() < until:
        pass
"""

DRIVE = """
CPUS=1 tinyvm --exit out --count 10000 &
echo $! >pid
wait $!
bpftool --json map dump name vcpus >entries
"""


def test_no_nanosecond_is_charged_twice(lab):
    """The kernel's own sums are checked, since a report scales its parts to fit."""
    write(lab / "bursts.py", BURSTS)
    write(lab / "drive", DRIVE)
    lab.run("""
        taskset -c 1 chrt --fifo 10 python3 bursts.py &
        trap 'kill $!' EXIT
        until [[ -e bursting ]]; do kill -0 $!; sleep 0.1; done
        taskset -c 0 kvmscope vcpu live --json -d 1000 -- bash -e drive""", timeout_s=300)
    vcpus = [entry["formatted"]["value"] for entry in json.loads((lab / "entries").read_text())]
    [vcpu] = [each for each in vcpus if each["pid"] == int((lab / "pid").read_text())]
    state = vcpu["state"]
    held_ns = sum(state[span]["to_ns"] - state[span]["from_ns"] for span in ("ran", "slept"))
    assert vcpu["counts"]["exits"] >= 10000
    assert sum(vcpu["counts"]["part_ns"]) + held_ns == state["since_ns"] - vcpu["first_ns"]
