"""One schedule: random moves under faults, then a calm in which everything must finish."""

from contextlib import suppress
from functools import partial
from random import Random

from rrproto.accounting.budgets import Budget
from rrproto.errors import BudgetError, InputError
from rrproto.protocol.wire import join_pieces, parse_task
from rrproto.randomness import CERTAIN
from rrproto.service.database import ledger
from rrproto.service.restores import Restores
from rrproto_analyzer.tasks.ending import request_stop
from rrproto_shuffler import recovery
from rrproto_shuffler.ingest.sources import add_source, list_sources
from rrproto_shuffler.rounds import close
from tests.services.reports import make_terms
from tests.services.rig import START_MS
from tests.services.tasks import register_task
from tests.simulation.clients import VALUES, Clients
from tests.simulation.replicas import Analyzer, Shuffler
from tests.simulation.scheduler import Faults, Scheduler, require
from tests.simulation.witness import Witness

HOUR_MS = 3_600_000
_TASK_EPSILON = 50.0
NAMES = ("first", "second")
_JUMPS_IN_HOURS = (0.2, 0.5, 1, 1, 1, 1, 3, -0.5, -2, 200)
_PUSHES = 4
_LONGEST_CALM = 20


class World:
    """Tasks with a fixed number of rounds, on budgets that never renew."""

    lengths = (0, 2, 4, 6, 10, 14, 40)

    @classmethod
    def play(cls, stage, seed):
        """Run a seed's schedule and return its Scheduler. An error gets the seed and the trace."""
        random = Random(seed)
        with stage.fresh(random):
            world = cls(stage, random)
            try:
                world.storm()
                world.push()
                world.calm()
                world.witness.at_the_end()
            except BaseException as error:
                steps = "\n  ".join(world.scheduler.trace[-60:])
                error.add_note(f"{cls.__name__}, seed {seed}, after:\n  {steps}")
                raise
            finally:
                world.scheduler.abandon()
        return world.scheduler

    def __init__(self, stage, random):
        self.stage = stage
        self.random = random
        self.scheduler = Scheduler(random)
        self.witness = Witness(self)
        self.now_ms = self.earliest_ms = self.latest_ms = START_MS
        self.recovered_at_ms = 0
        self.analyzers = [Analyzer(self, number) for number in (1, 2)]
        self.shufflers = [Shuffler(self, number) for number in (1, 2)]
        self.shufflers[1].skew_ms = random.choice((0, 0, -HOUR_MS // 4, HOUR_MS // 4))
        self.earliest_ms -= HOUR_MS  # room for the skew
        self.caps = self.budgets()
        for role, budget in self.caps.items():
            ledger.add_budget(getattr(stage, role).db, "default", budget)
        self.clients = Clients(self, self._add_sources())
        self._tasks = {}
        stage.analyzer.db.after_commit = self.witness.after_analyzer_commit
        stage.shuffler.db.after_commit = self.witness.after_shuffler_commit
        stage.analyzer.db.scheduler = stage.shuffler.db.scheduler = self.scheduler

    def budgets(self):
        """An analyzer that gives itself the larger one must be held back by the shuffler."""
        cap = _TASK_EPSILON * self.random.randint(1, 3)
        larger = cap + _TASK_EPSILON * self.random.randint(0, 1)
        return {"shuffler": Budget(cap, 0.01), "analyzer": Budget(larger, 0.01)}

    def task(self, task_id):
        """Read from the database, since a registration can commit and yet seem to fail."""
        if task_id not in self._tasks:
            for stored_id, piece in self.stage.analyzer.peek(_PIECES):
                if stored_id == task_id:
                    self._tasks[task_id] = parse_task(join_pieces([piece]).task)
        return self._tasks[task_id]

    def storm(self):
        random, scheduler = self.random, self.scheduler
        length = random.choice(self.lengths)
        if length < 14 or scheduler.chance(0.5):
            # Most schedules spend their moves on rounds; the rest, on admission under faults too.
            self._register()
            scheduler.run_all()
            self._do("sync", self.shufflers[0].sync)
            self._do("admit", self.shufflers[0].admit)
        scheduler.faults = Faults(
            crash=random.choice((0, 0.005, 0.02)),
            commit=random.choice((0, 0.04, 0.12)),
            network=random.choice((0, 0.1, 0.25)),
            stall=random.choice((0.05, 0.15, 0.3)),
        )
        steps_between_moves = random.choice((2, 4, 6))
        for _ in range(length):
            moves, weights = zip(*self._moves(), strict=True)
            random.choices(moves, weights)[0]()
            for _ in range(random.randint(0, 2 * steps_between_moves)):
                scheduler.step(idleness=0.5)

    def push(self):
        """Fill and close the open rounds, and drive them towards release under the same faults."""
        scheduler = self.scheduler
        for task_id, number, _ in self.stage.shuffler.peek(OPEN_ROUNDS):
            self._fill(self.task(task_id), number, 2)
        faults, scheduler.faults = scheduler.faults, Faults()
        for task_id, number, name in self.stage.shuffler.peek(OPEN_ROUNDS):
            self._close_if_full(self.task(task_id), number, name)
        scheduler.faults = faults
        if self.stage.shuffler.peek("SELECT 1 FROM rounds WHERE state = 'grace'"):
            self._move_clock(1)
            self._start(self.shufflers, "advance")
        self._drive(_PUSHES)

    def _fill(self, task, number, tries):
        for _ in range(tries):
            if not self.is_full(task, number):
                self._report(task, number)
                self.scheduler.run_all_but_the_stalled()

    def _drive(self, pushes):
        scheduler = self.scheduler
        for _ in range(pushes):
            for replicas, job in self._jobs_with_work(but=("sync", "admit")):
                if job != "purge" or scheduler.chance(0.3):
                    self._start(replicas, job)
            scheduler.run_all_but_the_stalled()

    def calm(self):
        self.scheduler.faults = Faults()
        self.now_ms = self.latest_ms  # the analyzer takes no round before its period
        self._move_clock(0.5)
        # Stalled actors wake up meanwhile, to find their rounds cut or released.
        self._run_jobs(but=("sync", "admit", "purge"))
        self.scheduler.run_all()
        for sent in self.clients.uploads:
            if not sent.answers:
                self._do("client", partial(self.clients.send, [sent]))
        for (name,) in self.stage.analyzer.peek(_LIVE_NAMES):
            self._do("stop", partial(self._stop, name))
        self._run_jobs()

    def _run_jobs(self, but=()):
        for _ in range(_LONGEST_CALM):
            waiting = self._jobs_with_work(but)
            if not waiting:
                return
            for replicas, job in waiting:
                self._do(job, getattr(replicas[0], job))
        require(False, "the jobs never finish their work")

    def is_full(self, task, number):
        """By what clients were told, and not by the shuffler's own count."""
        contributors = {
            ("value", each.value) if each.user % 2 else ("user", each.user)
            for sent in self.clients.for_round(task, number)
            for each in sent.accepted()
        }
        return len(contributors) >= task.terms.schedule.min_batch

    def _close_if_full(self, task, number, name):
        if self.is_full(task, number) and not task.terms.questionnaire.takes_events:
            self._do("close", partial(self._close, name))
            still_open = (task.id, number, name) in self.stage.shuffler.peek(OPEN_ROUNDS)
            require(not still_open, "a full round cannot be closed")

    def _do(self, name, work):
        self.scheduler.finish(self.scheduler.spawn(name, None, work))

    def _jobs_with_work(self, but=()):
        """Polling costs most of a real service's transactions, and would cost most of ours."""
        analyzer, shuffler = self.stage.analyzer, self.stage.shuffler
        rounds = shuffler.peek("SELECT state, to_purge FROM rounds")
        batches = analyzer.peek("SELECT outcome, chunks_missing, to_purge FROM batches")
        states = {state for state, _ in rounds}
        known = dict(shuffler.peek("SELECT id, state FROM tasks"))
        live = analyzer.peek("SELECT id, state, stop_requested FROM tasks WHERE live_name > ''")
        undecided = {task.task_id for each in self.shufflers for task in each.syncing.undecided}
        work = [
            (self.shufflers, "sync", any(stop or known.get(at) != s for at, s, stop in live)),
            (self.shufflers, "admit", undecided - known.keys()),
            (self.shufflers, "cut", shuffler.peek(_READY_TO_CUT)),
            (self.shufflers, "deliver", "cut" in states),
            (self.shufflers, "purge", any(to_purge for _, to_purge in rounds)),
            (self.analyzers, "publish", any(row[:2] == (None, 0) for row in batches)),
            (self.analyzers, "purge", any(to_purge for *_, to_purge in batches)),
        ]
        return [(replicas, job) for replicas, job, waiting in work if waiting and job not in but]

    def _moves(self):
        taking = self.stage.shuffler.peek(_TAKING_UPLOADS)
        live = [name for (name,) in self.stage.analyzer.peek(_LIVE_NAMES)]
        received = max((row[2] for row in taking), default=0)
        yield self._register, 0.25 if live else 2
        yield self._jump, 1.5 if received else 0.3
        yield self._start_any_job, 0.7
        for replicas, job in self._jobs_with_work():
            unhurried = job == "sync" and taking
            yield partial(self._start, replicas, job), 0.7 if unhurried else 6
        for task_id, number, _ in taking:
            yield (
                partial(self._report, self.task(task_id), number),
                (6 if received < 5 else 2) / len(taking),
            )
        if self.clients.uploads:
            yield self._report_late_or_early, 0.4
            yield self._retry, 1.2
        if received > 2:
            yield partial(self._start, self.shufflers, "advance"), 2
            yield self._operate("close", self._close, self.random.choice(live or NAMES)), 3
        if live:
            yield self._operate("stop", self._stop, self.random.choice(live)), 0.2
            yield self._operate("recover", self._recover), 0.04

    def _start(self, replicas, job):
        """Start a job on one replica or both. Each runs a job once at a time."""
        for replica in self.random.sample(replicas, self.random.choice((1, 2))):
            if not any(a.process is replica and a.name == job for a in self.scheduler.actors):
                self.scheduler.spawn(job, replica, getattr(replica, job))

    def _start_any_job(self):
        """Also those that have no work, or that `_jobs_with_work` cannot foresee."""
        jobs = ("sync", "admit", "advance", "cut", "deliver", "purge", "forget")
        if self.scheduler.chance(0.85):
            self._start(self.shufflers, self.random.choice(jobs))
        else:
            self._start(self.analyzers, self.random.choice(("publish", "purge")))

    def _operate(self, name, command, *arguments):
        return partial(self.scheduler.spawn, name, None, partial(command, *arguments))

    def _jump(self):
        self._move_clock(self.random.choice(_JUMPS_IN_HOURS))

    def _move_clock(self, hours):
        self.scheduler.note("clock jumps forward" if hours > 0 else "clock jumps back")
        self.now_ms += round(hours * HOUR_MS)
        self.earliest_ms = min(self.earliest_ms, self.now_ms - HOUR_MS)
        self.latest_ms = max(self.latest_ms, self.now_ms)
        if hours > 100:
            self._start(self.shufflers, "forget")

    def _report(self, task, number):
        for _ in range(self.random.choice((1, 1, 2))):
            self.scheduler.spawn("client", None, partial(self.clients.report, task, number))

    def _report_late_or_early(self):
        task = self.random.choice(self.clients.uploads).task
        self._report(task, self.random.randrange(task.terms.schedule.rounds))

    def _retry(self):
        uploads = self.clients.uploads
        (sent,) = self.random.choices(uploads, [1 if each.answers else 5 for each in uploads])
        self.scheduler.spawn("client", None, partial(self.clients.send, [sent]))

    def _register(self):
        choice = self.random.choice
        min_batch, period_ms = choice((2, 3)), choice((None, HOUR_MS))
        terms = make_terms(
            choice(NAMES),
            values=VALUES,
            questions=choice((1, 1, 1, 1, 2)),
            promise={"epsilon": _TASK_EPSILON, "sample_weight": choice([CERTAIN] * 7 + [1 << 31])},
            min_batch=min_batch,
            rounds=choice((1, 2, 3)),
            close_at=choice((None, min_batch + 1)),
            period_ms=period_ms,
            grace_ms=choice((0, 0, 0, HOUR_MS // 3)),
            start_ms=choice([None] * 19 + [self.now_ms + HOUR_MS // 2]),
            lifetime_ms=choice((None, None, 3 * HOUR_MS)),
        )

        def register():
            with suppress(InputError, BudgetError):  # its name is taken, or the budget is spent
                stage = self.stage
                register_task(stage.analyzer.db, stage.keys, terms, self.now_ms)

        self.scheduler.spawn("register", None, register)

    def _close(self, name):
        with suppress(InputError):  # it is short of min_batch, or has ended
            close.close_round(self.stage.shuffler.db, name, self.now_ms, self.stage.scratch)

    def _stop(self, name):
        request_stop(self.stage.analyzer.db, name, self.now_ms)

    def _recover(self):
        def recover(db, connection, found):
            self.recovered_at_ms = max(self.recovered_at_ms, found.at_ms)
            return recovery.recover(db, connection, found)

        Restores(self.stage.shuffler.db, self.shufflers[0].service_clock(), recover).recover()

    def _add_sources(self):
        db = self.stage.shuffler.db
        add_source(db, "large")
        add_source(db, "small", quota=5)
        large, small = list_sources(db)
        return [large, large, small]


_PIECES = "SELECT task_id, piece FROM task_pieces"
_LIVE_NAMES = "SELECT live_name FROM tasks WHERE live_name > '' ORDER BY position"
_TAKING_UPLOADS = (
    "SELECT task_id, number, received FROM rounds WHERE state IN ('open', 'grace') ORDER BY id"
)
_ROUNDS = "SELECT task_id, number, name FROM rounds JOIN tasks ON tasks.id = task_id"
OPEN_ROUNDS = f"{_ROUNDS} WHERE rounds.state = 'open' ORDER BY rounds.id"
_READY_TO_CUT = (
    "SELECT 1 FROM rounds AS r WHERE state = 'frozen' AND NOT EXISTS (SELECT 1 FROM rounds "
    "WHERE task_id = r.task_id AND number < r.number AND state = 'grace' "
    "AND extended_until_ms IS NULL)"
)
