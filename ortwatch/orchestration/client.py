"""Call a flow against a Prefect server, so that a failure of the server never costs a measurement."""

import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.events.clients import PrefectEventsClient
from prefect.events.worker import EventsWorker, emit_events_to_cloud
from prefect.settings import get_current_settings, temporary_settings

from ortwatch.orchestration.caller import CALLER, RECORD_SECONDS, Caller, send_events
from ortwatch.orchestration.server import Server
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.request import Progress

_ANSWER_SECONDS = 10
_INTERRUPTED_SECONDS = 2
_NEVER_SECONDS = 365 * 24 * 3600


def run_on_running_server(flow: str, parameters: dict[str, Any], progress: Progress, server: Mapping[str, str]) -> Any:
    progress("Connecting to Prefect", 0, 0)
    # Prefect's five retries take a minute for each of several requests to a server that has gone.
    with _using(server), temporary_settings(set_defaults={"client.max_retries": 2}):
        return _run_flow(flow, parameters, progress, None)


def run_on_embedded_server(flow: str, parameters: dict[str, Any], progress: Progress, server: Server) -> Any:
    settings: dict[Any, object] = {
        "home": server.folder,
        "api.url": server.url,
        "api.auth_string": server.auth,
        "client.max_retries": 0,  # Nobody restarts this server.
        "client.csrf_support_enabled": False,
        "client.server_version_check_enabled": False,
        "flows.heartbeat_frequency": _NEVER_SECONDS,  # A heartbeat would wake the client while cases are timed.
    }
    with temporary_settings(settings):
        server.wait_until_ready()
        return _run_flow(flow, parameters, progress, server)


@contextmanager
def checked_client(variables: Mapping[str, str]) -> Iterator[SyncPrefectClient]:
    with _using(variables):
        try:
            with get_client(sync_client=True) as client:
                yield client
        except httpx.HTTPError as error:
            raise _unusable(error) from error


@contextmanager
def _using(variables: Mapping[str, str]) -> Iterator[None]:
    """Point Prefect at a server that answers. It read its variables on import, perhaps before the server was chosen."""
    names = {"PREFECT_API_URL": "api.url", "PREFECT_API_AUTH_STRING": "api.auth_string"}
    settings: dict[Any, object] = {setting: variables[name] for name, setting in names.items() if name in variables}
    with temporary_settings(settings):
        try:
            with (
                temporary_settings({"client.max_retries": 0, "api.request_timeout": _ANSWER_SECONDS}),
                get_client(sync_client=True) as client,
            ):
                client.read_flows(limit=1)  # This needs the credentials, which a health check doesn't.
        except Exception as error:
            raise _unusable(error) from error
        yield


def _run_flow(flow: str, parameters: dict[str, Any], progress: Progress, server: Server | None) -> Any:
    caller = Caller(progress, server.paused if server else nullcontext, embedded=server is not None)
    if callable(handler := signal.getsignal(signal.SIGTERM)):
        caller.on_sigterm = handler
    function = resolve_name(flow)
    server_error: Exception | None = None
    # Prefect's internal logger heeds this setting alone, and not `logging.disable`.
    with _calling_as(caller), temporary_settings(set_defaults={"internal.logging_level": "CRITICAL"}):
        try:
            function(**parameters, return_state=True)
        except Exception as error:
            server_error = error
        finally:
            recorded = send_events() and server_error is None and (server is None or _wait_for_task_runs(caller))
    if isinstance(outcome := caller.outcome, Exception):
        raise outcome
    if outcome is None:
        raise _unusable(server_error) from server_error
    return outcome if recorded else replace(outcome, findings=(*outcome.findings, _unrecorded(server_error)))


@contextmanager
def _calling_as(caller: Caller) -> Iterator[None]:
    token = CALLER.set(caller)
    if not emit_events_to_cloud():
        # Later attempts sleep, 7 s an event in all, and the process can't exit until every event has had its own.
        EventsWorker.set_client_override(PrefectEventsClient, reconnection_attempts=3)
    try:
        yield
    finally:
        EventsWorker.set_client_override(None)
        CALLER.reset(token)


def _wait_for_task_runs(caller: Caller) -> bool:
    """Wait until the server has recorded every task run, since it loses the events still queued when it stops."""
    if caller.flow_run_id is None:
        return True
    ours = FlowRunFilter(id=FlowRunFilterId(any_=[caller.flow_run_id]))
    # An interrupt may have come before the last task began, and whoever sent it is waiting.
    deadline = time.monotonic() + (_INTERRUPTED_SECONDS if caller.outcome is None else RECORD_SECONDS)
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            task_runs = client.read_task_runs(flow_run_filter=ours)
            if sum(bool(task.state and task.state.is_final()) for task in task_runs) >= caller.tasks:
                return True
            time.sleep(0.05)
    return False


def _unusable(error: Exception | None) -> MeasureError:
    server = f"The Prefect server at {get_current_settings().api.url}"
    cause = _first_cause(error)
    if isinstance(cause, httpx.HTTPStatusError) and cause.response.status_code in (401, 403):
        return MeasureError(
            "prefect-refused",
            f"{server} refused the request: {_describe(cause)}.",
            "Set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for Prefect Cloud. `run --direct` needs no server.",
        )
    return MeasureError(
        "prefect-unreachable",
        f"{server} can't be used: {_describe(cause)}.",
        "Start it, or correct PREFECT_API_URL or your Prefect profile. `run --direct` needs none.",
    )


def _unrecorded(error: Exception | None) -> Finding:
    cause = _describe(_first_cause(error))
    return Finding(
        "prefect-incomplete",
        "warning",
        f"The Prefect server stopped answering ({cause}), so its record of this flow run is incomplete.",
        "The measurement isn't affected. If this repeats, check the server, or run with --direct.",
    )


def _first_cause(error: BaseException | None) -> BaseException | None:
    """Unwrap an HTTP error from the less informative RuntimeError that Prefect sometimes raises."""
    return error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error


def _describe(error: BaseException | None) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code} {error.response.reason_phrase}"
    if error is None or isinstance(error, httpx.TimeoutException):
        return "no answer in time"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
