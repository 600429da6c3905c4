"""Which providers a model is measured on, and in which modes."""

from collections.abc import Collection, Iterable

from ortwatch.records.case import NVIDIA_PROVIDERS, PROVIDERS, Case
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.records.suite import Model


def providers_for(model: Model, environment: Environment, with_baseline: Collection[Case]) -> tuple[str, ...]:
    """Return the providers to try. One that had a baseline always is, or a build that lost it would pass.

    A model that names none and is new to its suite gets those of its namesakes, or else CUDA if the track used that.
    """
    chosen = model.providers or (("cpu", "cuda") if environment.gpus else ("cpu",))
    had = [case.provider for case in with_baseline if is_of(case, model)]
    if not had and not model.providers:
        had = [case.provider for case in with_baseline if case.model == model.name]
        had = had or [case.provider for case in with_baseline if case.provider == "cuda"]
    return tuple(dict.fromkeys([*chosen, *had]))


def lost_gpu(models: Iterable[Model], reference: Environment, environment: Environment) -> list[Finding]:
    """With no provider named, a build that sees no GPU is measured on its CPU alone, and would pass on that."""
    had_cuda = reference.gpus and PROVIDERS["cuda"] in reference.providers
    if environment.gpus or not had_cuda or all(model.providers for model in models):
        return []
    reason = environment.no_gpu_reason or "it sees no NVIDIA GPU"
    message = f"The reference has a GPU, and this build has none: {reason}."
    return [Finding("provider-lost", "error", message, "`ortwatch doctor` says why. If that is meant: --provider cpu")]


def is_of(case: Case, model: Model) -> bool:
    return (case.suite, case.model) == (model.suite, model.name)


def cuda_skipped(environment: Environment) -> Finding:
    message = f"CUDA was skipped: {environment.no_gpu_reason or 'the target sees no NVIDIA GPU'}."
    return Finding("cuda-skipped", "warning", message, "Require it with --provider cuda, or name --provider cpu.")


def has_mode(case: Case) -> bool:
    return case.mode != "cuda-graph" or case.provider in NVIDIA_PROVIDERS
