"""Run a flow for the command line: on the user's Prefect server or `serve`'s, else on an embedded one.

Prefect is imported late, so that the embedded server starts up while this process does.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ortwatch.orchestration.lock import host_lock
from ortwatch.orchestration.server import LOOPBACK, NO_TELEMETRY, embedded_server, persistent_server_variables
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Progress, Request
from ortwatch.secrets.hiding import no_logging

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient


def parameters_of(request: Request) -> dict[str, Any]:
    """Return a request as the parameters of `check_build`, with the target's options among the rest."""
    parameters = asdict(request)
    options: dict[str, Any] = parameters.pop("options")
    return parameters | options


def call_flow(
    flow: str, parameters: dict[str, Any], progress: Progress, check: Callable[[], object], targets: Sequence[str]
) -> Any:
    """Run the flow `module:name` with Prefect's own output hidden, and return its run, matrix or bisection.

    `check` refuses wrong input before a wait for the host's lock, which the `targets` may not need.
    """
    # The lock comes first, or Prefect's start-up could fall into another run's timing.
    with host_lock(progress, check, targets), _variables(NO_TELEMETRY), _no_logging():
        if (variables := _running_server()) is not None:
            with _variables(variables):
                from ortwatch.orchestration.client import run_on_running_server

                return run_on_running_server(flow, parameters, progress, variables)
        with embedded_server(progress) as server, _variables(_loopback_without_proxy()):
            with _variables({"PREFECT_HOME": str(server.folder)}):  # or the import would make ~/.prefect
                from ortwatch.orchestration.client import run_on_embedded_server

            return run_on_embedded_server(flow, parameters, progress, server)


@contextmanager
def connected(quietly: bool = True) -> Iterator["SyncPrefectClient"]:
    """Yield a client of the configured server, else of `serve`'s. Child processes started meanwhile use it too."""
    with _variables(NO_TELEMETRY), _no_logging() if quietly else nullcontext():
        if (variables := _running_server()) is None:
            fix = "Set PREFECT_API_URL, or start `ortwatch serve` on this machine."
            raise MeasureError("prefect-unreachable", "No Prefect server is configured or running.", fix)
        with _variables(variables):
            from ortwatch.orchestration.client import checked_client

            with checked_client(variables) as client:
                yield client


def _running_server() -> dict[str, str] | None:
    """Return the variables that point Prefect at a running server, or None. A configured server needs none."""
    if server_is_configured():
        return {}
    variables = persistent_server_variables()
    return variables and variables | _loopback_without_proxy()


def server_is_configured() -> bool:
    if not _has_prefect_settings():
        return False
    try:
        from prefect.settings import Settings

        return bool(Settings().api.url)  # Read anew: those of Prefect's import may be the ones that we gave it.
    except (OSError, ValueError) as error:
        raise MeasureError(
            "prefect-settings",
            f"Prefect can't read its settings: {' '.join(str(error).split())}",
            "Correct them, or run with --direct.",
        ) from error


def _has_prefect_settings() -> bool:
    """Return whether any setting might name a server. Only then is it worth a second to import Prefect and ask."""
    variables = {name.upper() for name, value in os.environ.items() if value}
    prefect_home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    return (
        not variables.isdisjoint({"PREFECT_API_URL", "PREFECT_PROFILE", "PREFECT_PROFILES_PATH"})
        or any(os.path.exists(path) for path in (prefect_home / "profiles.toml", "prefect.toml"))
        or _may_hold(Path(".env"), rb"PREFECT_")
        or _may_hold(Path("pyproject.toml"), rb"tool\W+prefect")
    )


def _may_hold(path: Path, pattern: bytes) -> bool:
    with suppress(OSError):  # A password manager may serve the file as a pipe, which is left for Prefect to read.
        return path.is_fifo() or bool(re.search(pattern, path.read_bytes(), re.IGNORECASE))
    return False


def _loopback_without_proxy() -> dict[str, str]:
    """Exempt loopback from `HTTP_PROXY`, through which Prefect's client would otherwise send the password."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return {}
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {} if exempt == "*" else {"no_proxy": ",".join(filter(None, [exempt, LOOPBACK]))}


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _no_logging() -> AbstractContextManager[None]:
    """Turn all logging off, since Prefect uses a dozen loggers and the root one, unless `PREFECT_DEBUG_MODE` is set."""
    return nullcontext() if os.environ.get("PREFECT_DEBUG_MODE") else no_logging()
