"""The exact figures of a file, to show beside the estimates."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rrproto.protocol.release import Figures
from rrproto.questions.base import Question
from rrproto.questions.vector import VectorQuestion
from rrproto_cli.files.answers import Block

# Memory grows with the distinct answers, so past this many a question goes without its truth.
MAX_DISTINCT_ANSWERS = 2_000_000


class Truth:
    """Adds up blocks as they pass on their way to the client."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self._questions = {question.name: question for question in questions}
        self._people: dict[str, Counter[tuple[object, ...]]] = {
            name: Counter()
            for name, question in self._questions.items()
            if not isinstance(question, VectorQuestion)
        }
        self._sums: dict[str, Any] = {}  # of vectors
        self._clients = 0

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            if clients := int(block.counts.sum()):
                self._clients += clients
                for question in self._questions.values():
                    self._add(question, block, clients)
                yield block

    def figures(self) -> dict[str, Figures]:
        found: dict[str, Figures] = {
            name: {"mean": {"estimate": (total / self._clients).tolist(), "stderr": 0.0}}
            for name, total in self._sums.items()
        }
        for name, people in self._people.items():
            question = self._questions[name]
            answers = dict(zip(_names(question), map(list, zip(*people, strict=True)), strict=True))
            found[name] = question.truth(answers, np.fromiter(people.values(), np.int64))
        return found

    def _add(self, question: Question, block: Block, clients: int) -> None:
        if isinstance(question, VectorQuestion):
            mean = np.array(question.truth(block.answers, block.counts)["mean"]["estimate"])
            self._sums[question.name] = self._sums.get(question.name, 0) + mean * clients
        elif (people := self._people.get(question.name)) is not None:
            columns = (_hashable(block.answers[name]) for name in _names(question))
            for answer, count in zip(
                zip(*columns, strict=True), block.counts.tolist(), strict=True
            ):
                people[answer] += count
            if len(people) > MAX_DISTINCT_ANSWERS:
                del self._people[question.name]


def _names(question: Question) -> list[str]:
    return [question.name, *(breakdown.name for breakdown in question.by)]


def _hashable(column: Any) -> Sequence[object]:
    if not isinstance(column, np.ndarray):
        return list(column)
    # No two NaNs are equal, so each would count as another answer.
    return [None if number != number else number for number in column.tolist()]
