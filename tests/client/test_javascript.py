"""The example device, against the Python code's opening, validation and estimates."""

import numpy as np
import pytest

from rrproto.estimation.batch import estimate_batch
from rrproto.mechanisms.registry import build_mechanism
from rrproto.planning.question_planner import planner_for
from rrproto.protocol.decryption import decrypt
from rrproto.protocol.sealing import outer_info, report_bytes, report_info, round_label
from rrproto.questions.base import Breakdown
from rrproto.questions.category import BooleanQuestion, CategoryQuestion
from rrproto.questions.number import NumberQuestion
from rrproto.questions.questionnaire import Questionnaire
from rrproto.v1.device_pb2 import Invitation, RelayedContribution
from tests.client.javascript import job, needs_node, seal_in_node
from tests.client.scripted import RED, terms_of, terms_with
from tests.client.untrusted import UNTRUSTED, with_mechanism

pytestmark = needs_node


def category(name, size, **options):
    values = tuple(f"Value {number}" for number in range(size))
    return CategoryQuestion(name=name, column=name, values=values, **{"other": None, **options})


def mechanism(name, size, **parameters):
    given = {"domain_size": size, "truth_weight": 3 << 30, **parameters}
    return build_mechanism(name, {key: (value,) for key, value in given.items()})


def estimate(task, payloads):
    """Do the shuffler's and the analyzer's part, and return each question's shares."""
    questionnaire, label = task.terms.questionnaire, round_label(task.id, task.number)
    length, opened = report_bytes(questionnaire), [b""] * questionnaire.sub_batches
    for payload in map(RelayedContribution.FromString, payloads):
        assert (payload.task_id, payload.round) == (task.id, task.number)
        sealed = decrypt(payload.relayed, task.outer_key, outer_info(label))
        for position in range(questionnaire.sub_batches):
            report = sealed[position * length : (position + 1) * length]
            info = report_info(label, position)
            opened[position] += decrypt(report, task.keys[task.number], info)
    streams = [
        lambda each=each: [np.frombuffer(each, np.uint8).reshape(len(payloads), -1)]
        for each in opened
    ]
    valid = questionnaire.count_valid(streams)
    assert sum(valid) == len(payloads) * questionnaire.sub_batches
    return estimate_batch(
        questionnaire, streams, valid=valid, contributors=len(payloads), label=label
    )


@pytest.mark.parametrize(("ask", "count"), [("all", 350), ("one", 800)])
def test_each_mechanism_gives_valid_reports_and_the_right_estimate(shuffler, ask, count):
    mechanisms = (
        mechanism("krr", 70),
        mechanism("subset", 40, subset_size=3),
        mechanism("affine_subset", 65, prime=67, subset_size=3),
        mechanism("hashing", 66, input_bits=20, hash_bits=12),
    )
    questions = tuple(category(each.name, each.domain_size) for each in mechanisms)
    task = shuffler.serve(terms_with("poll", Questionnaire(questions, mechanisms, ask)))
    task.number = 2
    answers = [{question.name: "Value 37" for question in questions}] * count
    jobs = [job(task.invitation(), answers)]
    (payloads,) = seal_in_node(shuffler.settings(), jobs, maxLocalEpsilon=30)
    for question in estimate(task, payloads):
        # A sampler that never lied would give 1.33, and one that missed the input 0.
        error = 0.45 / 0.7 / question["reports"] ** 0.5
        assert abs(question["estimates"][37]["share"] - 1) < 5.5 * error < 0.3


def test_answers_become_the_same_inputs_as_in_python(shuffler):
    by = (Breakdown("os", ("iOS", "Android")),)
    answers = ["Value 1", " value   2 ", "unlisted", "", None, True, False, "YES", 0, [1]]
    rows = [{"q": answer, "os": "android"} for answer in answers]
    questions = [
        category("q", 3, other="Value 0"),
        category("q", 3, other="Value 0", optional=True, by=by),
        category("q", 3, optional=True),
        BooleanQuestion(name="q", column="q", optional=True, by=by),
    ]
    tasks = [
        shuffler.serve(
            terms_with(
                "poll", Questionnaire((each,), (*planner_for(each).candidates(19.5, "krr"),))
            )
        )
        for each in questions
    ]
    outcomes = seal_in_node(shuffler.settings(), [job(task.invitation(), rows) for task in tasks])
    for question, task, payloads in zip(questions, tasks, outcomes, strict=True):
        sent = [task.open(0, relayed=RelayedContribution.FromString(p).relayed) for p in payloads]
        columns = {"q": answers, "os": ["android"] * len(answers)}
        assert sent == question.encode(columns, len(answers)).inputs.tolist()


def test_it_refuses_what_python_refuses_and_what_it_does_not_support(shuffler):
    invitations = []
    for serve in (*(serve for serve, _ in UNTRUSTED), with_mechanism("oue")):
        serve(shuffler)
        invitations.append(shuffler.tasks["poll"].invitation())
    number = NumberQuestion(name="q", column="q", minimum=0, maximum=1)
    numeric = Questionnaire((number,), (planner_for(number).candidates(2)[0],))
    invitations.append(shuffler.serve(terms_with("poll", numeric)).invitation())
    sound = shuffler.serve().invitation()
    swapped = Invitation.FromString(sound)
    swapped.round.outer_key.public_key = bytes(range(32))
    invitations += [swapped.SerializeToString(), sound[:-1], b""]

    *refused, accepted = seal_in_node(
        shuffler.settings(), [job(each, [RED]) for each in (*invitations, sound)]
    )
    assert [type(outcome) for outcome in refused] == [str] * len(invitations)
    assert len(accepted) == 1


def test_it_draws_once_for_a_round_and_keeps_a_lifetime_total(shuffler):
    cheap, dear = (shuffler.serve(terms_of(local_epsilon=each)).invitation() for each in (2, 4))
    jobs = [job(cheap, [RED, {}, None], oneDevice=True), job(dear, [RED])]
    payloads, refusal = seal_in_node(shuffler.settings(), jobs, maxTotalEpsilon=3)
    assert len(payloads) == 3 and len(set(payloads)) == 1
    assert "lifetime total" in refusal
