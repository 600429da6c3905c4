"""What all of a run's comparisons need."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from ortwatch.measure.cases import measure_jobs
from ortwatch.measure.job import Job
from ortwatch.measure.placement import place_jobs
from ortwatch.records.measurement import Measurement
from ortwatch.records.progress import Progress
from ortwatch.records.suite import Suite
from ortwatch.targets.probe import Probed
from ortwatch.targets.target import Target

Measure = Callable[[Iterable[Job]], Mapping[Job, Measurement]]
"""Measures some jobs in a fresh process of one build."""


@dataclass(frozen=True)
class Setup:
    ours: Probed
    suite: Suite
    files: Mapping[str, Mapping[str, str]]
    """For each local model's path, the files to send."""
    start: Callable[[Target], Probed]
    progress: Progress
    timed: Collection[str] | None = None
    """The keys of the cases whose speed is compared. None stands for all."""

    def measure(self, jobs: Iterable[Job], build: Probed | None = None) -> dict[Job, Measurement]:
        """Measure the jobs in a fresh process, by default of the build that is being judged."""
        agent, environment = (build or self.ours).agent, (build or self.ours).environment
        placed = place_jobs(agent, environment, list(jobs), self.progress)
        return measure_jobs(agent, environment, placed, self.progress)
