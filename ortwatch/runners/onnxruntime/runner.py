"""Measure a target with ONNX Runtime: send the models, fit their inputs, and run their cases through an agent."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import ClassVar

from ortwatch.agent.backend import DISABLING_OPTIMISERS
from ortwatch.data.feeds import Feeds
from ortwatch.data.inputs import fit_inputs, unreadable_outputs
from ortwatch.data.suites import models_inside
from ortwatch.records.baseline import Baseline
from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding, InputError, TargetError
from ortwatch.records.measurement import Failure, Measurement, Placement
from ortwatch.records.model_file import ModelFile
from ortwatch.records.pipeline import Plan
from ortwatch.records.request import Progress, Request
from ortwatch.records.run import Result, Run
from ortwatch.records.suite import Model
from ortwatch.runners.onnxruntime.app import Application
from ortwatch.runners.onnxruntime.cases import measure_jobs, place_jobs
from ortwatch.runners.onnxruntime.recording import record
from ortwatch.runners.protocol import Job, Loaded, at_each_size, check_dims, dims_guessed, dims_of
from ortwatch.targets.kinds import note_place
from ortwatch.targets.target import Target
from ortwatch.targets.transport.probe import Probed, gpu_use, probe, with_loaded_libraries
from ortwatch.verdicts.builds import fingerprint
from ortwatch.verdicts.providers import cuda_skipped, has_mode, is_of, providers_for, shared_gpus
from ortwatch.verdicts.regressions import retiring


class OnnxRuntimeRunner:
    takes_turns: ClassVar[bool] = True

    def __init__(self, plan: Plan, target: Target, progress: Progress) -> None:
        progress(f"Starting {target.name}", 0, 0)
        self._plan, self._progress = plan, progress
        self._agent = agent = target.start(progress)
        agent.preload = plan.suite.preload
        try:
            self._environment, self._failure = probe(agent)
        except BaseException:
            agent.close()
            raise
        self.build = Build(target.build_id or fingerprint(self._environment), None, target.image, note_place(target))
        self.probed: Probed | None = Probed(agent, self._environment, self.build, self._failure)
        self._placements: dict[tuple[str, str], Placement | Failure] = {}
        self._shared_gpus: list[Finding] = []
        self._application: Application | None = None

    @staticmethod
    def check(request: Request, alone: bool) -> None:
        """Accept every flag, since all that reach this runner are for ONNX Runtime."""

    @staticmethod
    def heading(run: Run) -> str | None:
        return None

    @property
    def environment(self) -> Environment:
        environment = with_loaded_libraries(self._agent, self._environment)
        return replace(environment, **self._application.facts) if self._application else environment

    @property
    def findings(self) -> Sequence[Finding]:
        return [*self._agent.notes, *self._shared_gpus]

    def load(self) -> Loaded:
        plan = self._plan
        models = models_inside(plan.suite, self._agent.list_models)
        loaded = []
        for done, model in enumerate(models):
            self._progress(f"Sending {model.name}", done, len(models))
            loaded.append(self._load_model(model))
        if app := plan.suite.app:
            self._progress("Running the application's command", 0, 0)
            had = {each.result.case.model: each.environment.sessions for each in plan.baselines.values()}
            known = {name: sessions[name] for name, sessions in had.items() if name in sessions}
            recording = record(self._agent, self._environment, app, known)
            self._application = Application(self._agent, self._environment, recording)
            loaded += self._application.load(plan, app)
        jobs = [job for part in loaded for job in part.jobs]
        unmeasured = [measurement for part in loaded for measurement in part.unmeasured]
        for model, _ in plan.suite.skipped:
            cases = _cases(model, self._providers(model), model.batches, model.dims)
            unmeasured += [Measurement(Result(case, "skipped")) for case in cases]
        if not unmeasured:
            check_dims(jobs)
        unmeasured += [_skipped(job.case) for job in jobs if not has_mode(job.case)]
        jobs = _in_order([job for job in jobs if has_mode(job.case)])
        self._place(jobs)
        on_gpus = [job.settings for job in jobs if job.case.provider in NVIDIA_PROVIDERS]
        if on_gpus and self._environment.gpus:
            self._shared_gpus = list(shared_gpus(on_gpus, self._environment.gpus, gpu_use(self._agent)))
        return Loaded(jobs, unmeasured, [finding for part in loaded for finding in part.findings])

    def measure(self, jobs: Iterable[Job]) -> dict[Job, Measurement]:
        return measure_jobs(self._agent, self._environment, self._place(list(jobs)), self._progress)

    def own_job(self, job: Job, baseline: Baseline | None, other: Environment) -> Job | None:
        """Return another build's recorded job as this build's application sets it up, if it opens that model."""
        if not self._application and (app := self._plan.suite.app):
            self._progress(f"Finding the sessions of {self._agent.name}", 0, 0)
            self._application = Application.of_reference(self._agent, self._environment, app, baseline, other)
        return self._application.own_job(job, baseline) if self._application else None

    def rest(self) -> None:
        self._agent.end_child()

    def close(self) -> None:
        self._agent.close()

    def _providers(self, model: Model) -> tuple[str, ...]:
        baselines = () if self._plan.request.providers else self._plan.baselines.values()
        return providers_for(model, self._environment, [baseline.result.case for baseline in baselines])

    def _load_model(self, model: Model) -> Loaded:
        plan, providers = self._plan, self._providers(model)
        earlier = [baseline.result for baseline in plan.baselines.values() if is_of(baseline.result.case, model)]
        file = None
        try:
            file = self._agent.examine(model.path) if model.in_target else self._agent.send(plan.files[model.path])
            fitted = [(sized, fit_inputs(sized, file)) for sized in at_each_size(model, file)]
            self._refuse_ignored_settings(model)
        except (TargetError, InputError) as error:
            if isinstance(error, InputError) and not _is_targets_fault(
                error, model, file, earlier, plan.policy.one_of_many
            ):
                raise
            cases = _cases(model, providers, model.batches, model.dims)
            return Loaded((), [Measurement(Result(case, "failed"), findings=(error.finding,)) for case in cases])
        jobs = [
            Job(case, sized, file, feeds)
            for sized, feeds in fitted
            for case in _cases(model, providers, feeds.batches, dims_of(sized, file))
        ]
        feeds = fitted[0][1]
        of_other_files = [result for result in earlier if result.model_hash != file.hash]
        findings = list(_notes(model, file, feeds))
        if not model.providers and "cuda" not in providers:
            findings.append(cuda_skipped(self._environment))
        return Loaded(jobs, list(_lost_batches(model, providers, feeds, of_other_files, plan.accept_command)), findings)

    def _refuse_ignored_settings(self, model: Model) -> None:
        """Fail a model whose `[session]` has a name that this runtime doesn't know, and so would ignore."""
        session, path = model.session, self._environment.onnxruntime_path
        optimisers = session.get("disabled_optimizers", [])
        names = [*session.get("config", ()), *session.get("run_config", ()), *optimisers]
        names += [DISABLING_OPTIMISERS] * bool(optimisers and self._agent.runtime.library)
        # The runtime puts these names together as it runs.
        names = [name for name in names if not re.fullmatch(r"ep\..*|Level\d_RuleBasedTransformer", name)]
        if names and path and (unknown := self._agent.unknown_names(path, names)):
            message = f"ONNX Runtime {self._environment.onnxruntime} doesn't know {', '.join(map(repr, unknown))}."
            raise TargetError("setting-unknown", message, "Correct it under [session], or use a release that has it.")

    def _place(self, jobs: Sequence[Job]) -> dict[Job, Placement | Failure]:
        """Return where each job's nodes run. The answer is cached for each case and file."""
        if self._failure:
            return dict.fromkeys(jobs, self._failure)
        known = self._placements
        new = [job for job in jobs if (job.settings.key, job.file.hash) not in known]
        placed = place_jobs(self._agent, self._environment, new, self._progress)
        known |= {(job.settings.key, job.file.hash): outcome for job, outcome in placed.items()}
        return {job: known[job.settings.key, job.file.hash] for job in jobs}


def _is_targets_fault(
    error: InputError, model: Model, file: ModelFile | None, earlier: Sequence[Result], one_of_many: bool
) -> bool:
    """Return whether an error about a model's inputs or file should fail the case, and not count as wrong input."""
    # That is so for a model inside the target that was replaced, was found in a folder, or is in one of many targets.
    replaced = bool(file and earlier and all(result.model_hash != file.hash for result in earlier))
    about_the_file = re.fullmatch(r"input-\w+-mismatch|unsupported|model-file-invalid", error.finding.code)
    return model.in_target and bool(about_the_file) and (replaced or model.from_folder or one_of_many)


def _cases(model: Model, providers: Sequence[str], batches: Sequence[int], dims: dict[str, int]) -> Iterator[Case]:
    for provider, mode, callers, batch in product(providers, model.modes, model.concurrency, batches):
        settings = model.threads, model.optimisation, model.options.get(provider, {}), dims, model.session
        yield Case(model.suite, model.name, provider, batch, mode, *settings, callers)


def _lost_batches(
    model: Model, providers: Sequence[str], feeds: Feeds, earlier: Sequence[Result], accept: str
) -> Iterator[Measurement]:
    """Yield a failure for each baseline case whose batch size the model no longer accepts."""
    # A model with a fixed batch runs only at that size, so those cases would otherwise vanish unnoticed.
    lost = list(_cases(model, providers, [batch for batch in model.batches if batch not in feeds.batches], {}))
    message = f"{model.name} now takes only a batch of {feeds.batches[0]}."
    fix = f"Export it with a free batch. If that was meant: {retiring(accept, [model.name])}"
    finding = Finding("batch-lost", "error", message, fix)
    for result in earlier:
        if replace(result.case, dims={}) in lost:
            yield Measurement(Result(result.case, "failed"), findings=(finding,))


def _in_order(jobs: list[Job]) -> list[Job]:
    """Sort jobs by provider, in the order named, then by mode, callers and batch. Models keep the suite's order."""
    providers = list(dict.fromkeys(job.case.provider for job in jobs))
    modes = list(dict.fromkeys(job.case.mode for job in jobs))

    def place(job: Job) -> tuple[int, ...]:
        return providers.index(job.case.provider), modes.index(job.case.mode), job.case.concurrency, job.case.batch

    return sorted(jobs, key=place)


def _skipped(case: Case) -> Measurement:
    message = f"The mode {case.mode} was skipped on {case.provider}: only CUDA and TensorRT have it."
    return Measurement(Result(case, "skipped"), findings=(Finding("mode-skipped", "warning", message),))


def _notes(model: Model, file: ModelFile, feeds: Feeds) -> Iterator[Finding]:
    yield from dims_guessed(model, feeds)
    if unread := unreadable_outputs(file):
        message = f"The outputs {', '.join(unread)} of {model.name} are unsupported types, and aren't checked."
        yield Finding("unsupported", "warning", message, "Export it with plain tensors for these outputs.")
