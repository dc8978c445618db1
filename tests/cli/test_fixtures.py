"""Recordings that a released kvmscope made in the lab. Every later one must read them the same."""
from support.guests import is_true_for_urandom, stacks_of
from support.tool import FIXTURES, as_json, exits, samples_by


def test_format_1_exits():
    path = FIXTURES / "format-1-exits.data"
    assert as_json("info", "-i", path)["format_version"] == 1
    assert exits(path)["cpuid"]["count"] == 200
    assert exits(path, "--event", "ioport")["0x80:POUT"]["count"] == 100


def test_format_1_profile_needs_no_other_file():
    path = FIXTURES / "format-1-profile.data"
    names = samples_by(("mode", "symbol"), "--host", "-i", path)
    # The counts are those of `perf kvm report`, run in the lab with the guests' own kallsyms.
    assert names["guest-kernel", "chacha_permute"] == 110
    assert names["guest-kernel", "write_port"] == 46
    assert names["host-kernel", "pv_native_safe_halt"] == 256


def test_format_1_vcpu_keeps_its_throttling():
    """A VM with a quota of 20% shares its CPU with sha1sum."""
    report = as_json("vcpu", "report", "-i", FIXTURES / "format-1-vcpu.data")
    [row] = report["vcpus"]
    assert (row["vm"], row["vcpu"], row["guest_ns"]) == ("capped", 0, 228105609)
    # Meanwhile the kernel counted 71.7% in the cgroup's cpu.stat, and 81.2% in schedstat.
    assert abs(row["throttled_ns"] / row["wall_ns"] - 0.717) < 0.01
    assert abs((row["throttled_ns"] + row["steal_ns"]) / row["wall_ns"] - 0.812) < 0.05
    assert report["steal"][0]["culprit"] == "sha1sum" and "CPU quota" in report["findings"][0]


def test_format_1_guest_has_tasks_and_stacks_from_ram():
    path = FIXTURES / "format-1-guest.data"
    names = samples_by(("guest_comm", "symbol"), "--no-children", "-i", path)
    # The counts are of the addresses that perf prints, by the guest's own kallsyms and program.
    assert names["urandom", "_copy_to_iter"] == 83
    assert names["urandom", "chacha_permute"] == 64
    assert names["burn", "burn_three_quarters"] == 129
    assert names["burn", "burn_one_quarter"] == 46
    assert sum(count for stack, count in stacks_of(path)
               if stack[-1] == "chacha_permute" and is_true_for_urandom(stack)) == 64


def test_format_1_full_compressed():
    path = FIXTURES / "format-1-full.data"
    assert as_json("info", "-i", path)["complete"]
    # The count is that of `perf report --stats`.
    assert as_json("info", "-i", path)["records"]["SAMPLE"] == 12407
    tasks = samples_by(("vm", "guest_comm"), "-i", path, "--sort", "vm,guest-comm")
    assert {("db", "urandom"), ("web", "burn"), ("web", "ports")} <= set(tasks)


def test_format_2_has_two_modules_and_two_libraries_at_one_address():
    """Each task is named after the module or library that it ran."""
    path = FIXTURES / "format-2-swaps.data"
    assert as_json("info", "-i", path)["format_version"] == 2
    names = samples_by(("guest_comm", "dso", "symbol"), "--no-children", "-i", path,
                       "--sort", "guest-comm,dso,sym")
    assert names["rmd160", "[rmd160]", "rmd160_transform"] == 106
    assert names["wp512", "[wp512]", "wp512_process_buffer"] == 94
    assert names["libone.so", "libone.so", "one_plugin"] == 56
    assert names["libtwo.so", "libtwo.so", "two_plugin"] == 85
    swapped = {"[rmd160]", "[wp512]", "libone.so", "libtwo.so"}
    assert all(dso.strip("[]") == task for task, dso, _ in names if dso in swapped)


def test_format_3_has_stock_programs_with_no_other_file():
    """
    It has every third sample of four stripped programs. The counts are those that binutils and Go's
    table give for its addresses.
    """
    path = FIXTURES / "format-3-programs.data"
    assert as_json("info", "-i", path)["format_version"] == 3
    names = samples_by(("guest_cgroup", "symbol"), "--no-children", "-i", path,
                       "--sort", "guest-cgroup,sym")
    assert names["/load/python", "_PyEval_EvalFrameDefault"] == 26
    assert names["/load/go", "runtime.mallocgc"] == 10
    assert names["/load/xz", "liblzma.so.5.4.1+0x159a0"] == 15
    assert sum(count for stack, count in stacks_of(path)
               if stack[2] == "_start" and "processCommand" in stack) == 27
    for comm, counts in {"redis-server": (51, 0), "python3": (69, 1), "gojq": (104, 5)}.items():
        event = as_json("report", "-i", path, "--guest-comm", comm)["events"][0]
        assert (event["samples"], event["cut_stacks"]) == counts
