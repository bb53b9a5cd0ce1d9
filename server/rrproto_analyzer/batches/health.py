"""What the shuffler saw of a round's collection, and whether its figures can stand on that."""

from rrproto.protocol.release import QuestionRelease, Release
from rrproto.protocol.task import Terms
from rrproto.protocol.unsupported import mark_all
from rrproto.questions.questionnaire import Questionnaire
from rrproto.v1.analyzer_pb2 import BatchHeader

_MOST_REPEATED = 0.01


def add_health(release: Release, terms: Terms, header: BatchHeader) -> None:
    if header.incomplete:
        release["incomplete"] = (
            "the shuffler was restored from a backup during this round, so it may lack reports "
            "that were acknowledged"
        )
    if header.dropped:
        return
    release["health"] = {
        "repeated": _repeated(header),
        "stores": header.stores,
        "unfinished_stores": header.unfinished_stores,
    }
    if header.public_ran_out:
        release["health"]["public_ran_out"] = True
    if release["state"] == "published" and (cause := _cause(terms.questionnaire, header)):
        release["unsupported"] = cause


def mark_if_unsupported(
    question: QuestionRelease, questionnaire: Questionnaire, header: BatchHeader
) -> None:
    """Call it before the question is put in pieces, which `add_health` cannot reach."""
    if _cause(questionnaire, header):
        mark_all([question])


def _cause(questionnaire: Questionnaire, header: BatchHeader) -> str:
    """Say why every figure of the round is to be marked, or nothing."""
    repeated, stores, unfinished = _repeated(header), header.stores, header.unfinished_stores
    # Rule 34: a collection that lost or split users must not pass for a whole one.
    causes = []
    if questionnaire.takes_events and repeated > _MOST_REPEATED:
        causes.append(
            f"{repeated:.1%} of its contributors came twice, so their events were split and only a "
            "part was counted; give all of a source's hosts one store"
        )
    if unfinished:
        causes.append(
            f"{unfinished:,} of its {stores:,} stores did not finish sending, or had been copied "
            "or restored, so users or their events are missing"
        )
    if header.public_ran_out:
        causes.append(
            "a relay's public side ran out of quota or of room, so devices may be missing; look "
            "for a flood, or raise `source set --public-quota` or the relay's max_public_mib"
        )
    return "; and ".join(causes)


def _repeated(header: BatchHeader) -> float:
    return min(header.repeaters / max(header.contributors, 1), 1.0)
