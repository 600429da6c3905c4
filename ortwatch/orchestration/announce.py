"""Announce rebuilt images to the Prefect server, by name or as an engine gets them, and wait for their runs."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, cast
from uuid import UUID, uuid4, uuid5

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import ArtifactSort, FlowRunSort
from prefect.events.actions import RunDeployment
from prefect.exceptions import ObjectNotFound

from ortwatch.orchestration.deployed import OUTCOME
from ortwatch.orchestration.rebuild import EVENT, AllowList, Rebuild
from ortwatch.records.finding import InputError, MeasureError, TargetError
from ortwatch.records.home import home
from ortwatch.records.request import Progress
from ortwatch.records.run import Run
from ortwatch.records.serial import load_run
from ortwatch.targets.container.engine import ENGINES, Engine
from ortwatch.targets.container.stored_image import REPOSITORY, inspect

CONFIRM_SECONDS = 120
RESEND_SECONDS = 20
_PAGE, _REMEMBERED = 200, 2000
"""A build counts as announced before if its run is among this many of a deployment's latest."""


@dataclass(frozen=True)
class Listener:
    """A deployment that the event starts."""

    id: UUID
    name: str
    allowed: AllowList
    parameters: dict[str, Any]
    """What a flow run would get today, from the deployment and its trigger."""


@dataclass(frozen=True)
class Announcement:
    flow_runs: list[FlowRun]
    """One for each deployment that allows the image."""
    is_new: bool


def listeners(client: SyncPrefectClient) -> list[Listener]:
    """Return the deployments that a rebuild's event starts, or raise if there are none."""
    actions = {
        action.deployment_id: action
        for automation in client.read_automations()
        if automation.enabled and EVENT in getattr(automation.trigger, "expect", ())
        for action in automation.actions
        if isinstance(action, RunDeployment) and action.deployment_id
    }
    found = []
    for deployment_id, action in actions.items():
        with suppress(ObjectNotFound):  # An automation can outlive its deployment.
            deployment = client.read_deployment(deployment_id)
            allowed = AllowList.of(deployment.parameters.get("target", ""), deployment.parameters.get("allow", []))
            parameters = deployment.parameters | (action.parameters or {})
            found.append(Listener(deployment.id, deployment.name, allowed, parameters))
    if not found:
        fix = "Start `ortwatch serve`, or run `prefect deploy --all` with the prefect.yaml from `ortwatch init`."
        raise MeasureError("no-deployment", "No deployment on the Prefect server listens for rebuilds.", fix)
    return sorted(found, key=lambda listener: listener.name)


def announce(client: SyncPrefectClient, rebuild: Rebuild, build: str | None) -> Announcement:
    """Have each deployment that allows the image measure it.

    With a `build` to know it by, earlier flow runs are returned instead, but only if every deployment has one to reuse.
    """
    everyone = listeners(client)
    admitted = [listener for listener in everyone if listener.allowed.admit(rebuild.image)]
    if not admitted:  # The flow refuses it too, but that would be seen only by someone who waits.
        raise AllowList("", tuple(pattern for listener in everyone for pattern in listener.allowed.patterns)).refusal(
            rebuild.image
        )
    name = admitted[0].allowed.admit(rebuild.image)
    repository = (name and name.short_repository) or ""
    key = rebuild.key(repository, build) if build else uuid4()
    reused, passed_over = [], []
    for listener in admitted if build else []:
        for flow_run in _flow_runs(client, listener, [key], _REMEMBERED):
            if _is_reusable(client, flow_run, listener, rebuild.label):
                reused.append(flow_run)
                break
            passed_over.append(flow_run)
    if len(reused) == len(admitted):
        return Announcement(reused, is_new=False)
    # The server drops an event whose id it has seen, so two senders that find the same state make one run.
    state = [rebuild.label, [str(listener.id) for listener in admitted], [str(run.id) for run in reused + passed_over]]
    resource = {"prefect.resource.id": f"ortwatch.repository.{repository}", "prefect.resource.name": rebuild.image}
    event = {"event": EVENT, "resource": resource, "payload": {**asdict(rebuild), "key": str(key)}}
    flow_runs = _send(client, event, uuid5(key, json.dumps(state)), admitted)
    for flow_run in flow_runs:  # The server gives it a random name, and the flow names it only once it starts.
        if flow_run.state and flow_run.state.is_scheduled():
            flow_run.name = rebuild.image
            client.update_flow_run(flow_run.id, name=flow_run.name)
    return Announcement(flow_runs, is_new=True)


def _is_reusable(client: SyncPrefectClient, flow_run: FlowRun, listener: Listener, label: str | None) -> bool:
    """Return whether a flow run was asked the same as a new one would be, and has given a verdict or still may."""
    if label and label != _label(flow_run):
        return False
    for name in (flow_run.parameters.keys() | listener.parameters.keys()) - {"event", "allow"}:
        value = listener.parameters.get(name)
        if "{{" not in str(value) and value != flow_run.parameters.get(name):  # A template is filled in for each event.
            return False
    if not flow_run.state or not flow_run.state.is_final():
        return not (flow_run.state and flow_run.state.is_cancelling())
    outcome = _outcome(client, flow_run)
    return "run" in outcome and load_run(outcome["run"]).verdict != "error"


def _label(flow_run: FlowRun) -> object:
    with suppress(ValueError, AttributeError):
        return json.loads(flow_run.parameters["event"].partition(" ")[2]).get("label")
    return None


def _send(client: SyncPrefectClient, event: dict[str, Any], event_id: UUID, among: Sequence[Listener]) -> list[FlowRun]:
    """Send the event, and return the flow run that each deployment made of it."""

    def post(id: UUID) -> UUID:
        client.request("POST", "/events", json=[{**event, "id": str(id), "occurred": datetime.now(UTC).isoformat()}])
        return id

    sent, start = [post(event_id)], time.monotonic()
    while True:
        latest = (next(_flow_runs(client, listener, sent, _PAGE), None) for listener in among)
        if len(made := [flow_run for flow_run in latest if flow_run]) == len(among):
            return made
        if time.monotonic() > start + CONFIRM_SECONDS:
            message = f"The server took the event, and made {len(made)} runs of it where {len(among)} were due."
            raise MeasureError("no-run-made", message, "See the automation's events in Prefect's UI.")
        if len(sent) == 1 and not made and time.monotonic() > start + RESEND_SECONDS:
            sent.append(post(uuid4()))  # The server may remember the id from flow runs that have been deleted.
        time.sleep(0.2)


def _flow_runs(client: SyncPrefectClient, listener: Listener, ids: Sequence[UUID], most: int) -> Iterator[FlowRun]:
    """Yield the flow runs whose event has one of these ids or keys, newest first. The server can't search for them."""
    chosen = FlowRunFilter.model_validate({"deployment_id": {"any_": [listener.id]}})
    for offset in range(0, most, _PAGE):
        order = FlowRunSort.EXPECTED_START_TIME_DESC
        page = client.read_flow_runs(flow_run_filter=chosen, sort=order, limit=_PAGE, offset=offset)
        yield from (run for run in page if any(str(id) in str(run.parameters.get("event")) for id in ids))
        if len(page) < _PAGE:
            return


def wait_for(client: SyncPrefectClient, flow_run: FlowRun, deadline: float, progress: Progress) -> Run:
    """Wait for a flow run and return its run, or raise the error that ended it. `deadline` is monotonic time."""
    try:
        while not (state := client.read_flow_run(flow_run.id).state) or not state.is_final():
            name = state.name if state else "Unknown"
            if time.monotonic() > deadline:
                fix = "Check that its worker is running, or raise --timeout. The run itself continues."
                raise MeasureError("wait-timed-out", f"The flow run {flow_run.name} is still {name}.", fix)
            progress(f"Waiting for the flow run {flow_run.name}: {name}", 0, 0)
            time.sleep(1)
    except ObjectNotFound:
        raise MeasureError("flow-run-lost", f"The flow run {flow_run.name} was deleted.", "Trigger it again.") from None
    if "run" in (outcome := _outcome(client, flow_run)):
        return load_run(outcome["run"])
    if outcome:
        finding = json.loads(outcome["finding"])
        error = {"1": TargetError, "2": InputError}.get(outcome["exit_code"], MeasureError)
        raise error(finding["code"], finding["message"], finding["fix"], finding["evidence"])
    message = f"The flow run {flow_run.name} ended {state.name}, with no result."
    raise MeasureError("flow-run-lost", message, "See its logs in Prefect's UI, then trigger it again.", state.message)


def _outcome(client: SyncPrefectClient, flow_run: FlowRun) -> dict[str, str]:
    """Return what the flow run's last attempt left for `trigger`, or an empty dictionary."""
    chosen = ArtifactFilter.model_validate({"flow_run_id": {"any_": [flow_run.id]}, "key": {"any_": [OUTCOME]}})
    artifacts = client.read_artifacts(artifact_filter=chosen, sort=ArtifactSort.CREATED_DESC, limit=1)
    return cast(dict[str, str], json.loads(str(artifacts[0].data))) if artifacts else {}


def look_once(client: SyncPrefectClient) -> Iterator[str]:
    """Announce the allowed images that are new in each engine, and yield a line for each.

    Watching is done by polling, since Docker forgets events while a watcher is down.
    """
    allow_lists = [listener.allowed for listener in listeners(client) if listener.allowed.engine in ENGINES]
    if not allow_lists:
        message = "Every deployment measures in a cluster, which doesn't have the images of this machine's engine."
        raise MeasureError("no-deployment", message, "Push each image, and announce it with `ortwatch trigger`.")
    for engine in dict.fromkeys(allowed.engine for allowed in allow_lists):
        images, seen = _images(Engine(engine)), _read_seen(engine)
        if seen is None:
            _write_seen(engine, seen := set(images))
            yield f"The images that {engine} has now are left alone. `ortwatch trigger IMAGE` measures one."
        for key, (name, image_id) in images.items():
            wanted = key not in seen and any(
                allowed.engine == engine and allowed.admit(name) for allowed in allow_lists
            )
            if wanted and (image := inspect(Engine(engine), image_id)):
                announced = announce(client, Rebuild(name, image.id), image.build_id)
                _write_seen(engine, seen := {*(seen & images.keys()), key})
                runs = ", ".join(flow_run.name for flow_run in announced.flow_runs)
                yield f"{name}: {'flow run' if announced.is_new else 'the same build as in flow run'} {runs}"


def _images(engine: Engine) -> dict[str, tuple[str, str]]:
    """Return a name and the id for each repository and image, oldest first."""
    rows = [line.split() for line in engine.lines("images", "--no-trunc", "--format={{.Repository}} {{.Tag}} {{.ID}}")]
    return {
        f"{repository} {image_id}": (f"{repository}:{tag}", image_id)
        for repository, tag, image_id in reversed(rows)
        if "<none>" not in (repository, tag) and repository != REPOSITORY
    }


def _read_seen(engine: str) -> set[str] | None:
    try:
        return set(json.loads((home() / f"watched-{engine}.json").read_text()))
    except (OSError, ValueError):
        return None


def _write_seen(engine: str, seen: set[str]) -> None:
    partial = home() / f"watched-{engine}.partial"
    try:
        home().mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(sorted(seen)))
        partial.replace(partial.with_suffix(".json"))
    except OSError as error:
        message = f"Can't note in {home()} which images were announced: {error.strerror}."
        raise MeasureError("home-unwritable", message, "Set ORTWATCH_HOME to a folder that you can write to.") from None
