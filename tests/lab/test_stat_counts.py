"""`stat` with no subcommand."""
import json
import re

import pytest

from kvmlab.perf import newest
from support.tool import perf


@pytest.mark.parametrize("target", ["", "-a"])
def test_counts_are_exact_and_every_perf_reads_them(lab, target):
    newest()
    counts, reports = lab.run(f"""
        kvmscope stat {target} -e 'kvm:kvm_cpu?d,cycles' --json --save x.data \
            tinyvm --count 700 --vcpus 2
        echo ---
        perf-new stat report -i x.data 2>&1""").stdout.split("---")
    cpuid, cycles = json.loads(counts)["events"]
    assert (cpuid["name"], cpuid["count"]) == ("kvm:kvm_cpuid", 1400)
    assert cycles["count"] is None or cycles["side"] == "guest"
    for report in (reports, perf("stat", "report", "-i", lab / "x.data")):
        assert re.search(r"\b1,?400 +kvm:kvm_cpuid", report), report
