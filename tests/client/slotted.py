"""Tasks with slots, whose mechanisms tell the truth, and what their reports hold."""

from dataclasses import replace

from rrproto.decoys.laws import share_decoys
from rrproto.protocol.sealing import outer_info, report_bytes, report_info, round_label
from rrproto.questions.category import BooleanQuestion
from rrproto.questions.questionnaire import Questionnaire
from rrproto.questions.slots import Slot
from rrproto.randomizing.krr import KaryResponse
from tests.client.scripted import TRUTHFUL, terms_with
from tests.protocol.libraries import decrypt


def slotted(questions, slots, heavy=1, **common):
    """Booleans q0, q1 and so on, dealt in turn. A slot's last one has the weight `heavy`."""
    names = [f"q{number}" for number in range(questions)]
    asked = tuple(BooleanQuestion(name=name, column=name, **common) for name in names)
    dealt = [tuple(range(first, questions, slots)) for first in range(slots)]
    layout = tuple(Slot(each, (1,) * (len(each) - 1) + (heavy,)) for each in dealt)
    mechanism = KaryResponse.for_epsilon(2 + asked[0].blanks, TRUTHFUL)
    terms = terms_with("poll", Questionnaire(asked, (mechanism,) * questions, layout))
    decoys = {
        position: each
        for slot in layout
        for position, each in zip(slot.positions, share_decoys(9, slot.picks), strict=True)
    }
    return replace(
        terms,
        promise=replace(terms.promise, epsilon=1, decoys="both"),
        decoys=tuple(decoys[position] for position in range(questions)),
    )


def is_yes(position):
    return position % 3 == 0


def row_of(questions):
    return {f"q{position}": is_yes(position) for position in range(questions)}


def opened(task, number, sealed=b"", relayed=b""):
    """Return each slot's position and value."""
    label, size = round_label(task.id, number), report_bytes(task.terms.questionnaire)
    sealed = sealed or decrypt(relayed, task.outer_key, outer_info(label))
    plaintexts = [
        decrypt(sealed[start : start + size], task.keys[number], report_info(label, start // size))
        for start in range(0, len(sealed), size)
    ]
    return [(int.from_bytes(each[:2]), int.from_bytes(each[2:])) for each in plaintexts]


def received(shuffler, task):
    return [
        opened(task, upload.round, each.sealed, each.relayed)
        for upload in list(shuffler.stored.values())
        if upload.task_id == task.id
        for each in upload.contributions
    ]


def check_truthful(reports, count, slots):
    """Each answers one question of each slot as `row_of` does."""
    assert len(reports) == count
    for report in reports:
        assert [position % slots for position, _ in report] == [*range(slots)]
        assert all(value == is_yes(position) for position, value in report)
