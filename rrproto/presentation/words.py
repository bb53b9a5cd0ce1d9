"""How releases read, the same in the terminal and on the page."""

import math
import unicodedata
from collections.abc import Callable

from rrproto.analysis.buckets import coincidence_note
from rrproto.presentation.figures import CUT_MARK, Figure, Section
from rrproto.protocol.clamping import is_clamped
from rrproto.protocol.release import (
    BLANKS,
    Privacy,
    PromiseSpan,
    QuestionRelease,
    Release,
    overall_shares,
)
from rrproto.rounding import counted, round_up

# Beyond this, "at most so many times as likely" tells a reader nothing.
_LARGEST_EXPLAINED_EPSILON = 10
# A round's own epsilon is worth a mention below this share of the task's.
_ROUND_MATTERS = 0.99
# From this share without an answer, a headline says of how many it speaks.
_MANY_MISSING = 0.05
# Controls, surrogates and line breaks, and the marks that reorder the text around them.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cs", "Zl", "Zp"})
_REORDERING_MARKS = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))))

CLAMPED = (
    "Numbers outside the range count as its min or max, so the true mean may lie far outside the "
    "clamped mean's interval. To measure it, widen the range in the task file."
)
ROLLUP = (
    "A roll-up's figures are over person-rounds: someone who reports in seven rounds counts seven "
    "times."
)
SEVERAL_PROMISES = (
    "Separate tasks add up for a person who was in each. A standing task's total to date covers "
    "its own earlier windows."
)


def privacy_statement(privacy: Privacy) -> str:
    """Say what each epsilon means, and against whom it holds. Every figure is rounded up."""
    return " ".join(privacy_sentences(privacy))


def privacy_sentences(privacy: Privacy) -> list[str]:
    # Rule 11: an epsilon is shown with delta, the local epsilon and what defeats it.
    sentences = [_promise(privacy), *_against_whom(privacy), _renewal(privacy)]
    if "publish_epsilon" in privacy:
        added, total = privacy["publish_epsilon"], privacy["publish_epsilon_total"]
        sentences.append(
            "Even with forged users, added noise holds those who see only the results to "
            f"epsilon {_each_and_total(added, total, privacy)}."
        )
    return [sentence for sentence in sentences if sentence]


def permanent_statement(epsilon: float) -> str:
    return (
        f"With permanent noise, an answer that never changes costs at most epsilon "
        f"{round_up(epsilon)} over any number of rounds, while the client's secret, the question "
        "and its values stay the same. Against an analyzer that revises the task, that holds only "
        "for clients that pin them. It does not cover a changing answer, or a breakdown."
    )


def _promise(privacy: Privacy) -> str:
    epsilon, per = privacy["epsilon"], privacy.get("per")
    scope = f"each window of {per}" if per else "the whole task"
    figures = f"epsilon {round_up(epsilon)} and delta {round_up(privacy['delta'])} for {scope}"
    if privacy["round_epsilon"] < _ROUND_MATTERS * epsilon:
        figures += f"; epsilon {round_up(privacy['round_epsilon'])} for one round"
    if not privacy["promise_met"]:
        return (
            "The task's promise was not met: the analyzer opened a round with too few valid "
            f"reports, which was withheld. What holds against the analyzer is {figures}."
        )
    effect = "has only a bounded effect on the results"
    if epsilon <= _LARGEST_EXPLAINED_EPSILON:
        effect = f"makes any result at most about {round_up(math.exp(epsilon))} times as likely"
    return f"Changing one person's answers{' in one window' if per else ''} {effect} ({figures})."


def _renewal(privacy: Privacy) -> str:
    if not privacy.get("per"):
        return ""
    adding = "Every new window adds to what can be learned about a person"
    if "epsilon_to_date" not in privacy:
        return f"{adding}, for as long as the task runs."
    return (
        f"{adding}: for someone who was in all of them, the total to date is epsilon "
        f"{round_up(privacy['epsilon_to_date'])} and delta {round_up(privacy['delta_to_date'])}, "
        "against those whom every window's promise held against."
    )


def _against_whom(privacy: Privacy) -> list[str]:
    decoys, epsilon = privacy["decoys"], privacy["epsilon"]
    against_shuffler = privacy["epsilon_against_shuffler"]
    if_it_reads = (
        f"epsilon is {round_up(against_shuffler)}{' a window' if privacy.get('per') else ''} "
        "if it reads the results."
    )
    local = _each_and_total(privacy["local_epsilon"], privacy["local_epsilon_total"], privacy)
    left = f"Then only the local epsilon protects a person: {local}."
    if "epsilon_in_honest_crowd" in privacy:
        return [
            "The clients' own noise keeps this promise, so it holds against forged users and "
            "against services that collude, for a person who reports at most once a round.",
            f"The local epsilon is {local}.",
            _in_honest_crowd(privacy),
        ]
    if decoys == "off":
        sampled = f"Against the shuffler, which knows whom it sampled, {if_it_reads}"
        return [
            sampled if against_shuffler > epsilon else "",
            f"Forged users defeat this, and so do a shuffler and an analyzer that collude. {left}",
        ]
    unforgeable = (
        "Forged users do not defeat it, and it holds in a round of any size, for a person who "
        "reports at most once a round."
    )
    if decoys == "both":
        return [
            "Both services add decoys, so this holds against readers, and against either service "
            "while the other is honest.",
            unforgeable,
            f"A shuffler and an analyzer that collude defeat it. {left}",
        ]
    return [
        "The shuffler adds decoys, so while it is honest this holds against the analyzer and "
        "other readers.",
        unforgeable,
        f"Against the shuffler, which knows its own decoys, {if_it_reads}",
        f"A shuffler that leaves out its decoys, or colludes with the analyzer, defeats it. {left}",
    ]


def _in_honest_crowd(privacy: Privacy) -> str:
    epsilon = privacy["epsilon_in_honest_crowd"]
    if epsilon >= _ROUND_MATTERS * privacy["epsilon"]:
        return ""
    return (
        f"If the shuffler is honest and each round has {privacy['honest_clients']:,} real people, "
        f"the analyzer is held to epsilon {round_up(epsilon)}"
        f"{' a window' if privacy.get('per') else ''}, which is not promised."
    )


def _each_and_total(each: float, total: float, privacy: Privacy) -> str:
    if privacy.get("per"):
        return (
            f"{round_up(each)} a round, {round_up(total)} a window, and as much again in the next"
        )
    over_all = f" a round, {round_up(total)} over all rounds" if total > each else ""
    return round_up(each) + over_all


def round_name(release: Release) -> str:
    if "rollup" in release:
        return f"{release['rollup']} from {moment(release['period_start'])}"
    # A standing task's numbers begin again in every window.
    period = f" ({moment(release['period_start'])})" if "period_start" in release else ""
    return f"round {release['round']}{period}"


def round_summary(release: Release) -> str:
    invalid = f" ({release['invalid']:,} invalid)" if release["invalid"] else ""
    reports = f"{release['reports']:,} reports{invalid}"
    if "rollup" not in release:
        return f"{reports}, closed {moment(release['closed_at'])}"
    withheld = f", without {release['withheld']:,} withheld" if release["withheld"] else ""
    return f"{reports} in {counted(release['rounds'], 'round')}{withheld}"


def incomplete_notice(release: Release) -> str:
    """Say why it may lack reports, or nothing."""
    if "incomplete" not in release:
        return ""
    return f"It may lack reports that were acknowledged: {release['incomplete'].rstrip('.')}."


def unsupported_notice(release: Release) -> str:
    """Say why none of its figures is supported, or how many rounds it leaves out, or nothing."""
    if "unsupported" in release:
        return f"Its figures are unsupported: {release['unsupported'].rstrip('.')}."
    if left_out := release.get("unsupported_rounds"):
        return f"Its figures leave out {counted(left_out, 'unsupported round')}."
    return ""


def health_summary(release: Release) -> str:
    if "health" not in release:
        return ""
    health = release["health"]
    summary = f"Health: {health['repeated']:.2%} of contributors came more than once"
    if health["stores"]:
        stores = counted(health["stores"], "store")
        summary += f"; {health['unfinished_stores']:,} of {stores} never finished sending"
    if health.get("public_ran_out"):
        summary += "; the public side turned reports away"
    return f"{summary}."


def promise_heading(promise: PromiseSpan) -> str:
    rounds = f"{moment(promise['opened_at'])} to {moment(promise['closed_at'])}"
    return f"From {rounds}, task {promise['task_id'][:8]}"


def moment(time: str) -> str:
    """Write a release's time for people. Midnight is just its date."""
    return time.removesuffix("T00:00:00Z").replace("T", " ").replace("Z", " UTC")


def question_summary(question: QuestionRelease) -> str:
    summary = f"{question['type']}, {question['reports']:,} reports by {question['mechanism']}"
    if question["type"] == "vector":
        return f"{summary}, with zeros for anyone who had no vector"
    if question.get("aggregate") == "sample" and "quantiles" in question:
        summary += ", over people, each with one of their events"
    blanks = [question[kind] for kind in BLANKS if kind in question]
    if not blanks:
        return summary
    missing = sum(each["estimate"] for each in blanks if each["low"] > 0)
    if missing < _MANY_MISSING or any(each.get("unsupported") for each in blanks):
        return f"{summary}, among those who answered"
    answered = max(1 - sum(max(each["estimate"], 0) for each in blanks), 0)
    people = float(f"{answered * question['reports']:.2g}")
    # Where only some people picked it, these are far fewer than the people who had an answer.
    return f"{summary}, among the {answered:.0%} who answered: about {people:,.0f} of the reports"


def question_notes(question: QuestionRelease) -> list[str]:
    notes = _reading_notes(question)
    if is_clamped(question):
        notes.append(CLAMPED)
    if question.get("revised") and ("steps" in question or "bits" in question):
        notes.append(
            "Its steps, bits or groups changed. The figures are those of the last round, each over "
            "the rounds in which it meant the same."
        )
    elif question.get("revised"):
        notes.append(
            "Its values or groups changed. Each figure pools the rounds that list it, and one that "
            "stands for all others did not mean the same in each."
        )
    if (left_out := question.get("unsupported_rounds")) and "unsupported" not in question:
        notes.append(f"Its figures leave out {counted(left_out, 'unsupported round')}.")
    if most := question.get("max_items"):
        notes.append(f"Someone with more than {most} values counts for each only in part.")
    if "max_bytes" in question and any(each.get("cut") for each in question["estimates"]):
        notes.append(
            f"Answers are cut at {counted(question['max_bytes'], 'byte')}. One shown with "
            f'"{CUT_MARK}" is at that limit or within a character of it, and also counts every '
            "longer answer that was cut to it."
        )
    if permanent := question.get("permanent_epsilon"):
        notes.append(permanent_statement(permanent))
    if "bits" in question:
        notes += _signature_notes(question)
    elif level := question.get("false_discovery_level"):
        notes.append(
            "Only strings that stand out from the noise are listed "
            f"(false discoveries: {level * 100:.3g}%)."
            if question.get("estimates")
            else "No string was frequent enough to stand out from the noise."
        )
    return notes


def _reading_notes(question: QuestionRelease) -> list[str]:
    notes = []
    if question["type"] == "set":
        notes.append("A person can give several values, so the shares need not sum to 100%.")
    if "steps" in question:
        notes.append(
            "A step counts if all before it occurred too, in any order. A conversion is the share "
            "of those who reached the step before."
        )
    if "headline" in question:
        notes.append(
            "A quantile's interval runs from one bin's edge to another's, so that it holds however "
            "the numbers lie in a bin. `compare` tells smaller differences. JSON and CSV have the "
            "bins."
        )
    return notes


def _signature_notes(question: QuestionRelease) -> list[str]:
    entries = list(overall_shares(question))
    found = [each for each in entries if each.get("found")]
    notes = [
        "A bucket is found if it stands out from the noise. One that is not may still have holders."
        if found or "partly_found" in question
        else "No signature was frequent enough to stand out from the noise."
    ]
    if partly := question.get("partly_found"):
        notes.append(
            f"Left out: {counted(partly, 'bucket')} that only some of the rounds found. Look at "
            "single rounds, or add candidates, which have an estimate in every round."
        )
    if "coincidence" in question and any(each.get("names") for each in entries):
        notes.append(coincidence_note(question["coincidence"]))
    if any(not each.get("names") for each in found):
        notes.append("To name a bucket, give candidates to `rrproto signatures add`.")
    return notes


def number_format(section: Section) -> Callable[[float], str]:
    """Return a format with enough digits to show the section's typical interval."""
    scale, unit = (100, "%") if section.figures[0].is_share else (1, "")
    size = max(map(abs, section.axis)) * scale
    widths = sorted(high - low for low, high in (figure.ends for figure in section.figures))
    detail = widths[len(widths) // 2] * scale or size / 100
    if not 1e-5 < size < 1e9 or not 0 < detail < math.inf:
        return lambda number: f"{number * scale:.3g}{unit}"
    decimals = min(max(1 - math.floor(math.log10(detail)), len(unit)), 6)
    return lambda number: f"{number * scale:z,.{decimals}f}{unit}"


def interval(figure: Figure, show: Callable[[float], str]) -> str:
    """A quantile's interval lacks an end that may lie outside the range, or both if it is old."""
    if figure.low is None:
        return "unknown" if figure.high is None else f"{show(figure.high)} or less"
    if figure.high is None:
        return f"{show(figure.low)} or more"
    return f"{show(figure.low)} to {show(figure.high)}"


def printable(text: str, length: int = 200) -> str:
    """Shorten users' text, and spell out what could move the cursor or disguise other text."""
    shown = "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNSAFE_CATEGORIES or character in _REORDERING_MARKS
        else character
        for character in text[:length]
    )
    return shown + ("..." if len(text) > length else "")
