"""Diagnoses the target of the cases that failed in a run."""

from collections.abc import Mapping
from contextlib import suppress

from ortwatch.data.signatures import load_signatures
from ortwatch.measure.examination import examine
from ortwatch.measure.job import Job
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import TargetError
from ortwatch.records.measurement import Measurement
from ortwatch.records.progress import Progress
from ortwatch.targets.probe import Probed
from ortwatch.verdicts.diagnosis import with_causes


def explain_failures(probed: Probed, measured: Mapping[Job, Measurement], progress: Progress) -> dict[Job, Measurement]:
    """The failed cases whose cause may lie in the target and not in their model, with that cause."""
    by_provider: dict[str, list[Job]] = {}
    for job, each in measured.items():
        if each.failure and (job.case.provider in NVIDIA_PROVIDERS or each.failure.kind == "absent" or probed.failure):
            by_provider.setdefault(job.case.provider, []).append(job)
    explained: dict[Job, Measurement] = {}
    for provider, jobs in by_provider.items():
        progress(f"Examining why {provider} fails", 0, 0)
        device = {key: value for key, value in jobs[0].case.options.items() if key == "device_id"}
        with suppress(TargetError):  # The cases then keep what their own output says.
            diagnosis = examine(probed.agent, probed.environment, probed.failure, provider, device)
            explained |= {job: with_causes(measured[job], diagnosis, load_signatures()) for job in jobs}
    return explained
