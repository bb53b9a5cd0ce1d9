"""The environment can only tighten a policy in code, and is logged if it loosens a file's."""

import asyncio
import json
import math

import pytest

from rrproto.errors import BudgetError, InputError, UntrustedTaskError
from rrproto_client import AsyncClient, ClientConfig, ReaderConfig
from rrproto_shuffler.config import ShufflerConfig
from tests.client.scripted import RED, public, terms_of, vector_terms

A, B = "aa" * 32, "bb" * 32
# A setting, a strict value and a looser one.
SHARED = [
    ("max_local_epsilon", 3, 30),
    ("allow_secure_aggregation", False, True),
    ("analyzer_identities", [A], [A, B]),
]
SETTINGS = [
    *((kind, *each) for kind in (ClientConfig, ShufflerConfig) for each in SHARED),
    (ClientConfig, "shuffler_identities", [A], [A, B]),
    (ClientConfig, "shuffler_authorities", ["ours"], ["ours", "theirs"]),
    (ClientConfig, "shuffler_authorities", ["ours"], []),
    (ClientConfig, "require_decoys", True, False),
    (ClientConfig, "enabled", False, True),
    (ClientConfig, "max_queued_mib", 1, 2),
    (ClientConfig, "max_outbox_mib", 1, 2),
    (ReaderConfig, "analyzer_authorities", ["ours"], []),
    (ShufflerConfig, "analyzer_authorities", ["ours"], ["ours", "theirs"]),
    (ShufflerConfig, "min_batch", 500, 2),
    (ShufflerConfig, "max_honest_fraction", 0.5, 1),
]
each_setting = pytest.mark.parametrize(("kind", "name", "strict", "loose"), SETTINGS)


@pytest.fixture
def export(monkeypatch):
    return lambda name, value: monkeypatch.setenv(f"RRPROTO_{name.upper()}", json.dumps(value))


def required(kind):
    return {"tag_secret": A} if kind is ClientConfig else {}


def in_code(kind, **settings):
    return kind(**required(kind), **settings)


def in_file(kind, folder, **settings):
    settings |= {"role": kind.model_fields["role"].default, **required(kind)}
    path = folder / "config.toml"
    path.write_text("".join(f"{name} = {json.dumps(each)}\n" for name, each in settings.items()))
    return kind.load(path)


@each_setting
def test_it_never_loosens_code(export, caplog, kind, name, strict, loose):
    expected = in_code(kind, **{name: strict})
    export(name, loose)
    assert in_code(kind, **{name: strict}) == expected
    (message,) = caplog.messages
    assert f"RRPROTO_{name.upper()} is ignored" in message


@each_setting
def test_it_tightens_code_and_files_quietly(export, caplog, tmp_path, kind, name, strict, loose):
    if loose == []:  # naming one authority may add one that the system does not trust
        loose = [*strict, "theirs"]
    expected = getattr(in_code(kind, **{name: strict}), name)
    export(name, strict)
    assert getattr(in_code(kind, **{name: loose}), name) == expected
    assert getattr(in_file(kind, tmp_path, **{name: loose}), name) == expected
    assert not caplog.messages


@each_setting
def test_it_loosens_a_file_and_says_so(export, caplog, tmp_path, kind, name, strict, loose):
    expected = in_file(kind, tmp_path, **{name: loose})
    export(name, loose)
    assert in_file(kind, tmp_path, **{name: strict}) == expected
    (message,) = caplog.messages
    assert f"RRPROTO_{name.upper()} loosens" in message and "config.toml" in message


def test_it_loosens_a_default_and_says_so(export, caplog):
    export("max_local_epsilon", 30)
    assert in_code(ClientConfig).max_local_epsilon == 30
    assert "from 10.0 to 30.0, overriding the default" in caplog.text


def test_it_cannot_swap_a_pin_and_still_overrides_other_keywords(export):
    export("analyzer_identities", [B])
    export("linger_seconds", 9)
    config = in_code(ClientConfig, analyzer_identities=[A], linger_seconds=1)
    assert (config.analyzer_identities, config.linger_seconds) == ((bytes.fromhex(A),), 9)


def test_it_fills_a_files_placeholder_and_hides_no_mistake_in_code(export, tmp_path):
    export("analyzer_identities", [B])
    assert in_file(ClientConfig, tmp_path, analyzer_identities=["..."]).analyzer_identities
    with pytest.raises(InputError, match="analyzer_identities"):
        in_code(ClientConfig, analyzer_identities=["..."])


def test_clients_and_devices_keep_their_authors_ceiling(shuffler, connect, export):
    task = shuffler.serve(terms_of(local_epsilon=8))
    for variable, argument in ((30, 3), (3, 30)):
        export("max_local_epsilon", variable)
        client = connect(max_local_epsilon=argument)
        with pytest.raises(UntrustedTaskError, match=r"max_local_epsilon of 3$"):
            client.task("poll")
        with pytest.raises(UntrustedTaskError, match=r"max_local_epsilon of 3$"):
            asyncio.run(AsyncClient(client).task("poll"))
        with pytest.raises(UntrustedTaskError, match=r"max_local_epsilon of 3$"):
            shuffler.device(max_local_epsilon=argument).seal("poll", task.invitation(), RED)


@pytest.mark.parametrize(("variable", "argument"), [(1_000, 5), (5, math.inf)])
def test_a_device_keeps_the_lower_total(shuffler, export, variable, argument):
    export("max_total_epsilon", variable)
    with pytest.raises(BudgetError, match=r"max_total_epsilon of 5$"):
        shuffler.device(max_total_epsilon=argument).seal("poll", shuffler.serve().invitation(), RED)


def test_it_cannot_opt_a_device_in_or_give_it_another_analyzer(shuffler, export):
    export("allow_secure_aggregation", True)
    export("analyzer_identities", [public(shuffler.identity).hex()])
    secure = shuffler.serve(vector_terms(100, secure=True))
    with pytest.raises(UntrustedTaskError, match="allow_secure_aggregation"):
        shuffler.device().seal("poll", secure.invitation(), {})
    forged = shuffler.serve(analyzer=shuffler.identity)
    with pytest.raises(UntrustedTaskError):
        shuffler.device().seal("poll", forged.invitation(), RED)


def test_a_device_names_a_variable_that_is_not_valid(shuffler, export):
    export("max_local_epsilon", "low")
    with pytest.raises(InputError, match="RRPROTO_MAX_LOCAL_EPSILON"):
        shuffler.device()
