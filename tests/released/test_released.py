"""What any release stored opens whole in this version, and its rounds in flight finish."""

import json
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from rrproto.planning import read_task_file
from rrproto.service.database.ledger import balances
from rrproto.service.restores import noticed_at_ms
from rrproto_analyzer.tasks.status import task_status
from tests.released import apps, standing
from tests.released.fixture import IN_FLIGHT, Restored, finish_rounds, format_of
from tests.released.postgres import restored_database
from tests.services.databases import POSTGRES_URL

FIXTURES = sorted(path.parent for path in Path(__file__).parent.glob("v*/expected.json"))


def unbiased_figures(release):
    """Only these are fixed by the reports; intervals and adjusted shares may be improved."""
    figures = []
    for question in release["questions"]:
        figures += [
            each["share"] for each in question.get("overall", question.get("estimates", []))
        ]
        mean = question.get("mean", {}).get("estimate", [])
        figures += mean if isinstance(mean, list) else [mean]
    return figures


def expected_of(fixture):
    return json.loads((fixture / "expected.json").read_text())


@contextmanager
def running(fixture):
    with ExitStack() as stack:
        names = [path.stem for path in fixture.glob("*.dump")] if POSTGRES_URL else []
        urls = {name: stack.enter_context(restored_database(fixture, name)) for name in names}
        yield stack.enter_context(Restored(fixture, urls))


def test_there_is_a_fixture():
    assert FIXTURES


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_release_opens_whole_and_its_rounds_finish(fixture):
    expected = expected_of(fixture)
    for path in fixture.glob("*.toml"):
        assert read_task_file(path).name == path.stem
    with running(fixture) as deployment:
        assert deployment.wait_for_release("survey", 0) == expected["published"]
        releases = finish_rounds(deployment)
        if "standing" in expected:
            first, second = expected["standing"]
            assert deployment.wait_for_release("standing", 0) == first
            from_public_side = apps.FORWARDED if format_of(fixture) >= 3 else 0
            to_date = standing.finish(deployment, from_public_side)["privacy"]["epsilon_to_date"]
            assert to_date == pytest.approx(second["privacy"]["epsilon_to_date"], rel=1e-3)
        assert task_status(deployment.analyzer_db, "idle").state == "active"
        for db in (deployment.analyzer_db, deployment.shuffler_db):
            with db.read() as connection:
                assert not noticed_at_ms(connection), "an upgrade was taken for a restore"
            spent = {each.name: each.spent_epsilon for each in balances(db)}
            assert spent == pytest.approx(expected["spent"])
    assert [(each["reports"], each["invalid"]) for each in releases] == [
        (contributors, 0) for contributors in IN_FLIGHT.values()
    ]
    for release, then in zip(releases, expected["in_flight"], strict=True):
        # Vectors are added in single precision, and each cut has its own order.
        assert unbiased_figures(release) == pytest.approx(unbiased_figures(then), abs=1e-5)
        assert unbiased_figures(release)
