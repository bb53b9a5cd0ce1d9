"""Two sides of a breakdown in one round, and the noise that ties them together."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from rrproto.analysis.observations import Observation
from rrproto.errors import InputError


def read_groups(texts: Iterable[str], breakdowns: Collection[str]) -> list[dict[str, str]]:
    """Read two such as "arm=a" or "arm=a; platform=ios", which nobody can be in at once."""
    names = "|".join(map(re.escape, sorted(breakdowns, key=len, reverse=True)))
    first, second = groups = [_read_group(text, names, breakdowns) for text in texts]
    if all(second.get(name, value) == value for name, value in first.items()):
        raise InputError("the two groups overlap; give different values of one breakdown")
    return groups


def _read_group(text: str, names: str, breakdowns: Collection[str]) -> dict[str, str]:
    parts = [
        re.fullmatch(f"(?s)({names})=(.*)", each) for each in re.split(f"; *(?=(?:{names})=)", text)
    ]
    group = {part[1]: part[2] for part in parts if part}
    if len(group) < len(parts):
        raise InputError(
            f"write a group as BREAKDOWN=VALUE, not {text!r}; the question's breakdowns are "
            + ", ".join(map(repr, breakdowns))
        )
    return group


def is_in(group: Mapping[str, str], side: Mapping[str, str]) -> bool:
    return side.items() <= group.items()


@dataclass
class Side:
    """One figure among some groups of one round. Its sums are in counts of people."""

    listed: int = 0
    groups: int = 0  # those that support the figure
    people: float = 0
    total: float = 0
    squares: float | None = 0
    fresh_variance: float = 0
    permanent_variance: float = 0

    def add(self, seen: Observation) -> None:
        self.listed += 1
        if not seen.supported:
            return
        self.groups += 1
        self.people += seen.people
        self.total += seen.people * seen.estimate
        self.fresh_variance += seen.people**2 * seen.fresh_variance
        self.permanent_variance += (seen.people * seen.permanent_stderr) ** 2
        if self.squares is None or seen.spread is None:
            self.squares = None
        else:
            self.squares += seen.people * (seen.spread + seen.estimate**2)

    @property
    def estimate(self) -> float:
        return self.total / self.people

    def sampling_stderr(self, *, is_share: bool) -> float:
        """How far these people's true figure may be from the population's; NaN if not known."""
        if is_share:
            # One more person with the value and one without (Agresti and Caffo 2000).
            share = (min(max(self.total, 0), self.people) + 1) / (self.people + 2)
            return math.sqrt(share * (1 - share) / self.people)
        if self.squares is None:
            return math.nan
        return math.sqrt(max(self.squares / self.people - self.estimate**2, 0) / self.people)


@dataclass
class Contrast:
    """One figure of one round, on two sides."""

    # How many contributors were not asked, for each who was.
    unasked: float
    sides: tuple[Side, Side] = field(default_factory=lambda: (Side(), Side()))
    _groups: int = 0
    _supported: int = 0
    _summed_noise: float = 0
    _least_noise: float = math.inf
    _overall_noise: float = 0

    def add(self, seen: Observation, groups: Iterable[Mapping[str, str]]) -> None:
        # Who was asked is independent between groups, so it has no part in their covariance.
        asking = self.unasked * seen.people * (seen.spread or 0)
        noise = max(seen.people**2 * seen.fresh_variance - asking, 0)
        if not seen.group:
            self._overall_noise = noise if seen.supported else 0
            return
        self._groups += 1
        if seen.supported:
            self._supported += 1
            self._summed_noise += noise
            self._least_noise = min(self._least_noise, noise)
        for side, group in zip(self.sides, groups, strict=True):
            if is_in(seen.group, group):
                side.add(seen)

    def fresh_variance(self) -> float:
        """Return that of the difference. Both sides must have people."""
        coupling = self._coupling()
        first, second = self.sides
        within = sum(
            (side.fresh_variance - coupling * side.groups * (side.groups - 1)) / side.people**2
            for side in self.sides
        )
        return within + 2 * coupling * first.groups * second.groups / first.people / second.people

    def _coupling(self) -> float:
        """Return minus the covariance of two groups' counts.

        The shares of all cells sum to 1, so noise that lifts one group lowers the others. The
        overall figure's variance falls short of the sum of the groups' by all those covariances.
        """
        empty = self._groups - self._supported
        shortfall = self._summed_noise + empty * self._least_noise - self._overall_noise
        return min(max(shortfall / self._groups, 0), self._least_noise) / (self._groups - 1)
