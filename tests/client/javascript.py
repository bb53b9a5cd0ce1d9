"""Running the example device."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

needs_node = pytest.mark.skipif(
    not shutil.which("node") and not os.environ.get("CI"), reason="Node is not installed"
)


def job(invitation, answers, name="poll", **options):
    return {"name": name, "invitation": invitation.hex(), "answers": answers, **options}


def seal_in_node(settings, jobs, **limits):
    """Return each job's payloads, one for each row of answers, or why it was refused."""
    policy = {
        "analyzerIdentities": settings["analyzer_identities"],
        "shufflerIdentities": settings["shuffler_identities"],
        "maxLocalEpsilon": 20,
        "maxTotalEpsilon": 1_000,
        **limits,
    }
    printed = subprocess.check_output(
        ["node", Path(__file__).with_name("seal_many.mjs")],
        input=json.dumps({"policy": policy, "jobs": jobs}).encode(),
        timeout=200,
    )
    return [
        outcome if isinstance(outcome, str) else list(map(bytes.fromhex, outcome))
        for outcome in json.loads(printed)
    ]
