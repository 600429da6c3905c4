"""Choose a model's providers and modes, and report a GPU that is lost or shared."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ortwatch.records.case import NVIDIA_PROVIDERS, PROVIDERS, Case
from ortwatch.records.environment import Environment, Gpu, GpuUse
from ortwatch.records.finding import Finding
from ortwatch.records.suite import Model

IDLE_MB = 2048
"""NVML counts a desktop as used, and an old driver's reserve. More than this gives away a process that it hides."""
_MOST_PIDS = 5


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
    """Report a build that has lost its GPU. With no provider named, it would pass on its CPU alone."""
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


def shared_gpus(cases: Sequence[Case], gpus: Sequence[Gpu], uses: Sequence[GpuUse]) -> Iterator[Finding]:
    """Warn of other work on the GPUs that are about to be timed.

    `cases` are those on NVIDIA's providers, and `uses` were seen while no process of ours was on a GPU.
    """
    by_uuid: dict[str | None, GpuUse] = {use.uuid: use for use in uses}
    for index, gpu in enumerate(gpus):
        on_it = tuple(case for case in cases if case.options.get("device_id", "0") == str(index))
        if on_it and (use := by_uuid.get(gpu.uuid)) and (use.pids or use.used_mb > IDLE_MB):
            message = f"Another process is using GPU {index}, {gpu.name} ({_seen(use)}), so its times may be too slow."
            fix = "Find it with nvidia-smi on the host, and stop it."
            yield Finding("gpu-shared", "warning", message, fix).about(on_it)


def _seen(use: GpuUse) -> str:
    pids = [f"process {pid}" for pid in use.pids[:_MOST_PIDS]]
    return ", ".join([*pids, f"{use.used_mb:,} MB in use"] if use.used_mb else pids)
