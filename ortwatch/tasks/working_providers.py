"""Finds the providers on which a target really computes."""

from contextlib import closing

from ortwatch.measure.examination import examine
from ortwatch.records.case import NVIDIA_PROVIDERS, PROVIDERS
from ortwatch.records.finding import TargetError
from ortwatch.records.progress import Progress
from ortwatch.targets.probe import probe
from ortwatch.targets.target import Target


def working_providers(target: Target, progress: Progress) -> list[str]:
    """TensorRT is left to be asked for by name, since it takes minutes to build each engine."""
    progress(f"Trying the providers of {target.name}", 0, 0)
    with closing(target.start(progress)) as agent:
        environment, failure = probe(agent)
        built = [name for name, own in PROVIDERS.items() if own in environment.providers and name != "tensorrt"]
        plausible = [name for name in built if environment.gpus or name not in NVIDIA_PROVIDERS]
        working = [name for name in plausible if examine(agent, environment, failure, name, {}).works]
    if not working:
        raise TargetError("ort-import-failed", f"No provider works in {target.name}.", "`ortwatch doctor` says why.")
    return working
