import re
from collections import namedtuple

import pytest

from support.lab import Lab
from support.parsed import Parsed
from support.recording import SAMPLE
from support.tool import as_json, kvmscope, perf

WORK = "sh -c 'i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done'"
TOOLS = {"kvmscope": ("kvmscope --host", "kvmscope"), "perf": ("perf kvm --host", "perf")}
Sample = namedtuple("Sample", "time event vm_pid vcpu comm")


@pytest.mark.parametrize("first, second, third", [
    ("kvmscope", "kvmscope", "kvmscope"), ("perf", "kvmscope", "kvmscope"),
    ("kvmscope", "perf", "kvmscope"), ("kvmscope", "kvmscope", "perf")])
def test_a_pipeline(lab, first, second, third):
    job = lab.run(f"""
        {TOOLS[first][0]} record -F 499 --no-bpf-event -o - {WORK} |
            {TOOLS[second][1]} inject -v -b | tee stream |
            {TOOLS[third][0]} report -v -i - --stdio --sort dso""")
    assert re.search(r"%.*dash", job.stdout) and re.search(r"%.*libc", job.stdout)
    if second == "perf":
        return

    stream = Parsed((lab / "stream").read_bytes())
    files = {path: found for (_, path), found in stream.build_ids().items()
             if path.startswith("/usr/")}
    notes = lab.run(f"readelf -n {' '.join(files)}").stdout
    assert len(files) > 1 and re.findall(r"Build ID: (\w+)", notes) == [
        digits for digits, _ in files.values()]
    dsos = re.findall(r"^ *[0-9a-f]+ \((.*)\)$",
                      perf("script", "-i", lab / "stream", "-F", "ip,dso"), re.M)
    samples = [index for index, record in enumerate(stream.records) if record.kind == SAMPLE]
    assert len(dsos) == len(samples)
    for path, (_, index) in files.items():
        assert index < samples[dsos.index(path)]


@pytest.fixture(scope="module")
def side_by_side(host):
    """The folder of a host's recording and of two from inside its guest, and the VMM's pid."""
    lab = Lab(host)
    pid = lab.run("""
        start-guest inner --vcpus 2 --memory 512 -- \\
            -virtfs local,path=/usr,mount_tag=usr,security_model=none,readonly=on \\
            -virtfs local,path=/build,mount_tag=build,security_model=none,readonly=on
        trap 'stop-guest inner' EXIT
        wait-guest inner
        guest-run inner '. /boot/common.sh
            mount_share usr /usr ro,cache=loose; mount_share build /build ro,cache=loose
            ln -s usr/lib usr/lib64 /'
        kvmscope record --vm inner -F 99 -o /tmp/host.data 2>log & recorder=$!
        until grep -q Ctrl-C log; do kill -0 $recorder; sleep 0.2; done
        guest-run inner '
            /usr/bin/perf record -a -F 99 -k mono -N --no-bpf-event --switch-events -o /tmp/perf \\
                /build/kvmscope --host --no-guest record -a -F 99 -o /tmp/kvmscope \\
                sh -c "taskset 2 timeout 3 guestload burn; true"
            cp /tmp/perf /tmp/kvmscope /share'
        kill -INT $recorder; wait $recorder
        mv /run/guests/inner/share/{perf,kvmscope} /tmp/host.data .
        guest-pid inner""", timeout_s=600).stdout
    return lab, int(pid)


def joined(side_by_side, recorder):
    lab, pid = side_by_side
    both = lab / f"with-{recorder}.data"
    kvmscope("inject", "-i", lab / "host.data", "-o", both, "--guest-samples",
             f"--guest-data={lab / recorder},{pid}")
    return both, pid


def guest_samples(path):
    """Those in the guest's load, of all that `script` prints in time order."""
    shown = kvmscope("script", "-i", path, "-F", "machine_pid,vcpu,comm,time,event,ip,dso").stdout
    lines = re.findall(r"^(?:VM: *(\d+) VCPU:(\d+))? *(.*?) +([\d.]+): +(\S+): .*\((.*)\)$", shown,
                       re.M)
    times = [float(line[3]) for line in lines]
    assert len(lines) == shown.count("\n") and times == sorted(times)
    return [Sample(float(time), event, int(pid), int(vcpu), comm)
            for pid, vcpu, comm, time, event, dso in lines if dso == "/boot/guestload"]


# A guest takes the time of day from a clock that has whole seconds only.
@pytest.mark.parametrize("recorder, error_s", [("kvmscope", 0.3), ("perf", 3)])
def test_a_guests_recording_is_joined_with_the_hosts(side_by_side, recorder, error_s):
    both, pid = joined(side_by_side, recorder)
    samples = guest_samples(both)
    inside = [sample for sample in samples if sample.event.endswith("G") and sample.comm == "burn"]
    assert {(sample.vm_pid, sample.vcpu) for sample in inside} == {(pid, 1)}

    # The host sampled the same loop from outside, by its own clock.
    outside = [sample for sample in samples if sample.event == "cpu-clock"]
    assert inside[-1].time == pytest.approx(outside[-1].time, abs=error_s)

    by_perf = perf("script", "-i", both, "-F", "machine_pid,vcpu,comm,time,ip")
    times = re.findall(rf"VM: *{pid} VCPU:001 +burn +([\d.]+): +[0-9a-f]{{6}}$", by_perf, re.M)
    assert list(map(float, times)) == [sample.time for sample in inside]


def test_the_guests_names_come_along(side_by_side):
    both, _ = joined(side_by_side, "kvmscope")
    events = as_json("report", "-i", both, "--sort", "vm,vcpu,guest-comm,sym")["events"]
    assert {(event["name"], row["vm"], row["vcpu"], row["guest_comm"]) for event in events
            for row in event["rows"] if row["symbol"] == "burn_three_quarters"} == {
        (name, "inner", 1, "burn") for name in ("cpu-clock", "cpu-clock:G")}
