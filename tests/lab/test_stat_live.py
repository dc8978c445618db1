"""`stat live` on a real host, with BPF and without."""
import pytest

from support.live import SOURCES, WATCHING, counts_by, intervals, totals

each_source = pytest.mark.parametrize("source", SOURCES)


@each_source
def test_a_commands_exits_are_counted_exactly(lab, source):
    lab.run(f"""
        kvmscope stat live {SOURCES[source]} -m 8M --json -d 0.1 --by vcpu --histogram -- sh -c '
            tinyvm --name long --count 10000 --vcpus 2
            tinyvm --count 20' >all.json""")
    result = totals(lab, "all", source)
    assert sorted(counts_by(result, "vm_pid", "vcpu", name="cpuid").values()) == [20, 10000, 10000]
    assert counts_by(result, "vcpu", name="cpuid", vm="long") == {0: 10000, 1: 10000}
    assert result["lost_events"] == 0 and result["warnings"] == []
    for row in result["rows"]:
        assert row["min_ns"] <= row["p50_ns"] <= row["p99_ns"] <= row["max_ns"]
        assert row["min_ns"] <= row["mean_ns"] == row["time_ns"] // row["count"] <= row["max_ns"]
        assert sum(bucket["count"] for bucket in row["histogram"]) == row["count"]


@each_source
def test_each_kind(lab, source):
    lab.run(f"""{WATCHING}
        for kind in mmio ioport msr cpuid; do
            watch $kind --event $kind --vcpu 1 {SOURCES[source]}
        done
        watch fault --event fault --range 64K --vcpu 0 {SOURCES[source]}
        watch causes --by cause {SOURCES[source]}
        ready
        for kind in out in mmio-write mmio-read msr cpuid; do
            tinyvm --exit $kind --count 150 --vcpus 2
        done
        tinyvm --exit fault --count 16
        finish""")
    expected = {"ioport": ["0x80:POUT", "0x71:PIN"], "msr": ["0x1b:R"], "cpuid": ["0x0"],
                "mmio": ["0x100000:W", "0x100000:R"]}
    for kind, names in expected.items():
        assert counts_by(totals(lab, kind, source), "name") == dict.fromkeys(names, 150)
    assert counts_by(totals(lab, "fault", source), "name")["0x10000-0x1ffff"] >= 16
    causes = {row["cause"].split()[0]: (row["count"], row["vmm_count"])
              for row in totals(lab, "causes", source)["rows"] if row["cause"]}
    assert causes == {name: (300, 300 if kind in ("ioport", "mmio") else 0)
                      for kind, names in expected.items() for name in names}


def test_durations_are_those_of_the_events(lab):
    """The VMM is stopped for a known time, in the middle of an exit."""
    lab.run(f"""{WATCHING}
        watch bpf --duration 900ms --vm slow -a
        watch perf_event --duration 900ms --vm slow -a --no-bpf
        ready
        tinyvm --exit msr --count 300
        tinyvm --name slow --exit out --count 0 & vm=$!
        printed bpf '"io"'
        kill -STOP $vm
        for source in bpf perf_event; do printed $source '"open": *\\[ *{{'; done
        kill -CONT $vm
        for source in bpf perf_event; do
            await 'tail -n 1 $source.json | grep "open.: *\\[ *]" >/dev/null'
        done
        kill $vm
        wait $vm || true
        finish""")
    longest = []
    for source in SOURCES:
        result = totals(lab, source, source)
        assert "msr" not in counts_by(result, "name") and result["open"] == []
        still_open = [exit for part in intervals(lab, source) for exit in part["open"]][-1]
        slow, = [exit for exit in result["slowest"] if exit["start_ns"] == still_open["start_ns"]]
        assert 10**9 <= still_open["time_ns"] < slow["time_ns"]
        assert still_open == {**slow, "time_ns": still_open["time_ns"]}
        assert (slow["vm"], slow["vcpu"], slow["to_vmm"]) == ("slow", 0, True)
        assert result["slowest"][0]["time_ns"] == max(row["max_ns"] for row in result["rows"])
        longest.append(slow["time_ns"])
    assert longest[0] == pytest.approx(longest[1], rel=0.1)


def test_delivered_and_lost_events_are_all_that_were_made(lab):
    """The reader is stopped, so that one page is too small on a machine of any speed."""
    lab.run(f"""{WATCHING}
        watch small --no-bpf -m 1 --event msr
        watch bpf
        ready
        kill -STOP ${{watchers[small]}}
        tinyvm --exit msr --count 2000
        kill -CONT ${{watchers[small]}}
        tinyvm --exit msr --count 8000
        finish""")
    result, exits = totals(lab, "small", "perf_event"), totals(lab, "bpf", "bpf")
    # Each VM enters once more than it has finished exits, and goes to its VMM once.
    made = (exits["count"] + 2) + 10000 + 2
    assert result["delivered_events"] + result["lost_events"] == made
    assert result["lost_events"] > 3000 and result["map_full_events"] == 0
    assert "raise -m" in result["warnings"][0]


def test_a_full_map_is_counted_shown_and_used_again(lab):
    lab.run(f"""{WATCHING}
        watch small --event msr --max-rows 2 --by vm
        ready
        kill -STOP ${{watchers[small]}}
        tinyvm --exit msr --count 100 --vcpus 5
        kill -CONT ${{watchers[small]}}
        printed small max-rows
        tinyvm --exit msr --count 70 --vcpus 2
        finish""")
    result = totals(lab, "small", "bpf")
    skipped = result["lost_events"] - result["map_full_events"]
    assert sorted(counts_by(result, "vm_pid").values()) == pytest.approx([140, 200], abs=skipped)
    assert result["count"] + result["lost_events"] == 640
    assert any("--max-rows" in warning for warning in result["warnings"])


def test_vcpus_that_preempt_each_other(lab):
    """Linux 7 then skips programs, but not those of entry and exit, which nothing preempts."""
    lab.run(f"""{WATCHING}
        watch vmexit
        watch msr --event msr
        ready
        CPUS=1 tinyvm --exit msr --count 3000 --vcpus 8
        finish""")
    exits, accesses = totals(lab, "vmexit", "bpf"), totals(lab, "msr", "bpf")
    print("skipped:", accesses["lost_events"])
    assert counts_by(exits, "name")["msr"] == 24000 and exits["lost_events"] == 0
    assert accesses["count"] + accesses["lost_events"] == 24000


def test_a_hundred_vms_at_once(lab):
    lab.run(f"""{WATCHING}
        for n in $(seq 100); do
            tinyvm --name vm$n --count $((100 + n)) --gate /tmp/gate.$$ & vms+=($!)
        done
        await '[[ $(ls -d /sys/kernel/debug/kvm/*/vcpu0 | wc -l) == 100 ]]'
        watch bpf --by vm
        watch perf_event --by vm --no-bpf -m 8M  # holds every event, however slow its reader is
        ready
        touch /tmp/gate.$$
        wait ${{vms[@]}}
        finish""")
    for source in SOURCES:
        result = totals(lab, source, source)
        assert counts_by(result, "vm", name="cpuid") == {f"vm{n}": 100 + n for n in range(1, 101)}
        assert result["lost_events"] == 0


def test_vms_of_one_pid_stay_apart(lab):
    """Each lingers until both watchers have shown its name."""
    lab.run(f"""{WATCHING}
        watch bpf --by vm
        watch perf_event --by vm --no-bpf
        ready
        for count in 100 200; do
            await 'echo 29999 >/proc/sys/kernel/ns_last_pid
                   ((BASHPID == 30000)) && exec tinyvm --name vm$count --count $count --linger 900 &
                   (($! == 30000))'
            await 'grep -q nanosleep /proc/30000/wchan'
            for source in bpf perf_event; do printed $source vm$count; done
            kill 30000
            wait 30000 || true
        done
        finish""")
    for source in SOURCES:
        assert counts_by(totals(lab, source, source), "vm", "vm_pid", name="cpuid") == {
            ("vm100", 30000): 100, ("vm200", 30000): 200}


def test_threads_whose_tids_share_a_slot(lab):
    """The BPF program's table of threads has 8,192 slots here, and goes by the tid's low bits."""
    lab.run(f"""{WATCHING}
        watch bpf --by vcpu
        ready
        echo 5000 >/proc/sys/kernel/ns_last_pid
        tinyvm --name first --exit out --count 0 --vcpus 16 & first=$!
        printed bpf '"vcpu": *15'
        kill -STOP $first
        echo $(($(ls /proc/$first/task | sort -n | tail -n 8 | sed -n 1p) + 8192 - 4)) \\
            >/proc/sys/kernel/ns_last_pid
        tinyvm --count 200 --vcpus 8
        kill -KILL $first
        finish""")
    result = totals(lab, "bpf", "bpf")
    assert counts_by(result, "vcpu", name="cpuid") == dict.fromkeys(range(8), 200)
    assert result["lost_events"] == 0


def test_a_chosen_vm_until_it_ends(lab):
    lab.run(f"""{WATCHING}
        tinyvm --exit out --count 0 &
        tinyvm --name chosen --count 500 --vcpus 2 --gate /tmp/gate.$$ & vm=$!
        await '[[ -d $(echo /sys/kernel/debug/kvm/$vm-*/vcpu1) ]]'
        watch bpf -p $vm
        watch perf_event --vm chosen --no-bpf
        ready
        touch /tmp/gate.$$
        for pid in ${{watchers[@]}}; do wait $pid; done""")
    for source in SOURCES:
        rows = counts_by(totals(lab, source, source), "name")
        assert rows["cpuid"] == 1000 and "io" not in rows


def test_it_falls_back_and_says_why(lab):
    lab.run("""
        paranoid=/proc/sys/kernel/perf_event_paranoid
        trap "echo $(<$paranoid) >$paranoid" EXIT
        echo 2 >$paranoid  # above that, Debian's kernels ignore CAP_PERFMON
        live='kvmscope stat live --json -- tinyvm --count 300'
        unshare -m sh -c "mount -t tmpfs none /sys/kernel/btf; $live" >no_btf.json
        unshare -pf --mount-proc $live >pid_namespace.json
        setpriv --bounding-set=-sys_admin,-bpf $live >no_bpf.json
        setpriv --bounding-set=-sys_admin $live >no_modules.json""")
    for name, why in [("no_btf", "no BTF"), ("pid_namespace", "namespace"), ("no_bpf", "CAP_BPF")]:
        result = totals(lab, name, "perf_event")
        assert counts_by(result, "name")["cpuid"] == 300
        assert any(why in warning and "perf_event" in warning for warning in result["warnings"])
    assert counts_by(totals(lab, "no_modules", "bpf"), "name")["cpuid"] == 300


def test_nothing_is_left_behind(lab):
    lab.run(f"""{WATCHING}
        loaded() {{  # but for what bpftool itself loads
            (bpftool prog; bpftool map) | grep -o ' name [^ ]*' | grep -v 'iter\\|libbpf' || true
        }}
        state() {{
            loaded; cat /proc/mounts
            cat /sys/kernel/tracing/{{set_event,tracing_on,current_tracer,dynamic_events}}
            ls -A . /sys/kernel/tracing/instances /tmp | grep -v 'json$\\|log$'
        }}
        await '[[ -z $(loaded) ]]'
        before=$(state)
        watch killed --by guest-sym,cause --duration 1
        watch ended
        watch events --no-bpf
        ready
        [[ $(state) != "$before" ]]
        kill -KILL ${{watchers[killed]}} ${{watchers[events]}}
        unset 'watchers[killed]' 'watchers[events]'
        finish
        await 'diff <(echo "$before") <(state) >differences.log'""")


def test_an_empty_result_says_why(lab):
    job = lab.run("""
        kvmscope stat live -- true
        kvmscope stat live --vm web -- true
        kvmscope stat live --event msr -- tinyvm --linger 2
        ! kvmscope stat live --vm web""")
    for text in ("no VM ran", "no VM named 'web' ran", "the guests made no msr events"):
        assert text in job.stdout
    assert "there is no VM named 'web'" in job.stderr
