"""The JSON documents that readers get. docs/reference/protocol.md explains each field."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal, NotRequired, TypedDict

from rrproto.decoys.laws import DecoySetting

SCHEMA_VERSION = 1

# A normal 95% interval reaches so many standard errors each way.
Z_95 = 1.959963984540054
# The shares of contributors who are in no other figure of a question.
BLANKS: tuple[Literal["missing", "unreadable"], ...] = ("missing", "unreadable")
# The shares of contributors whose number counts as the nearer end of its range.
OUTSIDE: tuple[Literal["below_min", "above_max"], ...] = ("below_min", "above_max")
# Among a signature's buckets, the `value` of the share of those who had any, listed or not.
ANY_SIGNATURE = "any"
# Of more candidates that were not found, the largest would be the luckiest, so none gets a row.
FEW_CANDIDATES = 10


class Interval(TypedDict):
    """An estimate with its 95% interval."""

    estimate: float
    stderr: float
    low: float
    high: float
    # Present, and true, where the data cannot support the figure.
    unsupported: NotRequired[bool]
    # For a mean or a conversion: the people behind it, and its error as the figure of a
    # population that they sample.
    count: NotRequired[float]
    population_stderr: NotRequired[float]
    # For a mean: present, and true, where the interval of a share in OUTSIDE is above zero.
    clamped: NotRequired[bool]
    # For `missing` and `unreadable`: as in a share.
    permanent_stderr: NotRequired[float]


class ShareEstimate(TypedDict):
    """How common one value is; within its group, if it has one."""

    value: str
    group: NotRequired[dict[str, str]]
    share: float
    count: float
    stderr: float
    low: float
    high: float
    adjusted: float
    # The part of `stderr` that permanent noise causes, which does not average out over rounds.
    permanent_stderr: NotRequired[float]
    unsupported: NotRequired[bool]
    # Present, and true, for a text that longer answers may have been cut to.
    cut: NotRequired[bool]
    # For a signature, whose `value` is its bucket in hexadecimal: the candidates in that bucket,
    # and whether the reports themselves show that somebody has it.
    names: NotRequired[list[str]]
    found: NotRequired[bool]
    # For a funnel's step, whose noise is its own: these in place of the group's.
    sums: NotRequired["GroupSums"]


class BucketCount(TypedDict):
    """How many people are in one bucket of a signature."""

    value: str
    count: float
    names: NotRequired[list[str]]


def may_be_cut(text: str, max_bytes: int) -> bool:
    """A cut keeps whole characters, so it can leave up to three bytes unused."""
    return len(text.encode()) + 3 >= max_bytes


class GroupInterval(Interval):
    """An estimate for one group of a breakdown."""

    group: dict[str, str]


class Conversion(Interval):
    """Of those who reached the step before, the share who reached `step`."""

    step: str
    group: NotRequired[dict[str, str]]
    sums: NotRequired["GroupSums"]  # over those who reached the step before


class Quantile(TypedDict):
    """The number below which `level` of the answers lie."""

    level: float
    group: NotRequired[dict[str, str]]
    estimate: float
    # A 95% interval. An end is None where it may lie outside the range. Older releases lack both.
    low: NotRequired[float | None]
    high: NotRequired[float | None]
    # As for a mean, if the numbers are spread smoothly in a bin. Absent outside the range.
    stderr: NotRequired[float]
    population_stderr: NotRequired[float]
    unsupported: NotRequired[bool]


class Binning(TypedDict):
    """How to read quantiles off a number's `histograms`."""

    edges: list[float]
    levels: list[float]
    log_scale: bool
    # Whether the numbers beyond that end have a cell, and whether there can be any below.
    below_min: bool
    above_max: bool
    can_be_below_min: bool


class RawHistogram(TypedDict):
    """The raw counts of those who answered in a group, or in all."""

    group: NotRequired[dict[str, str]]
    # Of the people who were rounded to each bin's lower and upper edge, between any outer cells.
    counts: list[float]
    # For weights c with c·counts = 0, the variance of that sum is cell_variance * sum(c²)
    # + shared_variance * sum(c)² + person_variance * c²·counts.
    cell_variance: float
    shared_variance: float
    person_variance: float
    step: float
    unsupported: NotRequired[bool]


class VectorMean(TypedDict):
    """A mean vector, with the standard error of one coordinate."""

    estimate: list[float]
    stderr: float
    unsupported: NotRequired[bool]


class GroupSums(TypedDict, total=False):
    """Raw sums over those who answered in a group, or in all. They hold where figures do not."""

    group: dict[str, str]
    people: float
    empty_variance: float  # of `people`, if nobody is there
    step: float  # how far one report moves `people`
    # The coefficients of 1, r and r² in the variance of count - r * people, if r is the share.
    share_variance: list[float]
    # Of a number: the sums of the answers and their squares, and the same for total - r * people.
    total: float
    squares: float
    mean_variance: list[float]
    # The part of `empty_variance`, and the most of a share's, that permanent noise causes.
    empty_permanent_variance: float
    permanent_variance: float


class Figures(TypedDict, total=False):
    """All that is estimated for one question, and what it takes to read the estimates."""

    estimates: list[ShareEstimate]
    overall: list[ShareEstimate]  # with breakdowns: the same shares over all groups
    groups: list[GroupInterval]  # with breakdowns: each group's share of the contributors
    missing: Interval  # the share of contributors who gave no answer
    unreadable: Interval  # the share of contributors whose events could not be read
    below_min: Interval  # the share of contributors whose number was below the range
    above_max: Interval  # and above it
    unsupported: str  # why all its other figures are marked so
    mean: Interval | VectorMean
    group_means: list[GroupInterval]
    quantiles: list[Quantile]
    headline: Literal["quantiles"]  # of a number that is asked for them, and not for its mean
    binning: Binning
    histograms: list[RawHistogram]
    steps: list[str]  # of a funnel, whose shares are of those who reached each step
    conversions: list[Conversion]
    bits: int  # of a signature's buckets
    # Of a signature: the chance that some candidate is in a given bucket by coincidence.
    coincidence: float
    # Of a signature: the candidates' buckets for which `estimates` has no room, and their error.
    candidates: list[BucketCount]
    candidates_stderr: float
    unclamped_mean: float  # only in the truth of a trial, and only where a number was clamped
    sums: list[GroupSums]  # with breakdowns or blanks
    # With several breakdowns: each list that has groups again, for each breakdown alone. They are
    # apart because they count a person once for each.
    marginal: "Figures"
    false_discovery_level: float
    max_bytes: int  # of a text
    description: str
    aggregate: str  # how a person's events became an answer
    permanent_epsilon: float
    max_items: int  # of a set that is cut to this size
    # Only in a roll-up: the rounds that asked it, and whether their values or groups differ.
    rounds: int
    revised: bool
    unsupported_rounds: int  # those that are left out
    partly_found: int  # a signature's buckets that are left out, since only some rounds list them


def meaning_of(question: Figures, value: str) -> str:
    """Say what, besides its value, two rounds' shares or conversions need to be of one thing."""
    if "bits" in question:
        return f"{question['bits']} bits"
    steps = list(question.get("steps", ()))
    # The steps before count in any order.
    return repr(sorted(steps[: steps.index(value)])) if value in steps else ""


def overall_shares(question: Figures) -> list[ShareEstimate]:
    """Those of everybody, which are in `estimates` where there are no breakdowns."""
    return question.get("overall", question.get("estimates", []))


def share_entries(question: Figures) -> Iterator[ShareEstimate]:
    """Those of everybody, then of each breakdown alone, then of each combination."""
    alone = question.get("marginal", {}).get("estimates", ())
    return chain(question.get("overall", ()), alone, question.get("estimates", ()))


class QuestionRelease(Figures):
    """One question of a release."""

    name: str
    type: str
    mechanism: str
    reports: int


class Privacy(TypedDict):
    """Proven upper bounds."""

    epsilon: float
    delta: float
    epsilon_against_shuffler: float
    decoys: DecoySetting
    # In a standing task: the length of the window that `epsilon` and each total are for.
    per: NotRequired[str]
    epsilon_to_date: NotRequired[float]
    delta_to_date: NotRequired[float]
    round_epsilon: float
    honest_clients: NotRequired[int]
    # Only where the clients' own noise keeps the promise. It needs `honest_clients` in each round.
    epsilon_in_honest_crowd: NotRequired[float]
    promise_met: bool
    local_epsilon: float
    local_epsilon_total: float
    publish_epsilon: NotRequired[float]
    publish_epsilon_total: NotRequired[float]


class PromiseSpan(TypedDict):
    """Some rounds in a row, and the figures that cover them."""

    task_id: str
    window_start: NotRequired[str]
    opened_at: str
    closed_at: str
    privacy: Privacy


class Health(TypedDict):
    """How a round was collected. It depends on who took part, and on no answer."""

    # The share of contributors who came more than once.
    repeated: float
    # The sources' stores that were active in the period, and those that never finished sending.
    stores: int
    unfinished_stores: int
    # Present if a relay's public side turned reports away, for lack of quota or of room.
    public_ran_out: NotRequired[bool]


class Release(TypedDict):
    """One round's outcome, or a roll-up of several."""

    schema_version: int
    task: str
    task_id: str
    round: int
    state: Literal["published", "withheld"]
    reason: NotRequired[str]
    # Why it may lack reports that were acknowledged.
    incomplete: NotRequired[str]
    health: NotRequired[Health]
    # Why all its figures are marked so.
    unsupported: NotRequired[str]
    period_start: NotRequired[str]
    period_end: NotRequired[str]
    window_start: NotRequired[str]
    revision: NotRequired[int]
    opened_at: str
    closed_at: str
    reports: int
    invalid: int
    privacy: Privacy
    questions: list[QuestionRelease]
    # Only in a roll-up.
    rollup: NotRequired[str]
    rounds: NotRequired[int]
    withheld: NotRequired[int]
    unsupported_rounds: NotRequired[int]
    promises: NotRequired[list[PromiseSpan]]


class BudgetStatus(TypedDict):
    """A budget's cap, and how much of it tasks have spent or reserved."""

    name: str
    rule: str
    epsilon: float
    delta: float
    spent_epsilon: float
    spent_delta: float


class Status(TypedDict):
    """Where a task stands."""

    state: str
    explanation: str
    rounds: int
    rounds_released: int
    budget: BudgetStatus
