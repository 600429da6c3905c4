"""A case with all that is needed to run it."""

from collections.abc import Iterable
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
