"""The shuffler's own proof of a task, which trusts no figure that the analyzer claims.

This runs in a worker, which would pay again for any import of the service's.
"""

from rrproto.accounting.budgets import Cost, Rule
from rrproto.errors import UntrustedTaskError
from rrproto.protection.registry import protection_of
from rrproto.protocol.task import Terms
from rrproto.rounding import round_up


def verified_cost(terms: Terms, rule: Rule) -> Cost:
    """Return a task's cost, or raise UntrustedTaskError if its promise is false. Loads SciPy."""
    protection = protection_of(terms)
    # Rules 11 and 16: the shuffler proves the promise for itself.
    epsilon = protection.epsilon()
    if not epsilon <= terms.promise.epsilon:
        raise UntrustedTaskError(
            f"it claims epsilon {terms.promise.epsilon:g}, and the shuffler computes "
            f"{round_up(epsilon)}"
        )
    return protection.cost(rule)
