"""Each alert has unit tests and a section of the runbook."""

import re

import yaml

from tests.deployment import promql
from tests.deployment.programs import DEPLOY, ROOT, run

CASES = DEPLOY / "prometheus/rules.test.yml"
ALERTS = {rule["alert"]: rule for rule in promql.rules() if "alert" in rule}


def test_promtool_accepts_the_configuration_and_the_rules_pass_their_unit_tests():
    assert "SUCCESS" in run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", CASES)


def test_each_alert_is_tested_both_firing_and_quiet():
    groups = yaml.safe_load(CASES.read_text())["tests"]
    cases = [case for group in groups for case in group.get("alert_rule_test", ())]
    tested = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert tested == {(name, firing) for name in ALERTS for firing in (True, False)}


def test_the_runbook_has_a_section_for_each_alert_and_no_other():
    _, *sections = re.split(r"^## ", (ROOT / "docs/runbook.md").read_text(), flags=re.MULTILINE)
    texts = dict(section.split("\n\n", 1) for section in sections)
    assert list(texts) == list(ALERTS)
    for name, rule in ALERTS.items():
        wait = f"after {rule['for'].removesuffix('m')} minutes" if "for" in rule else "at once"
        assert texts[name].startswith(f"**{rule['labels']['severity'].capitalize()}, {wait}.**"), name
        assert "\n1. " in texts[name], f"{name} does not say what to do"
