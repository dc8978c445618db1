"""`why` finds nothing in guests that are well."""
import json
import shutil

import pytest

from support.devices import NULL_DISK, boot, tap
from support.tool import as_json
from support.why import KEEP, Answer, answer_from

pytestmark = pytest.mark.why

RUNS = 10
DEVICES = f"-drive {NULL_DISK},if=none,id=a -device virtio-blk-pci,drive=a {tap(0)}"
LIGHT_LOAD = """
    ping -qi 0.2 10.9.0.1 >/dev/null &
    (while sleep 0.2; do
        cat /proc/stat; dd if=/dev/vda of=/dev/vda bs=4k count=1 iflag=direct oflag=direct
    done >/dev/null 2>&1) &"""
OF_VCPU_TIME = {"steal", "quota", "exits", "polling", "paused", "guest-cpu"}


def test_an_idle_and_a_lightly_loaded_guest_get_no_cause(lab):
    """The first run has no command, and so takes five seconds."""
    lab.run("start-guest idle --cpus 1")
    boot(lab, "light", "--cpus 2", DEVICES, taps=1)
    lab.run(f"""
        wait-guest idle
        guest-run light '{LIGHT_LOAD}'
        kvmscope why --json -o 1.data >1.json
        for run in $(seq 2 {RUNS}); do kvmscope why --json -o $run.data sleep 2 >$run.json; done""",
            timeout_s=900)
    if KEEP:
        shutil.copytree(lab.folder, KEEP, dirs_exist_ok=True, ignore=shutil.ignore_patterns("of-*"))
    runs = [json.loads((lab / f"{run + 1}.json").read_text()) for run in range(RUNS)]
    assert runs[0]["duration_ns"] > 4.5e9
    answers = [Answer("live", run, name) for run in runs for name in ("idle", "light")]
    answers += [answer_from(lab / "1.data", name) for name in ("idle", "light")]
    assert [answer for answer in answers
            if answer.kinds or {*OF_VCPU_TIME, "disk"} & set(answer.unchecked)] == []
    requests = {row["device"]: row["requests"] for row in as_json(
        "io", "report", "--vm", "light", "-i", lab / "1.data")["devices"]}
    assert requests["vda"] >= 10 and requests["eth0"] >= 10, requests
