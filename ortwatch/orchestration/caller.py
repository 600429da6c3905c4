"""Connect a flow run to its caller and to its page in Prefect: declare it, write its log, name it and fail it."""

import logging
import signal
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ParamSpec, Self, TypeVar, cast
from uuid import UUID

from prefect import Flow, get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import LogCreate
from prefect.context import FlowRunContext, TaskRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings
from prefect.states import Failed

from ortwatch.records.finding import Finding, OrtwatchError
from ortwatch.records.pipeline import Pause
from ortwatch.records.request import Progress, silent
from ortwatch.records.run import Run
from ortwatch.report.wording import cause_and_fix, first_of_cases, printable
from ortwatch.secrets.forms import redact, redact_words
from ortwatch.secrets.hiding import hidden_error, hidden_output
from ortwatch.sweeps.records import Bisection, Matrix

P = ParamSpec("P")
R = TypeVar("R")
_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING, "info": logging.INFO}
RECORD_SECONDS = 30
_MOST_FAILURES = 2
"""After this many failed requests a page is left as it is, since each one to a server that has gone takes seconds."""


@dataclass
class Caller:
    """What the command line adds to one call of a flow and learns from it, which Prefect can't carry."""

    progress: Progress = silent
    pause: Pause = nullcontext
    embedded: bool = False
    """Whether the server ends with this call, so that nothing could hear an event."""
    on_sigterm: Callable[..., object] | None = None
    """The command's handler, in place of Prefect's, which would raise in the middle of an import."""
    flow_run_id: UUID | None = None
    tasks: int = 0
    outcome: Run | Matrix | Bisection | Exception | None = None
    """How the pipeline ended, which Prefect can't say once its server has gone."""


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


class RunPage:
    """Writes the log, name and tags of the current flow run. A server that fails never stops a measurement.

    Lines are posted from the calling thread and not by Prefect's log handler, whose thread wakes every two seconds,
    and which the command line turns off. They also go to Prefect's console logger, where that is on.
    """

    def __init__(self) -> None:
        context = FlowRunContext.get()
        if context is None or context.flow is None or context.flow_run is None:
            raise RuntimeError("ortwatch's tasks must be called inside a Prefect flow.")
        self.caller, self.flow_run = CALLER.get() or Caller(), context.flow_run
        self.caller.flow_run_id = self.flow_run.id
        if self.caller.on_sigterm:
            signal.signal(signal.SIGTERM, self.caller.on_sigterm)
        self._keeps_name = bool(context.flow.flow_run_name)
        self._logger = get_run_logger()
        self._lines: list[LogCreate] = []
        self._stage = self._name = ""
        self._is_paused, self._failures = False, 0

    def progress(self, text: str, done: int, total: int) -> None:
        """Show progress to the caller and log it. A stage that has no count is sent at once, since it may be a wait."""
        self.caller.progress(text, done, total)
        if text != self._stage:
            self._stage = text
            self.log(hidden_output(text))
            if not total:
                self.send()

    def log(self, message: str, level: int = logging.INFO) -> None:
        """Add a line that has no secrets to those that `send` will post, with the present time."""
        task = TaskRunContext.get()
        line = LogCreate(
            name="ortwatch",
            level=level,
            message=printable(message),
            timestamp=cast(Any, datetime.now(UTC)),
            flow_run_id=self.flow_run.id,
            task_run_id=task.task_run.id if task else None,
        )
        self._lines.append(line)
        if not self._is_paused:
            self._echo([line])

    def log_findings(self, findings: Iterable[Finding]) -> None:
        """Log each finding at the level of its severity. Their secrets must be hidden already."""
        for finding in findings:
            heading = f"{finding.code}: {first_of_cases(finding.cases)}" if finding.cases else finding.code
            evidence = [f"| {line}" for line in (finding.evidence or "").splitlines()]
            lines = [heading, finding.message, *evidence, *cause_and_fix(finding)]
            self.log("\n".join(filter(None, lines)), _LEVELS[finding.severity])

    def send(self) -> None:
        """Post the lines that are waiting, unless cases are being timed."""
        if self._is_paused or not self._lines:
            return
        is_wanted = get_current_settings().logging.to_api.enabled
        if not is_wanted or self._request(lambda client: client.create_logs(self._lines)):
            self._lines = []

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold back the log, and pause the caller's embedded server, while cases are timed."""
        self.send()
        send_events()
        self._is_paused, before = True, len(self._lines)
        try:
            with self.caller.pause():
                yield
        finally:
            self._is_paused = False
            self._echo(self._lines[before:])

    def rename(self, name: str, tags: Collection[str]) -> None:
        """Name the flow run, unless its flow has a `flow_run_name`, and add tags to those that it began with."""
        if name != self._name:
            self._name = name
            changes: dict[str, Any] = {"tags": sorted({*self.flow_run.tags, *tags})}
            if not self._keeps_name:
                changes["name"] = self.flow_run.name = name
            self._request(lambda client: client.update_flow_run(self.flow_run.id, **changes))

    def fail(self, error: Exception) -> dict[str, Any]:
        """Return a Failed state, which Prefect raises as `error` in the caller, so it stands in for any result.

        Of an error that the flow raised itself, Prefect would log a traceback and keep a pickle on disk. A worker logs
        the traceback of a state's error too, unless that is Prefect's own signal to stop.
        """
        message = describe(error)
        if isinstance(error, OrtwatchError):
            error.finding = hidden_error(error)
            self.log_findings([error.finding])
        self.send()
        if not self.flow_run.deployment_id:
            return cast(dict[str, Any], Failed(message=message, data=error))
        logging.getLogger("prefect.engine").setLevel(logging.WARNING)  # It would say that the server aborted the run.
        return cast(dict[str, Any], Failed(message=message, data=Abort(message)))

    def _echo(self, lines: Iterable[LogCreate]) -> None:
        for line in lines:
            self._logger.log(line.level, line.message, extra={"send_to_api": False})

    def _request(self, request: Callable[[SyncPrefectClient], object]) -> bool:
        if self._failures >= _MOST_FAILURES:
            return False
        try:
            with get_client(sync_client=True) as client:
                request(client)
        except Exception:
            self._failures += 1
            return False
        return True


def send_events() -> bool:
    """Send the tasks' states and Prefect's own log lines, and return whether the server took them in time.

    That stops their threads and closes their connection, so that no pause can time it out. The next one reopens it.
    """
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)  # It warns whenever it is drained with a queue.
    waited = EventsWorker.drain_all(timeout=RECORD_SECONDS)
    APILogWorker.drain_all(timeout=RECORD_SECONDS)
    return isinstance(waited, tuple) and not waited[1]


class _RedactedFlow(Flow[P, R]):
    """A flow whose function gets its parameters whole, while the server stores them without credentials."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: _redacted(value) for name, value in super().serialize_parameters(parameters).items()}

    def with_options(self, **options: Any) -> Self:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect makes a plain Flow.
        return cast(Self, copy)


def _redacted(value: object) -> object:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {name: _redacted(item) for name, item in value.items()}
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return redact_words(value)
    return value


def named_flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Declare a flow that never retries a verdict and stores no result, whatever the user's defaults are."""
    return lambda function: _RedactedFlow(function, name=name, retries=0, persist_result=False, log_prints=False)


def describe(error: Exception) -> str:
    """Return an error's text without secrets. A bug's text includes its traceback."""
    if isinstance(error, OrtwatchError):
        finding = hidden_error(error)
        return " ".join(filter(None, [finding.message, finding.fix]))
    return hidden_output("".join(traceback.format_exception(error)) if error.__traceback__ else str(error))
