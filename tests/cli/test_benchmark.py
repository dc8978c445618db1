"""The growth benchmark's recordings hold what it says, so that its figures are of real work."""
import pytest

from kvmbench import full_host, growth
from support.options import commands, options_of
from support.tool import as_json, kvmscope

COUNT = 200


def generate(folder, dimension):
    full_host.generate(folder / "test.data", dimension, COUNT, folder)
    return folder / "test.data"


def rows_of_samples(path, *options):
    events = as_json("report", "-i", path, "--no-children", "-g", "none", *options)["events"]
    return next(event["rows"] for event in events if event["name"] == "cpu-clock")


def test_every_command_of_the_benchmark_runs(tmp_path):
    path = generate(tmp_path, "events")
    for command in growth.COMMANDS:
        command = command.replace(str(growth.SCRATCH), str(tmp_path / "output.data"))
        kvmscope(*growth.arguments(command, path), text=False)


def test_the_benchmark_has_every_command_that_reads_a_recording():
    readers = [name for name in commands() if "diff" in name or "--input" in options_of(name)]
    assert "report" in readers
    assert [name for name in readers
            if not any(line.startswith(name) for line in growth.COMMANDS)] == []


def test_each_bound_on_memory_is_for_a_line_of_the_benchmark():
    for dimension, command in growth.MAX_MIB:
        assert dimension in growth.SIZES and command in growth.COMMANDS


def test_each_vm_has_a_row_in_each_analysis(tmp_path):
    path = generate(tmp_path, "vms")
    for command, table in [("vcpu report", "vcpus"), ("io report", "devices"),
                           ("memory report", "faults"), ("why", "vms")]:
        rows = as_json(*command.split(), "-i", path)[table]
        assert len({row["vm"] for row in rows}) == COUNT, command


@pytest.mark.parametrize("dimension", ["mappings", "scattered-mappings"])
def test_each_sample_finds_its_mapping(tmp_path, dimension):
    rows = rows_of_samples(generate(tmp_path, dimension), "--host", "--guest", "--sort", "dso")
    assert {row["dso"]: row["samples"] for row in rows if row["dso"].startswith("lib")} == {
        f"lib{number}.so": 2 if number in (0, 100) else 4 for number in range(101)}


def test_each_compiled_function_is_named(tmp_path):
    rows = rows_of_samples(generate(tmp_path, "compiled-functions"), "--host", "--no-guest")
    assert {row["symbol"] for row in rows} == {f"function_{number}" for number in range(COUNT)}


def test_each_stack_is_distinct(tmp_path):
    folded = kvmscope("export", "--format", "folded", "-i", generate(tmp_path, "stacks")).stdout
    assert sum(line.count(";") == 128 for line in folded.splitlines()) == COUNT
