"""One contribution for a person in a round, whatever the shuffler says; and permanent noise."""

import json

import pytest

from rrproto.errors import UntrustedTaskError
from rrproto.v1.device_pb2 import RelayedContribution
from rrproto_client import RRProtoError
from tests.client.newer import Clock, colour_terms, standing, with_decoys
from tests.client.scripted import BLUE, COLOURS, RED, pin_of, terms_of


def send(client, users, answers=RED, **options):
    for user in users:
        client.report("poll", user, answers, **options)
    return client.flush(60)


def test_a_round_that_never_ends_gets_a_users_first_report_alone(shuffler, connect):
    task, client = shuffler.serve(with_decoys(terms_of())), connect(linger_seconds=600)
    client.report("poll", 17, BLUE)
    for day in range(30):
        assert send(client, ["17", f"new on day {day}"])
    assert shuffler.received(task) == [(0, 2)] + [(0, 0)] * 30
    assert client.stats()["dropped"] == {"repeat": 30}
    task.number = 1
    assert send(client, [17]) and shuffler.received(task)[-1] == (1, 0)


def test_going_back_to_an_old_round_or_task_stacks_nothing(shuffler, connect):
    task, client = shuffler.serve(with_decoys(terms_of(rounds=6))), connect()
    for task.number in [*range(6), *range(6)]:
        assert send(client, [1])
    for _ in range(5):
        shuffler.serve(with_decoys(terms_of()))
        assert send(client, [1])
    shuffler.tasks["poll"] = task
    assert send(client, [1]) and client.stats()["dropped"] == {"repeat": 7}
    assert shuffler.received(task) == [(number, 0) for number in range(6)]


def test_revisions_of_one_period_share_a_users_one_report(shuffler, connect, tmp_path, monkeypatch):
    clock = Clock(monkeypatch)
    client, device = connect(), shuffler.device(state=tmp_path / "state")
    first = shuffler.serve(standing(with_decoys(terms_of())))
    assert send(client, [1])
    device.seal("poll", first.invitation(), RED)
    revised = shuffler.serve(standing(with_decoys(terms_of()), revision=1))
    assert send(client, [1]) and not shuffler.received(revised)
    with pytest.raises(RRProtoError, match="another revision"):
        device.seal("poll", revised.invitation(), RED)
    clock.set(3)
    following = shuffler.serve(standing(with_decoys(terms_of()), window=1, revision=1))
    assert send(client, [1]) and shuffler.received(following) == [(0, 0)]
    assert device.seal("poll", following.invitation(), RED)


def test_hosts_agree_on_permanent_noise_in_every_round_until_the_secret_changes(shuffler, connect):
    task = shuffler.serve(colour_terms(permanent_epsilon=0.5, rounds=4))
    secrets = [{}, {}, {"permanent_secret": bytes(32)}, {"permanent_secret": bytes(32)}]
    secrets[3]["tag_secret"] = bytes(range(32))
    for task.number, settings in enumerate(secrets):
        assert send(connect(tasks=[pin_of(task.terms)], **settings), range(60))
    drawn = [[value for at, value in shuffler.received(task) if at == n] for n in range(4)]
    assert drawn[0] == drawn[1] != drawn[2] == drawn[3]
    assert set(drawn[0]) == {0, 1, 2}


def test_a_device_keeps_its_permanent_noise_across_restarts(shuffler, tmp_path):
    values = (*COLOURS, *map(str, range(200)))
    task = shuffler.serve(colour_terms(20, permanent_epsilon=0.1, values=values, rounds=3))
    drawn = {}
    for task.number in range(3):
        for name in "abcde":
            payload = shuffler.device(state=tmp_path / name, max_local_epsilon=21).seal(
                "poll", task.invitation(), RED
            )
            relayed = RelayedContribution.FromString(payload).relayed
            drawn.setdefault(name, []).append(task.open(task.number, relayed=relayed))
    # Fresh noise tells a lie in 4 of 10 million reports, so one may differ.
    assert sum(len(set(each)) for each in drawn.values()) <= 6
    assert len({each[0] for each in drawn.values()}) > 1


@pytest.mark.parametrize(
    "revised",
    [
        colour_terms(permanent_epsilon=1.01),
        colour_terms(permanent_epsilon=1, values=(*COLOURS, "mauve")),
        colour_terms(),
    ],
)
def test_a_pinned_client_refuses_what_would_draw_again(shuffler, connect, monkeypatch, revised):
    terms = colour_terms(permanent_epsilon=1)
    pins = [pin_of(terms)]
    client, device = connect(tasks=pins), shuffler.device(tasks=pins)
    assert device.seal("poll", shuffler.serve(terms).invitation(), RED) and send(client, [1])
    task = shuffler.serve(revised)
    assert not send(client, [1]) and "pinned permanent" in client.stats()["problems"][0]
    with pytest.raises(UntrustedTaskError, match="pinned permanent"):
        device.seal("poll", task.invitation(), RED)

    # The digests of a stored config hold even against a task file that has changed.
    loosened = {"poll": revised.questionnaire.pins("poll")}
    monkeypatch.setenv("RRPROTO_PERMANENT_PINS", json.dumps(loosened))
    digests = {"poll": terms.questionnaire.pins("poll")}
    for tasks in ([], [pin_of(revised)]):
        with pytest.raises(UntrustedTaskError, match="this client pins"):
            connect(permanent_pins=digests, tasks=tasks).task("poll")
