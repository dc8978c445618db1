"""Each option of a command that watches the host has an effect, or is listed as a no-op.

This may run only in the lab, since a wrong guess at an option records the whole machine.
"""
import re

import pytest

from support.options import options_of
from support.tool import kvmscope, perf

# The VM `parked` ($P) is there throughout, and never runs. A command that takes a program gets one
# that runs `a` with two vCPUs, and then `b`.
SET_UP = r"""
    shared=$PWD; cd $(mktemp -d); top=$PWD
    tinyvm --name parked --gate /never & P=$!
    trap 'kill $P; cp -r . $shared; rm -r $top' EXIT
    until kvmscope list -p $P &>/dev/null; do sleep 0.2; done
    echo 'tinyvm --name a --count 20 --vcpus 2 --thread-names --linger 1
          tinyvm --name b --exit out --count 50' >vms
    printf '%s\n' 'ffffffff81000000 T _text' 'ffffffff82000000 T _etext' >kallsyms
    try() { mkdir $1; cd $1; "${@:2}" >said 2>&1 || echo "status $?" >>said; }
"""
PLAIN = "--kallsyms ../kallsyms --no-guest-memory"
LINES = {
    "record": f"record {PLAIN} --host {{}} true",
    "stat record": f"stat record {PLAIN} {{}} true",
    "kmem record": f"kmem {{}} record {PLAIN} -p $P true",
    "vcpu record": f"vcpu record {PLAIN} -p $P {{}} true",
    "stat": "stat {} true",
    "top": f"top {PLAIN} --host -d 9 {{}} dd if=/dev/zero of=/dev/null count=20000 status=none",
    "stat live": "stat live --no-bpf -d 99 {} sh ../vms",
    "vcpu live": "vcpu live --no-bpf -d 99 {} sh ../vms",
    "io live": "io live --no-bpf -d 99 {} sh ../vms",
    "list": "list {}",
    "doctor": "doctor {}",
}
ROW = r"\n +[\d.]+%"


def lacks(pattern):
    return rf"\A(?![\s\S]*{pattern})"


# For each option: its words, and a pattern that only a run with them shows. All cases of a list
# share one run. Commands that have an option from the same table are swept through one of them.
RUNS = [
    ("record", [("--event cpu-clock:k", "exclude_user: 1"), ("--freq 77", "freq }: 77,"),
                ("-g", "CALLCHAIN"), ("--data", "mmap_data: 1"), ("--output x", "to x"),
                ("--switch-events", "context_switch: 1"), ("--namespaces", "namespaces: 1"),
                ("--all-cgroups", "cgroup: 1"), ("--buildid-all", "build_id: 1"),
                ("--clockid Mono", "use_clockid: 1"), ("--compression-level", "(?i)zstd"),
                ("--verbose", "each CPU's ring has")]),
    ("record", [("--count 12345678", "freq }: 12345678,"), ("--call-graph FP", "CALLCHAIN"),
                ("--no-inherit", "cpu-clock: (?!.*inherit: 1).*type"),
                ("--no-bpf-event", r"dummy\S*: (?!.*ksymbol).*type"), ("--quiet", lacks("wrote")),
                ("--no-guest", "perf.data.host")]),
    ("record", [("--cpu '0, 99'", "CPU 99 of -C is not online"),
                # With the host's tasks described, there are dozens of these.
                ("--synth No", r"CPU 99[\s\S]*COMM: +1?\d\n"), ("--max-size 1", "at --max-size")]),
    ("record", [("--all-cpus --pid $P", "override -a"), ("--full", "sched:sched_switch")]),
    ("record", [("--timestamp-filename", r"perf.data.kvm.20\d+")]),
    ("record", [("--tid 999999", "no thread 999999")]),
    ("record", [("--mmap-pages 4G", "status 1")]),
    ("record", [("--vm 'parked, typo,'", "no VM named 'typo' ran")]),
    ("stat record", [("--host", "perf.data.kvm")]),
    ("kmem record", [("--slab --page", "kmalloc[\\s\\S]*mm_page_alloc")]),
    ("stat", [("--event faults", r"(?m)^.*\bfaults\b(?<!-faults)"), ("--json", '"schema"'),
              ("--save x", "(?m)^x$")]),
    ("stat", [("--csv", "raw_count"), ("--cpu 0,99", "CPU 99 of -C")]),
    ("top", [("--sort CPU,Sym", "CPU +Symbol"), ("--show-nr-samples", "Samples +Period"),
             ("--show-total-period", "Period"), ("--show-cpu-utilization", " sys"),
             ("--comms 'dd, typo'", "--comms 'typo' matches nothing that ran")]),
    ("top", [("--fields period,comm", r"# +Period +Command")]),
    ("top", [("--entries 1", lacks(rf"{ROW}[\s\S]*{ROW}"))]),
    ("top", [("--percent-limit 101", lacks(ROW))]),
    ("top", [("--hide_kernel_symbols", lacks(r"\[k\]"))]),
    ("top", [("--dsos x.so", "--dsos 'x.so' matches nothing"),
             ("--symbols f", "--symbols 'f' match"), ("--vcpu 9", "--vcpu 9 matches nothing"),
             ("--guest-pid 9", "--guest-pid 9 match"),
             ("--guest-comm x", "--guest-comm 'x' match")]),
    ("stat live", [("--by VM,vcpu", "vCPU"), ("--histogram", "From +Below"),
                   ("--all-cpus --vm 'a, typo'", "--vm 'typo' matches nothing that ran"),
                   ("--vcpu 1,9", "--vcpu 9 matches nothing")]),
    ("stat live", [("--event IOPORT", ":POUT"), ("--duration 1ns", "Took")]),
    ("stat live", [("--pid $P,1", "--pid 1 matches nothing that ran")]),
    ("stat live", [("--key ev_name", r"\ncpuid [\s\S]*\nio ")]),
    ("vcpu live", [("--vm 'a, typo'", "--vm 'typo' matches nothing that ran"),
                   ("--vcpu 1,9", "--vcpu 9 matches nothing")]),
    ("list", [("--vm 'parked, typo'", "no VM named 'typo'")]),
    ("list", [("--pid $P,1", "process 1 runs no VM")]),
]

# These need a terminal, a Linux guest, a server or a longer run. Other lab tests have them, or
# they are handed to the code that tests/cli/test_options.py sweeps on recordings.
ELSEWHERE = {
    "--guest", "--guestmount", "--guestkallsyms", "--guestmodules", "--guestvmlinux", "--kallsyms",
    "--guest-symfs", "--guest-code", "--no-guest-memory", "--vmlinux", "--ignore-vmlinux",
    "--symfs", "--buildid-dir", "--no-demangle", "--stdio", "--delay", "--iterations", "--no-bpf",
    "--range", "--no-children", "--max-stack", "--percentage", "--hide_user_symbols", "--ram",
    "--listen", "--max-rows", "--no-vcpu-time", "--no-profiles", "--guest-memory",
    "--no-kprobes", "--dump-dir",
    "--guest-btf", "--off-cpu", "--snapshot", "--kcore",
    "--keep", "--trigger", "--keep-size", "--dump-interval", "--overwrite", "--switch-output",
    "--switch-max-files",
    # test_perf_lines.py has these, or tests/cli.
    "--cgroup", "--filter", "--exclude-perf", "--uid", "--per-thread", "--all-user", "--all-kernel",
    "--realtime", "--dry-run", "--strict-freq", "--kernel-callchains", "--user-callchains",
    "--for-each-cgroup", "--detailed", "--null", "--no-scale", "--interval-print", "--summary",
    "--interval-count", "--interval-clear", "--timeout", "--repeat", "--pre", "--post", "--sync",
    "--field-separator", "--no-csv-summary", "--json-output", "--append", "--log-fd", "--per-vm",
    "--no-aggr", "--per-core", "--per-cluster", "--per-die", "--per-socket", "--per-node",
}


def test_every_option_has_a_case():
    swept = {word for _, cases in RUNS for words, _ in cases for word in words.split()}
    for command in [*LINES, "serve", "kallsyms"]:
        assert {name for name, option in options_of(command).items()
                if not option.is_no_op} <= swept | ELSEWHERE, command


def shown(folder):
    """What a run printed, the files that it made, and what its recording says of itself."""
    text = (folder / "said").read_text() + "".join(f"\n{path.name}" for path in folder.iterdir())
    for path in folder.iterdir():
        if path.name != "said":
            text += "\n" + perf("evlist", "-v", "-f", "-i", path) + re.sub(
                r"(?m)^.*(Command|cmdline).*$", "", kvmscope("info", "--header", path).stdout)
    return text


@pytest.mark.slow
def test_every_option_has_its_effect(lab):
    """The runs to compare with are given all no-ops, which must not stand in their way."""
    plain = [(command, " ".join(f"{name} 1" if option.value else name
                                for name, option in options_of(command).items() if option.is_no_op))
             for command in LINES]
    lines = plain + [(command, " ".join(words for words, _ in cases)) for command, cases in RUNS]
    lab.run(SET_UP + "".join(f"(try {number} kvmscope {LINES[command].format(words)})\n"
                             for number, (command, words) in enumerate(lines)))

    without = {command: shown(lab / str(number)) for number, command in enumerate(LINES)}
    assert not [text for text in without.values() if re.search(r"(?m)^status \d", text)]
    idle = {}
    for number, (command, cases) in enumerate(RUNS, len(LINES)):
        text = shown(lab / str(number))
        idle.update({(command, words): text for words, pattern in cases
                     if not re.search(pattern, text) or re.search(pattern, without[command])})
    assert not idle, "\n".join(f"=== {case}\n{text}" for case, text in idle.items())


def test_vcpu_live_awaits_a_vm_with_all_cpus(lab):
    line = "kvmscope vcpu live --no-bpf --vm later -d 0.01 --iterations 1"
    assert "no VM named 'later'" in lab.run(line, status=1).stderr
    assert "--vm 'later' matches nothing that ran" in lab.run(f"{line} -a").stderr
