"""The checks: on what passes between the parties, after each commit, and at the end."""

import json
from collections import Counter

from rrproto.clock import TOLERANCE_MS
from rrproto.protocol.batch import split_reports
from rrproto.protocol.sealing import report_bytes
from rrproto.randomness import CERTAIN
from rrproto_shuffler.rounds.cleanup import RECEIPT_WINDOW_MS
from tests.services.reports import counted
from tests.simulation.auditor import Auditor
from tests.simulation.draws import Draws
from tests.simulation.scheduler import require

_CUT = "SELECT task_id, number FROM rounds WHERE state = 'cut'"


class Witness:
    def __init__(self, world):
        self._world = world
        self._first_seen = {}
        self._done = set()
        self._cut, self._given_up = set(), set()
        self._headers = {}
        self._auditor = Auditor(world)
        self.draws = Draws(world)

    def saw_once(self, deed, task_id, number):
        require((deed, task_id, number) not in self._done, f"a round was {deed} twice")
        self._done.add((deed, task_id, number))

    def saw_outer_key(self, task_id, number, key):
        self._unchanged(("key", task_id, number), key, "a round had two keys")

    def saw_answer(self, sent, answer, is_repeat):
        """`is_repeat` if the upload had been acknowledged when it was sent again."""
        world = self._world
        within_window = world.latest_ms - world.earliest_ms < RECEIPT_WINDOW_MS
        if answer.accepted or (is_repeat and within_window):
            self._unchanged(("answer", sent.id), answer, "a retry got another answer")

    def saw_header(self, header):
        place = header.task_id, header.round
        terms = self._world.task(header.task_id).terms
        large = header.contributors >= terms.schedule.min_batch
        require(large or header.dropped, "a small batch left the shuffler")
        require(self._headers.setdefault(place, header) == header, "a round had two batches")
        self._auditor.check_exposed(self._headers)
        self._auditor.check_charged(self._world.stage.shuffler, self._headers)

    def saw_given_up(self, task_id, number):
        stopped = self._world.stage.analyzer.peek("SELECT id FROM tasks WHERE stop_requested")
        follows_periods = self._world.task(task_id).terms.follows_periods
        require(follows_periods and (task_id,) in stopped, "a round was given up without a stop")
        self._given_up.add((task_id, number))
        self._world.scheduler.note("rounds given up after a stop")

    def saw_chunk(self, request):
        self.draws.saw_chunk(request)
        self.saw_header(request.header)
        require(not request.header.dropped, "a small batch left the shuffler")
        key = "chunk", request.header.task_id, request.header.round, request.index
        self._unchanged(key, request.reports, "a round had two batches")

    def after_shuffler_commit(self):
        self._cut.update(self._world.stage.shuffler.peek(_CUT))
        self._auditor.after_shuffler_commit()
        self._auditor.check_charged(self._world.stage.shuffler, self._headers)

    def after_analyzer_commit(self):
        store = self._world.stage.analyzer
        self._auditor.after_analyzer_commit()
        self._auditor.check_charged(store, store.peek("SELECT task_id, number FROM batches"))
        documents = self._documents()
        for place, document in documents.items():
            self._unchanged(("release", *place), document, "a release changed")
        keys = store.peek("SELECT task_id, number FROM round_keys")
        require(documents.keys().isdisjoint(keys), "a round's key outlived its release")

    def at_the_end(self):
        """Every task has ended, and every job has run until it had no work."""
        world = self._world
        analyzer, shuffler = world.stage.analyzer, world.stage.shuffler
        documents = self._documents()
        released = documents.keys() == self._cut - self._given_up
        require(released and self._cut == self._headers.keys(), "a cut round was never released")
        for (task_id, number), document in documents.items():
            self._check_release(world.task(task_id), number, json.loads(document))
        held = "SELECT task_id, rounds_held, rounds_cut, final FROM charges WHERE rounds_held > 0"
        theirs, ours = set(analyzer.peek(held)), set(shuffler.peek(held))
        # Rule 31: a shuffler that recovers charges each window that has begun, even one that the
        # analyzer knows to have had no round.
        begun = shuffler.peek(f"SELECT id FROM windows WHERE start_ms <= {world.recovered_at_ms}")
        unused = {row for row in ours - theirs if (row[0],) in begun and row[1:3] == (1, 1)}
        require(theirs == ours - unused, "the ledgers disagree")
        states = dict(shuffler.peek("SELECT id, state FROM tasks"))
        require(states == dict(analyzer.peek("SELECT id, state FROM tasks")), "the states disagree")
        lost = {
            self._auditor.payer(shuffler, at)
            for at, state in states.items()
            if state == "recovered"
        }
        for payer, rounds_held, rounds_cut, final in ours:
            refunded = rounds_held == rounds_cut or payer in lost
            require(final and refunded, "an ended task still holds rounds that were never cut")
        for store, tables in (
            (shuffler, ("arrivals", "chunks")),
            (analyzer, ("opened_chunks", "round_keys")),
        ):
            for table in tables:
                require(not store.peek(f"SELECT 1 FROM {table}"), f"{table} were left behind")
        for state in states.values():
            world.scheduler.covered[f"tasks {state}"] += 1
        self._auditor.at_the_end()

    def _check_release(self, task, number, release):
        terms, covered = task.terms, self._world.scheduler.covered
        covered[f"rounds {release['state']}"] += 1
        sampled = terms.promise.sample_weight < CERTAIN
        if self._headers[task.id, number].dropped:
            takes_events = terms.questionnaire.takes_events
            covered["rounds of events dropped" if takes_events else "outdated rounds dropped"] += 1
            require((release["state"], release["reports"]) == ("withheld", 0), "a drop is hidden")
            had_to_end = takes_events or self._is_outdated(terms)
            is_short = not self._world.is_full(task, number)
            require(had_to_end and is_short, "a sound round was dropped")
            return
        if release["state"] == "withheld":
            drew_none = not all(each.reports for each in self._headers[task.id, number].sub_batches)
            require(sampled and drew_none, "a sound round was withheld")
            return
        uploads = self._world.clients.for_round(task, number)
        require(not release["invalid"], "a report or a decoy was invalid")
        if terms.decoys:  # its release is noisy, so go by the batch
            tallies = _values_sent(terms, uploads, self.draws.without_decoys(task.id, number))
        else:
            questions = range(terms.questionnaire.sub_batches)
            tallies = [counted(release, terms, question) for question in questions]
        for counts in tallies:
            require(set(counts.values()) <= {1}, "a report was counted twice")
            _check_none_is_extra(uploads, counts)
            if not sampled:
                require(len(counts) == release["reports"], "the release miscounts its reports")
                _check_none_is_lost(uploads, counts)
        covered["reports counted"] += len(counts)
        covered["rounds with decoys published"] += bool(terms.decoys)
        covered["rounds with slots published"] += terms.questionnaire.picks
        covered["rounds of events published"] += terms.questionnaire.takes_events

    def _is_outdated(self, terms):
        """Rule 28: a shuffler's clock has reached the end of the window after the task's own."""
        world = self._world
        latest_ms = world.latest_ms + max(each.skew_ms for each in world.shufflers) + TOLERANCE_MS
        return bool(terms.window) and terms.promise.per.after(terms.window.end_ms) <= latest_ms

    def _documents(self):
        rows = self._world.stage.analyzer.peek("SELECT task_id, number, document FROM releases")
        return {(task_id, number): document for task_id, number, document in rows}

    def _unchanged(self, key, value, rule):
        require(self._first_seen.setdefault(key, value) == value, rule)


def _values_sent(terms, uploads, reports):
    """Count each sub-batch's values. A report that no client made has the value None."""
    size = report_bytes(terms.questionnaire)
    made = {
        report: (sub_batch, each.value)
        for sent in uploads
        for each in sent.contributions
        for sub_batch, report in enumerate(split_reports(each.body, size))
    }
    tallies = [Counter() for _ in terms.questionnaire.slots]
    for sub_batch, value in (made.get(report, (0, None)) for report in reports):
        tallies[sub_batch][value] += 1
    return tallies


def _check_none_is_extra(uploads, counts):
    stored = [each for sent in uploads for each in sent.perhaps_stored()]
    require(counts.keys() <= {each.value for each in stored}, "a refused report was counted")
    by_user = Counter(each.user for each in stored if each.value in counts)
    require(max(by_user.values(), default=0) <= 1, "a contributor was counted twice")


def _check_none_is_lost(uploads, counts):
    for sent in uploads:
        for accepted in sent.accepted():
            # Another of the same user's stands in only if it could have arrived first.
            candidates = [
                each
                for other in uploads
                if other.sent_at < sent.acknowledged_at
                for each in other.contributions
                if each.user == accepted.user
                and (other is not sent or each.value <= accepted.value)
            ]
            require(
                any(each.value in counts for each in candidates), "an acknowledged report was lost"
            )
