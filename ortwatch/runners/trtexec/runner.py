"""Checks and times each case with trtexec, which stands in for the agent's three steps."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortwatch.compare.from_history import compare_from_history
from ortwatch.data.inputs import fit_inputs, free_dims
from ortwatch.data.model_files import examine_model
from ortwatch.data.signatures import load_signatures
from ortwatch.data.versions import numbers
from ortwatch.orchestration.context import Context
from ortwatch.records.baseline import Comparison, Estimate
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding, InputError, MeasureError
from ortwatch.records.measurement import Measurement
from ortwatch.records.run import Result, Run
from ortwatch.runners.job import Job, check_dims, dims_guessed, dims_of
from ortwatch.runners.onnxruntime.cases import with_times
from ortwatch.runners.trtexec import causes as causes
from ortwatch.runners.trtexec import flags as flags
from ortwatch.runners.trtexec.log import Log, keep_log, log_folder, logs_of, read_log, read_times
from ortwatch.targets.container.trtexec import (
    FLAGS_OPTION,
    MODEL_FOLDER,
    TIMES_FILE,
    Survey,
    Trial,
    TrtexecTarget,
    Version,
    load_releases,
    release_named,
)
from ortwatch.tasks.judge import judge
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.run_inference import Measured
from ortwatch.verdicts.regressions import baseline_for

_UNNUMBERED = "7.0"
"""For an image that doesn't say. Every release from 6.0 to 7.2 takes the flags of this one."""
_UNCHECKED = Finding(
    "trtexec-unchecked",
    "info",
    "trtexec feeds random values, so outputs and placement are unchecked.",
    "To check them, run an image that has ONNX Runtime with --provider tensorrt.",
)


@dataclass(frozen=True)
class Surveyed:
    target: TrtexecTarget
    jobs: list[Job]
    survey: Survey
    version: Version
    """The one to choose flags by."""
    environment: Environment
    build: Build


def run_trtexec(context: Context, plan: Plan) -> Run:
    """The judged, unsaved run. It raises only for a suite that is wrong."""
    surveyed = None
    outcome: Measured | MeasureError
    try:
        surveyed = probe_trtexec(context, plan)
        outcome = time_with_trtexec(context, plan, surveyed)
    except MeasureError as error:
        outcome = error
    return judge(context, plan, surveyed, outcome)


def probe_trtexec(context: Context, plan: Plan) -> Surveyed:
    """Gets the image, and asks its trtexec for its version."""
    target = plan.target
    assert isinstance(target, TrtexecTarget)
    jobs = _jobs(plan, context.request.trtexec_args)  # First, so that a wrong suite doesn't wait for a pull.
    survey = target.survey(context.progress)
    said = read_log(survey.usage).version
    version = numbers(said or release_named(target.name) or _UNNUMBERED)
    environment = Environment(tensorrt=said, driver=survey.driver, gpus=survey.gpus[:1])
    return Surveyed(
        target, jobs, survey, version, environment, Build(target.build_id, context.request.label, target.image)
    )


def time_with_trtexec(context: Context, plan: Plan, surveyed: Surveyed) -> Measured:
    """Builds and times an engine for each case, and compares the times with earlier runs."""
    trials = _Trials(context, surveyed)
    with context.quiet():
        measured = trials.measure(surveyed.jobs)
        timed = {job: each.result for job, each in measured.items() if each.result.p50_ms}
        baselines = {job: found for job, result in timed.items() if (found := baseline_for(result, plan.baselines))}
        ours = surveyed.build, trials.environment
        measured |= compare_from_history(
            ours, measured, baselines, plan.suite.speed, len(timed), trials.measure, context.progress
        )
    findings = [*surveyed.target.notes, *trials.findings]
    findings += [note for job in surveyed.jobs for note in dims_guessed(job.model, job.feeds)]
    if any(each.result.status == "ok" for each in measured.values()):
        findings.append(_UNCHECKED)
    if logs_of(context.uuid):
        message = f"trtexec's logs are in {log_folder(context.uuid)}"
        findings.append(Finding("trtexec-logs", "info", message))
    return Measured(trials.environment, list(measured.values()), findings, None, trials.trouble)


def raise_for_refused_flag(context: Context, measured: Measured) -> None:
    """It is wrong input for a lone run, and only one target's trouble in a matrix."""
    if (trouble := measured.trouble) and trouble.code == "trtexec-flag-refused":
        message = "\n".join([trouble.message, *(f"Its log is {path}" for path in logs_of(context.uuid)[-1:])])
        raise InputError(trouble.code, message, trouble.fix, trouble.evidence)


def _jobs(plan: Plan, given: Sequence[str]) -> list[Job]:
    jobs = []
    for model in plan.suite.models:
        if model.in_target:
            message = f"{model.origin}: {plan.target.name} can't check {model.name}, which is inside a target."
            raise InputError("unsupported", message, "Copy the model to this machine.")
        file = examine_model(model.path)
        feeds = fit_inputs(replace(model, modes=("host",)), file)
        dims = dims_of(model, file)
        options = {FLAGS_OPTION: flags.identity(given)}
        for batch in feeds.batches:
            jobs.append(
                Job(Case(model.suite, model.name, "tensorrt", batch, options=options, dims=dims), model, file, feeds)
            )
        _shapes(jobs[-1])
    check_dims(jobs)
    return sorted(jobs, key=lambda job: job.case.batch)


def _shapes(job: Job) -> str:
    inputs = job.feeds.first(job.case.batch).inputs
    return flags.shapes_text({value.name: inputs[value.name].shape for value in job.file.inputs if free_dims([value])})


class _Trials:
    """After trouble that isn't the model's, the remaining cases are skipped, and those before it still count."""

    def __init__(self, context: Context, surveyed: Surveyed) -> None:
        self._context, self._surveyed, self._given = context, surveyed, context.request.trtexec_args
        self.environment = surveyed.environment
        self.findings: list[Finding] = []
        self.trouble: Finding | None = None

    def measure(self, jobs: Iterable[Job]) -> dict[Job, Measurement]:
        listed = list(jobs)
        return dict(zip(listed, self._measurements(listed), strict=True))

    def _measurements(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        for done, job in enumerate(jobs):
            measurement = Measurement(Result(job.case, "skipped", model_hash=job.file.hash))
            if not self.trouble:
                self._context.progress(f"Building and timing {job.case.title}", done, len(jobs))
                try:
                    measurement = self._measure(job)
                except MeasureError as error:
                    self.trouble = error.finding
            yield measurement

    def _measure(self, job: Job) -> Measurement:
        version, shapes = self._surveyed.version, _shapes(job)
        model = f"{MODEL_FOLDER}/{next(iter(job.file.files))}"
        arguments = flags.arguments_for(version, model, job.case.batch, shapes, TIMES_FILE, self._given)
        trial = self._surveyed.target.trial(job.file.files, arguments, job.model.timeout)
        self._keep(job, trial)
        log = read_log(trial.log)
        if log.gpu:
            self.environment = replace(self.environment, gpus=(log.gpu,))
        hardware = self.environment.gpus[0].name if self.environment.gpus else "unknown GPU"
        result = Result(job.case, "failed", hardware, job.file.hash)
        if not causes.has_passed(trial, log):
            self._raise_unless_it_is_the_model(trial, log)
            failure = causes.model_failure(job.case.model, trial, log, job.model.timeout)
            return Measurement(result, causes=(failure,))
        # A suite's files of samples can settle a size that the case doesn't name.
        inputs_hash = hashlib.sha256(shapes.encode()).hexdigest()
        result = replace(result, status="ok", inputs_hash=inputs_hash, load_ms=log.build_ms)
        if times := read_times(trial.times, flags.warm_up_ms(version, self._given)):
            return Measurement(with_times(result, np.array(times)))
        if reason := flags.why_untimed(version, self._given):
            return Measurement(result, comparison=Comparison(Estimate("inconclusive", reason=reason, checkable=False)))
        message = f"trtexec passed {job.case.model}, and exported no times that can be read."
        raise MeasureError("trtexec-unusable", message, "Read its log, and check the flags after --.")

    def _raise_unless_it_is_the_model(self, trial: Trial, log: Log) -> None:
        surveyed = self._surveyed
        refusal = causes.refused_flag(log, surveyed.version, self._given, load_releases().flags)
        found = refusal or causes.host_trouble(log, surveyed.survey, load_signatures()) or causes.unusable(trial, log)
        if found:
            raise MeasureError(found.code, found.message, found.fix, found.evidence)

    def _keep(self, job: Job, trial: Trial) -> None:
        try:
            keep_log(self._context.uuid, f"{job.case.model} batch {job.case.batch}", trial.log)
        except OSError as error:
            message = f"trtexec's logs can't be kept in {log_folder(self._context.uuid)}: {error.strerror}."
            fix = "Set ORTWATCH_HOME to a folder that can be written."
            self.findings.append(Finding("trtexec-logs", "warning", message, fix))
