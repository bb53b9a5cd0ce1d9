"""Run by rrproto's Python: another Python's SDK reports to the real services, and reads the result.

report.py OTHER_PYTHON
"""

import subprocess
import sys
from pathlib import Path

from rrproto_cli.local import LocalDeployment

TASK = """
name = "poll"
question = [{name = "happy", type = "boolean"}]
privacy = {epsilon = 1.0, delta = 1e-6}
collection = {min_batch = 200}
"""
REPORT = """
from pathlib import Path
import rrproto_client.federated
from rrproto_client import Client, ClientConfig
from rrproto_client.testing import FakeClient
FakeClient("poll.toml").report("poll", 1, {"happy": True})
pinned = ClientConfig.load(config).model_copy(update={"tasks": [Path("poll.toml").absolute()]})
with Client(pinned, strict=True) as client:
    client.report_many("poll", range(200), {"happy": [True] * 200}, wait=True)
    assert client.flush(120), client.stats()
"""
READ = """
from rrproto_client import Reader
(release,) = Reader.from_config(config).releases("poll")
assert (release["state"], release["reports"]) == ("published", 200)
"""


def run_in_the_other(program, config):
    subprocess.run([sys.argv[1], "-c", f"config = {str(config)!r}{program}"], check=True)


Path("poll.toml").write_text(TASK)
with LocalDeployment(analyzer={"workers": 1}, shuffler={"min_batch": 200}) as deployment:
    deployment.add_task("poll.toml")
    run_in_the_other(REPORT, deployment.client_config)
    deployment.close_round("poll")
    deployment.wait_for_release("poll")
    run_in_the_other(READ, deployment.reader_config)
