"""How many of a round's contributors hide a person. An invalid report hides nobody."""

from bisect import bisect_left

from rrproto.protocol.task import Terms


def honest_contributors(terms: Terms, contributors: int, valid: int, delivered: int) -> int:
    """Count, for one sub-batch, the contributors that the promise may rest on."""
    # Rule 11: never more than the promised floor, since a source can pad a round.
    sent_valid = contributors - _most_invalid(terms, contributors, delivered - valid)
    return min(terms.promise.honest_among(contributors), max(sent_valid, valid) if valid else 0)


def _most_invalid(terms: Terms, contributors: int, seen: int) -> int:
    """Bound the invalid reports before sampling, given those seen after it.

    Once any is seen, this is the most that would leave so few with a chance above delta.
    """
    rate, delta = terms.promise.sample_rate, terms.promise.delta
    if rate == 1 or not seen:
        return seen
    from scipy.special import betainc

    def implausible(invalid: int) -> bool:
        return bool(betainc(invalid - seen, seen + 1, 1 - rate) <= delta)  # the binomial's tail

    return seen + bisect_left(range(seen + 1, contributors + 1), True, key=implausible)
