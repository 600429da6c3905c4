"""Sends the models, fits their inputs, and proves where each case runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ortwatch.data.feeds import Feeds
from ortwatch.data.inputs import fit_inputs, unreadable_outputs
from ortwatch.data.suites import models_inside
from ortwatch.orchestration.context import Context
from ortwatch.records.case import Case
from ortwatch.records.finding import Finding, InputError, TargetError
from ortwatch.records.measurement import Failure, Measurement, Placement
from ortwatch.records.model_file import ModelFile
from ortwatch.records.run import Result
from ortwatch.records.suite import Model
from ortwatch.runners.job import Job, check_dims, dims_guessed, dims_of
from ortwatch.runners.onnxruntime.cases import place_jobs
from ortwatch.targets.transport.probe import Probed
from ortwatch.tasks.plan import Plan
from ortwatch.verdicts.providers import cuda_skipped, has_mode, is_of, providers_for
from ortwatch.verdicts.regressions import retiring

_ONE_BUILD_TRACK = Finding(
    "track-unnamed",
    "error",
    "An image that is named by its id is a track of its own, so no other build is ever compared with it.",
    "Name the line of builds with --track.",
)


@dataclass(frozen=True)
class Loaded:
    placed: dict[Job, Placement | Failure]
    unmeasured: list[Measurement]
    """The cases of a model that the target lacks or that can't be run, and of a mode that the provider lacks."""
    findings: list[Finding]


def load_sessions(context: Context, plan: Plan, probed: Probed) -> Loaded:
    models, environment = models_inside(plan.suite, probed.agent.list_models), probed.environment
    with_baseline = [] if context.request.providers else [each.result.case for each in plan.baselines.values()]
    jobs: list[Job] = []
    unmeasured: list[Measurement] = []
    needs_a_track = not (plan.against or context.request.track or context.purpose == "matrix")
    findings = [_ONE_BUILD_TRACK] if needs_a_track and re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", plan.track) else []
    for done, model in enumerate(models):
        context.progress(f"Sending {model.name}", done, len(models))
        providers = providers_for(model, environment, with_baseline)
        held = [each.result for each in plan.baselines.values() if is_of(each.result.case, model)]
        file = None
        try:
            file = _bring(plan, probed, model)
            feeds = fit_inputs(model, file)
        except (TargetError, InputError) as error:
            if isinstance(error, InputError) and not _is_the_targets(error, model, file, held, context.purpose):
                raise
            cases = _cases(model, providers, model.batches, model.dims)
            unmeasured += [Measurement(Result(case, "failed"), findings=(error.finding,)) for case in cases]
            continue
        dims = dims_of(model, file)
        jobs += [Job(case, model, file, feeds) for case in _cases(model, providers, feeds.batches, dims)]
        of_other_files = [result for result in held if result.model_hash != file.hash]
        unmeasured += _lost_batches(model, providers, feeds, of_other_files, f"ortwatch accept {context.uuid[:8]}")
        findings += _notes(model, file, feeds)
        if not model.providers and "cuda" not in providers:
            findings.append(cuda_skipped(environment))
    for model, _ in plan.suite.skipped:
        cases = _cases(model, providers_for(model, environment, with_baseline), model.batches, model.dims)
        unmeasured += [Measurement(Result(case, "skipped")) for case in cases]
    if not unmeasured:
        check_dims(jobs)
    unmeasured += [_skipped(job.case) for job in jobs if not has_mode(job.case)]
    jobs = _in_order([job for job in jobs if has_mode(job.case)])
    return Loaded(_place(context, probed, jobs), unmeasured, findings)


def _place(context: Context, probed: Probed, jobs: Sequence[Job]) -> dict[Job, Placement | Failure]:
    if probed.failure:
        return dict.fromkeys(jobs, probed.failure)
    return place_jobs(probed.agent, probed.environment, jobs, context.progress)


def _bring(plan: Plan, probed: Probed, model: Model) -> ModelFile:
    if model.in_target:
        return probed.agent.examine(model.path)
    return probed.agent.send(plan.files[model.path])


def _is_the_targets(
    error: InputError, model: Model, file: ModelFile | None, held: Sequence[Result], purpose: str
) -> bool:
    """A target's own file that doesn't take the inputs is its fault, if it is a new one or one of many."""
    replaced = bool(file and held and all(result.model_hash != file.hash for result in held))
    about_the_file = re.fullmatch(r"input-\w+-mismatch|unsupported|model-file-invalid", error.finding.code)
    return model.in_target and bool(about_the_file) and (replaced or model.from_folder or purpose == "matrix")


def _cases(model: Model, providers: Sequence[str], batches: Sequence[int], dims: dict[str, int]) -> Iterator[Case]:
    for provider in providers:
        options = model.options.get(provider, {})
        for mode in model.modes:
            for batch in batches:
                yield Case(
                    model.suite, model.name, provider, batch, mode, model.threads, model.optimisation, options, dims
                )


def _lost_batches(
    model: Model, providers: Sequence[str], feeds: Feeds, held: Sequence[Result], accept: str
) -> Iterator[Measurement]:
    """A model with a fixed batch runs at that one alone, so the cases that it had at others would just vanish."""
    lost = list(_cases(model, providers, [batch for batch in model.batches if batch not in feeds.batches], {}))
    message = f"{model.name} now takes only a batch of {feeds.batches[0]}."
    fix = f"Export it with a free batch. If that was meant: {retiring(accept, [model.name])}"
    finding = Finding("batch-lost", "error", message, fix)
    for result in held:
        if replace(result.case, dims={}) in lost:
            yield Measurement(Result(result.case, "failed"), findings=(finding,))


def _in_order(jobs: list[Job]) -> list[Job]:
    """By provider, as they were named, then by mode and batch. Models keep the suite's order."""
    providers = list(dict.fromkeys(job.case.provider for job in jobs))
    modes = list(dict.fromkeys(job.case.mode for job in jobs))
    return sorted(
        jobs, key=lambda job: (providers.index(job.case.provider), modes.index(job.case.mode), job.case.batch)
    )


def _skipped(case: Case) -> Measurement:
    message = f"The mode {case.mode} was skipped on {case.provider}: only CUDA and TensorRT have it."
    return Measurement(Result(case, "skipped"), findings=(Finding("mode-skipped", "warning", message),))


def _notes(model: Model, file: ModelFile, feeds: Feeds) -> Iterator[Finding]:
    yield from dims_guessed(model, feeds)
    if unread := unreadable_outputs(file):
        message = f"The outputs {', '.join(unread)} of {model.name} are unsupported types, and aren't checked."
        yield Finding("unsupported", "warning", message, "Export it with plain tensors for these outputs.")
