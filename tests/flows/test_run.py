import json
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pytest
from prefect import flow, get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings

from ortwatch import BuildFailed, check_build
from ortwatch.orchestration.server import Server, embedded_server
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request, TargetOptions

STEPS = [
    "plan",
    "probe_environment",
    "load_sessions",
    "run_inference",
    "compare_builds",
    "judge",
    "persist_results",
    "publish",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTWATCH_HOME", str(tmp_path_factory.mktemp("home")))
        with embedded_server() as server:
            server.wait_until_ready()
            with temporary_settings({"api.url": server.url, "api.auth_string": server.auth, "home": server.folder}):
                yield server
                send_everything()


def send_everything() -> None:
    EventsWorker.drain_all()
    APILogWorker.drain_all()


def suite(ztf: Path, folder: Path, score: float) -> Path:
    path = folder / "one.toml"
    path.write_text(f"""
        providers = ["cpu"]
        batches = [1]

        [[models]]
        path = "{ztf}/models/acai_b.d1_dnn_20201130.onnx"
        inputs = {{ features = 0.5, triplets = 0.1 }}
        expected = {{ score = {score} }}
    """)
    return path


def last_flow_run() -> FlowRun:
    with get_client(sync_client=True) as client:
        ours = FlowFilter(name={"any_": ["ortwatch"]})
        return client.read_flow_runs(flow_filter=ours, sort=FlowRunSort.START_TIME_DESC)[0]


def finished_tasks(flow_run: FlowRun, last: str = "publish") -> list[str]:
    """Their names in order, once the server has got as far as the last one."""
    send_everything()
    with get_client(sync_client=True) as client:
        for _ in range(600):
            tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))
            finished = sorted((task.end_time, task.name.rpartition("-")[0]) for task in tasks if task.end_time)
            if finished and finished[-1][1] == last and len(finished) == len(tasks):
                break
            time.sleep(0.1)
    return [name for _, name in finished]


def table(flow_run: FlowRun) -> Any:
    with get_client(sync_client=True) as client:
        (artifact,) = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [flow_run.id]}))
    return json.loads(str(artifact.data))


def test_a_pass_returns_the_report_to_the_users_own_flow(server: Server, ztf: Path, tmp_path: Path) -> None:
    @flow
    def release() -> dict[str, Any]:
        return check_build([suite(ztf, tmp_path, 0.802032)], label="nightly-42")

    report = release()

    flow_run = last_flow_run()
    assert (report["verdict"], report["run"], report["build"]["label"]) == ("pass", 1, "nightly-42")
    assert flow_run.state_name == "Completed"
    assert flow_run.parent_task_run_id
    assert finished_tasks(flow_run) == STEPS
    assert [row["p50_ms"] for row in table(flow_run)] == [report["results"][0]["p50_ms"]]


def test_a_failed_build_is_saved_then_fails_the_flow_run_and_raises(server: Server, ztf: Path, tmp_path: Path) -> None:
    @flow
    def release() -> BuildFailed:
        with pytest.raises(BuildFailed) as raised:
            check_build([suite(ztf, tmp_path, 0.5)])
        return raised.value

    failure = pickle.loads(pickle.dumps(release()))

    flow_run = last_flow_run()
    assert (failure.exit_code, failure.report["verdict"], failure.report["run"]) == (1, "fail", 1)
    assert str(failure).startswith("FAIL: ")
    assert flow_run.state and (flow_run.state.name, flow_run.state.message) == ("Failed", str(failure))
    assert [row["outputs"] for row in table(flow_run)] == ["differ"]
    assert not (server.folder / "storage").exists()


def test_no_credential_reaches_the_server(server: Server, ztf: Path, tmp_path: Path) -> None:
    with socket.socket() as closed, pytest.raises(BuildFailed) as raised:
        closed.bind(("127.0.0.1", 0))
        check_build.with_options(flow_run_name="renamed")(
            [suite(ztf, tmp_path, 0.802032)],
            db=f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/history",
        )
    assert finished_tasks(last_flow_run())[-1] == "publish"
    assert raised.value.exit_code == 3
    with pytest.raises(InputError):
        check_build(
            [tmp_path / "missing.onnx"],
            target="exec:env API_TOKEN=hunter2 python3",
            engine_args=["--env=HF_TOKEN=hunter2", "--password", "hunter2"],
        )
    assert finished_tasks(last_flow_run(), last="plan") == ["plan"]

    stored = b"".join(file.read_bytes() for file in server.folder.rglob("*") if file.is_file())
    assert b"postgresql://me:***@" in stored
    assert b"hunter2" not in stored


def test_steps_get_the_whole_request_and_their_own_objects_in_the_calling_thread(
    server: Server, monkeypatch: pytest.MonkeyPatch
) -> None:
    class Handle(list[object]):
        def __iter__(self) -> Iterator[object]:
            raise AssertionError("Prefect walked a step's data")

    def echo(handle: Handle) -> tuple[Handle, int]:
        return handle, threading.get_ident()

    def chain(pipeline, request: Request, **others: object) -> None:
        seen.extend([request, *pipeline.step(echo, handle)])
        raise InputError("enough", "The chain ends here.")

    seen: list[object] = []
    handle = Handle([threading.Lock()])
    options = TargetOptions("never", "all", "python3", True, ("--env", "TOKEN=kept"))
    request = Request(("a",), "docker:b", ("cuda",), (2,), 3, "c", "d", True, "e", True, "sqlite://me:kept@f", options)
    parameters = asdict(request)
    parameters |= parameters.pop("options")
    monkeypatch.setattr("ortwatch.flows.pipeline.Pipeline.run", chain)

    with pytest.raises(InputError, match="The chain ends here"):
        check_build(**parameters)

    assert seen[0] == request
    assert seen[1] is handle
    assert seen[2] == threading.get_ident()


def test_every_part_of_a_request_is_a_described_parameter() -> None:
    described = {name for name, schema in check_build.parameters.properties.items() if schema.get("description")}

    assert described - {"allow", "event"} == {field.name for field in (*fields(Request), *fields(TargetOptions))} - {
        "options"
    }


def test_prefect_is_imported_only_for_the_flow_and_with_its_telemetry_off() -> None:
    script = """
import os, sys, ortwatch
print("prefect" in sys.modules or "numpy" in sys.modules)
del os.environ["DO_NOT_TRACK"], os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"]

class StopAtPrefect:
    def find_spec(name, *others):
        if name == "prefect":
            print(os.environ["DO_NOT_TRACK"], os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"])
            sys.exit()

sys.meta_path.insert(0, StopAtPrefect)
ortwatch.check_build
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "1", "false"]
