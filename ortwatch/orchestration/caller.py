"""What all our flows share: how one is declared, how it fails, and what its caller adds to it."""

import signal
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, Self, TypeVar, TypeVarTuple, cast
from uuid import UUID

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.states import Failed

from ortwatch.records.finding import OrtwatchError
from ortwatch.records.pipeline import Pause
from ortwatch.records.request import Progress, silent
from ortwatch.records.run import Run
from ortwatch.secrets.forms import redact, redact_words
from ortwatch.secrets.hiding import hidden_error, hidden_output
from ortwatch.sweeps.records import Bisection, Matrix

Arguments = TypeVarTuple("Arguments")
P = ParamSpec("P")
R = TypeVar("R")


class StepFailed(Exception):
    """Stands in for a step's error inside its task, since Prefect stores the text of what a task raises."""


@dataclass
class Caller:
    """One call of the flow: what the command line adds to it and learns from it, which Prefect can't carry."""

    progress: Progress = silent
    pause: Pause = nullcontext
    embedded: bool = False
    """Whether the server ends with this call, so that nothing could hear an event."""
    on_sigterm: Callable[..., object] | None = None
    """The command's handler, in place of Prefect's, which would raise in the middle of an import."""
    flow_run_id: UUID | None = None
    tasks: int = 0
    outcome: Run | Matrix | Bisection | Exception | None = None
    """How the chain ended, which Prefect can't say once its server has gone."""

    def step(self, function: Callable[[*Arguments], R], /, *arguments: *Arguments) -> R:
        """Run a step as a task in this thread. Prefect walks what a task takes and returns, so it is shown neither."""
        results: list[R] = []
        errors: list[Exception] = []

        def run() -> None:
            try:
                results.append(function(*arguments))
            except Exception as error:
                errors.append(error)
                raise StepFailed(f"{type(error).__name__}: {_describe(error)}") from None

        self.tasks += 1
        task = Task(
            run,
            name=function.__name__,
            description=function.__doc__,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )
        with suppress(StepFailed):
            task()
        if errors:
            raise errors.pop()
        return results.pop()


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


def current_caller() -> Caller:
    """Inside a flow run, whose id it learns."""
    caller, context = CALLER.get() or Caller(), FlowRunContext.get()
    assert context and context.flow_run
    caller.flow_run_id = context.flow_run.id
    if caller.on_sigterm:
        signal.signal(signal.SIGTERM, caller.on_sigterm)
    return caller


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
    """Whatever the user's defaults, a verdict is never retried and nothing is stored outside the history."""
    return lambda function: _RedactedFlow(function, name=name, retries=0, persist_result=False, log_prints=False)


def failed_state(error: Exception) -> dict[str, Any]:
    """A state that Prefect raises as `error` in the caller, and so stands in for any result.

    Of an error that the flow raised itself, Prefect would log a traceback and keep a pickle on disk.
    """
    if isinstance(error, OrtwatchError):
        error.finding = hidden_error(error)
    return cast(dict[str, Any], Failed(message=_describe(error), data=error))


def _describe(error: Exception) -> str:
    """Return an error's text without secrets. A bug's text includes its traceback."""
    if isinstance(error, OrtwatchError):
        finding = hidden_error(error)
        return " ".join(filter(None, [finding.message, finding.fix]))
    return hidden_output("".join(traceback.format_exception(error)) if error.__traceback__ else str(error))
