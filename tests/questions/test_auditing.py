"""docs/assurance/auditing.md, the import contract and the labels in the code agree."""

import ast
import configparser
import re
from collections import Counter
from dataclasses import fields

import pytest

from rrproto.protection.evidence import Evidence
from rrproto.protection.sums.prefix import PrefixCounts
from scripts.audit_counts import PAGE, ROOT, SUFFIXES, counted, rows, stated

LABEL = re.compile(r"(?:#|//) Rules? (\d+(?:(?:, | and )\d+)*)")
PACKAGES = [ROOT / "rrproto", *ROOT.glob("*/rrproto_*/"), ROOT / "native/src"]
DEVICE = [ROOT / "device" / each for each in ("src", "web", "kotlin", "bindgen/src")]
NOT_TRUSTED = ["estimation", "planning", "analysis", "presentation", "mechanisms"]


def files_under(*folders):
    return {file for folder in folders for file in folder.rglob("*") if file.suffix in SUFFIXES}


def names(files):
    return sorted(str(file.relative_to(ROOT)) for file in files)


@pytest.fixture(scope="module")
def table():
    return rows(PAGE.read_text())


@pytest.fixture(scope="module")
def listed(table):
    return Counter(file for row in table if not row.is_total for file in row.files)


def test_the_counts_are_true(table):
    assert len(table) > 20
    for row in table:
        assert stated(row) == pytest.approx(counted(row.files), rel=0.05, abs=75), (
            f"run `python -m scripts.audit_counts`: {row.text}"
        )


def test_no_file_is_listed_twice(listed):
    assert not names(file for file, times in listed.items() if times > 1)


def test_no_label_lies_outside_the_lists(listed):
    unlisted = files_under(*PACKAGES, *DEVICE) - set(listed)
    assert not names(file for file in unlisted if LABEL.search(file.read_text()))


def test_all_that_a_party_runs_is_listed_or_said_to_be_left_out(listed):
    left_out = [ROOT / "cli", *(ROOT / "rrproto" / each for each in [*NOT_TRUSTED, "v1"])]
    unlisted = files_under(*PACKAGES) - set(listed) - files_under(*left_out)
    assert not names(file for file in unlisted if counted([file])[1])


def test_the_contract_keeps_estimators_and_planners_out_of_the_core(table):
    contracts = configparser.ConfigParser()
    contracts.read(ROOT / ".importlinter")
    contract = contracts["importlinter:contract:audited"]
    assert {"rrproto.estimation", "rrproto.planning"} <= set(contract["forbidden_modules"].split())
    protected = set()
    for module in contract["source_modules"].split():
        for package in PACKAGES:
            path = package.parent / module.replace(".", "/")
            protected |= {path.with_suffix(".py"), *files_under(path)}
    core = {file for row in table if row.section == "The core" for file in row.files}
    assert core and not names(core - protected)


def test_no_estimator_reaches_past_the_sums():
    private = {each.name for kind in (Evidence, PrefixCounts) for each in fields(kind)} | {"_read"}
    private = {name for name in private if name.startswith("_")}
    assert "_stream" in private
    for file in files_under(ROOT / "rrproto/estimation"):
        nodes = ast.walk(ast.parse(file.read_text()))
        assert not private & {node.attr for node in nodes if isinstance(node, ast.Attribute)}, file


def test_every_rule_of_the_threat_model_labels_some_code():
    labels = LABEL.findall("\n".join(file.read_text() for file in files_under(*PACKAGES)))
    threat_model = (ROOT / "docs/assurance/threat-model.md").read_text()
    rules = set(re.findall(r"^\| (\d+) \|", threat_model, re.MULTILINE))
    assert rules and set(re.findall(r"\d+", " ".join(labels))) == rules
