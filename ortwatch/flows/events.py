"""A change in a track's state as a Prefect event, for automations to act on."""

import os

from ortwatch.records.hiding import hidden
from ortwatch.server import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)  # Prefect reports to its makers as it is imported.

from uuid import UUID

from prefect import get_client
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.runtime import flow_run

from ortwatch.records.notice import Notice
from ortwatch.report.message import body, title


def emit_notice(notice: Notice) -> None:
    notice = hidden(notice)
    run, track = notice.run, notice.run.track
    resource = {
        "prefect.resource.id": f"ortwatch.track.{track}",
        "prefect.resource.name": track,
        "ortwatch.suite": run.suite,
        "ortwatch.station": notice.station or "",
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


def station() -> str | None:
    """The work pool of this flow run, or of the flow run that called it."""
    if (context := FlowRunContext.get()) is None or context.flow_run is None:
        return None
    if context.flow_run.work_pool_name or not context.flow_run.parent_task_run_id:
        return context.flow_run.work_pool_name
    with get_client(sync_client=True) as client:
        return client.read_flow_run(UUID(flow_run.root_flow_run_id)).work_pool_name
