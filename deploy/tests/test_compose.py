"""`make up`: a release from a client container, and what each container cannot reach or read."""

import json
import re
import socket
import ssl
import tomllib
from collections import Counter

import pytest
import requests

from deploy.tests.stack import docker, running_stack
from rrproto_client import Device
from tests.client.scripted import eventually
from tests.deploy.manual import ROOT, run_shell, shell_blocks

# The first test also starts the stack, which is slow on a busy machine.
pytestmark = pytest.mark.timeout(900)

TRUTH = {"red": 6_000, "green": 3_000, "blue": 1_000}
TASK = """
name = "colours"
privacy = { epsilon = 1.0, delta = 1e-6 }
collection = { min_batch = 10000 }
question = [{ name = "colour", type = "category", values = ["red", "green", "blue"] }]
"""
REPORT = """
import json, sys
from rrproto_client import Client

with Client.from_config("/data/config.toml") as client:
    client.task("colours", 60)
    for colour, count in json.loads(sys.argv[1]).items():
        for user in range(count):
            client.report("colours", user_id=f"{colour}-{user}", answers={"colour": colour})
    print(json.dumps(client.flush(120)))
"""
CONNECT = """
import json, socket, sys

def connects(host, port):
    try:
        socket.create_connection((host, port), 2).close()
    except OSError:
        return False
    return True

print(json.dumps([connects(*target) for target in json.loads(sys.argv[1])]))
"""
BACKEND = """
import json, os, sys, urllib.request as web

reports = [{"user_id": user, "answers": {"colour": "red"}} for user in json.loads(sys.argv[1])]
headers = {"Authorization": "Bearer " + os.environ["RRPROTO_RELAY_TOKEN"]}
url = f"http://127.0.0.1:7404/v1/tasks/{sys.argv[2]}/reports"
print(web.urlopen(web.Request(url, json.dumps({"reports": reports}).encode(), headers)).status)
"""
READ_VOLUME = """
import json, pathlib
files = (path for path in pathlib.Path("/data").rglob("*") if path.is_file())
print(json.dumps({path.name: path.read_bytes().decode("latin-1") for path in files}))
"""


@pytest.fixture(scope="module")
def stack():
    with running_stack("single", isolated=False) as running:
        yield running


def test_a_release_matches_the_truth(stack):
    stack.add_task(TASK)
    assert stack.client_python(REPORT, json.dumps(TRUTH)) is True
    stack.run("shuffler", "rrproto", "round", "close", "colours")
    (release,) = stack.rrproto("analyzer", "results", "colours", "--wait", "120")["releases"]
    assert (release["state"], release["reports"], release["invalid"]) == ("published", 10_000, 0)
    assert release["privacy"]["decoys"] == "both"
    estimates = release["questions"][0]["estimates"]
    assert {entry["value"] for entry in estimates} == {*TRUTH, "other"}
    for entry in estimates:
        # Some ten standard errors.
        assert entry["share"] == pytest.approx(TRUTH.get(entry["value"], 0) / 10_000, abs=0.015)


def test_the_image_has_the_native_extension(stack):
    checks = stack.rrproto("shuffler", "doctor")["checks"]
    assert [each["check"] for each in checks if "AWS-LC" in each["message"]] == ["encryption"]


def test_the_client_reaches_the_shuffler_and_never_the_analyzer(stack):
    networks = stack.inspect("analyzer")["NetworkSettings"]["Networks"].values()
    hosts = ["analyzer", *(network["IPAddress"] for network in networks)]
    analyzer = [(host, port) for host in hosts for port in (7402, 7403)]
    targets = json.dumps([("shuffler", 7401), ("shuffler", 9464), *analyzer])
    assert stack.client_python(CONNECT, targets) == [True, False] + [False] * 6
    # The same probe does connect from where it should.
    control = stack.run("shuffler", "python", "-", json.dumps(analyzer[:1]), text=CONNECT)
    assert json.loads(control) == [True]


def test_no_volume_holds_another_party_s_secrets(stack):
    volumes = {"client": stack.client_python(READ_VOLUME)}
    for service in ("analyzer", "shuffler"):
        volumes[service] = json.loads(stack.run(service, "python", "-", text=READ_VOLUME))
        mounts = [mount.get("Name") for mount in stack.inspect(service)["Mounts"]]
        assert mounts == [f"{stack.project}_{service}"]
    client = tomllib.loads(volumes["client"]["config.toml"])
    secrets = {"client": [client["token"], client["tag_secret"], client["device_key"]]}
    for service in ("analyzer", "shuffler"):
        files = volumes[service]
        pem_keys = re.findall(r"BEGIN PRIVATE KEY-+\n.+\n(.+)", "".join(files.values()))
        secrets[service] = [*tomllib.loads(files["keys.toml"]).values(), *pem_keys]
        assert len(secrets[service]) == 4
    holders = Counter(
        (owner, party)
        for owner in secrets
        for secret in secrets[owner]
        for party, files in volumes.items()
        if any(secret in content for content in files.values())
    )
    assert holders == {(owner, owner): len(secrets[owner]) for owner in secrets}


def test_services_are_healthy_unprivileged_and_published_on_loopback(stack):
    for service, port in (("analyzer", 7403), ("shuffler", 7401)):
        state = stack.inspect(service)
        assert state["State"]["Health"]["Status"] == "healthy"
        assert stack.run(service, "id", "-u").strip() == "10001"
        (binding,) = state["NetworkSettings"]["Ports"][f"{port}/tcp"]
        assert binding["HostIp"] == "127.0.0.1"
        bundle = tomllib.loads(stack.run(service, "cat", "bundle.toml"))
        context = ssl.create_default_context(cadata=bundle["authorities"][0])
        context.set_alpn_protocols(["h2", "http/1.1"])
        with socket.create_connection(("127.0.0.1", binding["HostPort"]), 10) as connection:
            context.wrap_socket(connection, server_hostname="localhost").close()


def test_the_relay_keeps_reports_through_an_outage_and_its_own_death(stack):
    def report(users):
        backend = ("run", "--rm", "--network", f"container:{relay}", "--entrypoint", "python")
        options = ("--env", f"RRPROTO_RELAY_TOKEN={token}", "rrproto:local", "-c", BACKEND)
        return docker(*backend, *options, json.dumps(list(users)), "relayed").strip()

    stack.add_task(TASK.replace('"colours"', '"relayed"').replace("10000", "2000, close_at = 2000"))
    token = stack.environment["RRPROTO_RELAY_TOKEN"] = "a-token-for-this-test"
    relay = stack.compose("relay").strip()
    assert stack.client_python(CONNECT, json.dumps([("relay", 7404)])) == [False]
    assert report(range(1_000)) == "202"
    docker("kill", stack.container("shuffler"))
    assert report(range(1_000, 2_000)) == "202"
    docker("kill", relay)
    docker("start", stack.container("shuffler"), relay)
    (release,) = stack.rrproto("analyzer", "results", "relayed", "--wait", "180")["releases"]
    assert (release["state"], release["reports"]) == ("published", 2_000)


def test_the_public_side_takes_devices_reports_and_nothing_else(stack, tmp_path):
    text = TASK.replace('"colours"', '"phones"').replace("10000", "100, close_at = 100")
    text = text.replace("close_at = 100", 'close_at = 100, grace = "8s"')
    (task_file := tmp_path / "phones.toml").write_text(text)
    stack.add_task(text)
    stack.environment["RRPROTO_ALLOWED_ORIGINS"] = '["https://app.example.org"]'
    url = stack.compose("devices", task_file).strip()
    assert url.startswith("http://127.0.0.1:")
    settings = tomllib.loads(stack.run("devices", "cat", "config.toml"))
    identities = {key: value for key, value in settings.items() if key.endswith("identities")}
    with requests.Session() as web:
        web.trust_env, web.headers["Origin"] = False, "https://app.example.org"
        invitation = eventually(lambda: web.get(f"{url}/v1/devices/phones/invitation")).content
        for number in range(100):
            state = tmp_path / str(number)
            device = Device(**identities, tasks=[task_file], max_total_epsilon=99, state=state)
            report = device.seal("phones", invitation, {"colour": "red"})
            assert web.post(f"{url}/v1/devices/phones/reports", report).json()["status"] == "stored"
        assert web.get(f"{url}/metrics").status_code == 404
    targets = json.dumps([("devices", port) for port in (7406, 7405, 7404)])
    assert stack.client_python(CONNECT, targets) == [True, False, False]
    (release,) = stack.rrproto("analyzer", "results", "phones", "--wait", "180")["releases"]
    assert (release["state"], release["reports"]) == ("published", 100)


def test_a_backend_of_one_s_own_reports_and_outlasts_restarts(stack):
    def compose(command):
        script = f"""
            program="docker compose"; $program version >/dev/null 2>&1 || program=docker-compose
            $program --project-name {stack.project}-own --file {recipe} {command}"""
        return run_shell(script, ROOT, {"STACK_PROJECT": stack.project, "RRPROTO_RELAY_TOKEN": "t"})

    def report(users):
        return docker("exec", backend, "python", "-c", BACKEND, json.dumps(list(users)), "own")

    recipe = "deploy/compose/backend.yaml"
    stack.add_task(TASK.replace('"colours"', '"own"').replace("10000", "2000, close_at = 2000"))
    try:
        compose("up --detach")
        backend = compose("ps -q backend").split()[-1]
        assert report(range(1_000)).strip() == "202"
        docker("restart", backend)
        assert report(range(1_000, 2_000)).strip() == "202"
        (release,) = stack.rrproto("analyzer", "results", "own", "--wait", "180")["releases"]
    finally:
        compose("down --timeout 0")
    assert (release["state"], release["reports"]) == ("published", 2_000)


def test_the_manual_s_commands_work_after_down_and_up(stack):
    bundle = stack.run("analyzer", "cat", "bundle.toml")
    stack.compose("down")
    assert not docker("ps", "--all", "--quiet", "--filter", f"name={stack.project}")
    stack.compose("up")
    assert stack.run("analyzer", "cat", "bundle.toml") == bundle
    (commands,) = shell_blocks("guides/deploy.md", "A first release in containers")
    assert "2,000" in run_shell(commands, ROOT, stack.environment)
    (commands,) = shell_blocks("guides/deploy.md", "In Compose")
    assert run_shell(commands, ROOT, stack.environment).split()[-1] == "200"
