"""The shuffler's own view of a task, which trusts no figure that the analyzer claims."""

from rrproto.accounting.budgets import Cost, Rule
from rrproto.errors import UntrustedTaskError
from rrproto.protocol.task import Terms
from rrproto.rounding import round_up
from rrproto_shuffler.config import ShufflerConfig


def check_policy(terms: Terms, config: ShufflerConfig) -> None:
    """Raise UntrustedTaskError unless the operator's policy allows the task."""
    questionnaire = terms.questionnaire
    if terms.decoys:
        raise UntrustedTaskError("this shuffler adds no decoys")
    if terms.promise.per or terms.schedule.period_months or terms.schedule.grace_months:
        raise UntrustedTaskError("this shuffler has no windows or months")
    if terms.schedule.min_batch < config.min_batch:
        raise UntrustedTaskError(
            f"its min_batch is {terms.schedule.min_batch:,}, and the shuffler's operator asks for "
            f"at least {config.min_batch:,}"
        )
    if terms.promise.honest_fraction > config.max_honest_fraction:
        raise UntrustedTaskError(
            f"its honest_fraction is {terms.promise.honest_fraction:g}, and the shuffler's "
            f"operator allows at most {config.max_honest_fraction:g}"
        )
    if questionnaire.masked_bytes:
        if not config.allow_secure_aggregation:
            raise UntrustedTaskError(
                "it uses secure aggregation, and the shuffler's operator has not set "
                "allow_secure_aggregation"
            )
    elif not questionnaire.local_epsilon <= config.max_local_epsilon:
        raise UntrustedTaskError(
            f"its local epsilon is {round_up(questionnaire.local_epsilon)}, and the shuffler's "
            f"operator allows at most {config.max_local_epsilon:g}"
        )


def verified_cost(terms: Terms, rule: Rule) -> Cost:
    """Return a task's cost, or raise UntrustedTaskError if its promise is false. Slow."""
    from rrproto.accounting.task_cost import (  # keeps scipy out of the serving process
        task_cost,
        task_epsilon,
    )

    # Rule 11: the shuffler proves the promise for itself.
    epsilon = task_epsilon(terms)
    if not epsilon <= terms.promise.epsilon:
        raise UntrustedTaskError(
            f"it claims epsilon {terms.promise.epsilon:g}, and the shuffler computes "
            f"{round_up(epsilon)}"
        )
    return task_cost(terms, rule)
