"""Register the two deployments, and run their flow runs on this machine."""

import asyncio
import signal
from asyncio import sleep
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.logging import get_logger
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.settings import temporary_settings
from prefect.types.entrypoint import EntrypointType

from ortwatch.orchestration.rebuild import EVENT, EVENT_TEMPLATE
from ortwatch.records.finding import InputError
from ortwatch.secrets.hiding import hidden_output

_SHORTEST_DELAY, _DELAY_WORTH_A_WARNING, _LONGEST_DELAY = 0.5, 4.0, 60.0
"""Seconds between polls."""
_EARLY = timedelta(seconds=1)


def deployments(flow: Flow[..., Any], parameters: dict[str, Any], cron: str, zone: str) -> list[RunnerDeployment]:
    try:
        schedule = Cron(cron, timezone=zone)
        how: dict[str, dict[str, Any]] = {
            "nightly": {"schedule": schedule},
            "on-rebuild": {"triggers": [DeploymentEventTrigger(expect={EVENT}, parameters={"event": EVENT_TEMPLATE})]},
        }
        shared: dict[str, Any] = {"parameters": parameters, "entrypoint_type": EntrypointType.MODULE_PATH}
        return [RunnerDeployment.from_flow(flow, name, **shared, **when) for name, when in how.items()]
    except ValueError:
        fix = 'For three every morning: --cron "0 3 * * *" --time-zone Europe/Paris'
        raise InputError("bad-flag", f"{cron!r} in the time zone {zone!r} is not a schedule.", fix) from None


def serve_deployments(wanted: list[RunnerDeployment], when_ready: Callable[[], None]) -> None:
    """Serve the deployments until interrupted. The schedule stays on, so the next start finds a missed run."""
    with get_client(sync_client=True) as client:
        for deployment in wanted:
            with suppress(ObjectNotFound):
                if pool := client.read_deployment_by_name(f"{deployment.flow_name}/{deployment.name}").work_pool_name:
                    message = (
                        f"The deployment {deployment.name} belongs to the work pool {pool}, and would be replaced."
                    )
                    raise InputError("bad-flag", message, "Start a worker for that pool, or delete the deployment.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Only then does asyncio stop the runner in order.
    asyncio.run(_run(wanted, when_ready))


async def _run(wanted: list[RunnerDeployment], when_ready: Callable[[], None]) -> None:
    """Start Prefect's runner for one flow run at a time.

    Its own loop would poll and log while cases are timed, and would end at a 429 that outlasts the client's retries.
    """
    runner = Runner("ortwatch", prefetch_seconds=_EARLY.seconds, limit=1, pause_on_shutdown=False)
    ids = [await runner.aadd_deployment(deployment) for deployment in wanted]
    when_ready()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    async for _ in due_runs(ids):
        try:
            await runner.start(run_once=True)
            failure = None
        except Exception as error:  # It connects and polls again by itself. The run stays due.
            failure = hidden_output(repr(error))
        signal.signal(signal.SIGTERM, on_sigterm)  # The runner leaves its handler, which fails once it has stopped.
        if failure is not None:
            get_logger("runner").warning("A run that is due couldn't be started, and will be tried again: %s", failure)
            await sleep(_LONGEST_DELAY)


async def due_runs(deployment_ids: list[UUID]) -> AsyncIterator[None]:
    """Yield whenever a flow run is due. Polling slows down while the server is away or answers 429 or 5xx."""
    delay = _SHORTEST_DELAY
    async with get_client() as client:
        while True:
            try:
                with temporary_settings({"client.max_retries": 0}):  # Or the client's retries would hide a 429.
                    due = await client.get_scheduled_flow_runs_for_deployments(
                        deployment_ids, scheduled_before=datetime.now(UTC) + _EARLY
                    )
            except httpx.HTTPError as error:
                before, delay = delay, _longer(delay, error)
                if before < _DELAY_WORTH_A_WARNING <= delay:
                    get_logger("runner").warning("The Prefect server is busy or away, so it is asked less often.")
            else:
                delay = max(_SHORTEST_DELAY, 0.8 * delay)
                if due:
                    yield
            await sleep(delay)


def _longer(delay: float, error: httpx.HTTPError) -> float:
    """Return the delay after a failed poll, or raise the error if waiting can't help."""
    asked = ""
    if isinstance(error, httpx.HTTPStatusError):
        if error.response.status_code not in (408, 429) and not error.response.is_server_error:
            raise error
        asked = error.response.headers.get("Retry-After", "")
    return max(min(2 * delay, _LONGEST_DELAY), int(asked) if asked.isdecimal() else 0)
