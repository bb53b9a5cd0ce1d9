"""What changed, in words: the same on the page and in the terminal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rrproto.analysis.buckets import coincidence_note
from rrproto.analysis.changes import (
    FALSE_ALARMS,
    MAX_QUESTION_FIGURES,
    Change,
    Changes,
    Stretch,
)
from rrproto.analysis.new_signatures import NewSignature
from rrproto.listing import some_of
from rrproto.presentation import words
from rrproto.presentation.figures import Figure, Section
from rrproto.rounding import counted

_LEADING, _LEADING_OF_A_QUESTION, _MOST_FINDINGS = 8, 3, 200
_NAMED = 5
_NOTED_COINCIDENCE = 0.01
# Where a share must move further than this to be found, finding nothing says next to nothing.
_BLIND = 0.1


class Finding(NamedTuple):
    question: str
    label: str
    sides: str
    change: str
    interval: str


@dataclass(frozen=True)
class Part:
    """One of the two comparisons. The clearest findings lead, but no one question fills them."""

    title: str
    extent: str
    leading: list[Finding]
    rest: list[Finding]
    # Why it has no findings, or how many it leaves out.
    remark: str


@dataclass(frozen=True)
class Findings:
    verdict: str
    parts: list[Part]
    notes: list[str]
    changed: set[str]


def findings_of(changes: Changes) -> Findings:
    changed = {each["question"] for each in changes["changes"]}
    changed |= {each["question"] for each in changes["new_signatures"]}
    parts = [*_versions(changes), _time(changes)]
    return Findings(_verdict(changes, len(changed)), parts, _notes(changes), changed)


def _verdict(changes: Changes, changed: int) -> str:
    if changed:
        return f"{counted(changed, 'metric')} changed"
    if not changes["before"] and len(changes["versions"]) < 2:
        return "Nothing to compare yet"
    if _is_blind(changes):
        return "Too little data to tell what changed"
    return "Nothing changed"


def _is_blind(changes: Changes) -> bool:
    if not changes["figures"]:
        return bool(changes["not_compared"] or changes["too_large"])
    return (changes["detectable"] or 0) > _BLIND


def _versions(changes: Changes) -> list[Part]:
    breakdown, versions, latest = changes["breakdown"], changes["versions"], changes["latest"]
    if not breakdown or not latest:
        return []
    if len(versions) < 2:
        remark = f"Fewer than two numbered values of {breakdown} are seen to have people."
        return [Part("Between versions", "", [], [], remark)]
    title = f"{versions[1]} against {versions[0]}"
    own = [each for each in changes["changes"] if each["across"] == "versions"]
    return [_part(f"Version {title}", _dates(latest), own, [])]


def _time(changes: Changes) -> Part:
    before, after = changes["before"], changes["after"]
    unit = "week" if changes["weekly"] else "round"
    if not before or not after:
        remark = "There is no earlier round to compare with."
        if changes["weekly"]:
            remark = "No round of the latest week has a round from a week earlier to compare with."
        return Part(f"Since the {unit} before", "", [], [], remark)
    extent = f"{_dates(after)}, against {_dates(before)}"
    new = {(each["question"], each["value"]): each for each in changes["new_signatures"]}
    own = [
        each
        for each in changes["changes"]
        if each["across"] == "time" and (each["question"], each["value"]) not in new
    ]
    return _part(f"Since the {unit} before", extent, own, list(map(_new_signature, new.values())))


def _part(title: str, extent: str, own: list[Change], new: list[Finding]) -> Part:
    leading: list[Finding] = []
    rest: list[Finding] = []
    shown: Counter[str] = Counter()
    for finding in [*new, *map(_finding, own[:_MOST_FINDINGS])][:_MOST_FINDINGS]:
        shown[finding.question] += 1
        leads = len(leading) < _LEADING and shown[finding.question] <= _LEADING_OF_A_QUESTION
        (leading if leads else rest).append(finding)
    questions = list(shown)
    leading.sort(key=lambda each: questions.index(each.question))
    remark = "" if leading else "No difference stands out from the noise."
    if (left_out := len(new) + len(own) - _MOST_FINDINGS) > 0:
        remark = f"{left_out:,} more are in `rrproto results --changes --json`."
    return Part(title, extent, leading, rest, remark)


def _finding(change: Change) -> Finding:
    figure = Figure(
        *(change["statistic"], "", change["value"], change["estimate"], None),
        *(change["low"], change["high"]),
    )
    show = words.number_format(Section("", [figure]))

    def signed(number: float) -> str:
        return "+" * (number > 0) + show(number).removesuffix("%")

    label = signature_label(change["value"], change["names"]) if change["names"] else figure.label
    if change["statistic"] == "mean":
        label = "clamped mean" if change["clamped"] else "mean"
    unit = " points" if figure.is_share else ""
    if not figure.is_share and change["first"] > 0:
        unit = f" ({change['estimate'] / change['first']:+,.0%})"
    return Finding(
        change["question"],
        "" if change["value"] == "true" else label,
        f"{show(change['first'])} → {show(change['second'])}",
        signed(change["estimate"]) + unit,
        words.interval(figure, signed),
    )


def _new_signature(new: NewSignature) -> Finding:
    figure = Figure("share", "", "", new["share"], None, new["low"], new["high"])
    show = words.number_format(Section("", [figure]))
    where = "".join(f", {name}={value}" for name, value in new["group"].items())
    label = signature_label(new["value"], new["names"]) + where
    sides = f"not found → {show(new['share'])}"
    return Finding(new["question"], label, sides, "new", words.interval(figure, show))


def signature_label(bucket: str, names: Sequence[str]) -> str:
    return " or ".join(names) or bucket


def _dates(stretch: Stretch) -> str:
    return " to ".join(dict.fromkeys(map(words.moment, (stretch["first"], stretch["last"]))))


def _notes(changes: Changes) -> list[str]:
    notes = []
    if changes["figures"]:
        note = (
            f"Ranges are 95% intervals. Corrected for {counted(changes['figures'], 'comparison')}: "
            f"where nothing changed, about {FALSE_ALARMS:.0%} of pages show a difference."
        )
        if detectable := changes["detectable"]:
            points = f"{float(f'{min(detectable, 1) * 100:.2g}'):g}"
            note += f" A typical share must move about {points} points to show."
        notes.append(note)
    if changes["coincidence"] > _NOTED_COINCIDENCE:
        notes.append(coincidence_note(changes["coincidence"]))
    if changes["not_compared"] and changes["before"]:
        notes.append(f"Not compared, for lack of estimates: {_named(changes['not_compared'])}.")
    if changes["too_large"]:
        notes.append(
            f"Not compared, for having over {MAX_QUESTION_FIGURES:,} figures: "
            f"{_named(changes['too_large'])}. Use `rrproto compare`."
        )
    return notes


def _named(questions: Sequence[str]) -> str:
    return some_of(questions, _NAMED)
