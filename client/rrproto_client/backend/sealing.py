"""The one place where a backend's true answers become an upload."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from rrproto.clock import Clock
from rrproto.protocol.identifiers import Sealed
from rrproto.protocol.limits import MIB
from rrproto.protocol.sealing import contributor_tag, round_label
from rrproto.protocol.task import Task
from rrproto.questions.permanent import Respondents
from rrproto_client.answers import Row, unknown_names
from rrproto_client.backend.contributors import Contributors
from rrproto_client.backend.forks import between_forks
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.config import ClientConfig
from rrproto_client.policy import Policy
from rrproto_client.rounds import takes_summaries
from rrproto_client.sealed import SealedUpload, contributions_per_message, relayed_bytes
from rrproto_client.stats import Problems

# Far below the protocol's limit, because a round may close while a longer upload is sealed.
_LARGEST_UPLOAD = 2_000

FLAWS = {
    "bad_answers": "an invalid answer was replaced by a random one; try strict=True",
    "shortened": "answers were cut to fit the queue; give only those that the task asks for",
}

# `answers.seal_rows`, or what spreads it over several processes.
SealRows: TypeAlias = Callable[[Task, int, Sequence[Row], Respondents], tuple[list[Sealed], int]]


@dataclass(repr=False)
class Outcome:
    """What became of some reports. `flawed` counts those sealed, but not as they were given."""

    uploads: list[SealedUpload] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    flawed: Counter[str] = field(default_factory=Counter)


def largest_upload(task: Task) -> int:
    """How many reports to seal at once. Fewer, if they are slow and the clock ends each round."""
    timed = task.terms.window or takes_summaries(task)
    seals_each = task.terms.questionnaire.sub_batches if timed else 1
    return min(
        max(_LARGEST_UPLOAD // seals_each, 1), contributions_per_message(relayed_bytes(task))
    )


class AnswerSealing:
    """Shared by reports and summaries, so that a user counts once whichever they come as."""

    def __init__(
        self,
        config: ClientConfig,
        policy: Policy,
        clock: Clock,
        problems: Problems,
        seal_rows: SealRows,
    ) -> None:
        self._tag_secret = config.tag_secret
        self._permanent_secret = config.permanent_secret or config.tag_secret
        self._contributors = Contributors(int(config.max_remembered_mib * MIB), policy, clock)
        self._policy = policy
        self._problems = problems
        self._seal_rows = seal_rows

    @contextmanager
    def seal(self, task: Task, number: int, answers: Sequence[RawAnswers]) -> Iterator[Outcome]:
        """If the block raises, it must not have kept the uploads: their users may come again."""
        self._policy.check_permanent_noise(task.terms)
        user_ids = [each.user_id for each in answers]
        with self._contributors.admit(task, number, user_ids) as reasons:
            admitted = [each for each, reason in zip(answers, reasons, strict=True) if not reason]
            outcome = self._seal(task, number, admitted) if admitted else Outcome()
            outcome.dropped.update(filter(None, reasons))
            yield outcome

    def _seal(self, task: Task, number: int, answers: Sequence[RawAnswers]) -> Outcome:
        terms = task.terms
        rows, user_ids = [each.row for each in answers], [each.user_id for each in answers]
        users = Respondents(secret=self._permanent_secret, task_name=terms.name, user_ids=user_ids)
        with between_forks():
            bodies, bad_answers = self._seal_rows(
                self._policy.as_answered(task), number, rows, users
            )
        label = round_label(task.id, number)
        upload = SealedUpload.of(task.id, number)
        for user_id, body in zip(user_ids, bodies, strict=True):
            upload.add(contributor_tag(self._tag_secret, label, user_id), body)
        unknown, messages = unknown_names(terms.name, terms.questionnaire.questions, rows)
        self._problems.warn_of_names(messages)
        shortened = sum(each.shortened for each in answers)
        flawed = Counter(bad_answers=bad_answers, unknown_names=unknown, shortened=shortened)
        for flaw, message in FLAWS.items():
            if flawed[flaw]:
                self._problems.warn_once(flaw, message)
        return Outcome([upload], flawed=flawed)
