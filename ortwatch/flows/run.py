"""The Prefect flow: the chain, with each step as a task."""

import os

from ortwatch.orchestration.server import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)  # Prefect reports to its makers as it is imported.

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from prefect.artifacts import create_table_artifact
from prefect.context import FlowRunContext
from prefect.states import Cancelled

from ortwatch.flows.pipeline import Pipeline
from ortwatch.orchestration import deployed
from ortwatch.orchestration.caller import current_caller, failed_state, named_flow
from ortwatch.orchestration.deployed import emit_notice, station
from ortwatch.orchestration.rebuild import apply_event
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.pipeline import Context
from ortwatch.records.request import Pull, Request, TargetOptions
from ortwatch.records.run import Run
from ortwatch.report.document import run_document
from ortwatch.report.wording import closing_line

_COLUMNS = ("model", "provider", "batch", "mode", "status", "load_ms", "p50_ms", "items_per_s", "outputs", "speed")


class BuildFailed(Exception):
    """The run didn't pass. `report` is what `ortwatch run --json` prints, and `exit_code` what it exits with."""

    def __init__(self, message: str, report: dict[str, Any], exit_code: int) -> None:
        super().__init__(message, report, exit_code)
        self.report = report
        self.exit_code = exit_code

    def __str__(self) -> str:
        return str(self.args[0])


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
        progress = deployed.log_stage if context.flow_run.deployment_id else caller.progress
        live = Context(progress, caller.pause, [attach_table], [] if caller.embedded else [emit_notice], station())
        run = Pipeline(live, caller.step).run(
            request, unattended=bool(context.flow_run.deployment_id) and event is None
        )
    except Exception as error:
        caller.outcome = error
        if isinstance(error, OrtwatchError) and event is not None:
            deployed.attach_outcome(error)
        return failed_state(error)
    caller.outcome = run
    if event is not None:
        deployed.attach_outcome(run)
    report = run_document(run)
    if run.verdict == "pass":
        return report
    return failed_state(BuildFailed(closing_line(run), report, run.exit_code))


def attach_table(run: Run, key: str = "ortwatch-results") -> None:
    table = [{column: result[column] for column in _COLUMNS} for result in run_document(run)["results"]]
    create_table_artifact(table, key=key, description=closing_line(run))
