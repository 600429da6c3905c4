"""One `ortwatch serve`, with its real server and runner, for all of these."""

import asyncio
import os
import re
import signal
import sqlite3
import stat
import uuid
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest
from prefect.settings import get_current_settings, temporary_settings

from ortwatch.db.database import Database
from ortwatch.db.queries import recent_runs
from ortwatch.flows.run import check_build
from ortwatch.orchestration import serve as serving
from ortwatch.orchestration.serve import due_runs
from ortwatch.orchestration.server import persistent_server
from ortwatch.records.request import Selection
from tests.support.cache import output_of
from tests.support.command import ORTWATCH, ortwatch
from tests.support.images import build_image
from tests.support.models import write_model, write_suite
from tests.support.prefect_api import prefect_api
from tests.support.processes import eventually, running
from tests.support.receiver import receiving

pytestmark = pytest.mark.slow

BREAK = "RUN echo 'raise ImportError(\"broken\")' > $(find /opt/venv -path '*/onnxruntime/__init__.py')"


@dataclass
class Served:
    home: Path
    base: str
    prefix: str
    api: httpx.Client
    log: Path

    def build(self, name, lines=""):
        return build_image(f"{self.prefix}/{name}:latest", f"FROM {self.base}\nLABEL test={uuid.uuid4()}\n{lines}")

    def ortwatch(self, *arguments):
        return ortwatch(*arguments, ORTWATCH_HOME=self.home)

    def runs(self, name):
        track = f"{self.prefix.removeprefix('localhost/')}/{name}"
        return recent_runs(Database(str(self.home / "history.db")), 100, Selection(tracks=(track,)))

    def flow_runs(self, text):
        return [
            each for each in self.api.post("flow_runs/filter").json() if text in str(each["parameters"].get("event"))
        ]

    def send(self, payload):
        event = {
            "id": str(uuid.uuid4()),
            "event": "ortwatch.image.rebuilt",
            "resource": {"prefect.resource.id": "test"},
        }
        self.api.post(
            "events", json=[{**event, "occurred": datetime.now(UTC).isoformat(), "payload": payload}]
        ).raise_for_status()
        return eventually(
            lambda: [
                each for each in self.flow_runs(event["id"]) if each["state_type"] in ("FAILED", "COMPLETED", "CRASHED")
            ]
        )[0]


def a_suite(folder):
    write_model(folder / "m.onnx")
    return write_suite(folder / "suite.toml", 'batches = 1\nspeed.budget = 1\n[[models]]\npath = "m.onnx"')


def api_of(printed, home):
    url = re.search(r"Prefect: +(\S+)", printed)[1]
    return prefect_api(f"{url}api", (home / "serve" / "password").read_text())


@pytest.fixture(scope="module")
def served(podman, ort_image, tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("serve"), f"localhost/ortwatch-tests/{uuid.uuid4().hex}"
    flags = f"--target=podman:{prefix}/app", f"--allow={prefix}/*", "--port=0", "--cron=0 0 29 2 *"
    variables = {"ORTWATCH_HOME": folder / "home", "ORTWATCH_LOCK": folder / "lock"}
    with running(
        *ORTWATCH, "serve", a_suite(folder).name, *flags, log=folder / "log", cwd=folder, **variables
    ) as serve:
        api = api_of(serve.wait_until_it_says("Ready"), folder / "home")
        yield Served(folder / "home", ort_image, prefix, api, serve.log)
    names = output_of(podman, "images", "--format={{.Repository}}:{{.Tag}}").split()
    output_of(podman, "rmi", "--ignore", "nothing", *(name for name in names if name.startswith(prefix)))


def test_the_server_has_its_ui_and_needs_a_password_that_only_its_owner_can_read(served):
    assert "<html" in httpx.get(str(served.api.base_url).removesuffix("api/"), follow_redirects=True).text
    assert httpx.post(f"{served.api.base_url}flow_runs/filter").status_code == 401
    assert stat.S_IMODE((served.home / "serve" / "password").stat().st_mode) == 0o600
    assert served.ortwatch("serve", "--port=0", "demo").code == 3


def test_trigger_gates_on_the_runs_code_and_a_build_is_measured_once(served, tmp_path):
    image = served.build("app")
    good = served.ortwatch("trigger", image, "--wait", "--label=v1", "--json")
    assert (good.code, good.json["build"]["label"], good.results[0]["status"]) == (0, "v1", "ok")
    assert served.ortwatch("trigger", image, "--wait", "--json").json == good.json
    eventually(lambda: any("Starting podman:" in log["message"] for log in served.api.post("logs/filter").json()))

    broken = served.ortwatch("trigger", served.build("app", BREAK), "--candidate", f"--report={tmp_path}/run.xml")
    assert (broken.code, "now-fails" in broken.stdout) == (1, True)
    assert ElementTree.parse(tmp_path / "run.xml").find("testsuite").get("failures") == "2"
    assert [run.purpose for run in served.runs("app")] == ["candidate", "tracked"]
    assert f"{image}, build v1" in [flow_run["name"] for flow_run in served.flow_runs("/app:")]
    assert not any("Traceback" in log["message"] for log in served.api.post("logs/filter").json())
    assert not re.search("Traceback|at capacity", served.log.read_text())


def test_a_build_under_watch_makes_exactly_one_run_and_so_does_one_that_it_missed(served, podman, tmp_path):
    served.build("old")
    command, variables = [*ORTWATCH, "watch", "--every=0.5"], {"log": tmp_path / "log", "ORTWATCH_HOME": served.home}
    with running(*command, **variables) as watch:
        watch.wait_until_it_says("Watching")
        output_of(podman, "tag", served.build("watched"), f"{served.prefix}/watched:also")
        eventually(lambda: served.runs("watched"))
    served.build("missed")
    with running(*command, **variables) as watch:
        watch.wait_until_it_says("Watching")
    assert [len(served.flow_runs(f"/{name}:")) for name in ("old", "watched", "missed")] == [0, 1, 1]
    assert not served.flow_runs("ortwatch-baseline")


def test_an_image_off_the_list_is_refused_by_the_sender_and_by_the_flow(served):
    refused = served.ortwatch("trigger", served.base, "--wait", "--json")
    assert (refused.code, refused.codes()) == (2, ["image-not-allowed"])
    flow_run = served.send({"image": served.base})
    assert (flow_run["state_type"], "may be measured" in flow_run["state"]["message"]) == ("FAILED", True)
    assert not served.api.post("task_runs/filter", json={"flow_runs": {"id": {"any_": [flow_run["id"]]}}}).json()


def test_an_event_with_a_mistyped_payload_makes_a_run_that_says_so(served):
    assert "image: Input should be a valid string" in served.send({"image": 7})["state"]["message"]


def test_with_no_server_trigger_exits_3():
    outcome = ortwatch("trigger", "localhost/app", "--json")
    assert (outcome.code, outcome.codes()) == (3, ["prefect-unreachable"])
    assert ortwatch("trigger", "localhost/app", PREFECT_API_URL="http://127.0.0.1:1/api").code == 3


def test_serve_polls_less_often_while_the_server_answers_429(monkeypatch):
    delays = []

    async def sleep(seconds):
        delays.append(seconds)
        if len(delays) == 8:
            server.status = 401

    async def poll():
        await anext(due_runs([uuid.uuid4()]))

    monkeypatch.setattr("ortwatch.orchestration.serve.sleep", sleep)
    with receiving() as server:
        server.status = 429
        settings = {"client.csrf_support_enabled": False, "client.server_version_check_enabled": False}
        url = f"http://127.0.0.1:{server.server_port}/api"
        with temporary_settings({"api.url": url, **settings}), pytest.raises(httpx.HTTPStatusError, match="401"):
            asyncio.run(poll())
    assert delays == [1, 2, 4, 8, 16, 32, 60, 60]


def test_serve_outlives_a_runner_that_cannot_connect_and_starts_it_again(monkeypatch):
    failed = []

    async def sleep(seconds):
        failed.append(get_current_settings().api.url)

    async def due_twice(ids):
        for url in (refusing_url, server.url):
            with temporary_settings({"api.url": url, "client.max_retries": 0}):
                yield

    monkeypatch.setattr(serving, "sleep", sleep)
    monkeypatch.setattr(serving, "due_runs", due_twice)
    with receiving() as refusing, persistent_server(0) as server:
        refusing.status, refusing_url = 503, f"http://127.0.0.1:{refusing.server_port}/api"
        server.wait_until_ready()
        with temporary_settings({"api.url": server.url, "api.auth_string": server.auth}):
            nightly, _ = serving.deployments(check_build, {}, "0 3 29 2 *", "UTC")
            asyncio.run(serving._run([nightly], lambda: None))
    assert failed == [refusing_url]


def test_after_downtime_the_schedule_runs_one_missed_night(tmp_path):
    home = tmp_path / "home"
    far_from_now = f"--cron=0 {(datetime.now(UTC).hour + 12) % 24} * * *"
    command = [*ORTWATCH, "serve", a_suite(tmp_path), "--port=0", far_from_now, "--time-zone=UTC"]
    with running(*command, log=tmp_path / "log", ORTWATCH_HOME=home) as serve:
        api = api_of(serve.wait_until_it_says("Ready"), home)
        eventually(lambda: len(api.post("flow_runs/filter").json()) >= 3)
        serve.process.send_signal(signal.SIGTERM)
        assert serve.process.wait() == 0
    move_into_the_past(home / "serve" / "prefect.db")

    with running(*command, log=tmp_path / "log", ORTWATCH_HOME=home) as serve:
        api = api_of(serve.wait_until_it_says("Ready"), home)

        def ended():
            names = sorted(each["state_name"] for each in api.post("flow_runs/filter").json() if each["end_time"])
            return len(names) >= 3 and names

        assert eventually(ended, serve.log.read_text) == ["Completed", "Skipped", "Skipped"]
    assert len(recent_runs(Database(str(home / "history.db")), 10)) == 1


def test_serve_ends_with_its_server_so_that_a_supervisor_can_start_it_again(tmp_path):
    command = [*ORTWATCH, "serve", a_suite(tmp_path), "--port=0", "--cron=0 0 29 2 *"]
    with running(*command, log=tmp_path / "log", ORTWATCH_HOME=tmp_path / "home") as serve:
        serve.wait_until_it_says("Ready")
        pid = serve.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        (server,) = [each for each in children if "server_child" in Path(f"/proc/{each}/cmdline").read_text()]
        os.kill(int(server), signal.SIGKILL)
        assert serve.process.wait(400) == 3
    assert "prefect-server-failed" in serve.log.read_text()


def move_into_the_past(database):
    """The stand-in for waiting: the runs that the server has scheduled become those of the last three nights."""
    with closing(sqlite3.connect(database)) as connection, connection:
        for nights, (flow_run,) in enumerate(connection.execute("SELECT id FROM flow_run").fetchall(), 1):
            then = datetime.now(UTC) - timedelta(days=nights)
            connection.execute(
                "UPDATE flow_run SET expected_start_time = ?1, next_scheduled_start_time = ?1, "
                "idempotency_key = ?1 WHERE id = ?2",
                (f"{then:%Y-%m-%d %H:%M:%S.%f}", flow_run),
            )
            connection.execute(
                "UPDATE flow_run_state SET state_details = json_set(state_details, '$.scheduled_time', ?) "
                "WHERE flow_run_id = ?",
                (then.isoformat(), flow_run),
            )
