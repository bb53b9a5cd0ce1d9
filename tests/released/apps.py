"""A fixture's generated code, with the backend and the phones that use it, from format 3 on.

Its task has the periods of standing.py.
"""

import runpy
from contextlib import contextmanager
from unittest.mock import patch

import sqlalchemy as sa

from rrproto_client import Client, ClientConfig, set_consent, start
from rrproto_client.device import memory, starting
from rrproto_client.device.app_device import AppDevice
from rrproto_client.device.consent import STATE_SUFFIX
from rrproto_client.device.courier import over_http
from rrproto_client.device.manifest import Manifest
from rrproto_relay.durable import DurableClient
from rrproto_shuffler import schema
from tests.released import standing
from tests.released.fixture import device_of, run
from tests.services.processes import eventually

# Each was used in the first period. The last two then sealed a report that they could not send.
PHONES = ("unsealed", "pending", "withdrawn")
USERS = 4
# The users of the task "events" whose first period the backend's store has sealed.
SEALED = range(100, 103)
# Of the public side's reports to the standing task, those at the shuffler and those in the store.
FORWARDED, WAITING = 2, 3
CRASH = "KeyError < cart.total"
QUESTIONS = """
[[question]]
name = "crashed"
type = "boolean"
aggregate = "any"
by = { version = ["5.0", "5.1"] }

[[question]]
name = "features"
type = "set"
aggregate = "union"
values = ["search", "share"]

[[question]]
name = "checkout"
type = "funnel"
steps = ["cart", "address", "paid"]

[[question]]
name = "crash"
type = "signature"
aggregate = "last"

[[question]]
name = "startup_ms"
type = "number"
aggregate = "sample"
min = 10
max = 60000
scale = "log"

[[question]]
name = "searches"
type = "number"
aggregate = "count"
min = 0
max = 10

[[question]]
name = "minutes"
type = "number"
aggregate = "mean"
min = 0
max = 60

[[question]]
name = "theme"
type = "category"
aggregate = "first"
values = ["dark", "light"]
"""


def generate(deployment, task_file, config):
    """For Python, and the manifest that the other languages embed."""
    (folder := deployment.folder / "app").mkdir()
    for language, name in (("python", "daily.py"), ("json", "daily.json")):
        run(config, "generate", task_file, "--language", language, "--output", folder / name)


def generated(deployment):
    return runpy.run_path(str(deployment.folder / "app" / "daily.py"))["Daily"]


def use(daily):
    """The events of one person."""
    daily.crashed.record()
    daily.features.add(daily.Features.SHARE)
    daily.checkout.record(daily.Checkout.ADDRESS)
    daily.checkout.record(daily.Checkout.CART)
    daily.crash.record(CRASH)
    daily.startup_ms.record(412)
    for minutes, theme in ((1, daily.Theme.LIGHT), (2, daily.Theme.DARK), (9, daily.Theme.DARK)):
        daily.searches.record()
        daily.minutes.record(minutes)
        daily.theme.record(theme)


@contextmanager
def launched(deployment, phone, transport):
    """The app, as if in a process of its own that ends with the block."""
    daily = generated(deployment)
    with patch.object(starting, "_process", starting._Process()):
        start(deployment.folder / "app" / phone, daily, consent=True, transport=transport)
        try:
            yield daily
        finally:
            starting._close()


def ledger_of(deployment, phone):
    """What a phone must never forget. Raises WithdrawnError."""
    manifest = Manifest.parse(generated(deployment).manifest)
    device = AppDevice(
        analyzer_identities=manifest.analyzer_identities,
        shuffler_identities=manifest.shuffler_identities,
        tasks=[manifest.pin],
        state=(path := deployment.folder / "app" / phone / f"daily{STATE_SUFFIX}"),
        max_total_epsilon=manifest.cap_epsilon,
    )
    device.count_only(manifest.account)
    with memory.DeviceMemory(path).transaction() as state:
        secret = memory.permanent_secret(state).hex()
    pending = [report.hex() for report in device.pending("daily")]
    return {"spent": device.spent_epsilon, "secret": secret, "pending": pending}


def use_in_first_period(deployment):
    """The last of the backend's users is marked, and does nothing."""
    with Client.from_config(deployment.client_config) as client:
        for user in range(USERS):
            (daily := generated(deployment)(client, user)).mark(version="5.1")
            if user < USERS - 1:
                use(daily)
        for user in SEALED:
            client.record("events", user)
        assert client.flush(60)
    for phone in PHONES:
        with launched(deployment, phone, lambda path, body: (503, b"")) as daily:
            daily.context.version.set("5.1")
            use(daily)


def seal_one_name(deployment):
    config = ClientConfig.load(deployment.client_config)
    config = config.model_copy(update={"tasks": [deployment.folder / "events.toml"]})
    with standing.sealing_at_once(), DurableClient(config) as client:
        assert client.flush(60)
        assert client.stats()["accepted"] == len(SEALED)


def public_use(deployment):
    """How many reports the shuffler has counted against the public quota."""
    return deployment.shuffler_db.scalar(sa.select(sa.func.sum(schema.public_use.c.received)))


def seal_on_phones(deployment, url):
    """Return the ledgers of those that do, from before consent is withdrawn."""
    ledgers, refused = {}, []

    def only_invitations(path, body):
        if body is None:
            return over_http(url + path, None)
        refused.append(body)
        return 503, b""

    for phone in PHONES[1:]:
        with launched(deployment, phone, only_invitations):
            eventually(lambda: refused)
            refused.clear()
            ledgers[phone] = ledger_of(deployment, phone)
            set_consent(phone != "withdrawn")
    return ledgers


def seal_for_public_side(deployment, url, folder):
    """Return what several devices send to the standing task's open round."""
    status, invitation, _ = over_http(f"{url}/v1/devices/standing/invitation", None)
    assert status == 200
    devices = (device_of(deployment, folder / str(each)) for each in range(FORWARDED + WAITING))
    return [device.seal("standing", invitation, standing.ANSWERS) for device in devices]
