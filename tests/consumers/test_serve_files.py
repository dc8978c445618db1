"""promtool and systemd-analyze read the files that come with `serve`."""
import json
import re
import subprocess

from kvmlab.common import CHECKOUT
from support.serving import UNIT, panel_queries, promtool
from support.tool import KVMSCOPE, write


def test_promtool_passes_the_configuration_and_its_rules():
    said = promtool("check", "config", "--lint-fatal", "packaging/prometheus/prometheus.yml")
    assert "16 rules found" in said


def test_each_alert_fires_when_it_should():
    assert "SUCCESS" in promtool("test", "rules", "tests/consumers/alerts_test.yml")


def test_promtool_parses_the_query_of_each_panel(tmp_path):
    rules = [{"record": f"panel_{number}", "expr": query}
             for number, (_, query) in enumerate(panel_queries())]
    path = write(tmp_path / "rules", json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert len(rules) > 20 and f"{len(rules)} rules found" in promtool("check", "rules", path)


def test_systemd_takes_the_unit_and_rates_it_as_confined(tmp_path):
    unit = write(tmp_path / "kvmscope.service",
                 UNIT.read_text().replace("@BINDIR@", str(KVMSCOPE.parent)))
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
    rating = subprocess.check_output(["systemd-analyze", "security", "--offline=yes", unit])
    assert float(re.search(rb"exposure level for .*: ([\d.]+)", rating)[1]) <= 3.5


def test_make_install_brings_them_with_the_programs_path(tmp_path):
    subprocess.run(["make", "-C", CHECKOUT, "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/ks"],
                   check=True, capture_output=True, timeout=1200)
    unit = (tmp_path / "opt/ks/lib/systemd/system/kvmscope.service").read_text()
    assert "\nExecStart=/opt/ks/bin/kvmscope serve " in unit
    promtool("check", "config", tmp_path / "opt/ks/share/doc/kvmscope/prometheus/prometheus.yml")
    assert (tmp_path / "opt/ks/share/doc/kvmscope/grafana/kvmscope.json").exists()
