import random
import re
from collections import Counter

import pytest

from support.profiles import Profile
from support.tool import as_json, kvmscope, perf


@pytest.fixture
def small(tmp_path):
    rec = Profile(["main", "parse", "run", "copy"], stacks=True)
    rec.hit("main;parse;copy", 2).hit("main;run;copy", 5).hit("main;run", 3)
    return ["--host", "-s", "sym", *rec.options(tmp_path)]


def body(*args):
    lines = kvmscope("report", *args).stdout.splitlines()
    return [line.rstrip() for line in lines if line and not line.startswith("#")]


def rows(*args):
    return {row["symbol"]: row for row in as_json("report", *args)["events"][0]["rows"]}


def test_by_default_children_count_and_graphs_start_at_the_caller(small):
    assert body(*small, "-S", "main,run") == """\
   100.00%    0.00%  [k] main
            |
            ---main
               |
               |--80.00%--run
               |          |
               |           --50.00%--copy
               |
                --20.00%--parse
                          copy
    80.00%   30.00%  [k] run
            |
            |--50.00%--run
            |          copy
            |
             --30.00%--main
                       run""".splitlines()


@pytest.mark.parametrize("how, expected", [
    ("folded", ["50.00% copy;run;main", "20.00% copy;parse;main"]),
    ("caller,folded,count", ["5 main;run;copy", "2 main;parse;copy"]),
    ("folded,25", ["50.00% copy;run;main"]),
    ("folded,0,1,period", ["5 copy;run;main"]),
    ("folded,address,30", ["50.00% copy+0x8;run+0x8;main+0x8"]),
    ("flat,30", ["50.00%", "copy", "run", "main"]),
    ("fractal,50", ["|", "---copy", "|", "--71.43%--run", "main"]),
    ("none", []),
])
def test_shapes(small, how, expected):
    assert [line.strip() for line in body(*small, "--no-children", "-S", "copy", "-g", how)] == [
        "70.00%  [k] copy", *expected]


def test_max_stack_and_percent_limit(small):
    assert rows(*small, "--max-stack", 2)["main"]["children_samples"] == 3
    assert set(rows(*small, "--percent-limit", 75)) == {"main", "run"}


def test_json_has_graphs_only_on_request(small):
    assert "call_graph" not in rows(*small)["copy"]
    (top,) = rows(*small, "--no-children", "-g")["copy"]["call_graph"]
    assert [(node["name"], node["samples"]) for node in (top, *top["next"])] == [
        ("copy", 7), ("run", 5), ("parse", 2)]


def test_guests_have_call_graphs_too(tmp_path):
    rec = Profile(["main", "copy"], vms=[10, 20], stacks=True)
    rec.hit("main;copy", 3, pid=10).hit("main;copy", 1, pid=20)
    found = as_json("report", *rec.options(tmp_path), "-S", "main")["events"][0]["rows"]
    assert [(row["vm_pid"], row["children_samples"]) for row in found] == [(10, 3), (20, 1)]


def test_graphs_of_a_recording_without_chains_are_explained(tmp_path):
    result = as_json("report", "--host", *Profile(["f"]).hit("f").options(tmp_path), "-g")
    assert "no call chains" in result["warnings"][0]
    assert "children_percent" not in result["events"][0]["rows"][0]


@pytest.fixture(scope="module")
def tangled(tmp_path_factory):
    """Random stacks, many of which recurse, with the samples of each."""
    rng, stacks = random.Random(7), Counter()
    rec = Profile([f"f{number}" for number in range(12)], stacks=True)
    for _ in range(600):
        stack = tuple(rng.choices(rec.functions, range(12, 0, -1), k=rng.randint(2, 6)))
        count = rng.randint(1, 3)
        rec.hit(";".join(stack), count, pid=rng.randint(1, 3), offset=rng.randrange(4))
        stacks[stack] += count
    return rec.options(tmp_path_factory.mktemp("tangled")), stacks


def test_a_sample_counts_once_for_a_function_that_recurses(tangled):
    options, stacks = tangled
    found = rows("--host", "-s", "sym", *options)
    assert len(found) == 12
    for name, row in found.items():
        assert row["samples"] == sum(n for stack, n in stacks.items() if stack[-1] == name)
        assert row["children_samples"] == sum(n for stack, n in stacks.items() if name in stack)


def test_trees_and_folded_chains_hold_every_stack(tangled):
    options, stacks = tangled[0], {("[cut]", *stack): count for stack, count in tangled[1].items()}
    args = ["--host", "-s", "sym", *options, "--no-children", "-g"]
    folded = [line.split() for line in body(*args, "folded,0,caller,count") if line[0] != " "]
    assert {tuple(chain.split(";")): int(count) for count, chain in folded} == stacks

    def ends(nodes, above=()):
        for node in nodes:
            stack = (node["name"], *above)
            yield stack, node["samples"] - sum(below["samples"] for below in node["next"])
            yield from ends(node["next"], stack)

    assert {stack: count for row in rows(*args, "graph,0,callee").values()
            for stack, count in ends(row["call_graph"]) if count} == stacks


def test_shares_are_those_of_perf(tangled):
    options = [*tangled[0][:4], "--stdio", "-s", "sym", "-n", "-g", "none"]
    row = re.compile(r"^ +([\d.]+)% +([\d.]+)% +(\d+) +\[k\] (f\d+)", re.M)
    ours = sorted(row.findall(kvmscope("report", "--host", *options).stdout))
    assert len(ours) == 12
    assert ours == sorted(row.findall(perf("report", *options)))
