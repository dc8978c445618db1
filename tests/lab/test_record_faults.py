"""The recorder is killed, runs out of room, loses a CPU, lacks rights, or finds its path taken."""
import json
import re
from collections import Counter

import pytest

from support.recorder import HELPERS
from support.tool import as_json, exits, perf, samples_by


def cpuids(path, **options):
    return exits(path, **options)["cpuid"]["count"]


@pytest.mark.parametrize("signal", ["INT", "TERM"])
def test_a_signal_leaves_a_complete_file(lab, signal):
    lab.run(HELPERS + f"""
        start log stat record -a -o x.data
        tinyvm --count 700
        kill -{signal} $recorder
        wait $recorder""")
    assert as_json("info", "-i", lab / "x.data")["complete"]
    assert cpuids(lab / "x.data") == 700


def test_a_killed_recorder_leaves_its_data_and_nothing_else(lab):
    lab.run(HELPERS + """
        unshare -m bash -e -c '
            umount -l /sys/kernel/tracing /sys/kernel/debug
            state >before
            start log record --full -z -F 500 -o x.data
            tinyvm --count 3000
            # Rounds are written in order, so a later VM shows that the first is all there.
            tinyvm --count 1 --exit out
            soon sh -c "kvmscope -q stat report -i x.data | grep -qw io"
            kill -KILL $recorder
            wait $recorder || true
            state_returns'""")
    assert not as_json("info", "-i", lab / "x.data", status=3)["complete"]
    assert cpuids(lab / "x.data", status=3) == 3000
    assert samples_by("mode", "--host", "-i", lab / "x.data", "--sort", "mode", status=3)


def test_a_full_disk_leaves_a_readable_file_and_nothing_else(lab):
    stderr = lab.run(HELPERS + """
        mkdir small
        unshare -m bash -e -c '
            mount -t tmpfs -o size=2m none small
            state >before
            kvmscope record --full -F 500 -o small/x.data tinyvm --count 0 || test $? = 1
            cp small/x.data .
            state_returns'""").stderr
    assert "No space left" in stderr
    assert cpuids(lab / "x.data", status=3) > 1000
    assert samples_by("mode", "--host", "-i", lab / "x.data", "--sort", "mode", status=3)


@pytest.mark.parametrize("away, options, rings", [
    ("at the start", "", "events come from BPF"),
    pytest.param("for a moment", "", "events come from BPF", marks=pytest.mark.slow),
    pytest.param("at the start", "--no-bpf", "more memory cannot be locked",
                 marks=pytest.mark.slow),
    ("for a moment", "--no-bpf", "more memory cannot be locked")])
def test_a_cpu_that_comes_online_is_recorded(lab, away, options, rings):
    """With CPU 1 away, the numbers of the others have a gap. Little memory may be locked."""
    log = lab.run(HELPERS + f"""
        online=/sys/devices/system/cpu/cpu1/online
        trap 'echo 1 >$online; kill $(jobs -p) 2>/dev/null || true' EXIT
        echo {int(away == "for a moment")} >$online
        ulimit -l 0
        setpriv --bounding-set -ipc_lock kvmscope stat record -v -a {options} -o x.data 2>log &
        recorder=$!
        soon grep -qs Ctrl-C log
        echo 0 >$online
        CPUS=2 tinyvm --count 200
        echo 1 >$online
        soon grep -q 'CPU 1 came online' log
        CPUS=1 tinyvm --count 30
        kill $recorder; wait $recorder
        cat log""").stdout
    assert rings in log and "left out" not in log
    assert exits(lab / "x.data")["cpuid"]["count"] == 230
    assert Counter(re.findall(r"\[0*(\d+)\].*reason cpuid", perf(
        "script", "-i", lab / "x.data", "-F", "cpu,event,trace"))) == {"2": 200, "1": 30}


def test_two_recorders_at_once(lab):
    """Both count every exit, and a third may not take the file of either."""
    refusal = lab.run(HELPERS + """
        mkdir /tmp/two.$$; cd /tmp/two.$$
        echo precious >a.data
        start a.log stat record -a -o a.data; first=$recorder
        start b.log record --full -F 99 -o b.data
        kvmscope stat record -a -o a.data true 2>&1 || test $? = 1
        tinyvm --count 800 --vcpus 2
        kill $first $recorder; wait $first; wait $recorder
        mv ./* "$OLDPWD"; rmdir "$PWD" """).stdout
    assert "a.data is being written" in refusal
    assert cpuids(lab / "a.data") == cpuids(lab / "b.data") == 1600
    assert (lab / "a.data.old").read_text() == "precious\n"


def test_a_closed_pipe_ends_the_recorder_and_its_command(lab):
    stderr = lab.run(HELPERS + """
        kvmscope stat record -o - sh -c 'echo $$ >pid; exec tinyvm --count 0' |
            head -c 300000 >x.data || test "${PIPESTATUS[*]}" = '1 0'
        soon test ! -e /proc/$(cat pid)""").stderr
    assert "its reader has gone" in stderr
    assert cpuids(lab / "x.data", status=3) > 100


def test_what_stands_at_the_outputs_path(lab):
    said = lab.run("""
        mkdir /tmp/paths.$$; cd /tmp/paths.$$
        umask 0
        echo precious >target
        ln -s target link
        ln -s /dev/null planted; chown -h 65534 planted
        mkfifo unread foreign read; chown 65534 foreign
        printf '%s\\n' 'ffffffff81000000 T _text' 'ffffffff82000000 T _etext' >kallsyms
        try() {
            kvmscope stat record --kallsyms kallsyms -o "$1" tinyvm --count 50 2>"${1##*/}.log" ||
                test $? = 1
        }
        cat read >piped.data &
        for path in unread read link planted foreign /usr/read-only /dev/null new.data; do
            try $path & tries+=($!)
        done
        for job in "${tries[@]}"; do wait $job; done; wait
        cat target; stat -c %a new.data; stat -c %F link read /dev/null*
        mv ./*.log ./*.data "$OLDPWD"; rm -r "$PWD" """).stdout
    assert said.splitlines() == ["precious", "600", "symbolic link", "fifo",
                                 "character special file"]
    for name, message in [("link", "is a symbolic link"), ("planted", "another user"),
                          ("foreign", "another user"), ("unread", "nobody reads"),
                          ("read-only", "Read-only file system"), ("null", "wrote ")]:
        assert message in (lab / f"{name}.log").read_text()
    assert cpuids(lab / "piped.data") == cpuids(lab / "new.data") == 50


def test_a_link_or_a_fifo_in_a_guestmount_is_not_read(lab):
    stderr = lab.run("""
        mount=/tmp/mount.$$
        mkdir -p $mount/{101,102,103}/proc
        mkfifo $mount/101/proc/kallsyms $mount/103/proc/modules
        ln -s /proc/kallsyms $mount/102/proc/kallsyms
        printf '%s\\n' 'ffffffff81000000 T _text' 'ffffffff82000000 T _etext' \
            >$mount/103/proc/kallsyms
        kvmscope --host --guestmount $mount record -a -o x.data true
        kvmscope script --show-mmap-events -i x.data >maps
        rm -r $mount""").stderr
    assert "101/proc/kallsyms is not a regular file" in stderr
    assert "102/proc/kallsyms" in stderr and "cannot lead out" in stderr
    maps = (lab / "maps").read_text()
    assert "kallsyms.103]" in maps and "kallsyms.102]" not in maps


# A VM of root's runs. `user` runs kvmscope as nobody, and `refused LOG` expects that to fail.
AS_A_USER = """
    tinyvm --name roots --count 0 & vm=$!
    until grep -qsv '^0$' /sys/kernel/debug/kvm/$vm-*/vcpu0/pid; do kill -0 $vm; sleep 0.2; done
    level=$(sysctl -n kernel.perf_event_paranoid)
    trap 'kill $vm; wait; sysctl -qw kernel.perf_event_paranoid=$level
          mount -o remount,gid=0,mode=700 /sys/kernel/tracing' EXIT
    sysctl -qw kernel.perf_event_paranoid=2
    chmod 777 .
    user() { setpriv --reuid 65534 --regid 65534 --clear-groups $caps kvmscope "$@"; }
    refused() { ! user "${@:2}" 2>"$1"; }
"""


def test_a_user_with_only_cap_perfmon(lab):
    lab.run(AS_A_USER + """
        caps='--inh-caps +perfmon --ambient-caps +perfmon'
        user record -a -F 500 -o - sleep 1 >samples.data
        refused tracefs.log stat record -a -o - true
        mount -o remount,gid=65534,mode=750 /sys/kernel/tracing
        user stat record -p $vm -o - sleep 1 >exits.data
        user doctor --json >doctor.json
        sysctl -qw kernel.perf_event_paranoid=3
        refused debian.log record -a -o - true""")
    assert set(samples_by("vm", "-i", lab / "samples.data", "--sort", "vm")) == {"roots"}
    assert "remount,gid=GROUP" in (lab / "tracefs.log").read_text()
    assert exits(lab / "exits.data", "--vm", "roots", "--vcpu", "0")["cpuid"]["count"] > 0
    assert json.loads((lab / "doctor.json").read_text())["usable"]
    assert "set it to 2" in (lab / "debian.log").read_text()


def test_a_user_with_no_rights(lab):
    lab.run(AS_A_USER + """
        refused all.log record -a -o - true
        refused pid.log record -p $vm -o - true
        refused exits.log stat record -a -o - true
        refused name.log stat --vm roots true
        user --host record -g -F 500 -o - timeout 1 /build/lab/guestload burn \
            >own.data 2>own.log""")
    for name in ("all", "pid", "exits", "name"):
        said = (lab / f"{name}.log").read_text()
        assert "run as root" in said and said.count("\n") == 1
    assert "only the host's user space" in (lab / "own.log").read_text()
    assert set(samples_by("mode", "--host", "-i", lab / "own.data", "--sort", "mode",
                          "--no-children")) == {"host-user"}
