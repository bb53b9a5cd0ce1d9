"""A task in Markdown, for a privacy review. Whatever is said here, the threat model says too."""

import math
import re
from collections.abc import Iterator
from typing import TypedDict

from rrproto.clock import format_time
from rrproto.presentation import words
from rrproto.protection.registry import protection_of
from rrproto.protocol.release import Privacy, PromiseSpan
from rrproto.protocol.task import Task, Terms
from rrproto.questions.funnel import FunnelQuestion
from rrproto.questions.number import NumberQuestion
from rrproto.questions.question import Question
from rrproto.questions.signature import SignatureQuestion
from rrproto.rounding import counted, round_up

# An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_AGGREGATES = {
    "any": "whether any event says yes",
    "count": "the number of events",
    "sum": "the sum over the events",
    "max": "the largest among the events",
    "union": "every value that an event has",
    "last": "what the last event says",
    "first": "what the first event says",
    "sample": "what one event says, picked at random",
    "mean": "the mean over the events",
}
_DEFEATED_BY = {
    "both": "Both services together",
    "shuffler": "Both services together, or a shuffler that cheats",
    "off": "Both services together, or whoever forges users",
}
_NOT_HIDDEN = (
    "That a person took part, and when, is not hidden from the shuffler.",
    "What is true of nearly everyone in a group shows in the results.",
    "Every figure counts one user id as one person. Someone with two accounts is counted twice.",
    "Other tasks that ask the same people add to these figures.",
    "The app is trusted to run the real client, and to report whatever the answer is.",
    "Neither the code nor its privacy arguments have had an external audit.",
)


class Definition(TypedDict):
    """What the analyzer tells of the task that is in force under a name."""

    task: str  # the signed bytes, in base64
    state: str
    descriptions: dict[str, str]
    latest: PromiseSpan | None  # of its last release, or that of its series
    follows_another: bool
    public_results: bool
    keep_releases_days: float | None


def privacy_in_force(task: Task, planned: Privacy, latest: PromiseSpan | None) -> Privacy:
    """Return the planned figures, with all that the last release adds to them."""
    if latest is None:
        return planned
    released = latest["privacy"]
    window_start = format_time(task.terms.schedule.start_ms or 0)
    if latest["task_id"] == task.id.hex():
        return released
    privacy = planned.copy()
    if latest.get("window_start") == window_start:
        # An earlier revision of this window may have cost more.
        privacy |= released
        for key in ("local_epsilon", "local_epsilon_total", "epsilon_against_shuffler"):
            privacy[key] = max(planned[key], released[key])
    elif "epsilon_to_date" in released:
        privacy["epsilon_to_date"] = released["epsilon_to_date"]
        privacy["delta_to_date"] = released["delta_to_date"]
    return privacy


def statement(task: Task, privacy: Privacy, definition: Definition) -> str:
    terms = task.terms
    sections = {
        "What is asked": _asked(terms, definition),
        "Who sees what": _seen(terms, definition),
        "What is kept, and for how long": _kept(terms, definition),
        "The promise": _promised(privacy, definition),
        "What the promise assumes": _assumed(terms, privacy),
        "How far it can move a guess about one person": _guessed(privacy),
        "What it does not cover": (f"- {sentence}" for sentence in _NOT_HIDDEN),
    }
    revision = f", revision {terms.window.revision}" if terms.window else ""
    lines = [f"# Privacy statement: {_text(terms.name)}", ""]
    lines.append(
        f"This describes task `{task.id.hex()}`{revision}, which is {definition['state']}."
    )
    for title, section in sections.items():
        lines += ["", f"## {title}", "", *section]
    return "\n".join(lines) + "\n"


def _asked(terms: Terms, definition: Definition) -> Iterator[str]:
    schedule, questionnaire = terms.schedule, terms.questionnaire
    often = f", at most one every {schedule.period}" if schedule.period else ""
    rounds = (
        "rounds until it is stopped" if terms.promise.per else counted(schedule.rounds, "round")
    )
    each = f"{questionnaire.ask} of these, picked at random" if questionnaire.picks else "these"
    yield f"The task has {rounds}{often}. In a round a person answers {each}:"
    yield ""
    for question in questionnaire.questions:
        description = definition["descriptions"].get(question.name, "It has no description.")
        yield f"- **{_text(question.name.strip())}**: {_text(description)}"
        yield from (f"  - {detail}" for detail in _details(question))


def _answer(question: Question) -> Iterator[str]:
    """Say what is sent, which can be less or more than what an app gives."""
    if isinstance(question, SignatureQuestion):
        yield f"The answer is {question.bits} bits of the hash of a text, or that there was none."
        yield "The text is not sent, but whoever can guess a text can tell its hash."
        return
    if isinstance(question, FunnelQuestion):
        steps = _text(", ".join(map(repr, question.steps)))
        answer = f"how many of the steps {steps} occurred, up to the first that did not"
    else:
        answer = "yes or no" if question.type == "boolean" else _text(question.expected())
    yield f"The answer is {answer}{', or none' * question.optional}."
    if isinstance(question, NumberQuestion) and any(question.ends):
        sides = ["below"] * question.below_min + ["above"] * question.above_max
        yield f"It also says if the number was {' or '.join(sides)} that range."


def _details(question: Question) -> Iterator[str]:
    yield from _answer(question)
    if question.aggregate:
        summary = _AGGREGATES[question.aggregate]
        if isinstance(question, FunnelQuestion):
            summary = "a step occurred if any event names it, in any order"
        yield f"It sums up a person's events in the period: {summary}."
    if question.unreadable:
        yield 'If an event cannot be read, the answer is "unreadable", under the same protection.'
    for breakdown in question.by:
        yield (
            f"It is sent together with {_text(breakdown.name)}, which is "
            f"{_text(str(breakdown.vocabulary))}, under the same protection."
        )
    if question.permanent_epsilon is not None:
        yield words.permanent_statement(question.permanent_epsilon)


def _seen(terms: Terms, definition: Definition) -> Iterator[str]:
    readers = (
        "Anyone who can reach the results"
        if definition["public_results"]
        else "Readers with a token"
    )
    among = ", among the shuffler's decoys" if protection_of(terms).round_decoys() else ""
    yield "| Who | Sees |"
    yield "| --- | --- |"
    yield "| The client: a device, or an app's backend | The true answers, before it seals them |"
    yield "| The shuffler | Who reported and when, by a keyed hash of the user id. No answer |"
    yield f"| The analyzer | Randomized answers in random order{among}, with no id or time |"
    yield f"| {readers} | Each round's estimates, and how many people reported |"


def _kept(terms: Terms, definition: Definition) -> Iterator[str]:
    days = definition["keep_releases_days"]
    rows = [
        (
            "Hashed user ids, and sealed reports in order of arrival",
            "shuffler",
            "until the round is shuffled, or the task stops",
        ),
        (
            "The shuffled, sealed reports",
            "shuffler",
            "until the round is released, or seven days after the analyzer refuses them",
        ),
        ("A receipt for each upload", "shuffler", "until seven days after the round is shuffled"),
        ("The round's key, and the opened reports", "analyzer", "until the round is released"),
        (
            "Releases",
            "analyzer",
            "for ever" if days is None else f"for {days:g} days after their round ended",
        ),
        ("What each task cost", "both services", "for ever"),
    ]
    if any(isinstance(each, SignatureQuestion) for each in terms.questionnaire.questions):
        rows.append(
            (
                "Texts that the operator adds to name hashes. No epsilon covers them",
                "analyzer, and every reader sees them",
                "until the operator removes them",
            )
        )
    if terms.questionnaire.takes_events:
        rows.insert(
            0,
            (
                "True events, not randomized",
                "the client's disk",
                "until their period is over and its summary is sealed",
            ),
        )
    yield "| What | Where | Kept |"
    yield "| --- | --- | --- |"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""
    yield "Backups, replicas and a database's logs keep what was deleted until they expire."


def _promised(privacy: Privacy, definition: Definition) -> Iterator[str]:
    yield from (f"- {sentence}" for sentence in words.privacy_sentences(privacy))
    if not (latest := definition["latest"]):
        yield "- The analyzer holds no release of this task."
    elif privacy.get("per"):
        yield f"- The total is as of the round that closed {words.moment(latest['closed_at'])}."
    if definition["follows_another"]:
        yield "- An earlier task had this name. What it cost comes on top of these figures."


def _assumed(terms: Terms, privacy: Privacy) -> Iterator[str]:
    local = "epsilon_in_honest_crowd" in privacy
    if local:
        yield "- Nothing of the shuffler, the analyzer or the other people."
    else:
        yield (
            "- Independent operators run the shuffler and the analyzer. One organisation that runs "
            "both protects people only from the readers of its results."
        )
    if local or not protection_of(terms).uses_crowd:
        yield (
            "- A person's answers enter at most one sealed report a round. The client sees to "
            "that, unless a backend has several stores, a restored one, or one in memory."
        )
    else:
        yield (
            f"- Each round has at least {terms.honest_clients:,} real people who run the real "
            "client and keep their reports to themselves. The shuffler cannot tell them from "
            "forged users, and is trusted to add or drop no report."
        )
    if terms.questionnaire.masked_bytes:
        yield "- With secure aggregation, services that collude learn a client's vector."


def _guessed(privacy: Privacy) -> Iterator[str]:
    epsilon, delta = privacy["epsilon"], privacy["delta"]
    scope = "one window" if privacy.get("per") else "the whole task"
    rows = [(f"The analyzer or a reader, from {scope}", epsilon, delta)]
    if "epsilon_to_date" in privacy:
        total = privacy["epsilon_to_date"], privacy["delta_to_date"]
        rows.append(("The same, from all windows to date", *total))
    shuffler = privacy["epsilon_against_shuffler"]
    rows.append((f"The shuffler, from the results of {scope}", shuffler, delta))
    worst = _DEFEATED_BY[privacy["decoys"]]
    rows.append((f"{worst}, from one round", privacy["local_epsilon"], 0))
    if privacy["local_epsilon_total"] > privacy["local_epsilon"]:
        rows.append((f"The same, from {scope}", privacy["local_epsilon_total"], 0))
    yield (
        "Take someone who knows everybody else's answers, and has to guess which of two equally "
        "likely answers one person gave. With nothing to go on, they are right half the time."
    )
    yield ""
    yield "| Who guesses | Epsilon | Is right at most |"
    yield "| --- | --- | --- |"
    for who, bound, slack in rows:
        yield f"| {who} | {round_up(bound)} | {_best_guess(bound, slack)} |"


def _best_guess(epsilon: float, delta: float) -> str:
    """It is wrong with a chance of at least (1 − δ)/(1 + e^ε): Kairouz, Oh and Viswanath 2015."""
    wrong = (1 - delta) * math.exp(-epsilon) / (1 + math.exp(-epsilon))
    tenths = 1_000 - math.floor(1_000 * wrong)
    return f"{tenths / 10:g}% of the time" if tenths < 1_000 else "no useful limit"


def _text(text: str) -> str:
    """Keep users' text on its line, and out of the markup."""
    return _MARKUP.sub(r"\\\g<0>", words.printable(text, 2_000))
