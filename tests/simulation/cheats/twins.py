"""Two apps whose people are marked alike and have other events. No service may tell them apart."""

from rrproto.errors import RRProtoError
from rrproto.v1.device_pb2 import Invitation
from tests.simulation.cheats.backend import NO_ANSWER, Backend
from tests.simulation.cheats.oracle import period_of
from tests.simulation.cheats.people import open_device, sent_by
from tests.simulation.cheats.task_files import NAME
from tests.simulation.scheduler import require

TOLD_APART = "events changed who was sent for, or when"
LEFT_OUT = "a marked user was not sent for"
OTHER_PERIOD = "a summary was sealed for a period that is not the pinned one"
USERS = ("ann", "bob", "cyd")
_RETRIED = (NO_ANSWER, "round_not_open")


class App:
    """A backend with its users, and one device."""

    def __init__(self, world, number):
        self._world = world
        self.persons = {user: f"{user} {number}" for user in (*USERS, "device")}
        self.backend = Backend(world, f"store-{number}.db", self.persons, world.processes)
        self.device = open_device(world, f"device-{number}.db")
        self._payloads = []

    def seen(self):
        """All that left it, but for what is sealed."""
        return self.backend.wire.calls, self._payloads

    def record(self, process, user, values, at_ms):
        at = at_ms and at_ms / 1000
        if user == "device":
            self.device.record(NAME, values, at=at)
        else:
            recorder = self.backend.processes[process].recorder
            recorder.record(NAME, user, values, None, at, strict=False)

    def run_the_devices_timer(self):
        world, listing = self._world, self._world.listing
        if listing is None:
            self.device.known_tasks(NAME)
            return
        older = {each.task_id: world.signed[each.task_id] for each in listing.earlier}
        older.pop(listing.round.task_id, None)
        invitation = Invitation(
            task=world.signed[listing.round.task_id],
            round=listing.round,
            earlier=listing.earlier,
            earlier_tasks=older.values(),
            issued_at_ms=listing.now_ms,
        )
        try:
            payloads = self.device.seal_summaries(NAME, invitation.SerializeToString())
        except RRProtoError as refusal:
            world.note(f"refusals by a device: {type(refusal).__name__}")
            return
        for payload in payloads:
            sent = sent_by(self.persons["device"], payload)
            self._payloads.append((world.now_ms, sent.task_id, sent.number, len(sent.body)))
            if world.send(sent) not in _RETRIED:
                self.device.forget(payload)


class Twins:
    def __init__(self, world):
        self._world = world
        self._apps = [App(world, number) for number in (1, 2)]
        self._marks = []  # those of the backends' users that came in their own period

    def close(self):
        for app in self._apps:
            app.backend.close()

    def mark(self, process, user, at_ms=None):
        if user in USERS and at_ms is None:
            self._marks.append((user, self._world.now_ms))
        for app in self._apps:
            app.record(process, user, None, at_ms)

    def event(self, process, user, values, at_ms):
        """In one of the two."""
        self._world.random.choice(self._apps).record(process, user, values, at_ms)

    def restart(self, process):
        for app in self._apps:
            app.backend.restart(process)

    def answer(self, listing):
        """Every timer runs. There is no listing while the shuffler has no round, or hides it."""
        world = self._world
        world.listing = listing
        for process in world.random.sample(range(world.processes), world.processes):
            for app in self._apps:
                app.backend.work(process)
        for app in self._apps:
            app.run_the_devices_timer()
        # Rule 23.
        require(self._apps[0].seen() == self._apps[1].seen(), TOLD_APART)

    def check_periods(self):
        world = self._world
        pinned = world.stage.plans.pin(world.file).period
        for person in (each for app in self._apps for each in app.persons.values()):
            for answer in world.oracle.answers_of(person):
                require(answer.task.terms.schedule.period == pinned, OTHER_PERIOD)
                world.covered["summaries sent"] += 1

    def check_sent_for(self, period):
        """Its round was listed after its grace, whatever had been listed before."""
        for user, at_ms in self._marks:
            if period[0] <= at_ms < period[1]:
                for app in self._apps:
                    answers = self._world.oracle.answers_of(app.persons[user])
                    require(period in {period_of(at.task, at.number) for at in answers}, LEFT_OUT)
                self._world.covered["marks followed to their summary"] += 1
