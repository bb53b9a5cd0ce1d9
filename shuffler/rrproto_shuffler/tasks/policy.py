"""Which tasks the shuffler's operator allows."""

from rrproto.errors import UntrustedTaskError
from rrproto.protection.interface import OperatorLimits
from rrproto.protection.registry import protection_of
from rrproto.protocol.task import Terms
from rrproto.rounding import round_up
from rrproto.service.database.connection import Database
from rrproto.service.database.signed_tasks import read_task
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.records import ACTIVE_TASKS


def check_policy(terms: Terms, config: ShufflerConfig) -> None:
    """Raise UntrustedTaskError unless the operator's policy allows the task."""
    questionnaire = terms.questionnaire
    # Rule 26: no other promise holds against forged users, or against either service.
    if lacks_decoys(terms, config):
        raise UntrustedTaskError(
            f'it has decoys = "{terms.promise.decoys}", and the shuffler has require_decoys; set '
            f'privacy.decoys = "both", or have the shuffler\'s operator add {terms.name!r} to '
            "without_decoys"
        )
    limits = OperatorLimits(
        max_decoys=config.max_decoys,
        min_batch=config.min_batch,
        max_honest_fraction=config.max_honest_fraction,
    )
    protection_of(terms).check_limits(limits)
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


def lacks_decoys(terms: Terms, config: ShufflerConfig) -> bool:
    let_off = not config.require_decoys or terms.name in config.without_decoys
    return not (let_off or terms.holds_while_either_is_honest)


def names_lacking_decoys(db: Database, config: ShufflerConfig) -> list[str]:
    """Of the live tasks, which an earlier policy admitted."""
    live = (read_task(db, row.id).terms for row in db.rows(ACTIVE_TASKS))
    return sorted({terms.name for terms in live if lacks_decoys(terms, config)})
