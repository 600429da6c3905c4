import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from ortwatch.orchestration.server import Server, embedded_server
from ortwatch.records.home import home

# The real command, with something done at the moment that timing begins. It must import Prefect as late as that does.
COMMAND = """
import contextlib, os, signal, sys
from ortwatch.cli import main
from ortwatch.orchestration import server
from ortwatch.runners.onnxruntime import runner

event, servers = sys.argv.pop(1), []
embedded_server, measure_jobs = server.embedded_server, runner.measure_jobs

@contextlib.contextmanager
def noted(progress):
    with embedded_server(progress) as started:
        servers.append(started.process)
        yield started

def timing(*arguments):
    if event == "check-pause":
        assert os.WIFSTOPPED(os.waitpid(servers[0].pid, os.WUNTRACED)[1])
    elif event == "kill-server":
        servers[0].kill()
    elif event.startswith("SIG"):
        signal.raise_signal(signal.Signals[event])
    return measure_jobs(*arguments)

server.embedded_server, runner.measure_jobs = noted, timing
main()
"""


@pytest.fixture(scope="module")
def users_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTWATCH_HOME", str(tmp_path_factory.mktemp("home")))
        with embedded_server() as server:
            server.wait_until_ready()
            shutil.copytree(server.folder, server.folder.with_name("migrated"))
            yield server


@pytest.fixture
def data(users_server: Server) -> Path:
    """The embedded server's folder, already migrated to save time."""
    return shutil.copytree(users_server.folder.with_name("migrated"), home() / "prefect")


@pytest.fixture
def closed_url() -> Iterator[str]:
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@pytest.fixture(autouse=True)
def project(ztf: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "model.onnx").symlink_to(ztf / "models/acai_b.d1_dnn_20201130.onnx")
    monkeypatch.chdir(tmp_path)


def run(*flags: str, event: str = "none", **variables: str) -> tuple[int, dict[str, Any]]:
    """The exit code and the document. Whatever happens, Prefect must have printed nothing."""
    command = [sys.executable, "-c", COMMAND, event, "run", "model.onnx", "--batch=1", "--json", *flags]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=300)
    assert not re.search(r"INFO|WARNING|ERROR|Traceback", done.stderr), done.stderr
    return done.returncode, json.loads(done.stdout)


def codes(document: dict[str, Any]) -> set[str]:
    return {finding["code"] for finding in document["findings"]}


def query(folder: Path, sql: str) -> list[Any]:
    with closing(sqlite3.connect(folder / "prefect.db")) as connection:
        return [value for (value,) in connection.execute(sql)]


def test_the_embedded_server_rests_during_timing_and_records_everything(data: Path, closed_url: str) -> None:
    code, document = run(event="check-pause", http_proxy=closed_url, no_proxy="", NO_PROXY="")

    assert (code, document["run"]) == (0, 1)
    assert not codes(document) & {"prefect-incomplete", "publish-failed"}
    assert query(data, "select state_name from flow_run") == ["Completed"]
    assert query(data, "select state_name from task_run") == ["Completed"] * 8
    assert query(data, "select type from artifact order by type") == ["markdown", "table"]
    assert any("PASS: " in line for line in query(data, "select message from log"))
    assert not Path(os.environ["PREFECT_HOME"]).exists()


@pytest.mark.slow
def test_a_server_that_goes_away_costs_a_warning_and_not_the_measurement(data: Path) -> None:
    code, document = run(event="kill-server")

    assert (code, document["run"], document["results"][0]["status"]) == (0, 1, "ok")
    assert "prefect-incomplete" in codes(document)


@pytest.mark.slow
def test_an_interrupted_run_is_recorded_as_crashed(data: Path) -> None:
    code, document = run(event="SIGTERM")

    assert (code, codes(document)) == (130, {"interrupted"})
    assert query(data, "select state_name from flow_run") == ["Crashed"]


@pytest.mark.slow
def test_the_server_of_the_users_profile_gets_the_run_and_its_verdict(users_server: Server) -> None:
    profiles = Path(os.environ["PREFECT_HOME"], "profiles.toml")
    profiles.parent.mkdir()
    profiles.write_text(f"""
        active = "team"
        [profiles.team]
        PREFECT_API_URL = "{users_server.url}"
        PREFECT_API_AUTH_STRING = "{users_server.auth}"
    """)

    code, document = run("--provider=openvino")

    assert (code, document["run"]) == (1, 1)
    assert query(users_server.folder, "select state_name from flow_run") == ["Failed"]
    assert any("FAIL: " in line for line in query(users_server.folder, "select message from log"))
    assert not (home() / "prefect").exists()


def test_a_server_that_refuses_us_is_an_error_that_names_the_setting(users_server: Server) -> None:
    Path("pyproject.toml").write_text(f'[tool.prefect]\napi.url = "{users_server.url}"')

    code, document = run()

    assert (code, codes(document)) == (3, {"prefect-refused"})
    assert "PREFECT_API_AUTH_STRING" in document["findings"][0]["fix"]


def test_an_unreachable_server_is_an_error_that_offers_direct(closed_url: str) -> None:
    code, document = run(PREFECT_API_URL=closed_url.replace("//", "//me:hunter2@") + "/api")

    assert (code, codes(document)) == (3, {"prefect-unreachable"})
    assert "--direct" in document["findings"][0]["fix"]
    assert "hunter2" not in json.dumps(document)


@pytest.mark.full
def test_eight_runs_at_once_on_a_new_home_are_all_recorded() -> None:
    command = [sys.executable, "-c", COMMAND, "none", "run", "model.onnx", "--batch=1"]
    commands = [subprocess.Popen([*command, f"--track={number}"]) for number in range(8)]

    assert [each.wait() for each in commands] == [0] * 8
    assert query(home() / "prefect", "select state_name from flow_run") == ["Completed"] * 8
    assert query(home() / "prefect", "select state_name from task_run") == ["Completed"] * 64
