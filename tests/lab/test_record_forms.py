"""The oldest and the newest perf read each form of recording. They run on this machine."""
import re
import shutil
import subprocess

import pytest

from kvmlab.perf import newest
from support.lab import Lab, perf_exits
from support.tool import as_json, exits, samples_by

FORMS = {"file": "-o file", "zfile": "-z -o zfile", "pipe": "-o - >pipe", "zpipe": "-z -o - >zpipe"}


@pytest.fixture(scope="module")
def recordings(host):
    """Four recorders watch one VM make 900 exits, and another one run."""
    lab = Lab(host)
    lab.run("".join(f"""
        kvmscope --host stat record -a -e cpu-clock/freq=99/ {options} 2>{form}.log &
        """ for form, options in FORMS.items()) + """
        recorders=$(jobs -p)
        until (($(cat ./*.log | grep -c Ctrl-C) == 4)); do kill -0 $recorders; sleep 0.2; done
        tinyvm --count 900
        timeout 1 tinyvm --exit none --count 0 || true
        kill $recorders
        for recorder in $recorders; do wait $recorder; done""")
    yield lab.folder
    shutil.rmtree(lab.folder)


@pytest.mark.parametrize("age", ["oldest", "newest"])
@pytest.mark.parametrize("form", FORMS)
def test_perf_reads_it(recordings, form, age):
    path = recordings / form

    def perf(*args):
        done = subprocess.run(
            ["perf" if age == "oldest" else newest(), "--buildid-dir", "/dev/null", *args],
            input=path.read_bytes(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120)
        assert done.returncode == 0, done.stdout
        return done.stdout.decode()

    source = ("-i", "-" if "pipe" in form else path)
    assert exits(path)["cpuid"]["count"] == 900
    assert len(re.findall("kvm_exit: .*reason cpuid", perf("script", *source))) == 900
    # The newest plain `perf report` leaves guests out.
    report = perf("kvm", "--host", "--guest", *source, "report", "--stdio", "-n", "--sort", "comm")
    assert sum(map(int, re.findall(r"^ +[\d.]+% +(\d+) ", report, re.M))) == as_json(
        "info", "-i", path)["records"]["SAMPLE"]
    # This command reads no pipe, not even one of its own.
    if "pipe" not in form:
        table = perf("kvm", *source, "stat", "report", *(["--stdio"] if age == "newest" else []))
        assert perf_exits(table)["cpuid"] == 900


def test_a_host_program_is_named_and_has_its_build_id(lab):
    ids, notes = lab.run("""
        kvmscope --host --no-guest record -F 500 timeout 2 /build/lab/guestload burn
        perf buildid-list -i perf.data.host
        echo ---
        readelf -n /build/lab/guestload""").stdout.split("---")
    names = samples_by(("dso", "symbol"), "--host", "-i", lab / "perf.data.host")
    assert max((key for key in names if key[0] == "guestload"),
               key=names.get) == ("guestload", "burn_three_quarters")
    assert re.search(r"Build ID: (\w+)", notes)[1] + " /build/lab/guestload" in ids
    assert "[kernel.kallsyms]" in ids
