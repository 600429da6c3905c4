"""Which providers a model is measured on, and in which modes."""

from collections.abc import Iterable

from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.records.suite import Model


def providers_for(model: Model, environment: Environment, with_baseline: Iterable[Case]) -> tuple[str, ...]:
    """A provider on which the model has a baseline is always tried, or a build that lost it would pass."""
    chosen = model.providers or (("cpu", "cuda") if environment.gpus else ("cpu",))
    had = [case.provider for case in with_baseline if is_of(case, model)]
    return tuple(dict.fromkeys([*chosen, *had]))


def is_of(case: Case, model: Model) -> bool:
    return (case.suite, case.model) == (model.suite, model.name)


def cuda_skipped(environment: Environment) -> Finding:
    message = f"CUDA was skipped: {environment.no_gpu_reason or 'the target sees no NVIDIA GPU'}."
    return Finding("cuda-skipped", "warning", message, "Require it with --provider cuda, or name --provider cpu.")


def has_mode(case: Case) -> bool:
    return case.mode != "cuda-graph" or case.provider in NVIDIA_PROVIDERS
