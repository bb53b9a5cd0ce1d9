"""Fixtures for an application's own tests. Every pytest run loads this, so it imports lazily."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from rrproto_cli.local import LocalDeployment
    from rrproto_client import Client


@pytest.fixture(scope="session")
def rrproto_deployment() -> Iterator["LocalDeployment"]:
    """A real shuffler and analyzer on loopback, which admit any batch size and many tasks."""
    from rrproto.accounting.budgets import Budget
    from rrproto_cli.local import LocalDeployment

    environment = dict(os.environ)
    with LocalDeployment(budget=Budget(100_000, 0.5, "sum"), shuffler={"min_batch": 1}) as running:
        # It hides RRPROTO_* variables, but the session's other tests may rely on RRPROTO_ENABLED.
        os.environ.update(environment)
        yield running


@pytest.fixture
def rrproto_local_client(rrproto_deployment: "LocalDeployment") -> Iterator["Client"]:
    """A strict client of `rrproto_deployment`, which pins the files in RRPROTO_TASKS."""
    from rrproto_cli.setup.configs import without_overrides
    from rrproto_client import Client, ClientConfig

    tasks = tuple(Path(each).absolute() for each in json.loads(os.getenv("RRPROTO_TASKS", "[]")))
    with without_overrides():
        config = ClientConfig.load(rrproto_deployment.client_config)
        client = Client(config.model_copy(update={"tasks": tasks}), strict=True)
    with client:
        yield client
