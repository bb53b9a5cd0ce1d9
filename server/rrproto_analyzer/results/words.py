"""How releases read, the same in the terminal and on the page."""

import math
import unicodedata
from collections.abc import Callable

from rrproto.release import Privacy, QuestionRelease, Release
from rrproto.wording import round_up
from rrproto_analyzer.results.figures import Section

# Beyond this, "at most so many times as likely" tells a reader nothing.
_LARGEST_EXPLAINED_EPSILON = 10
# Controls, surrogates and line breaks, and the marks that reorder the text around them.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cs", "Zl", "Zp"})
_REORDERING_MARKS = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))))


def privacy_statement(privacy: Privacy) -> str:
    """Say in one sentence what the epsilons mean. Every figure is rounded up."""
    epsilon, local = privacy["epsilon"], round_up(privacy["local_epsilon"])
    effect = "has only a bounded effect on the results"
    if epsilon <= _LARGEST_EXPLAINED_EPSILON:
        effect = f"makes any result at most about {round_up(math.exp(epsilon))} times as likely"
    terms = [
        f"epsilon {round_up(epsilon)} and delta {round_up(privacy['delta'])} for the whole task",
        f"epsilon {round_up(privacy['round_epsilon'])} for this round alone",
    ]
    if "publish_epsilon" in privacy:
        added = round_up(privacy["publish_epsilon"])
        terms.append(f"epsilon {added} a round for readers even if the batch holds forgeries")
    if privacy["local_epsilon_total"] > privacy["local_epsilon"]:
        local += f" a round, {round_up(privacy['local_epsilon_total'])} over all rounds"
    return (
        f"Changing one person's answers {effect} ({'; '.join(terms)}), but if the shuffler and "
        f"the analyzer collude, only the local epsilon protects them: {local}."
    )


def round_summary(release: Release) -> str:
    invalid = f" ({release['invalid']:,} invalid)" if release["invalid"] else ""
    closed = release["closed_at"].replace("T", " ").replace("Z", " UTC")
    return f"{release['reports']:,} reports{invalid}, closed {closed}"


def question_summary(question: QuestionRelease) -> str:
    summary = f"{question['type']}, {question['reports']:,} reports by {question['mechanism']}"
    return summary + (", shares among those who answered" if "missing" in question else "")


def question_notes(question: QuestionRelease) -> list[str]:
    if "false_discovery_level" not in question:
        return []
    if not question.get("estimates"):
        return ["No string was frequent enough to stand out from the noise."]
    level = f"{question['false_discovery_level'] * 100:.3g}%"
    return [f"Only strings that stand out from the noise are listed (false discoveries: {level})."]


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


def printable(text: str, length: int = 200) -> str:
    """Shorten users' text, and spell out what could move the cursor or disguise other text."""
    shown = "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNSAFE_CATEGORIES or character in _REORDERING_MARKS
        else character
        for character in text[:length]
    )
    return shown + ("..." if len(text) > length else "")
