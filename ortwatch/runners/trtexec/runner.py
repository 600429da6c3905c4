"""Measure a `trtexec:` target: check and time each case with trtexec, which needs no agent."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ortwatch.data.inputs import fit_inputs, free_dims
from ortwatch.data.model_files import examine_model
from ortwatch.data.suite_file import provider_name
from ortwatch.data.tables import load_signatures, numbers
from ortwatch.records.baseline import Comparison, Estimate
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding, InputError, MeasureError
from ortwatch.records.measurement import Measurement
from ortwatch.records.pipeline import Plan
from ortwatch.records.request import Progress, Request
from ortwatch.records.run import Result, Run
from ortwatch.runners.onnxruntime.cases import with_times
from ortwatch.runners.protocol import Job, Loaded, at_each_size, check_dims, dims_guessed, dims_of
from ortwatch.runners.trtexec import causes, flags
from ortwatch.runners.trtexec.log import Log, keep_log, log_folder, logs_of, read_log, read_times
from ortwatch.secrets.hiding import hidden
from ortwatch.targets.container.trtexec import (
    FLAGS_OPTION,
    MODEL_FOLDER,
    TIMES_FILE,
    Trial,
    TrtexecTarget,
    load_releases,
    release_named,
)
from ortwatch.targets.target import Target
from ortwatch.targets.transport.probe import Probed

_UNNUMBERED = "7.0"
"""The version to assume for an image that reports none. Every release from 6.0 to 7.2 takes this one's flags."""
_UNCHECKED = Finding(
    "trtexec-unchecked",
    "info",
    "trtexec feeds random values, so outputs and placement are unchecked.",
    "To check them, run an image that has ONNX Runtime with --provider tensorrt.",
)


class TrtexecRunner:
    """Measures cases with trtexec. An error that isn't the model's skips the later cases; earlier ones still count."""

    takes_turns: ClassVar[bool] = False

    def __init__(self, plan: Plan, target: Target, progress: Progress) -> None:
        assert isinstance(target, TrtexecTarget)
        self._plan, self._target, self._progress, self._user_flags = plan, target, progress, plan.request.trtexec_args
        self._jobs = _jobs(plan, self._user_flags)  # First, so that a wrong suite doesn't wait for a pull.
        self._survey = survey = target.survey(progress)
        reported = read_log(survey.usage).version
        self._version = numbers(reported or release_named(target.name) or _UNNUMBERED)
        self.environment = Environment(tensorrt=reported, driver=survey.driver, gpus=survey.gpus[:1])
        self.build = Build(target.build_id, None, target.image)
        self.probed: Probed | None = None
        self._findings = list(target.notes)
        self._error: MeasureError | None = None

    @staticmethod
    def check(request: Request, alone: bool) -> None:
        """Refuse bad flags. Those for ONNX Runtime are refused too, since a pass would imply that they were tried."""
        flags.check_flags(request.trtexec_args)
        providers = {provider_name(name, "--provider") for names in request.providers for name in names.split(",")}
        if alone and (request.threads or providers - {"tensorrt"}):
            flag = "--threads" if request.threads else "--provider"
            raise InputError("bad-flag", f"{flag} is for ONNX Runtime, which trtexec doesn't use.", "Leave it out.")

    @staticmethod
    def heading(run: Run) -> str | None:
        """Return a text like `TensorRT 8.6.1 (JetPack 6.0)`, from what trtexec said or else from the target's name."""
        version = run.environment.tensorrt or release_named(run.target)
        if not version:
            return "TensorRT of an unknown version"
        release = load_releases().releases.get(".".join(version.split(".")[:2]))
        jetpack = f" (JetPack {', '.join(release.jetpack)})" if release and release.jetpack else ""
        return f"TensorRT {version}{jetpack}"

    @property
    def findings(self) -> Sequence[Finding]:
        uuid = self._plan.uuid
        logs = [Finding("trtexec-logs", "info", f"trtexec's logs are in {log_folder(uuid)}")] if logs_of(uuid) else []
        return [*self._findings, *logs]

    def load(self) -> Loaded:
        return Loaded(self._jobs, (), [note for job in self._jobs for note in dims_guessed(job.model, job.feeds)])

    def measure(self, jobs: Iterable[Job]) -> dict[Job, Measurement]:
        """Build and time an engine for each job."""
        measured = {job: Measurement(Result(job.case, "skipped", model_hash=job.file.hash)) for job in jobs}
        for done, job in enumerate(measured):
            if self._error:
                break
            self._progress(f"Building and timing {job.case.title}", done, len(measured))
            try:
                measured[job] = self._measure(job)
            except MeasureError as error:
                self._error = error
        if any(measurement.result.status == "ok" for measurement in measured.values()):
            self._findings.append(_UNCHECKED)
        if self._error and self._error.finding.code == "trtexec-flag-refused" and not self._plan.policy.one_of_many:
            refusal = hidden(self._error.finding)
            message = "\n".join([refusal.message, *(f"Its log is {path}" for path in logs_of(self._plan.uuid)[-1:])])
            raise InputError(refusal.code, message, refusal.fix, refusal.evidence)
        return measured

    def rest(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        """Do nothing, because each case's container has already ended."""

    def _measure(self, job: Job) -> Measurement:
        version, shapes = self._version, _shapes(job)
        model = f"{MODEL_FOLDER}/{next(iter(job.file.files))}"
        arguments = flags.arguments_for(version, model, job.case.batch, shapes, TIMES_FILE, self._user_flags)
        trial = self._target.trial(job.file.files, arguments, job.model.timeout)
        self._save_log(job, trial)
        log = read_log(trial.log)
        if log.gpu:
            self.environment = replace(self.environment, gpus=(log.gpu,))
        hardware = self.environment.gpus[0].name if self.environment.gpus else "unknown GPU"
        result = Result(job.case, "failed", hardware, job.file.hash)
        if not causes.has_passed(trial, log):
            self._raise_unless_model_fault(trial, log)
            failure = causes.model_failure(job.case.model, trial, log, job.model.timeout)
            return Measurement(result, causes=(failure,))
        # A suite's files of samples can settle a size that the case doesn't name.
        inputs_hash = hashlib.sha256(shapes.encode()).hexdigest()
        result = replace(result, status="ok", inputs_hash=inputs_hash, load_ms=log.build_ms)
        if times := read_times(trial.after_text, flags.warm_up_ms(version, self._user_flags)):
            return Measurement(with_times(result, np.array(times)))
        if reason := flags.why_untimed(version, self._user_flags):
            return Measurement(result, comparison=Comparison(Estimate("inconclusive", reason=reason, checkable=False)))
        message = f"trtexec passed {job.case.model}, and exported no times that can be read."
        raise MeasureError("trtexec-unusable", message, "Read its log, and check the flags after --.")

    def _raise_unless_model_fault(self, trial: Trial, log: Log) -> None:
        refusal = causes.refused_flag(log, self._version, self._user_flags, load_releases().flags)
        found = refusal or causes.host_fault(log, self._survey, load_signatures()) or causes.unusable(trial, log)
        if found:
            raise MeasureError(found.code, found.message, found.fix, found.evidence)

    def _save_log(self, job: Job, trial: Trial) -> None:
        try:
            keep_log(self._plan.uuid, f"{job.case.model} batch {job.case.batch}", trial.log)
        except OSError as error:
            message = f"trtexec's logs can't be kept in {log_folder(self._plan.uuid)}: {error.strerror}."
            fix = "Set ORTWATCH_HOME to a folder that can be written."
            self._findings.append(Finding("trtexec-logs", "warning", message, fix))


def _jobs(plan: Plan, given: Sequence[str]) -> list[Job]:
    if plan.suite.app:
        message = f"{plan.target.name} can't run an application's command."
        raise InputError("unsupported", message, "Name the models, or an image that has ONNX Runtime.")
    jobs = []
    for model in plan.suite.models:
        if model.in_target:
            message = f"{model.origin}: {plan.target.name} can't check {model.name}, which is inside a target."
            raise InputError("unsupported", message, "Copy the model to this machine.")
        if not plan.policy.one_of_many and (model.session or model.concurrency != (1,)):
            message = f"{model.origin}: [session] and `concurrency` are for ONNX Runtime, which trtexec doesn't use."
            raise InputError("bad-suite", message, "Give this target a suite without them.")
        file = examine_model(model.path)
        options = {FLAGS_OPTION: flags.identity(given)}
        for sized in at_each_size(model, file):
            feeds, dims = fit_inputs(replace(sized, modes=("host",)), file), dims_of(sized, file)
            for batch in feeds.batches:
                case = Case(model.suite, model.name, "tensorrt", batch, options=options, dims=dims)
                jobs.append(Job(case, sized, file, feeds))
            _shapes(jobs[-1])
    check_dims(jobs)
    return sorted(jobs, key=lambda job: job.case.batch)


def _shapes(job: Job) -> str:
    inputs = job.feeds.first(job.case.batch).inputs
    return flags.shapes_text({value.name: inputs[value.name].shape for value in job.file.inputs if free_dims([value])})
