"""AUX traces from the stand-in PMU of lab/aux_pmu, with perf's recordings as the reference.

An x86 host has intel_pt, and an arm64 host arm_spe and cs_etm. All is recorded in one go.
"""
import contextlib
import os
import re
import shutil
import struct
import subprocess

import pytest

from kvmlab import aux_pmu, platforms
from kvmlab.perf import newest
from support.aux_traces import (AUX, AUXTRACE_INFO, ITRACE_START, TRUNCATED, info_of, known_bytes,
                                pieces, whole_trace)
from support.lab import ARCH, Lab
from support.parsed import Parsed
from support.recording import SWITCH_CPU_WIDE
from support.tool import as_json, kvmscope, perf

pytestmark = [pytest.mark.slow, pytest.mark.host(kernel=aux_pmu.KERNEL, guests=(), intel=False,
                                                 append="tsc=reliable")]

# For each PMU: its name in sysfs, the perf that is compared with, and the options that both get.
PMUS = {
    "x86_64": {
        "intel_pt": ("intel_pt", "perf", [
            "-e intel_pt//",
            "-e intel_pt/cyc,noretcomp,tsc=0,psb_period=5/u -C 1 -Se -m,16",
            "-e intel_pt//k --filter 'filter 0xffffffff81000000/0x80' -a --no-switch-events",
        ]),
    },
    "aarch64": {
        "arm_spe": ("arm_spe_0", "perf", [
            "-e arm_spe//", "-e arm_spe_0/pa_enable,ts_enable=0,min_latency=9/ -c 5000 -C 1"]),
        "cs_etm": ("cs_etm", "perf-new", [
            "-e cs_etm//", "-e cs_etm/@tmc_etr0,cycacc,retstack,contextid=0/u -C 0,2 -Se"]),
    },
}[ARCH]
RING, SNAPSHOT_RING = 32 << 10, 128 << 10

# `try NAME COMMAND` keeps what it said, and the stand-in's own account of each ring. In a traced
# command, `emit RING BYTES` spins until that ring has had so many more.
SET_UP = r"""
    shared=$PWD; cd $(mktemp -d); chmod 777 .
    # perf would look through all modules at each start, which takes half a minute over 9p.
    mv /lib/modules /lib/hidden
    trap 'mv /lib/hidden /lib/modules; cp -r . $shared' EXIT
    export P=/sys/module/stand_in/parameters
    printf '%s\n' 'ffffffff81000000 T _text' 'ffffffff82000000 T _etext' >kallsyms
    ours="kvmscope --host record --kallsyms kallsyms --no-guest-memory --synth no"
    theirs="record --no-buildid --no-bpf-event --synth no"
    try() {
        echo 0 >$P/rings
        timeout -k 5 40 "${@:2}" 2>$1.said || echo "status $?" >>$1.said
        cat $P/emitted $P/overflows >$1.account
        echo "$1 at $SECONDS s" >>progress
        if grep -qE "^status (124|137)" $1.said; then echo "$1 hangs" >&2; exit 1; fi
    }
    count() { IFS=, read -ra all <$P/$1; n=${all[$2]}; }
    emit() {
        count emitted $1; local goal=$((n + $2))
        while ((n < goal)); do count emitted $1; done
    }
    overflow() {
        kill -STOP $PPID
        n=0; while ((!n)); do count overflows $1; done
        kill -CONT $PPID
    }
    export -f count emit overflow
"""
BYTES = r"""
    echo 101 >$P/burst
    try {0}-wrap $ours -o {0}-wrap -e {0}// -m ,32K -a bash -c 'emit 0 99000; emit 2 9000'
    try {0}-lost $ours -o {0}-lost -e {0}// -m 8,32K -C 1 bash -c 'overflow 0; emit 0 50000'
    try {0}-snapshots $ours -o {0}-snapshots -e {0}// -m ,128K -Se -C 1 bash -c '
        for bytes in 1000 200000 1000; do emit 0 $bytes; kill -USR2 $PPID; sleep 0.2; done'
"""
INTEL_PT = r"""
    try pipe $ours -o - -e intel_pt//u -m ,32K taskset -c 1 bash -c '
        (emit 1 40000); overflow 1; (emit 1 40000)' >pipe
    try series $ours -o series --switch-output -z -D 100 -e cpu-clock,intel_pt// -C 1 bash -c '
        emit 0 9000; kill -USR2 $PPID; emit 0 50000'
    echo 0 >$P/burst
    try newest-ours $ours -o newest-ours -e intel_pt// true
    try newest-theirs perf-new $theirs -o newest-theirs -e intel_pt// true
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    nobody="setpriv --reuid 65534 --regid 65534 --clear-groups prlimit --memlock=65536"
    try nobody-ours $nobody $ours -o nobody-ours -e intel_pt//u true
    try nobody-theirs $nobody perf $theirs -o nobody-theirs -e intel_pt//u true
    try nobody-kcore $nobody $ours -o nobody-kcore --kcore true
    try kcore-theirs perf $theirs -o kcore-theirs --kcore -e dummy true
    try awaited $ours -o awaited -e intel_pt// -a --vm later true
    try window $ours -o window -e intel_pt// --overwrite true
"""
# With real packets, which perf can decode.
VM = r"""
    echo 0 >$P/burst
    tinyvm --name web --exit {1} --count 0 --thread-names & vm=$!
    until kvmscope list -p $vm &>/dev/null; do sleep 0.2; done
    echo earlier >vm
    try vm kvmscope record --no-guest-memory -o vm --kcore -e {0}// --vm web sleep 0.5
    echo $vm $(cat /sys/kernel/debug/kvm/$vm-*/vcpu0/tsc-offset) >vm.truth
    kill $vm
"""


def script_for(pmu):
    name, reference, lines = PMUS[pmu]
    module = aux_pmu.module(platforms.PLATFORMS[ARCH].debian_arch)
    script = f"{SET_UP}insmod {module} name={name} burst=0\n"
    for number, line in enumerate(lines):
        for side, command in (("ours", "$ours"), ("theirs", f"{reference} $theirs")):
            script += f"try {pmu}-{number}-{side} {command} -o {pmu}-{number}-{side} {line} true\n"
    script += BYTES.format(pmu)
    script += {"intel_pt": INTEL_PT + VM.format(pmu, "cpuid"),
               "arm_spe": VM.format(pmu, "hvc")}.get(pmu, "")
    return script + "until rmmod stand_in; do sleep 0.2; done"


@pytest.fixture(scope="module")
def runs(host):
    lab = Lab(host)
    newest(platforms.PLATFORMS[ARCH].debian_arch)
    with aux_pmu.intel_vendor(host.debugger) if ARCH == "x86_64" else contextlib.nullcontext():
        try:
            for pmu in PMUS:
                lab.run(script_for(pmu), timeout_s=200)
        finally:
            if keep := os.environ.get("KVMSCOPE_LAB_KEEP"):
                shutil.copytree(lab.folder, keep, dirs_exist_ok=True)
    return lab.folder


def said(runs, name, status=0):
    text = (runs / f"{name}.said").read_text()
    assert re.findall(r"(?m)^status (\d+)", text) == ([str(status)] if status else []), text
    return text


def account(runs, name):
    """The bytes that went into each ring, and how often each was full."""
    said(runs, name)
    return [[int(number) for number in line.split(",")]
            for line in (runs / f"{name}.account").read_text().split()]


def newest_perf(*args):
    return subprocess.run([newest(), "--buildid-dir", "/dev/null", *args], check=True, text=True,
                          errors="replace", capture_output=True, timeout=120).stdout


def check_bytes(runs, name, paths=None):
    files = [Parsed(path.read_bytes()) for path in paths or [runs / name]]
    found = [piece for parsed in files for piece in pieces(parsed)]
    emitted, overflows = account(runs, name)
    for ring, size in enumerate(emitted):
        assert whole_trace(found, ring, size) == known_bytes(ring, size)
    # The kernel's own records of the trace are all there, to the last one.
    told = [parsed.unpack("QQQ", record.body) for parsed in files for record in parsed.of_kind(AUX)]
    assert sum(size for _, size, _ in told) == sum(emitted)
    assert sum(flags & TRUNCATED for _, _, flags in told) == sum(overflows)
    assert all(len(parsed.of_kind(AUXTRACE_INFO)) == 1 for parsed in files)
    print(f"{name}: {emitted} bytes in {len(found)} pieces, {overflows} overflows")
    return found


def tracing_attr(path):
    """The fields of the first event that decide what the hardware does."""
    raw = path.read_bytes()
    start = struct.unpack_from("<Q", raw, 24)[0]
    kind, config, period, flags, *more = struct.unpack_from("<I4xQQ16xQ8xQQ", raw, start)
    exclude_user_kernel_and_freq = 0b10000110000
    return kind, config, more, period, flags & exclude_user_kernel_and_freq


PAIRS = [f"{pmu}-{number}" for pmu, (_, _, lines) in PMUS.items() for number in range(len(lines))]


@pytest.mark.parametrize("pair", PAIRS + ["nobody"] * ("intel_pt" in PMUS))
def test_info_and_event_are_perfs(runs, pair):
    ours, theirs = runs / f"{pair}-ours", runs / f"{pair}-theirs"
    said(runs, ours.name), said(runs, theirs.name)
    assert info_of(newest_perf("report", "-f", "-D", "-i", ours)) == info_of(
        newest_perf("report", "-f", "-D", "-i", theirs))
    our_info, their_info = (Parsed(path.read_bytes()).of_kind(AUXTRACE_INFO)[0].body
                            for path in (ours, theirs))
    assert our_info == their_info
    assert tracing_attr(ours) == tracing_attr(theirs)


@pytest.mark.parametrize("pmu", PMUS)
def test_bytes_are_those_emitted_across_the_wrap(runs, pmu):
    found = check_bytes(runs, f"{pmu}-wrap")
    assert {(piece.ring, piece.cpu) for piece in found} == {(0, 0), (1, 1), (2, 2)}
    assert any(piece.offset % RING + len(piece.data) > RING + 8 for piece in found)
    # The kernel tells of each CPU's start, and of each new one after a full ring.
    _, overflows = account(runs, f"{pmu}-wrap")
    starts = Parsed((runs / f"{pmu}-wrap").read_bytes()).of_kind(ITRACE_START)
    assert len(starts) == 3 + sum(overflows)


@pytest.mark.parametrize("pmu", PMUS)
def test_lost_data_is_reported_and_the_trace_goes_on(runs, pmu):
    name = f"{pmu}-lost"
    assert {piece.cpu for piece in check_bytes(runs, name)} == {1}
    (emitted,), (overflows,) = account(runs, name)
    warning = f"AUX data was lost {overflows} times"
    assert overflows and emitted > 50000 and warning in said(runs, name)
    assert warning in kvmscope("report", "-i", runs / name).stderr
    assert as_json("info", "-i", runs / name)["aux_losses"] == overflows


@pytest.mark.parametrize("pmu", PMUS)
def test_snapshots_hold_the_latest_bytes_once(runs, pmu):
    name = f"{pmu}-snapshots"
    (emitted,), _ = account(runs, name)
    trace, end = known_bytes(0, emitted), 0
    found = pieces(Parsed((runs / name).read_bytes()))
    for piece, following in zip(found, [*found[1:], None]):
        is_whole_ring = len(piece.data) == SNAPSHOT_RING
        start = trace.index(piece.data[:-7], end)
        assert (start == end or is_whole_ring) and (start - piece.offset) % SNAPSHOT_RING == 0
        assert pmu != "cs_etm" or start == piece.offset
        end = start + len(os.path.commonprefix([piece.data, trace[start:]]))
        # A byte of padding may equal the next one of the trace.
        end = min(end, start + following.offset - piece.offset) if following else end
    assert end == emitted and SNAPSHOT_RING in [len(piece.data) for piece in found]
    print(f"{name}: {[len(piece.data) for piece in found]} of {emitted} bytes")


def test_perf_decodes_a_vms_trace_by_the_copy_of_the_kernel(runs):
    said(runs, "vm")
    pid = (runs / "vm.truth").read_text().split()[0]
    assert (runs / "vm.old").read_text() == "earlier\n"
    decode = ["script", "-f", "-i", runs / "vm", "-F", "pid,comm,ip,sym,addr"]
    for text in perf(*decode, "-v"), newest_perf(*decode):
        lines = re.findall(r"(?m)^ *(CPU 0/KVM|tinyvm) +(\d+) (.*)", text)
        assert len(lines) > 50 and {line[1] for line in lines} == {pid}, text
        assert any(re.search(r"\bkvm_\w+", line[2]) for line in lines)
    assert "kcore_dir/kcore for kernel data" in perf(*decode, "-v")


def test_our_readers_open_the_folder_and_it_tells_of_no_other_task(runs):
    pid, *offset = map(int, (runs / "vm.truth").read_text().split())
    info = as_json("info", "-i", runs / "vm")
    assert info["complete"] and info["aux_bytes"] and info["vms"][0]["name"] == "web"
    assert [(clock["vm_pid"], clock["vcpu"], int(clock["tsc_offset"], 16))
            for clock in info["vcpu_clocks"]] == [(pid, 0, each % 2 ** 64) for each in offset]
    assert "perf script --itrace" in kvmscope("report", "-i", runs / "vm").stderr
    parsed = Parsed((runs / "vm/data").read_bytes())
    assert {number for record in parsed.of_kind(SWITCH_CPU_WIDE)
            for number in parsed.unpack("i4xi", record.body)} <= {pid, 0, -1}


def segments(path):
    raw = path.read_bytes()
    table, count = struct.unpack_from("<Q16xH", raw, 32)
    return {address: raw[offset:offset + size] for offset, address, size in (
        struct.unpack_from("<8xQQ8xQ", raw, table + 56 * at) for at in range(count))}


@pytest.mark.skipif("intel_pt" not in PMUS, reason="nothing here depends on the PMU")
class TestWithIntelPt:
    def test_the_newest_perf_differs_only_as_it_does_from_the_older(self, runs):
        """
        For a command, perf 7 takes only its tasks' switches. It also asks for leaf 0x15 of CPUID,
        which this CPU lacks, and gets leaf 0xd's size and mask of the XSAVE area for a ratio.
        """
        ours, theirs = runs / "newest-ours", runs / "newest-theirs"
        our_info, their_info = (info_of(newest_perf("report", "-f", "-D", "-i", path))
                                for path in (ours, theirs))
        assert [(our.split()[-1], their.split()) for our, their
                in zip(our_info.splitlines(), their_info.splitlines(), strict=True)
                if our != their] == [("3", ["Have", "sched_switch", "2"]),
                                     ("0", ["TSC:CTC", "numerator", "832"]),
                                     ("0", ["TSC:CTC", "denominator", "7"])]
        assert tracing_attr(ours) == tracing_attr(theirs)

    def test_a_command_and_its_children_into_a_pipe(self, runs):
        check_bytes(runs, "pipe")
        assert "AUX data was lost" in said(runs, "pipe")

    def test_a_series_of_files_beside_samples_loses_nothing(self, runs):
        paths = sorted(runs.glob("series.2*"))
        check_bytes(runs, "series", paths)
        assert len(paths) == 2 and "-z has no effect" in said(runs, "series")
        assert as_json("info", "-i", paths[1])["records"]["SAMPLE"]

    def test_the_kernels_code_is_as_in_perfs_copy(self, runs):
        """The two recorders switch different static keys, so a few bytes differ."""
        ours, theirs = (segments(runs / name / "kcore_dir/kcore")
                        for name in ("vm", "kcore-theirs"))
        kallsyms = (runs / "vm/kcore_dir/kallsyms").read_text()
        for name in ("_stext", "kvm_arch_vcpu_ioctl_run"):
            address = int(re.search(rf"(\w+) [tT] {name}\s", kallsyms)[1], 16)
            our_code, their_code = (
                next(code[address - start:][:1 << 16] for start, code in copy.items()
                     if 0 <= address - start < len(code)) for copy in (ours, theirs))
            assert any(our_code) and len(our_code) == 1 << 16
            assert sum(a != b for a, b in zip(our_code, their_code)) < 100

    def test_what_cannot_be_done_leaves_nothing_behind(self, runs):
        assert "--kcore needs root" in said(runs, "nobody-kcore", 1)
        assert "would trace all tasks" in said(runs, "awaited", 2)
        assert "keep its latest part with -S" in said(runs, "window", 2)
        assert not any((runs / name).exists() for name in ("nobody-kcore", "awaited", "window"))
        assert not list(runs.glob("kvmscope-*"))
