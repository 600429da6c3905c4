"""The files from `init`, deployed to a real server and run by real workers."""

import json
import math
import re
import secrets
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from ortwatch.db.database import Database
from ortwatch.db.queries import recent_runs
from ortwatch.orchestration.announce import announce, wait_for
from ortwatch.orchestration.deployed import OUTCOME
from ortwatch.orchestration.launch import connected
from ortwatch.orchestration.rebuild import EVENT, EVENT_TEMPLATE, Rebuild
from ortwatch.orchestration.server import persistent_server
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import silent
from ortwatch.records.serial import dump
from tests.support.builds import patched_python, with_each_session
from tests.support.cache import output_of
from tests.support.command import ORTWATCH, ortwatch
from tests.support.models import write_model
from tests.support.prefect_api import prefect_api
from tests.support.processes import eventually, is_alive, running
from tests.support.records import a_run

pytestmark = pytest.mark.slow

PREFECT = (sys.executable, "-m", "prefect", "--no-prompt")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTWATCH_HOME", str(tmp_path_factory.mktemp("server")))
        with persistent_server(0) as server:
            server.wait_until_ready()
            yield server


@pytest.fixture
def api(server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", server.url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", server.auth)
    with prefect_api(server.url, server.auth) as client:
        yield client


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder in which `init` has been run. Workers start elsewhere."""
    write_model(tmp_path / "project" / "models" / "m.onnx")
    monkeypatch.chdir(tmp_path / "project")
    assert ortwatch("init").code == 0
    return tmp_path / "project"


def worker(pool, folder, **variables):
    command = "worker", "start", f"--pool={pool}", "--type=process", "--install-policy=never", "--limit=1"
    return running(
        *PREFECT, *command, log=folder / f"{pool}.log", cwd=folder, PREFECT_WORKER_QUERY_SECONDS=1, **variables
    )


def deploy(project, pool, *replacements):
    text = re.sub(r"(work_pool\n +name:) \S+", rf"\1 {pool}", (project / "prefect.yaml").read_text())
    text = re.sub(r"name: (nightly|on-rebuild)\S*", rf"name: \1-{pool}", text)
    for old, new in replacements:
        text = text.replace(old, new)
    (project / "prefect.yaml").write_text(text.replace("0 3 * * *", "0 0 29 2 *"))
    output_of(*PREFECT, "deploy", "--all")


def start(api, pool, **parameters):
    deployment = api.get(f"deployments/name/ortwatch/nightly-{pool}").json()["id"]
    made = api.post(f"deployments/{deployment}/create_flow_run", json={"parameters": parameters})
    return made.raise_for_status().json()["id"]


def end_of(api, flow_run):
    return eventually(lambda: (each := api.get(f"flow_runs/{flow_run}").json())["end_time"] and each["state"])


def test_a_killed_worker_leaves_nothing_running_and_the_next_run_starts_at_once(api, project, cpu_python, tmp_path):
    pids = tmp_path / "pids"
    note = (
        f"import os, time; print(os.getpid(), os.getppid(), file=open({str(pids)!r}, 'w'), flush=True); time.sleep(900)"
    )
    hanging = patched_python(cpu_python, tmp_path / "build", with_each_session(note))
    with worker("one", tmp_path) as first:
        first.wait_until_it_says("started")
        deploy(project, "one")
        start(api, "one", target=f"python:{hanging}")
        family = [*map(int, eventually(lambda: pids.exists() and pids.read_text(), first.log.read_text).split())]
        while family[-1] != first.process.pid:
            family.append(int(Path(f"/proc/{family[-1]}/stat").read_text().rpartition(") ")[2].split()[1]))
        first.process.kill()
        eventually(lambda: not any(map(is_alive, family)), lambda: [pid for pid in family if is_alive(pid)])
    with worker("one", tmp_path):
        assert end_of(api, start(api, "one", db="history.db"))["type"] == "COMPLETED"
    assert [run.suite for run in recent_runs(Database(str(project / "history.db")), 9)] == ["ortwatch"]


def test_a_night_that_cant_be_measured_and_a_night_with_no_run_are_both_noticed(api, project, tmp_path):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver, worker("quiet", tmp_path) as quiet:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{receiver.server_port}"
        save = f"print(Webhook(name='test', url={url!r}, json_data={{'text': '{{{{body}}}}'}}).save('test'))"
        block = output_of(
            sys.executable,
            "-c",
            f"from prefect.blocks.notifications import CustomWebhookNotificationBlock as Webhook; {save}",
        )
        path = project / "automations.yaml"
        path.write_text(path.read_text().replace("YOUR-BLOCK-ID", block.strip()).replace("93600", "10"))
        output_of(*PREFECT, "automation", "create", "--from-file", path)
        quiet.wait_until_it_says("started")
        deploy(project, "quiet")
        assert end_of(api, start(api, "quiet", suites=["deleted.toml"]))["type"] == "FAILED"
        assert "No nightly run" in eventually(lambda: received)[0]
        receiver.shutdown()
    ours = {"filter": {"event": {"prefix": ["ortwatch.track"]}}}
    events = eventually(lambda: api.post("events/filter", json=ours).json()["events"])
    assert [event["event"] for event in events] == ["ortwatch.track.unmeasured"]


@pytest.fixture
def listen(api):
    """Adds a deployment that listens for rebuilds. No worker takes its flow runs, so the test decides how they end."""
    flow, made = api.post("flows/", json={"name": "listening"}).json()["id"], []

    def listen(name, **parameters):
        body = {"name": name, "flow_id": flow, "parameters": {"target": "docker:registry.example/app", **parameters}}
        deployment = api.post("deployments/", json=body).raise_for_status().json()["id"]
        action = {"type": "run-deployment", "deployment_id": deployment, "parameters": {"event": EVENT_TEMPLATE}}
        trigger = {"type": "event", "expect": [EVENT], "posture": "Reactive", "threshold": 1}
        automation = api.post("automations/", json={"name": name, "trigger": trigger, "actions": [action]})
        made.append(automation.raise_for_status().json()["id"])
        return deployment

    yield listen
    for automation in made:
        api.delete(f"automations/{automation}")
    api.delete(f"flows/{flow}")


@pytest.fixture
def client(api):
    with connected() as client:
        yield client


@pytest.fixture
def rebuild():
    digest = f"sha256:{secrets.token_hex()}"
    return Rebuild(f"registry.example/app@{digest}", digest=digest)


def end(api, flow_run, state, verdict=None):
    if verdict:
        data = json.dumps({"run": dump(a_run(verdict=verdict))})
        api.post("artifacts/", json={"key": OUTCOME, "data": data, "flow_run_id": str(flow_run.id)}).raise_for_status()
    api.post(f"flow_runs/{flow_run.id}/set_state", json={"state": {"type": state}, "force": True}).raise_for_status()


def test_trigger_waits_for_a_deployment_that_was_added_since_the_build_passed(api, listen, client, rebuild, tmp_path):
    listen("t4")
    (passed,) = announce(client, rebuild, rebuild.digest).flow_runs
    end(api, passed, "COMPLETED", "pass")
    assert ortwatch("trigger", rebuild.image, "--wait").code == 0
    listen("a100")
    with running(*ORTWATCH, "trigger", rebuild.image, "--wait", log=tmp_path / "log") as trigger:
        trigger.wait_until_it_says("Made the flow run")
        on_a100, on_t4 = announce(client, rebuild, rebuild.digest).flow_runs
        end(api, on_t4, "COMPLETED", "pass")
        end(api, on_a100, "FAILED", "fail")
        assert trigger.process.wait() == 1


def test_a_build_whose_flow_run_was_deleted_gets_a_new_one(api, listen, client, rebuild, monkeypatch):
    listen("t4")
    (deleted,) = announce(client, rebuild, rebuild.digest).flow_runs
    api.delete(f"flow_runs/{deleted.id}")
    monkeypatch.setattr("ortwatch.orchestration.announce.RESEND_SECONDS", 5)
    again = announce(client, rebuild, rebuild.digest)
    assert again.is_new and again.flow_runs[0].id != deleted.id


def test_a_flow_run_that_gave_no_verdict_is_never_reused(api, listen, client, rebuild, monkeypatch):
    # An event that is sent again to a server that was only slow makes a second run, which would be reused.
    monkeypatch.setattr("ortwatch.orchestration.announce.RESEND_SECONDS", float("inf"))
    listen("t4")
    seen = set()
    for ending in [("CANCELLING",), ("CANCELLED",), ("CRASHED",), ("FAILED",), ("FAILED", "error"), ("FAILED", "fail")]:
        announced = announce(client, rebuild, rebuild.digest)
        (flow_run,) = announced.flow_runs
        assert announced.is_new and flow_run.id not in seen
        seen.add(flow_run.id)
        end(api, flow_run, *ending)
    assert not announce(client, rebuild, rebuild.digest).is_new
    api.delete(f"flow_runs/{flow_run.id}")
    with pytest.raises(MeasureError, match="was deleted"):
        wait_for(client, flow_run, math.inf, silent)


def test_a_new_label_or_a_changed_deployment_gets_a_new_run(api, listen, client, rebuild):
    deployment = listen("t4", suites=["a.toml"])
    labels = None, None, "<v1>", "<v1>", None, "v2"
    announced = [announce(client, replace(rebuild, label=label), rebuild.digest) for label in labels]
    assert [each.is_new for each in announced] == [True, False, True, False, False, True]
    assert '"label": "v2"' in announced[-1].flow_runs[0].parameters["event"]
    parameters = {"target": "docker:registry.example/app", "suites": ["b.toml"]}
    api.patch(f"deployments/{deployment}", json={"parameters": parameters}).raise_for_status()
    assert [announce(client, rebuild, rebuild.digest).is_new for _ in range(2)] == [True, False]


def test_a_deleted_deployment_no_longer_counts_as_listening(api, listen, rebuild):
    kept, deleted = listen("kept"), listen("deleted")
    api.delete(f"deployments/{deleted}").raise_for_status()
    outcome = ortwatch("trigger", rebuild.image, "--json")
    assert outcome.code == 0
    (flow_run,) = outcome.json["flow_runs"]
    assert api.get(f"flow_runs/{flow_run}").json()["deployment_id"] == kept


@pytest.mark.full
def test_two_workers_on_two_pools_write_twenty_runs_to_one_postgresql(api, project, postgres_url, tmp_path):
    with ExitStack() as stack:
        for pool in ("t4", "a100"):
            host = {"ORTWATCH_HOME": tmp_path / pool, "ORTWATCH_LOCK": tmp_path / f"{pool}.lock"}
            stack.enter_context(worker(pool, tmp_path, ORTWATCH_DB=postgres_url, **host)).wait_until_it_says("started")
            deploy(project, pool)
        labels = [(pool, f"{pool}-{number}") for number in range(10) for pool in ("t4", "a100")]
        flow_runs = [start(api, pool, label=label, batches=[1], candidate=True) for pool, label in labels]
        assert {end_of(api, each)["type"] for each in flow_runs} == {"COMPLETED"}
    runs = recent_runs(Database(postgres_url), 100)
    assert sorted(run.build.label for run in runs) == sorted(label for _, label in labels)
    assert {len(run.results) for run in runs} == {1}
