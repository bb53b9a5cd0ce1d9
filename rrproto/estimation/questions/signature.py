"""The figures of a signature question, and how a simulation scores them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import SpoiledBatchError
from rrproto.estimation.frequencies import debias
from rrproto.estimation.groupings import Grouping, in_every_grouping
from rrproto.estimation.questions.grouped import GroupedEstimator, group_intervals
from rrproto.estimation.scoring import QuestionAccuracy, ShareScore
from rrproto.estimation.signature_search import FALSE_LISTING_LEVEL, Found, find_buckets
from rrproto.estimation.symmetric import MergedTally, SymmetricTally
from rrproto.estimation.tally import Cells, Estimates, ExactTally, Tally
from rrproto.limits import MAX_SIGNATURE_BITS
from rrproto.protection.evidence import Evidence
from rrproto.protocol.release import (
    ANY_SIGNATURE,
    BLANKS,
    Z_95,
    Figures,
    ShareEstimate,
    overall_shares,
)
from rrproto.protocol.unsupported import mark_unreadable, marked
from rrproto.questions.question import Answers
from rrproto.questions.signature import SignatureQuestion
from rrproto.randomizing.counting import CountingMechanism
from rrproto.randomizing.matrix import MatrixResponse
from rrproto.randomizing.mechanism import Floats, Mechanism

# Every reader gets these in every release, so further candidates have only a count.
MOST_CANDIDATE_FIGURES = 2_000
# So many standard errors bound what a group has of the unlisted buckets.
_SURELY = 4


def bucket_label(bucket: int, bits: int) -> str:
    """Write it as the start of the hash, so that it means the same with more bits or fewer."""
    return f"{bucket << (MAX_SIGNATURE_BITS - bits):05x}"


class _Unlisted(NamedTuple):
    """The share of the contributors who are in each group and in a bucket that is not listed."""

    least: Floats
    likely: Floats
    most: Floats


class SignatureEstimator(GroupedEstimator[SignatureQuestion]):
    """Lists the buckets that are found, and those of `candidates`, which have 20 bits.

    Its tally has a row for each group: the listed buckets, all the others, "none" and the blanks.
    """

    def __init__(self, question: SignatureQuestion, candidates: Sequence[int] = ()) -> None:
        super().__init__(question)
        shift = MAX_SIGNATURE_BITS - question.bits
        self._candidates = list(dict.fromkeys(each >> shift for each in candidates))

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        question = self.question
        question.check(mechanism)
        assert isinstance(mechanism, CountingMechanism)
        if not evidence.has_only_reports or isinstance(mechanism, MatrixResponse):
            raise SpoiledBatchError(
                f"the signature {question.name!r} cannot be tested under a matrix, counted decoys "
                "or publish_epsilon; plan the task from its file"
            )
        counts, _ = evidence.counts(mechanism)
        cells = np.arange(len(counts)).reshape(question.group_count, -1)[:, : question.buckets]
        found = find_buckets(mechanism, evidence, counts, cells)
        whole = debias(
            mechanism, counts, evidence.reports, evidence.contributors, decoys=evidence.decoys
        )
        assert isinstance(whole, SymmetricTally)
        totals = whole.shares[cells].sum(axis=0)
        listed = self._listed(found, totals)
        figures = self._figures(MergedTally.of(whole, self._merging(listed)), listed, found)
        figures["false_discovery_level"] = FALSE_LISTING_LEVEL
        if evidence.reports and (rest := np.setdiff1d(self._candidates, listed)).size:
            rest = rest.astype(np.int64)
            people = (totals[rest] * whole.contributors).round(1).tolist()
            labels = (bucket_label(bucket, question.bits) for bucket in rest.tolist())
            figures["candidates"] = [
                {"value": label, "count": count}
                for label, count in zip(labels, people, strict=True)
            ]
            least = cells[None, None, :, rest[totals[rest].argmin()]]
            stderr = whole.within(least, np.arange(len(counts))[None]).stderr
            figures["candidates_stderr"] = stderr.item() * whole.contributors
        return figures

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        question = self.question
        people = self._true_cells(answers, counts)
        held = people.reshape(question.group_count, -1)[:, : question.buckets]
        found = Found(held.sum(axis=0) > 0, held > 0)
        listed = self._listed(found, held.sum(axis=0))
        merged = np.bincount(self._merging(listed), people).astype(np.float64)
        return self._figures(ExactTally.of(merged), listed, found)

    def _listed(self, found: Found, totals: Floats) -> Cells:
        """Return the found buckets from the most common, and then the first candidates'."""
        by = self.question.by
        marginal = sum(len(each.values) for each in by) * (len(by) > 1)
        room = MOST_CANDIDATE_FIGURES // (1 + self.question.group_count * bool(by) + marginal)
        # The same ones in every round, found or not, so that their sums over rounds are unbiased.
        first = np.array(self._candidates[:room], dtype=np.int64)
        listed = np.union1d(np.flatnonzero(found.buckets), first)
        return listed[np.lexsort((-totals[listed], ~found.buckets[listed]))]

    def _merging(self, listed: Cells) -> Cells:
        """Return the cell of the tally that each of the mechanism's cells is part of."""
        question = self.question
        width = len(listed) + 2 + question.blanks
        row = np.full(question.answer_cells + question.blanks, len(listed))
        row[listed] = np.arange(len(listed))
        row[question.buckets :] = np.arange(len(listed) + 1, width)
        into: Cells = np.arange(question.group_count)[:, None] * width + row
        return into.ravel()

    def _figures(self, tally: Tally, listed: Cells, found: Found) -> Figures:
        question, grid = self.question, self._grid(tally)
        labels = [bucket_label(bucket, question.bits) for bucket in listed.tolist()]

        def figures_of(grouping: Grouping) -> Figures:
            if grouping.is_everybody:
                figures = self._of_everybody(tally, labels)
                flags = found.buckets[listed]
            else:
                figures = self._of_groups(tally, grid[grouping.rows], labels)
                flags = np.asarray(found.cells[:, listed][grouping.rows].any(axis=1))
            for entry, flag in zip(figures["estimates"], flags.ravel().tolist(), strict=False):
                entry["found"] = flag
            return figures

        figures = in_every_grouping(question.by, figures_of)
        figures["bits"] = question.bits
        everything, anybody = grid.reshape(1, -1), tally.reports > 0
        kinds = (question.optional, question.unreadable)
        blanks = [kind for kind, present in zip(BLANKS, kinds, strict=True) if present]
        for kind, cells in zip(blanks, grid.T[len(listed) + 2 :], strict=True):
            share = tally.within(cells[None, None], everything)
            figures[kind] = marked(share.intervals(), anybody)[0]
        if question.unreadable and tally.surely_inhabited(grid[None, :, -1]):
            mark_unreadable(figures)
        return figures

    def _of_everybody(self, tally: Tally, labels: Sequence[str]) -> Figures:
        grid = self._grid(tally)
        answered = grid[:, : len(labels) + 2].reshape(1, -1)
        each, all_ = grid.T[None, : len(labels)], grid[:, : len(labels) + 1].reshape(1, 1, -1)
        entries = _entries(tally, each, tally.within(each, answered), labels)
        entries += _entries(tally, all_, tally.within(all_, answered), [ANY_SIGNATURE])
        return {"estimates": marked(entries, tally.inhabited(answered))}

    def _of_groups(self, tally: Tally, cells: Cells, labels: Sequence[str]) -> Figures:
        """cells[g] are the rows of group g.

        The sum of all of a group's buckets would drown its size in noise. So its size is that of
        its listed buckets and "none", and a part of the rest that is only bounded.
        """
        rest, everything = len(labels), np.arange(len(tally.shares))[None]
        known = np.delete(cells, rest, axis=2)
        answered = known[:, :, : rest + 1].reshape(len(cells), -1)
        base = tally.shares[answered].sum(axis=1).clip(1e-12)
        unlisted = _unlisted(tally, cells[:, :, rest], base)
        least, likely, most = (base[:, None] / (base + each)[:, None] for each in unlisted)
        parts = cells[:, :, :rest].swapaxes(1, 2)
        within = tally.within(parts, answered)
        doubt = np.abs(within.estimate) * np.maximum(least - likely, likely - most) / Z_95
        shares = Estimates(
            within.estimate * likely,
            np.hypot(within.stderr * likely, doubt),
            np.minimum(within.low * least, within.low * most),
            np.maximum(within.high * least, within.high * most),
        )
        entries = _entries(tally, parts, shares, labels)
        for entry, stderr in zip(entries, doubt.ravel().tolist(), strict=True):
            if stderr:  # it leans the same way in every round
                entry["permanent_stderr"] = stderr
        seen = tally.within(known.reshape(1, len(cells), -1), everything)
        reach = np.maximum(unlisted.most - unlisted.likely, unlisted.likely - unlisted.least)
        sizes = Estimates(
            seen.estimate + unlisted.likely,
            np.hypot(seen.stderr, reach / Z_95),
            seen.low + unlisted.least,
            seen.high + unlisted.most,
        )
        return {
            "estimates": marked(entries, tally.inhabited(answered)),
            "groups": marked(group_intervals(sizes), tally.reports > 0),
        }


class SignatureScore(ShareScore):
    """Scores the found buckets. Also shows the last trial's, and how many of them nobody holds."""

    def __init__(self, truth: Figures) -> None:
        super().__init__(truth)
        self._held = {each["value"] for each in _found(truth)}

    def add(self, found: Figures) -> None:
        super().add(
            {"estimates": [each for each in found["estimates"] if each["value"] != ANY_SIGNATURE]}
        )
        self._last = _found(found)

    def summary(self) -> QuestionAccuracy:
        false_strings = sum(each["value"] not in self._held for each in self._last)
        return {**super().summary(), "estimates": self._last, "false_strings": false_strings}


def _found(figures: Figures) -> list[ShareEstimate]:
    return [each for each in overall_shares(figures) if each.get("found")]


def _unlisted(tally: Tally, cells: Cells, sizes: Floats) -> _Unlisted:
    """Bound each group's part by the total, and by its own cells[g] where those say more."""
    everything = np.arange(len(tally.shares))[None]
    total = tally.within(cells.reshape(1, 1, -1), everything)
    own = tally.within(cells[None], everything)
    least, most = (
        (own.estimate[0] + sign * _SURELY * own.stderr[0]).clip(0, max(total.high.item(), 0))
        for sign in (-1, 1)
    )
    in_proportion = total.estimate.item() * sizes / sizes.sum()
    return _Unlisted(least, in_proportion.clip(least, most), most)


def _entries(
    tally: Tally, parts: Cells, shares: Estimates, labels: Sequence[str]
) -> list[ShareEstimate]:
    """Unlisted buckets and "none" hold the rest, so `adjusted` does not sum to 1."""
    return shares.entries(labels, tally.shares[parts].sum(axis=2) * tally.contributors)
