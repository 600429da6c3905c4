"""Registers the two deployments, and runs their flow runs on this machine."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefect import Flow, get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from ortwatch.orchestration.rebuild import EVENT, EVENT_TEMPLATE
from ortwatch.records.finding import InputError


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
    """Until it is interrupted. The schedule stays on, so that the next start finds the night that it missed."""
    with get_client(sync_client=True) as client:
        for each in wanted:
            with suppress(ObjectNotFound):
                if pool := client.read_deployment_by_name(f"{each.flow_name}/{each.name}").work_pool_name:
                    message = (
                        f"The server's deployment {each.name} belongs to the work pool {pool}, and would be replaced."
                    )
                    raise InputError("bad-flag", message, "Start a worker for that pool, or delete the deployment.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Only then does asyncio stop the runner in order.
    asyncio.run(_run(wanted, when_ready))


async def _run(wanted: list[RunnerDeployment], when_ready: Callable[[], None]) -> None:
    runner = Runner("ortwatch", query_seconds=0.5, prefetch_seconds=1, limit=1, pause_on_shutdown=False)
    for each in wanted:
        await runner.aadd_deployment(each)
    when_ready()
    await runner.start()
