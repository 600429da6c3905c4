"""Diagnoses a target, for `doctor`."""

from contextlib import closing
from dataclasses import replace

from ortwatch.data.providers import provider_name
from ortwatch.measure.examination import examine
from ortwatch.records.evidence import Diagnosis
from ortwatch.records.progress import Progress
from ortwatch.records.suite import Preload
from ortwatch.targets.probe import probe
from ortwatch.targets.target import Target
from ortwatch.verdicts.diagnosis import when_not_asked_for


def examine_target(target: Target, provider: str | None, preload: Preload | None, progress: Progress) -> Diagnosis:
    """With no provider named it examines CUDA, which has to work only where the target was granted a GPU."""
    name = provider_name(provider or "cuda", "--provider")
    with closing(target.start(progress)) as agent:
        agent.preload = preload
        environment, failure = probe(agent)
        diagnosis = replace(examine(agent, environment, failure, name, {}), notes=tuple(agent.notes))
        if provider or diagnosis.works or diagnosis.has_gpu:
            return diagnosis
        return when_not_asked_for(diagnosis, examine(agent, environment, failure, "cpu", {}))
