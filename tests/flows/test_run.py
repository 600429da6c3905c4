import fcntl
import json
import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest
from prefect import flow, get_client, task
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter, LogFilter
from prefect.client.schemas.objects import FlowRun, TaskRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings

import ortwatch
from ortwatch import BuildFailed, check_build
from ortwatch.orchestration.caller import RunPage
from ortwatch.orchestration.server import Server, embedded_server
from ortwatch.records.finding import InputError
from ortwatch.records.pipeline import TargetRun
from ortwatch.records.request import Request, TargetOptions
from ortwatch.tasks.plan import draft_of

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


def last_flow_run(of: str = "ortwatch") -> FlowRun:
    with get_client(sync_client=True) as client:
        ours = FlowFilter(name={"any_": [of]})
        return client.read_flow_runs(flow_filter=ours, sort=FlowRunSort.START_TIME_DESC)[0]


def finished_tasks(flow_run: FlowRun, last: str = "publish") -> dict[str, TaskRun]:
    """Return the task runs in order, by the name of their task, once the server has got as far as the last one."""
    send_everything()
    with get_client(sync_client=True) as client:
        for _ in range(600):
            runs = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))
            ended = sorted((run for run in runs if run.end_time), key=lambda run: run.end_time)
            finished = {run.name.partition(":")[0]: run for run in ended}
            if last in finished and len(ended) == len(runs):
                break
            time.sleep(0.1)
    return finished


def edges(tasks: dict[str, TaskRun]) -> set[tuple[str, str]]:
    names = {run.id: name for name, run in tasks.items()}
    return {
        (names[source.id], name)
        for name, run in tasks.items()
        for given in run.task_inputs.values()
        for source in given
    }


def logs(flow_run: FlowRun) -> list[tuple[int, str]]:
    with get_client(sync_client=True) as client:
        return [(log.level, log.message) for log in client.read_logs(LogFilter(flow_run_id={"any_": [flow_run.id]}))]


def artifact(flow_run: FlowRun, kind: str) -> Any:
    chosen = ArtifactFilter(flow_run_id={"any_": [flow_run.id]}, type={"any_": [kind]})
    with get_client(sync_client=True) as client:
        (found,) = client.read_artifacts(artifact_filter=chosen)
    return json.loads(str(found.data)) if kind == "table" else found.data


def test_a_pass_returns_the_report_to_the_users_own_flow(server: Server, ztf: Path, tmp_path: Path) -> None:
    @flow
    def release() -> dict[str, Any]:
        return check_build([suite(ztf, tmp_path, 0.802032)], label="nightly-42")

    report = release()

    flow_run = last_flow_run()
    assert (report["verdict"], report["run"], report["build"]["label"]) == ("pass", 1, "nightly-42")
    assert flow_run.state_name == "Completed"
    assert flow_run.parent_task_run_id
    tasks = finished_tasks(flow_run)
    assert edges(tasks) == set(pairwise(STEPS))
    assert flow_run.name == "local, build nightly-42"
    assert [run.name for run in tasks.values()] == [f"{step}: local, build nightly-42" for step in STEPS]
    for run in (flow_run, *tasks.values()):
        assert sorted(run.tags) == ["build:nightly-42", "target:local", "track:local"]
    (row,) = artifact(flow_run, "table")
    assert row["p50_ms"] == float(f"{report['results'][0]['p50_ms']:.3g}")


def test_a_failed_build_is_saved_then_fails_the_flow_run_and_raises(
    server: Server, ztf: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("ORTWATCH_DASHBOARD_URL", "https://ortwatch.example")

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
    assert [row["outputs"] for row in artifact(flow_run, "table")] == ["differ"]
    searching = {("compare_builds", "find_causes"), ("judge", "find_causes"), ("find_causes", "persist_results")}
    assert edges(finished_tasks(flow_run)) == set(pairwise(STEPS)) - {("judge", "persist_results")} | searching
    lines, page = logs(flow_run), artifact(flow_run, "markdown")
    assert page.endswith("\n\nIn the dashboard: [run 1](https://ortwatch.example/#run/1).\n")
    assert any(text.startswith("Starting local") for _, text in lines)
    assert not any("Traceback" in text for _, text in lines)
    for finding in failure.report["findings"]:
        (level,) = [level for level, text in lines if text.startswith(finding["code"]) and finding["message"] in text]
        assert logging.getLevelName(level).lower() == finding["severity"]
        assert finding["severity"] == "info" or (finding["message"] in page and finding["fix"] in page)
    assert "ortwatch fail" in page
    assert not (server.folder / "storage").exists()


@pytest.mark.slow
def test_no_credential_reaches_the_server(server: Server, ztf: Path, tmp_path: Path) -> None:
    with socket.socket() as closed, pytest.raises(BuildFailed) as raised:
        closed.bind(("127.0.0.1", 0))
        check_build.with_options(flow_run_name="renamed")(
            [suite(ztf, tmp_path, 0.802032)],
            db=f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/history",
        )
    assert list(finished_tasks(last_flow_run())) == STEPS
    assert last_flow_run().name == "renamed"
    assert raised.value.exit_code == 3
    with pytest.raises(InputError):
        check_build(
            [tmp_path / "missing.onnx"],
            target="exec:env API_TOKEN=hunter2 python3",
            engine_args=["--env=HF_TOKEN=hunter2", "--password", "hunter2"],
        )
    assert list(finished_tasks(last_flow_run(), last="plan")) == ["plan"]

    target = "exec:env API_TOKEN=hunter2 python3"  # Prefect logs the lines of a traceback.

    @flow
    def own_flow() -> None:
        with ortwatch.plan([tmp_path / "missing.onnx"], target=target):
            pass

    with pytest.raises(InputError):
        own_flow()
    finished_tasks(last_flow_run("own-flow"), last="plan")

    stored = b"".join(file.read_bytes() for file in server.folder.rglob("*") if file.is_file())
    assert b"postgresql://me:***@" in stored
    assert b"hunter2" not in stored


def test_steps_get_the_whole_request_and_their_own_objects_in_the_calling_thread(
    server: Server, monkeypatch: pytest.MonkeyPatch
) -> None:
    class Handle(list[object]):
        def __iter__(self) -> Iterator[object]:
            raise AssertionError("Prefect walked a step's data")

    def echo(run: TargetRun, runs: list[TargetRun]) -> TargetRun:
        seen.extend([run.runner, threading.get_ident()])
        return run

    def chain(pipeline, request: Request, **others: object) -> None:
        seen.append(request)
        run = TargetRun(draft_of(request), runner=handle)
        assert pipeline.step(echo, run, [run]) is run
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


def is_locked() -> bool:
    with open(os.environ["ORTWATCH_LOCK"]) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_users_task_runs_between_the_public_ones_under_the_lock(server: Server, ztf: Path, tmp_path: Path) -> None:
    @task(task_run_name="promote", persist_result=True, result_storage_key="check")
    def promote(check: ortwatch.Check) -> ortwatch.Check:
        assert is_locked()
        assert (check.verdict, check.track, check.report["results"][0]["status"]) == ("pass", "app", "ok")
        return check

    @flow
    def promotion() -> dict[str, Any]:
        with ortwatch.plan([suite(ztf, tmp_path, 0.802032)], track="app", providers=["cpu"]) as check:
            check = ortwatch.run_inference(ortwatch.load_sessions(ortwatch.probe_environment(check)))
            with pytest.raises(RuntimeError, match="judge was called out of turn"):
                ortwatch.judge(check)
            check = promote(ortwatch.judge(ortwatch.compare_builds(check)))
            return ortwatch.publish(ortwatch.persist_results(check))

    with temporary_settings({"results.local_storage_path": tmp_path}):
        assert (promotion()["run"], is_locked()) == (1, False)

    tasks = finished_tasks(last_flow_run("promotion"))
    assert edges(tasks) == {*pairwise(STEPS), ("judge", "promote"), ("promote", "persist_results")}
    assert tasks["judge"].name.startswith("judge: app on local, build ")


def test_the_public_tasks_save_a_target_that_cannot_start_and_never_pass_it(server: Server) -> None:
    @flow
    def broken() -> BuildFailed:
        with pytest.raises(BuildFailed) as raised, ortwatch.plan(["demo"], target="exec:false") as check:
            for step in STEPS[1:]:
                check = getattr(ortwatch, step)(check)
        return raised.value

    failure = broken()

    assert (failure.exit_code, failure.report["run"]) == (3, 1)
    tasks = finished_tasks(last_flow_run("broken"))
    assert tasks["probe_environment"].state_name == "Failed"
    assert ("probe_environment", "compare_builds") in edges(tasks)
    assert not any("Traceback" in text for _, text in logs(last_flow_run("broken")))


@pytest.mark.parametrize("options", [{"engine_args": "--env=TOKEN=hunter2secret"}, {"batches": ["hunter2secret"]}])
def test_a_wrong_option_of_plan_is_named_and_its_value_is_not(options: dict[str, Any]) -> None:
    with pytest.raises(InputError, match=f"The option {next(iter(options))} is wrong") as raised:
        ortwatch.plan(**options).__enter__()
    assert "hunter2" not in str(raised.value) and raised.value.__context__ is None


def test_what_is_said_while_cases_are_timed_reaches_the_server_afterwards(server: Server) -> None:
    @flow
    def timing() -> None:
        page = RunPage()
        with page.paused():
            page.progress("Timing a case", 0, 0)
            assert (logging.INFO, "Timing a case") not in logs(page.flow_run)
        page.send()
        assert (logging.INFO, "Timing a case") in logs(page.flow_run)

    timing()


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
