"""The search as a Prefect task, in a user's own flow."""

import json

import pytest
from prefect import flow, get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings

import ortwatch
from ortwatch.orchestration.server import embedded_server
from tests.causes.checks import suite_for
from tests.causes.networks import BAD, SMOOTH, release
from tests.support.models import write_model

STEPS = ("probe_environment", "load_sessions", "run_inference", "compare_builds", "judge", "persist_results", "publish")


@pytest.mark.slow
def test_the_public_tasks_give_the_cause_to_the_report_and_the_artifacts(tmp_path):
    suite = suite_for(write_model(tmp_path / "m.onnx", SMOOTH))

    @flow
    def first_run():
        with ortwatch.plan([suite], f"python:{release(BAD)}", reproduce=str(tmp_path / "out")) as check:
            for step in STEPS:
                check = getattr(ortwatch, step)(check)
        return check

    with embedded_server() as server:
        server.wait_until_ready()
        with temporary_settings({"api.url": server.url, "api.auth_string": server.auth, "home": server.folder}):
            cause = first_run()["results"][0]["cause"]
            EventsWorker.drain_all()
            APILogWorker.drain_all()
            with get_client(sync_client=True) as client:
                artifacts = {artifact.key: artifact.data for artifact in client.read_artifacts()}
    assert (cause["optimisers"], cause["reproducer"]) == (["Pad_Fusion"], str(tmp_path / "out" / "m-cpu"))
    assert f"Cause: {cause['summary']}" in artifacts["ortwatch-report"]
    assert json.loads(artifacts["ortwatch-results"])[0]["cause"] == cause["summary"]
