"""Runs `stat live` in the lab, and reads what it printed."""
import json

# `watch NAME OPTION...` starts one in the background. `ready` waits for the first interval of
# each, and `finish` has each print its totals. `await CONDITION` waits for anything else.
WATCHING = r"""
    declare -A watchers
    shared=$PWD
    cd $(mktemp -d)  # files are read while they grow, which the shared folder is slow at
    clean_up() { kill -KILL $(jobs -p) 2>/dev/null || true; cp -r . $shared; rm -r $PWD; }
    trap clean_up EXIT
    watch() {
        kvmscope stat live --json -d 0.5 "${@:2}" >$1.json 2>$1.log & watchers[$1]=$!
    }
    await() {
        local deadline=$((SECONDS + 90))
        until eval "$1"; do
            ((SECONDS < deadline)) || { echo "in vain: $1"; tail -n 2 ./*.log ./*.json; exit 1; }
            sleep 0.1
        done
    }
    printed() { await "grep -qs '$2' $1.json"; }
    ready() { for name in ${!watchers[@]}; do printed $name schema; done; }
    finish() {
        kill ${watchers[@]} 2>/dev/null || true
        for pid in ${watchers[@]}; do wait $pid; done
    }
"""

SOURCES = {"bpf": "", "perf_event": "--no-bpf"}


def intervals(lab, name):
    lines = (lab / f"{name}.json").read_text().splitlines()
    assert [line for line in lines if not line.startswith("{")] == []
    return [json.loads(line) for line in lines]


def totals(lab, name, source=None):
    """The last line, which the lines before it must add up to."""
    *parts, last = intervals(lab, name)
    assert last["final"] and not any(part["final"] for part in parts)
    for field in ("count", "time_ns", "lost_events", "delivered_events"):
        assert sum(part[field] for part in parts) == last[field]
    assert [part["start_ns"] for part in parts] + [last["end_ns"]] == [
        last["start_ns"]] + [part["end_ns"] for part in parts]
    assert source in (None, last["source"]), last["warnings"]
    return last


def counts_by(result, *fields, **wanted):
    """The counts of the rows that have the values in `wanted`, by one field or by several."""
    rows = [row for row in result["rows"] if wanted.items() <= row.items()]
    found = {tuple(row[field] for field in fields) if len(fields) > 1 else row[fields[0]]:
             row["count"] for row in rows}
    assert len(found) == len(rows), rows
    return found
