"""`why` finds nothing in guests that are well."""
import json

import pytest

from support.why import Answer

pytestmark = pytest.mark.why

RUNS = 10
LIGHT_LOAD = "(while sleep 0.2; do cat /proc/stat; date; done >/dev/null) &"
OF_VCPU_TIME = {"steal", "quota", "exits", "polling", "paused", "guest-cpu"}


def test_an_idle_and_a_lightly_loaded_guest_get_no_cause(lab):
    """The first run has no command, and so takes five seconds."""
    lab.run(f"""
        start-guest idle --cpus 1; start-guest light --cpus 2; wait-guest idle light
        guest-run light '{LIGHT_LOAD}'
        kvmscope why --json >1.json
        for run in $(seq 2 {RUNS}); do kvmscope why --json sleep 2 >$run.json; done""",
            timeout_s=900)
    runs = [json.loads((lab / f"{run + 1}.json").read_text()) for run in range(RUNS)]
    assert runs[0]["duration_ns"] > 4.5e9
    answers = [Answer("live", run, name) for run in runs for name in ("idle", "light")]
    assert [answer for answer in answers
            if answer.kinds or OF_VCPU_TIME & set(answer.unchecked)] == []
