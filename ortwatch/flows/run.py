"""Define `check_build`, the Prefect flow that takes one target through the pipeline."""

import os

from ortwatch.orchestration.server import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)  # Prefect reports to its makers as it is imported.

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from prefect.states import Cancelled

from ortwatch.flows.pipeline import Pipeline
from ortwatch.flows.tasks import BuildFailed, PrefectSteps, request_of
from ortwatch.orchestration import deployed
from ortwatch.orchestration.caller import RunPage, named_flow
from ortwatch.orchestration.rebuild import apply_event, read_event
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.request import Pull
from ortwatch.report.document import run_document
from ortwatch.report.wording import closing_line
from ortwatch.tasks.plan import draft_of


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
    app: str | None = None,
    reproduce: str | None = None,
    namespace: str | None = None,
    pod_template: str | None = None,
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
        app: A command to run in the target. The sessions that it opens are measured, on its own inputs.
        reproduce: A folder in which to write a small model and a script that show what got worse.
        namespace: The namespace for the pods of a `k8s:` target.
        pod_template: A file with the application's Pod or Deployment, whose settings those pods get.

    Returns:
        The document that `ortwatch run --json` prints, when the run passes.

    Raises:
        BuildFailed: When it doesn't pass, after it was saved.
        InputError: When a parameter, suite or model is wrong. Nothing is saved.
    """
    parameters = dict(locals())
    del parameters["allow"], parameters["event"]
    request = request_of(**parameters)
    page = RunPage()
    steps, is_deployed = PrefectSteps(page, names_flow_run=True), bool(page.flow_run.deployment_id)
    try:
        if is_deployed:
            deployed.end_with_the_worker()
            if deployed.is_overtaken(page.flow_run):
                return cast(dict[str, Any], Cancelled(name="Skipped", message="A newer scheduled run is already due."))
            deployed.refuse_throwaway_paths(request)
        if event is not None:
            request = apply_event(request, event, allow)
            steps.image_name = read_event(event).image
        page.rename(*steps.name_and_tags(draft_of(request)))
        run = Pipeline(steps.run_context(), steps).run(request, unattended=is_deployed and event is None)
    except Exception as error:
        page.caller.outcome = error
        if isinstance(error, OrtwatchError) and event is not None:
            deployed.attach_outcome(error)
        return page.fail(error)
    page.caller.outcome = run
    if event is not None:
        deployed.attach_outcome(run)
    report = run_document(run)
    if run.verdict == "pass":
        return report
    return page.fail(BuildFailed(closing_line(run), report, run.exit_code))
