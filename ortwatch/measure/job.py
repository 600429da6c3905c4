"""A case with all that is needed to run it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ortwatch.data.feeds import Feeds
from ortwatch.records.case import Case
from ortwatch.records.model_file import ModelFile
from ortwatch.records.suite import Model


@dataclass(frozen=True, eq=False)
class Job:
    case: Case
    model: Model
    file: ModelFile
    feeds: Feeds


def loaded_together(jobs: Iterable[Job]) -> list[list[Job]]:
    """Groups whose sessions are open at once: a job alone, or with `together` a suite's models at one batch."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        case = job.case
        key = (case.suite, case.provider, case.batch, case.mode) if job.model.together else job
        groups.setdefault(key, []).append(job)
    return list(groups.values())


def companions(group: Sequence[Job], jobs: Iterable[Job]) -> list[Job]:
    """With `together`, a job for each of the suite's models that has no case in this group, and is loaded anyway."""
    if not group[0].model.together:
        return []
    case, present = group[0].case, {job.case.model for job in group}
    alike = (job for job in jobs if (job.case.suite, job.case.provider) == (case.suite, case.provider))
    return list({job.case.model: job for job in alike if job.model.together and job.case.model not in present}.values())
