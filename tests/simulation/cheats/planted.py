"""Mends taken out of the real code. The simulation must find what each then lets through."""

import os
from types import SimpleNamespace

from rrproto.clock import SteadyClock
from rrproto.service.database import windows
from rrproto.service.restores import Restores
from rrproto.task_files import pins
from rrproto.task_files.task_file import TaskFile
from rrproto_analyzer import recovery as analyzer_recovery
from rrproto_analyzer.batches.receive import Receiver
from rrproto_client import rounds
from rrproto_client.backend.events.recorder import Recorder
from rrproto_client.backend.sealing import AnswerSealing
from rrproto_client.backend.store import claims, uploads
from rrproto_client.device import device, memory
from rrproto_client.errors import UnknownTaskError
from rrproto_client.policy import Policy
from rrproto_shuffler.tasks import policy as shuffler_policy
from tests.simulation.cheats.event_worlds import AnalyzerAfterEvents, ShufflerAfterEvents
from tests.simulation.cheats.oracle import OVERSPENT, SEALED_TWICE, Oracle
from tests.simulation.cheats.twins import LEFT_OUT, OTHER_PERIOD, TOLD_APART
from tests.simulation.cheats.worlds import CheatingAnalyzer, CheatingShuffler, NobodyCheats
from tests.simulation.plants import Plants

PLANTED = Plants(NobodyCheats)
breaks = PLANTED.breaks


def _requiring_no_decoys(patch):
    patch(shuffler_policy, "lacks_decoys", lambda terms, config: False)
    patch(Policy, "check_decoys", lambda policy, terms: None)


def _ignoring_pins(patch):
    patch(Policy, "check_pin", lambda policy, terms: None)


@breaks(OVERSPENT, 0, CheatingAnalyzer)
def giving_a_plain_file_no_decoys(patch):
    real = TaskFile.has_decoys.fget
    has_decoys = property(lambda file: file.privacy.states_decoys and real(file))
    patch(TaskFile, "has_decoys", has_decoys)
    patch(pins, "_decoys", lambda file: "off")
    _requiring_no_decoys(patch)
    patch(CheatingAnalyzer, "moves", lambda world: {world.collect: 1})  # forging alone


@breaks(OVERSPENT, 7, CheatingAnalyzer)
def taking_a_name_again_without_decoys(patch):
    _requiring_no_decoys(patch)
    _ignoring_pins(patch)
    _signing_only(patch, "no decoys")


@breaks(OVERSPENT, 7, CheatingAnalyzer)
def taking_a_name_again_with_another_promise(patch):
    _ignoring_pins(patch)
    _signing_only(patch, "another promise")


@breaks(OVERSPENT, 0, CheatingAnalyzer)
def answering_a_surveys_successor(patch):
    patch(Policy, "is_for_one_task", lambda policy, name: False)


@breaks(OVERSPENT, 29, CheatingAnalyzer)
def letting_a_names_windows_overlap(patch):
    patch(windows, "_rivals", lambda own_id, overlapping: [])
    _signing_only(patch, "another start")


def _signing_only(patch, what):
    kind = CheatingAnalyzer.analyzer_kind
    real = kind.cheats
    patch(kind, "cheats", lambda analyzer: {what: real(analyzer)[what]})


@breaks("one moment's answer reached three windows", 49, CheatingShuffler)
def sealing_for_any_window(patch):
    for module in (rounds, device):
        patch(module, "is_sealable", lambda task, number, now_ms: True)


@breaks("a round was published before its period", 10, CheatingShuffler)
def opening_the_windows_ahead_today(patch):
    sealing_for_any_window(patch)
    patch(Receiver, "_check_time", lambda receiver, header, task: None)


@breaks(OVERSPENT, 1, CheatingShuffler)
def sealing_again_for_a_period(patch):
    real = claims.Round.claim
    patch(claims.Round, "claim", lambda at, within, persons, now_ms: real(at, within, [], now_ms))
    patch(memory, "has_drawn", lambda state, task, number: False)
    patch(Oracle, "_check_sealed_once", lambda oracle: None)  # so that the cost must show it


@breaks(SEALED_TWICE, 0, CheatingShuffler)
def keeping_claims_for_one_process(patch):
    real = AnswerSealing.person

    def person(sealing, name, user_id):
        return real(sealing, name, vars(sealing).setdefault("salt", os.urandom(8).hex()) + user_id)

    patch(AnswerSealing, "person", person)


@breaks(SEALED_TWICE, 44, CheatingShuffler)
def giving_up_the_claims_of_a_refused_upload(patch):
    real = uploads.settle

    def settle(transaction, row_id, losses):
        was_first = real(transaction, row_id, losses)
        transaction.run("DELETE FROM claims WHERE loss IS NOT NULL")
        return was_first

    patch(uploads, "settle", settle)


@breaks(SEALED_TWICE, 2, ShufflerAfterEvents)
def keeping_the_claims_of_summaries_for_one_process(patch):
    keeping_claims_for_one_process(patch)


@breaks(TOLD_APART, 0, ShufflerAfterEvents)
def letting_events_enrol_a_backends_user(patch):
    real = Recorder.record

    def record(recorder, name, user_id, values, context, at, strict):
        real(recorder, name, user_id, values, context, at, strict)
        real(recorder, name, user_id, None, None, at, strict)

    patch(Recorder, "record", record)


@breaks(TOLD_APART, 0, ShufflerAfterEvents)
def letting_events_enrol_a_device(patch):
    real = device.Device.record

    def record(own, name, values, at):
        real(own, name, values, at=at)
        real(own, name, at=at)

    patch(device.Device, "record", record)


@breaks(TOLD_APART, 0, AnalyzerAfterEvents)
def letting_events_enrol_in_a_short_period(patch):
    letting_events_enrol_a_backends_user(patch)
    _ignoring_pins(patch)
    patch(AnalyzerAfterEvents, "begin", AnalyzerAfterEvents.sign_a_short_period)


@breaks(OTHER_PERIOD, 0, AnalyzerAfterEvents)
def sealing_for_a_short_period(patch):
    _ignoring_pins(patch)
    patch(AnalyzerAfterEvents, "begin", AnalyzerAfterEvents.sign_a_short_period)


@breaks(LEFT_OUT, 8, ShufflerAfterEvents)
def counting_marks_only_while_a_round_is_listed(patch):
    real = Recorder._look_up

    def look_up(recorder, stored, timeout):
        try:
            return real(recorder, stored, timeout)
        except UnknownTaskError:
            recorder._writers[stored.name].abandon()
            raise

    patch(Recorder, "_look_up", look_up)


def _never_recovering(patch):
    real = Restores.recover

    def recover(restores, **options):
        return real(Restores(restores.db, restores.clock, lambda *arguments: []), **options)

    patch(Restores, "recover", recover)
    patch(Restores, "check", lambda restores: recover(restores, unless_current=True))


@breaks(OVERSPENT, 58, NobodyCheats)
def simply_starting_both_after_a_restore(patch):
    _never_recovering(patch)


@breaks(OVERSPENT, 49, CheatingAnalyzer)
def simply_starting_a_restored_shuffler(patch):
    _never_recovering(patch)


@breaks(OVERSPENT, 46, CheatingShuffler)
def simply_starting_a_restored_analyzer(patch):
    _never_recovering(patch)


@breaks("epsilon_to_date is too low", 75, CheatingShuffler)
def forgetting_what_a_restored_analyzer_spent(patch):
    patch(analyzer_recovery, "spend_windows", lambda *arguments: None)
    patch(analyzer_recovery, "ledger", SimpleNamespace(record_cut=lambda *arguments: None))


@breaks("a jump lost a round", 34, NobodyCheats)
def following_every_jump(patch):
    patch(SteadyClock, "__call__", lambda clock: clock.wall())
