"""Support flow runs that a deployment started: guard them, and report their outcome as an artifact or an event."""

import json
import os
import select
import signal
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.artifacts import Artifact
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.runtime import flow_run

from ortwatch.notify.message import body, title
from ortwatch.overview.records import Notice
from ortwatch.records.finding import InputError, OrtwatchError
from ortwatch.records.request import Request
from ortwatch.records.run import Run
from ortwatch.records.serial import dump
from ortwatch.secrets.hiding import hidden, hidden_error

OUTCOME = "ortwatch-outcome"


def end_with_the_worker() -> None:
    """End this process, and so its agents, if the worker is killed. An orphaned run would hold the host's lock."""

    def wait(worker: int) -> None:
        select.select([worker], [], [])
        os.kill(os.getpid(), signal.SIGTERM)  # Prefect then records the run as crashed, if its server still lives.
        time.sleep(10)
        os.kill(os.getpid(), signal.SIGKILL)

    with suppress(AttributeError, OSError):  # Only Linux has it, and in a container of its own we have no parent.
        threading.Thread(target=wait, args=[os.pidfd_open(os.getppid())], daemon=True).start()


def is_overtaken(flow_run: FlowRun) -> bool:
    """Return whether a newer scheduled run is already due. After downtime, only the last missed one is run."""
    if not flow_run.auto_scheduled or not flow_run.expected_start_time:
        return False
    due = {"after_": flow_run.expected_start_time, "before_": datetime.now(UTC)}
    chosen = {"deployment_id": {"any_": [flow_run.deployment_id]}, "expected_start_time": due}
    with get_client(sync_client=True) as client:
        others = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(chosen))
    return any(other.auto_scheduled and other.expected_start_time != flow_run.expected_start_time for other in others)


def refuse_throwaway_paths(request: Request) -> None:
    """Refuse default paths in a worker's temporary folder, where the demo would pass and a history would be lost."""
    folder, history = Path.cwd(), request.db or os.environ.get("ORTWATCH_DB") or "/"
    is_temporary = folder.parent == Path(tempfile.gettempdir()).resolve() and folder.name.endswith("prefect")
    has_models = request.suites or request.app
    if is_temporary and (not has_models or not ("://" in history or os.path.expanduser(history).startswith("/"))):
        message = "The worker runs this flow in a temporary folder, so it needs `suites`, and an absolute `db`."
        raise InputError("bad-flag", message, "Set them, or the job variable working_dir, in prefect.yaml.")


def attach_outcome(outcome: Run | OrtwatchError) -> None:
    """Store the run or error as an artifact for `trigger --wait`, which can reach the server but not the history."""
    if isinstance(outcome, Run):
        results = tuple(replace(result, samples=b"", sketch=b"") for result in outcome.results)
        data = {"run": dump(replace(outcome, results=results))}
    else:
        data = {"finding": json.dumps(asdict(hidden_error(outcome))), "exit_code": str(outcome.exit_code)}
    Artifact(type="result", key=OUTCOME, data=data, description="What `ortwatch trigger --wait` prints.").create()


def emit_notice(notice: Notice) -> None:
    """Emit a change in a track's state as a Prefect event, for automations to act on."""
    notice = hidden(notice)
    run, track = notice.run, notice.run.track
    resource = {
        "prefect.resource.id": f"ortwatch.track.{track}",
        "prefect.resource.name": track,
        "ortwatch.suite": run.suite,
        "ortwatch.station": notice.work_pool or "",
    }
    payload = {
        "title": title(notice),
        "body": body(notice),
        "verdict": run.verdict,
        "run": run.number,
        "uuid": run.uuid,
    }
    if emit_event(f"ortwatch.track.{notice.kind}", resource, payload=payload) is None:
        raise ConnectionError("Prefect didn't take the event")


def work_pool() -> str | None:
    """Return the work pool of this flow run, or of the flow run that called it."""
    if (context := FlowRunContext.get()) is None or context.flow_run is None:
        return None
    if context.flow_run.work_pool_name or not context.flow_run.parent_task_run_id:
        return context.flow_run.work_pool_name
    with get_client(sync_client=True) as client:
        return client.read_flow_run(UUID(flow_run.root_flow_run_id)).work_pool_name
