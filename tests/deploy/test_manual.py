"""The pages on deploying, operating and configuration say what the code does."""

import json
import re

import pytest

from rrproto.config import Config
from rrproto.service.config import ServiceConfig
from rrproto.v1.shuffler_pb2 import RefusalReason
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_cli.local import free_address
from rrproto_client.config import ClientConfig, ReaderConfig
from rrproto_shuffler.config import ShufflerConfig
from tests.deploy.manual import ROOT, run_shell, shell_blocks

STOP = "kill $(jobs -p); wait\n"
SERVICES_SOURCE = "".join(
    path.read_text()
    for folder in ("rrproto/service", "shuffler", "server")
    for path in (ROOT / folder).rglob("*.py")
)


def test_two_organisations_set_up_operate_rotate_and_restore(tmp_path):
    *set_up, serve, first_release = shell_blocks("guides/deploy.md", "Two organisations")

    def operating(*headings):
        return "".join(
            block for each in headings for block in shell_blocks("guides/operate.md", each)
        )

    script = "".join(
        [
            *(*set_up, serve, first_release),
            # A task that is live when the backup is made.
            "sed -i s/poll/live/ poll.toml\n",
            "rrproto task add poll.toml --config analyzer/config.toml\n",
            operating("Why is there no result today?", "Sources", "Renewing a certificate"),
            operating("Backing up", "Rotating an identity"),
            # The analyzer now serves under its new authority, which the reader has pinned.
            "rrproto results poll --json --config reader.toml > results.json\n",
            STOP,
            operating("Restoring", "Upgrading"),
        ]
    )
    # On a busy machine the services may take longer to start than a person would wait.
    script = script.replace("task add", "task add --wait 200").replace("--wait 60", "--wait 200")
    for port in ("7401", "7402", "7403"):
        script = script.replace(f":{port}", ":" + free_address().partition(":")[2])
    assert "Gave up rounds of: live." in run_shell(script, tmp_path)
    (release,) = json.loads((tmp_path / "results.json").read_text())["releases"]
    shares = {entry["value"]: entry["share"] for entry in release["questions"][0]["estimates"]}
    assert release["reports"] == 2_000 and shares["true"] == pytest.approx(0.75, abs=0.04)


def test_a_python_program_runs_a_round(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (program,) = shell_blocks("guides/deploy.md", "In a Python program", "python")
    exec(program, {})
    assert capsys.readouterr().out == "500\n"


def table(heading):
    text = (ROOT / "docs/reference/configuration.md").read_text().partition(f"## {heading}\n")[2]
    return dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", text.partition("\n## ")[0], re.M))


@pytest.mark.parametrize("kind", [AnalyzerConfig, ShufflerConfig, ClientConfig, ReaderConfig])
def test_every_setting_is_listed_with_its_default(kind: type[Config]):
    listed = table("Every party") | table(kind.model_fields["role"].default.title())
    if issubclass(kind, ServiceConfig):
        listed |= table("Both services")
    assert listed.keys() == kind.model_fields.keys()
    for name in listed.keys() - {"role", "folder", "workers"}:
        default = kind.model_fields[name].default
        if re.fullmatch(r"`[^`]*`", listed[name]):
            assert json.loads(listed[name].strip("`")) == json.loads(
                json.dumps(default, default=str)
            )
        else:
            assert kind.model_fields[name].is_required() or not default, name


def test_the_metrics_in_the_manual_and_the_alerts_exist():
    exported = set(re.findall(r'"(rrproto_[a-z_]+)"', SERVICES_SOURCE))
    exported.remove("rrproto_client")  # a logger's name
    page = (ROOT / "docs/reference/configuration.md").read_text()
    manual = page.partition("\n## Metrics\n")[2].partition("\n## ")[0]
    alerts = (ROOT / "deploy/prometheus/alerts.yaml").read_text()

    def named(text):
        return {name.removesuffix("_total") for name in re.findall(r"rrproto_[a-z_]+", text)}

    assert {name for name in named(manual) if "_relay_" not in name} == exported
    relay = named("".join(path.read_text() for path in ROOT.glob("relay/**/metrics.py")))
    assert {name for name in relay if "_public_" in name} <= named(manual)
    assert named(alerts) <= exported | relay
    reasons = RefusalReason.keys()
    composed = {name.lower().replace("refusal_reason", "refused") for name in reasons}
    composed |= {"rounds_published", "rounds_withheld"}
    rows = manual.partition("| Event | Meaning |")[2].partition("\n\n")[0]
    source = SERVICES_SOURCE + (ROOT / "rrproto/causes.py").read_text()
    for event in re.findall(r"`(\w+_\w+)`", rows):
        assert event in composed or re.search(rf"\b{event}\b", source), event
