"""Runs `serve` in the lab, and reads what it answers."""
import json
import re
import subprocess

from kvmlab import prometheus
from kvmlab.common import CHECKOUT

UNIT = CHECKOUT / "packaging/systemd/kvmscope.service.in"
DASHBOARD = CHECKOUT / "packaging/grafana/kvmscope.json"

# Shell functions for the lab's scripts.
FUNCTIONS = r"""
# await COMMAND...
await() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "never came true: $*" >&2; return 1; }
        sleep 0.1
    done
}
is_gone() { [[ ! -e /proc/$1/fd/0 ]]; }
is_lingering() { [[ $(</proc/$1/wchan) == *nanosleep ]]; }
is_serving() { grep -qs 'serving http' "$1.log" || is_gone "$(<"$1.pid")"; }

# serve NAME COMMAND...: leaves NAME.pid, NAME.log and NAME.url.
serve() {
    "${@:2}" 2>"$1.log" &
    echo $! >"$1.pid"
    await is_serving "$1"
    grep -o 'http://[^/]*' "$1.log" >"$1.url" || { cat "$1.log" >&2; return 1; }
}
# get NAME PATH
get() { /busybox/wget -q -O - "$(<"$1.url")$2"; }
# shows NAME PATTERN: whether a new scrape, which is left in NAME.metrics, has such a line.
shows() { get "$1" /metrics >"$1.metrics" && grep -Eq "$2" "$1.metrics"; }
# worker_pid SERVER-PID profiler|flight
worker_pid() {
    local pid
    for pid in $(<"/proc/$1/task/$1/children"); do
        [[ $(<"/proc/$pid/comm") != "ks-$2" ]] || is_gone "$pid" || { echo "$pid" && return; }
    done
    return 1
}
# finished_vm OPTION...: a VM that stays after its guest has made its exits. Its pid is in $vm.
finished_vm() {
    tinyvm --linger 900 "$@" &
    vm=$!
    await is_lingering $vm
}
# end PID...
end() { kill "$@"; for pid; do await is_gone "$pid"; done; }
"""


def promtool(*args, stdin=b""):
    done = subprocess.run([prometheus.programs() / "promtool", *args], input=stdin, cwd=CHECKOUT,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120)
    assert done.returncode == 0, done.stdout.decode()
    return done.stdout.decode()


def with_variables(query):
    """As Grafana would fill them in, with "All" chosen."""
    return re.sub(r"\$(instance|vm)\b", ".*", query).replace("$__rate_interval", "20s")


def panel_queries():
    """The title and the query of each of the dashboard's targets."""
    return [(panel["title"], with_variables(target["expr"]))
            for panel in json.loads(DASHBOARD.read_text())["panels"] if panel["type"] != "row"
            for target in panel["targets"]]


class Metrics:
    """One scrape. `values` is by (name, labels), and the labels are a frozenset of pairs."""

    def __init__(self, path):
        self.text = path.read_bytes().decode()
        self.values = {}
        for line in self.text.split("\n")[:-1]:
            if line.startswith("#"):
                continue
            name, labels, value = re.fullmatch(r"(\w+)(?:\{(.*)\})? (\S+)", line).groups()
            pairs = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels or "")
            key = name, frozenset((label, re.sub(r"\\(.)", r"\1", text)) for label, text in pairs)
            assert key not in self.values, f"{line} is there twice"
            self.values[key] = float(value)

    def by(self, label, name, **wanted):
        """The sums of the matching series, by one of their labels."""
        sums = {}
        for (found, labels), value in self.values.items():
            if found == name and labels >= {(key, str(text)) for key, text in wanted.items()}:
                group = dict(labels).get(label)
                sums[group] = sums.get(group, 0) + value
        return sums

    def sum(self, name, **wanted):
        """Of at least one series."""
        return self.by(None, name, **wanted)[None]

    def fallen_since(self, earlier):
        """The counters that are lower now."""
        return [key for key, value in self.values.items()
                if key[0].endswith(("_total", "_bucket", "_sum", "_count"))
                and value < earlier.values.get(key, 0)]


def as_the_unit_would(but=()):
    granted = re.search(r"^AmbientCapabilities=(.*)", UNIT.read_text().replace("\\\n", ""), re.M)[1]
    names = ",".join("+" + name[4:].lower() for name in granted.split() if name not in but)
    return ("setpriv --reuid 61000 --regid 61000 --clear-groups --no-new-privs "
            f"--bounding-set -all,{names} --inh-caps -all,{names} --ambient-caps -all,{names}")
