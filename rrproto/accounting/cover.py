"""What hides each question's reports in a task with decoys."""

from rrproto.accounting.decoys import RoundCover
from rrproto.errors import InputError
from rrproto.protocol.task import Terms


def round_cover(terms: Terms) -> RoundCover:
    raise InputError(f"the mechanisms of {terms.name!r} take no decoys")
