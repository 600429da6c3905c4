"""Announces a rebuild to the Prefect server, sees that runs were made of it, and waits for them."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import islice
from uuid import UUID, uuid4

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events.actions import RunDeployment

from ortwatch.flows.deployed import OUTCOME
from ortwatch.records.finding import InputError, MeasureError, TargetError
from ortwatch.records.progress import Progress
from ortwatch.records.rebuild import EVENT, Rebuild
from ortwatch.records.run import Run
from ortwatch.records.serial import load_run
from ortwatch.targets.allow_list import AllowList

CONFIRM_SECONDS = 120
_PAGE, _REMEMBERED = 200, 2000
"""A build counts as announced before if its run is among this many of a deployment's latest."""


@dataclass(frozen=True)
class Listener:
    """A deployment that the event starts."""

    id: UUID
    name: str
    allowed: AllowList


@dataclass(frozen=True)
class Announcement:
    flow_runs: list[FlowRun]
    is_new: bool


def listeners(client: SyncPrefectClient) -> list[Listener]:
    ids = {
        deployment
        for automation in client.read_automations()
        if automation.enabled and EVENT in getattr(automation.trigger, "expect", ())
        for action in automation.actions
        if isinstance(action, RunDeployment) and (deployment := action.deployment_id)
    }
    if not ids:
        fix = "Start `ortwatch serve`, or run `prefect deploy --all` with the prefect.yaml from `ortwatch init`."
        raise MeasureError("no-deployment", "No deployment on the Prefect server listens for rebuilds.", fix)
    return [
        Listener(each.id, each.name, AllowList.of(each.parameters.get("target", ""), each.parameters.get("allow", [])))
        for each in sorted(map(client.read_deployment, ids), key=lambda each: each.name)
    ]


def announce(client: SyncPrefectClient, rebuild: Rebuild, build: str | None) -> Announcement:
    """With a `build` to know it by, a second announcement finds the runs of the first."""
    everyone = listeners(client)
    admitted = {each: name for each in everyone if (name := each.allowed.admit(rebuild.image))}
    if not admitted:  # The flow refuses it too, but that would be seen only by someone who waits.
        raise AllowList("", tuple(pattern for each in everyone for pattern in each.allowed.patterns)).refusal(
            rebuild.image
        )
    repository = next(iter(admitted.values())).short_repository or ""
    event = rebuild.event_id(repository, build) if build else uuid4()
    if build and (earlier := _flow_runs(client, list(admitted), event, _REMEMBERED)):
        return Announcement(earlier, is_new=False)
    resource = {"prefect.resource.id": f"ortwatch.repository.{repository}", "prefect.resource.name": rebuild.image}
    body = {"id": str(event), "occurred": datetime.now(UTC).isoformat(), "event": EVENT, "resource": resource}
    client.request("POST", "/events", json=[{**body, "payload": asdict(rebuild)}])
    deadline = time.monotonic() + CONFIRM_SECONDS
    while len(made := _flow_runs(client, list(admitted), event, _PAGE)) < len(admitted):
        if time.monotonic() > deadline:
            message = f"The server took the event, and made {len(made)} runs of it where {len(admitted)} were due."
            fix = "See the automation's events in Prefect's UI. To send it under a new id, pass --again."
            raise MeasureError("no-run-made", message, fix)
        time.sleep(0.2)
    return Announcement(made, is_new=True)


def _flow_runs(client: SyncPrefectClient, among: Sequence[Listener], event: UUID, most: int) -> list[FlowRun]:
    """One for each deployment that has one. The server can't search parameters, so they are read newest first."""
    matches = (
        (each for each in _latest(client, listener, most) if str(each.parameters.get("event")).startswith(str(event)))
        for listener in among
    )
    return [found for of_one in matches for found in islice(of_one, 1)]


def _latest(client: SyncPrefectClient, listener: Listener, most: int) -> Iterator[FlowRun]:
    chosen = FlowRunFilter.model_validate({"deployment_id": {"any_": [listener.id]}})
    for offset in range(0, most, _PAGE):
        order = FlowRunSort.EXPECTED_START_TIME_DESC
        yield from (page := client.read_flow_runs(flow_run_filter=chosen, sort=order, limit=_PAGE, offset=offset))
        if len(page) < _PAGE:
            return


def wait_for(client: SyncPrefectClient, flow_run: FlowRun, deadline: float, progress: Progress) -> Run:
    """`deadline` is on the monotonic clock. An error that ended the flow is raised here as it was there."""
    while not (state := client.read_flow_run(flow_run.id).state) or not state.is_final():
        name = state.name if state else "Unknown"
        if time.monotonic() > deadline:
            fix = "Check that its worker is running, or raise --timeout. The run goes on without us."
            raise MeasureError("wait-timed-out", f"The flow run {flow_run.name} is still {name}.", fix)
        progress(f"Waiting for the flow run {flow_run.name}: {name}", 0, 0)
        time.sleep(1)
    chosen = ArtifactFilter.model_validate({"flow_run_id": {"any_": [flow_run.id]}, "key": {"any_": [OUTCOME]}})
    for artifact in client.read_artifacts(artifact_filter=chosen):
        outcome = json.loads(str(artifact.data))
        if "run" in outcome:
            return load_run(outcome["run"])
        finding = json.loads(outcome["finding"])
        error = {"1": TargetError, "2": InputError}.get(outcome["exit_code"], MeasureError)
        raise error(finding["code"], finding["message"], finding["fix"], finding["evidence"])
    message = f"The flow run {flow_run.name} ended {state.name}, with no result."
    raise MeasureError("flow-run-lost", message, "See its logs in Prefect's UI, then pass --again.", state.message)
