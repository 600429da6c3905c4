"""The Prefect flow: the chain, with each step as a task."""

import os

from ortwatch.server import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)  # Prefect reports to its makers as it is imported.

import signal
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar, TypeVarTuple, cast
from uuid import UUID

from prefect import Flow, Task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Failed

from ortwatch.flows import deployed
from ortwatch.flows.chain import run_chain
from ortwatch.flows.events import emit_notice, station
from ortwatch.flows.rebuild import apply_event
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.progress import Progress, silent
from ortwatch.records.request import Pull, Request, TargetOptions
from ortwatch.records.run import Run
from ortwatch.records.secrets import redact, redact_words
from ortwatch.records.sweep import Bisection, Matrix
from ortwatch.report.document import run_document
from ortwatch.report.wording import closing_line
from ortwatch.tasks.context import Quiet

Arguments = TypeVarTuple("Arguments")
P = ParamSpec("P")
R = TypeVar("R")

_COLUMNS = ("model", "provider", "batch", "mode", "status", "load_ms", "p50_ms", "items_per_s", "outputs", "speed")


class BuildFailed(Exception):
    """The run didn't pass. `report` is what `ortwatch run --json` prints, and `exit_code` what it exits with."""

    def __init__(self, message: str, report: dict[str, Any], exit_code: int) -> None:
        super().__init__(message, report, exit_code)
        self.report = report
        self.exit_code = exit_code

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass
class Caller:
    """One call of the flow: what the command line adds to it and learns from it, which Prefect can't carry."""

    progress: Progress = silent
    quiet: Quiet = nullcontext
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
        self.tasks += 1
        Task(
            lambda: results.append(function(*arguments)),
            name=function.__name__,
            description=function.__doc__,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )()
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


@named_flow("ortwatch")
def check_build(
    suites: Sequence[str | Path] = (),
    target: str = "local",
    providers: Sequence[str] = (),
    batches: Sequence[int] = (),
    threads: int | None = None,
    label: str | None = None,
    track: str | None = None,
    candidate: bool = False,
    against: str | None = None,
    strict: bool = False,
    db: str | None = None,
    pull: Pull | None = None,
    gpus: str | None = None,
    python: str | None = None,
    keep_entry_point: bool = False,
    engine_args: Sequence[str] = (),
    allow: Sequence[str] = (),
    event: str | None = None,
    trtexec_args: Sequence[str] = (),
) -> dict[str, Any]:
    """Check that a build runs its ONNX models on the right device, with the same answers, as fast, and save the run.

    Args:
        suites: Models, folders of models, suite files or built-in suites. By default `data/models`, else `demo`.
        target: Where to measure, such as `local`, `python:PATH` or `docker:IMAGE`.
        providers: The providers that must work, such as `cpu` and `cuda`, in place of the suite's.
        batches: Batch sizes, in place of the suite's.
        threads: Threads for each operator, in place of the suite's.
        label: A name for the build.
        track: The line of builds that this one belongs to. By default an image's repository, else the target.
        candidate: Judge and save the run, but touch no baseline, trend or notification.
        against: A target to compare with in place of the baseline. It implies `candidate`.
        strict: Also fail when anything is inconclusive, unchecked or without a baseline.
        db: The history's path or URL. A deployment stores its parameters, so give it a password in `ORTWATCH_DB`.
        pull: When to pull the image.
        gpus: The GPUs to give the container.
        python: The Python to start inside the image.
        keep_entry_point: Start that Python through the image's own entry point.
        engine_args: More arguments for `docker run` or `podman run`.
        allow: The repositories that an event may name besides the target's own. A `*` stands for anything.
        event: The announcement of a rebuild, whose image replaces the target. The deployment's trigger fills it in.
        trtexec_args: Flags for the trtexec of a `trtexec:` target, such as `--fp16`.

    Returns:
        The document that `ortwatch run --json` prints, when the run passes.

    Raises:
        BuildFailed: When it doesn't pass, after it was saved.
        InputError: When a parameter, suite or model is wrong. Nothing is saved.
    """
    request = Request(
        suites=tuple(map(str, suites)),
        target=target,
        providers=tuple(providers),
        batches=tuple(batches),
        threads=threads,
        label=label,
        track=track,
        candidate=candidate,
        against=against,
        strict=strict,
        db=db,
        options=TargetOptions(
            pull=pull, gpus=gpus, python=python, keep_entry_point=keep_entry_point, engine_args=tuple(engine_args)
        ),
        trtexec_args=tuple(trtexec_args),
    )
    caller, context = current_caller(), FlowRunContext.get()
    assert context and context.flow_run
    try:
        if context.flow_run.deployment_id:
            deployed.end_with_the_worker()
            if deployed.is_overtaken(context.flow_run):
                return cast(dict[str, Any], Cancelled(name="Skipped", message="A later night is due too."))
            deployed.refuse_throwaway_paths(request)
        if event is not None:
            request = apply_event(request, event, allow)
        run = run_chain(
            request,
            step=caller.step,
            progress=caller.progress,
            quiet=caller.quiet,
            outlets=[attach_table],
            station=station(),
            messengers=[] if caller.embedded else [emit_notice],
            unattended=bool(context.flow_run.deployment_id) and event is None,
        )
    except Exception as error:
        caller.outcome = error
        if not isinstance(error, OrtwatchError):
            raise
        if event is not None:
            deployed.attach_outcome(error)
        return failed_state(error)
    caller.outcome = run
    if event is not None:
        deployed.attach_outcome(run)
    report = run_document(run)
    if run.verdict == "pass":
        return report
    return failed_state(BuildFailed(closing_line(run), report, run.exit_code))


def failed_state(error: Exception) -> dict[str, Any]:
    """A state that Prefect raises as `error` in the caller, and so stands in for any result.

    Of an error that the flow raised itself, Prefect would log a traceback and keep a pickle on disk.
    """
    return cast(dict[str, Any], Failed(message=redact(str(error)), data=error))


def attach_table(run: Run, key: str = "ortwatch-results") -> None:
    table = [{column: result[column] for column in _COLUMNS} for result in run_document(run)["results"]]
    create_table_artifact(table, key=key, description=redact(closing_line(run)))
