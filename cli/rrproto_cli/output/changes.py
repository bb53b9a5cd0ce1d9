"""What `task apply` changes, as a document and in words."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TypedDict

from rrproto.clock import format_time
from rrproto.listing import some_of
from rrproto.planning.predicted_error import predicted_rmse
from rrproto.planning.questions.registry import planner_for
from rrproto.protocol.pin import Pin
from rrproto.protocol.task import Terms
from rrproto.protocol.wire import serialize_task
from rrproto.questions.funnel import FunnelQuestion
from rrproto.questions.question import Breakdown, Question
from rrproto.rounding import round_up
from rrproto.task_files.keys import DEFAULT_MAX_LOCAL_EPSILON
from rrproto.task_files.task_file import MARGIN
from rrproto.v1 import task_pb2
from rrproto_analyzer.tasks.records import Notes
from rrproto_analyzer.tasks.revising import Plan, Step
from rrproto_cli.output.terminal import print_table, say

_VALUES_NAMED = 5
_ERRORS_SHOWN = 12


class ErrorChange(TypedDict):
    """A question's expected error at `min_batch`. None where it is not asked."""

    question: str
    before: float | None
    after: float | None


class StepDocument(TypedDict):
    revision: int | None
    # None for the next round.
    starts: str | None
    changes: list[str]
    errors: list[ErrorChange]
    # The questions whose error is a share of the figure itself.
    relative_before: list[str]
    relative_after: list[str]


def describe_step(step: Step) -> StepDocument:
    after = predicted_rmse(step.after.terms)
    before = predicted_rmse(step.before.terms) if step.before else {}
    window = step.after.terms.window
    return {
        "revision": window.revision if window else None,
        "starts": format_time(step.waits_until_ms) if step.waits_until_ms else None,
        "changes": list(_changes(step.before, step.after)) if step.before else [],
        "errors": [
            {"question": name, "before": before.get(name), "after": after.get(name)}
            for name in before | after
        ],
        "relative_before": _relative(step.before.terms) if step.before else [],
        "relative_after": _relative(step.after.terms),
    }


def _relative(terms: Terms) -> list[str]:
    return [each.name for each in terms.questionnaire.questions if planner_for(each).is_relative()]


def permanent_warnings(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if step.before is None:
            continue
        old, new = _digests(step.before.terms), step.after.terms.questionnaire
        pins = _digests(step.after.terms)
        for question in new.questions:
            name = question.name
            if name in old and name in pins and pins[name] != old[name]:
                yield (
                    f"{name!r} gets a new permanent draw, so an answer that never changes costs "
                    f"up to epsilon {round_up(question.permanent_epsilon or 0)} more. Clients that "
                    "pin the old one refuse the whole task until they have the new pin."
                )
            elif name in pins and name not in old:
                yield (
                    f"{name!r} gains permanent noise. If an earlier revision had it with other "
                    "values or another epsilon, this is a new draw, and the costs add up."
                )
            elif name in old and name not in pins:
                yield f"{name!r} loses its permanent noise. Clients that pin it refuse the task."
        for name in old.keys() - {question.name for question in new.questions}:
            yield f"{name!r} is no longer asked. Clients that pin it refuse the task."


def pin_warnings(steps: Sequence[Step]) -> Iterator[str]:
    """Say if the apps that pin the present version would refuse what follows it."""
    present = steps[0].before if steps else None
    if present is None:
        return
    # Where the file's ceiling was not kept, it was at least the signed local epsilon.
    ceiling = present.notes.local_ceiling
    least_ceiling = ceiling or present.terms.questionnaire.local_epsilon * MARGIN
    pin = Pin.of_terms(present.terms, ceiling or max(least_ceiling, DEFAULT_MAX_LOCAL_EPSILON))
    for step in steps:
        since = f" from {format_time(step.waits_until_ms)}" if step.waits_until_ms else ""
        if refusal := pin.refusal(step.after.terms):
            yield f"Apps that pin the present version stop reporting{since}: {refusal}."
            return
    known = _funnel_steps(present.terms)
    for name, funnel in _funnel_steps(steps[-1].after.terms).items():
        if name in known and (gained := _not_in(funnel, known[name])):
            yield (
                f"Apps that pin the present version give no answer to {name!r} until they have "
                f"the new pin, since they do not know {gained}."
            )
    highest = max(step.after.terms.questionnaire.local_epsilon for step in steps)
    if highest > least_ceiling and present.notes.source != steps[-1].after.notes.source:
        yield (
            f"The local epsilon rises to {round_up(highest)}. Apps whose pinned file has a lower "
            "max_local_epsilon stop reporting."
        )


def _funnel_steps(terms: Terms) -> dict[str, tuple[str, ...]]:
    asked = terms.questionnaire.questions
    return {each.name: each.steps for each in asked if isinstance(each, FunnelQuestion)}


def version_warnings(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if step.before and (version := _version(step.after.terms)) > _version(step.before.terms):
            yield (
                f"The task now needs version {version} of the protocol. Upgrade the shuffler and "
                "the clients first: those that lack it refuse the task, and stop reporting."
            )


def _version(terms: Terms) -> int:
    return task_pb2.Task.FromString(serialize_task(terms, [])).protocol_version


def _gaining_unreadable(before: Plan, after: Plan) -> list[str]:
    lacking = {each.name for each in before.terms.questionnaire.questions if not each.unreadable}
    asked = after.terms.questionnaire.questions
    return [each.name for each in asked if each.unreadable and each.name in lacking]


def _digests(terms: Terms) -> dict[str, str]:
    return terms.questionnaire.pins(terms.name)


def print_step(step: StepDocument, title: str) -> None:
    when = f"the window that starts at {step['starts']}" if step["starts"] else "the next round"
    say(f"{title}, from {when}:")
    for change in step["changes"]:
        say(f"  {change}")
    print_moved_errors(step)


def print_start(step: Step) -> None:
    if step.waits_until_ms:
        say(f"It starts at {format_time(step.waits_until_ms)}.")


def print_errors(step: StepDocument) -> None:
    rows = [(name, after) for name, _, after in _error_rows(step, step["errors"])]
    print_table(("question", "expected error"), rows[:_ERRORS_SHOWN])
    if left := rows[_ERRORS_SHOWN:]:
        say(f"--json has {len(left):,} more.")


def print_moved_errors(step: StepDocument) -> None:
    every = _error_rows(step, sorted(step["errors"], key=_movement, reverse=True))
    moved = [(name, before, after) for name, before, after in every if before != after]
    if not moved:
        say("No question's error changes.")
        return
    print_table(("question", "error before", "after"), moved[:_ERRORS_SHOWN])
    if left := moved[_ERRORS_SHOWN:]:
        say(f"--json has {len(left):,} more that move less.")
    elif len(moved) < len(every):
        say("No other question's error changes.")


def _error_rows(step: StepDocument, errors: Sequence[ErrorChange]) -> list[tuple[str, str, str]]:
    return [
        (
            each["question"],
            _error(each["before"], relative=each["question"] in step["relative_before"]),
            _error(each["after"], relative=each["question"] in step["relative_after"]),
        )
        for each in errors
    ]


def _movement(error: ErrorChange) -> float:
    before, after = error["before"], error["after"]
    return max(before / after, after / before) if before and after else math.inf


def print_pin_need(terms: Terms, path: Path) -> None:
    if terms.questionnaire.takes_events or _digests(terms):
        say(
            "An app needs this file as its pin: copy it beside the client's config, and set "
            f"tasks = [{json.dumps(path.name)}] there."
        )


def _error(rmse: float | None, *, relative: bool) -> str:
    if rmse is None:
        return "not asked"
    return f"{100 * rmse:.3g}% of a quantile" if relative else f"{rmse:.3g}"


def _changes(before: Plan, after: Plan) -> Iterator[str]:
    old, new = (
        {question.name: question for question in plan.terms.questionnaire.questions}
        for plan in (before, after)
    )
    found = [
        f"{verb} the question{'s' * (len(names) > 1)} {_not_in(names, ())}"
        for verb, these, those in (("adds", new, old), ("removes", old, new))
        if (names := [name for name in these if name not in those])
    ]
    if gaining := _gaining_unreadable(before, after):
        found.append(
            f'adds the value "unreadable" to {_not_in(gaining, ())}, so that a misspelt name or a '
            'bad value in an event shows in the results and does not count as "no"'
        )
    # A `by` at the top of a file changes every question alike.
    alike: dict[str, list[str]] = {}
    for name in (name for name in new if name in old):
        noted = _note_changes(name, before.notes, after.notes)
        for change in (*_question_changes(old[name], new[name]), *noted):
            alike.setdefault(change, []).append(name)
    found += [f"{_not_in(names, ())}: {change}" for change, names in alike.items()]
    found += _differences(_settings(before.terms), _settings(after.terms))
    yield from found or ["the mechanisms, or the order of the questions"]


def _note_changes(name: str, old: Notes, new: Notes) -> Iterator[str]:
    yield from _differences(*({"weight": each.weights.get(name, 1.0)} for each in (old, new)))
    if old.descriptions.get(name) != new.descriptions.get(name):
        yield "a new description"


def _question_changes(old: Question, new: Question) -> Iterator[str]:
    if old.type != new.type:
        yield f"type from {old.type} to {new.type}"
        return
    yield from _differences(_keys(old), _keys(new))
    old_by, new_by = ({each.name: each for each in question.by} for question in (old, new))
    for name in old_by | new_by:
        if name not in old_by or name not in new_by:
            yield f"{'adds' if name in new_by else 'removes'} the breakdown {name!r}"
        else:
            changes = _differences(_keys(old_by[name]), _keys(new_by[name]))
            yield from (f"breakdown {name!r}: {change}" for change in changes)


def _keys(item: Question | Breakdown) -> dict[str, object]:
    keys = {field.name: getattr(item, field.name) for field in fields(item)}
    if isinstance(item, Question):
        del keys["by"], keys["permanent_weight"], keys["unreadable"]
        keys["permanent_epsilon"] = item.permanent_epsilon and round_up(item.permanent_epsilon)
    if "log_scale" in keys:
        keys["scale"] = "log" if keys.pop("log_scale") else "linear"
    return keys


def _settings(terms: Terms) -> dict[str, object]:
    promise, schedule = terms.promise, terms.schedule
    expires = schedule.expires_at_ms and format_time(schedule.expires_at_ms)
    return {
        "epsilon": promise.epsilon,
        "delta": promise.delta,
        "per": promise.per,
        "budget": promise.budget,
        "decoys": promise.decoys,
        "honest_fraction": promise.honest_fraction,
        "sample_rate": round(promise.sample_rate, 9),
        "publish_epsilon": promise.publish_epsilon,
        "rounds": None if promise.per else schedule.rounds,
        "min_batch": schedule.min_batch,
        "close_at": schedule.close_at,
        "period": schedule.period,
        "grace": schedule.grace or None,
        "expires": schedule.lifetime or expires,
        "ask": terms.questionnaire.ask,
    }


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for key, value in new.items():
        was = old[key]
        if was == value:
            continue
        if isinstance(was, tuple) and isinstance(value, tuple):
            added, removed = _not_in(value, was), _not_in(was, value)
            parts = [f"adds {added}"] * bool(added) + [f"removes {removed}"] * bool(removed)
            yield f"{key}: {' and '.join(parts) or 'a new order'}"
        else:
            yield f"{key} from {_text(was)} to {_text(value)}"


def _not_in(values: Sequence[object], others: Sequence[object]) -> str:
    known = set(others)
    return some_of([value for value in values if value not in known], _VALUES_NAMED, repr)


def _text(value: object) -> str:
    if isinstance(value, str):
        return repr(value)
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
