"""The checks on what is spent: by windows against their allowance, and against budgets."""

from collections import Counter, defaultdict

from rrproto.service.database import windows
from tests.simulation.scheduler import require

_ROUNDS = (
    "SELECT task_id, number, rounds.state, opened_at_ms, name, created_at_ms "
    "FROM rounds JOIN tasks ON tasks.id = task_id"
)
_MAY_OPEN = (
    "SELECT name FROM tasks "
    "WHERE state = 'active' AND next_round < rounds AND COALESCE(open_until_ms, 1) > 0"
)


def _place(terms):
    """A name's window, whatever its series."""
    return terms.name, terms.schedule.start_ms, terms.window.end_ms, terms.promise


class Auditor:
    """It goes by the signed tasks and the rounds that it saw open, and not by the ledgers' sums."""

    def __init__(self, world):
        self._world = world
        self._budget_window = {}  # of each task that opened a round
        self._opened = set()
        self._discarded = set()
        self._by_window = defaultdict(list)

    def after_shuffler_commit(self):
        store = self._world.stage.shuffler
        rounds = store.peek(_ROUNDS)
        open_names = Counter(row[4] for row in rounds if row[2] == "open")
        require(max(open_names.values(), default=0) <= 1, "a name had two open rounds")
        inviting = {row[4] for row in rounds if row[2] in ("open", "scheduled")}
        require({name for (name,) in store.peek(_MAY_OPEN)} <= inviting, "a name had no round")
        slowest_ms = self._world.now_ms + min(each.skew_ms for each in self._world.shufflers)
        for task_id, number, state, opened_at_ms, *_ in rounds:
            # The commit that takes a round back also withdraws it, if its task is superseded.
            withdrawn = state == "discarded" and (task_id, number) not in self._discarded
            early = state == "scheduled" or (withdrawn and opened_at_ms > slowest_ms)
            if early and (task_id, number) in self._opened:
                self._saw_taken_back(task_id, number)
        self._discarded = {(row[0], row[1]) for row in rounds if row[2] == "discarded"}
        for task_id, number, state, opened_at_ms, _, admitted_at_ms in rounds:
            if state == "open" and (task_id, number) not in self._opened:
                self._opened.add((task_id, number))
                self._saw_opening(self._world.task(task_id), number, opened_at_ms, admitted_at_ms)
        self._check_cap(store, "shuffler", "rounds_held > 0")

    def after_analyzer_commit(self):
        # Until the shuffler has chosen, it holds a window ahead and the one that replaces it.
        held = "rounds_held > 0 AND (rounds_cut > 0 OR task_id NOT IN (SELECT id FROM windows))"
        self._check_cap(self._world.stage.analyzer, "analyzer", held)

    def check_exposed(self, places):
        """These rounds have left the shuffler."""
        promises = defaultdict(dict)
        for task_id, _ in places:
            terms = self._world.task(task_id).terms
            payer = self.payer(self._world.stage.shuffler, task_id)
            promises[self._budget_window[task_id]][payer] = terms.promise.epsilon
        most = max(sum(each.values()) for each in promises.values())
        require(most <= self._world.caps["shuffler"].epsilon, "batches overspent the budget")

    def check_charged(self, store, places):
        if places:
            held = dict(store.peek("SELECT task_id, rounds_held FROM charges"))
            for task_id, number in places:
                payer = self.payer(store, task_id)
                least = number + 1 if payer == task_id else 1
                require(held.get(payer, 0) >= least, "a cut round is not charged")

    def payer(self, store, task_id):
        """The id of the charge that pays for a task."""
        return dict(store.peek("SELECT task_id, window_id FROM window_tasks")).get(task_id, task_id)

    def _saw_taken_back(self, task_id, number):
        """The clock was set back to before the round opened, and nothing of it had left."""
        self._opened.remove((task_id, number))
        self._world.scheduler.covered["rounds taken back"] += 1
        terms = self._world.task(task_id).terms
        if terms.window:
            place = _place(terms)
            self._by_window[place] = [each for each in self._by_window[place] if each[0] != number]
            if not self._by_window[place]:
                del self._by_window[place]

    def _saw_opening(self, task, number, opened_at_ms, admitted_at_ms):
        terms, renewal = task.terms, self._world.caps["shuffler"].renewal
        start_ms = terms.schedule.start_ms or admitted_at_ms
        charged_at_ms = start_ms if terms.window else max(start_ms, admitted_at_ms)
        paid_for = self._budget_window[task.id] = renewal and renewal.cycle_at(charged_at_ms)
        require(not paid_for or opened_at_ms < paid_for[1], "a round outlasted its budget's window")
        if terms.window:
            in_its_period = terms.schedule.period.count(start_ms, opened_at_ms) == number
            inside = in_its_period and opened_at_ms < terms.window.end_ms
            require(inside, "a round opened outside its period")
            self._saw_in_window(terms, number)

    def _saw_in_window(self, terms, number):
        world, window = self._world, terms.window
        start_ms, cost = (
            terms.schedule.start_ms,
            world.stage.remembering(windows.window_cost)(terms),
        )
        place = _place(terms)
        for name, other_start_ms, other_end_ms, _ in self._by_window.keys() - {place}:
            apart = other_end_ms <= start_ms or window.end_ms <= other_start_ms
            require(name != terms.name or apart, "two windows with rounds overlap")
        opened = self._by_window[place]
        opened.append((number, window.revision, cost.round_mu_squared))
        numbers, revisions, costs = zip(*opened, strict=True)
        require(sum(costs) <= cost.allowance.mu_squared, "a window was overspent")
        require(len(set(numbers)) == len(numbers), "a window had two rounds of a number")
        if len(opened) == 1 and sum(key[0] == terms.name for key in self._by_window) > 1:
            world.scheduler.covered["later windows begun"] += 1
        if len(opened) > 1 and revisions[-1] != revisions[-2]:
            world.scheduler.covered["revisions in mid-window"] += 1

    def _check_cap(self, store, role, held):
        query = f"SELECT SUM(epsilon) FROM charges WHERE {held} GROUP BY budget_start_ms"
        most = max((spent for (spent,) in store.peek(query)), default=0)
        require(most <= self._world.caps[role].epsilon, "a ledger overspent the budget")

    def at_the_end(self):
        renewed = len(set(self._budget_window.values())) - 1
        self._world.scheduler.covered["renewed budgets drawn on"] += max(renewed, 0)
