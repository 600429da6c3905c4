"""A case with all that is needed to run it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ortwatch.data.feeds import Feeds
from ortwatch.data.inputs import free_dims
from ortwatch.data.toml_file import suggest, where_set
from ortwatch.records.case import Case
from ortwatch.records.finding import Finding, InputError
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


# The sizes that a suite's `dims` give to its models' free dimensions.


def dims_of(model: Model, file: ModelFile) -> dict[str, int]:
    """Only those that the file has are part of its cases."""
    return {name: size for name, size in model.dims.items() if name in free_dims(file.inputs)}


def check_dims(jobs: list[Job]) -> None:
    """A suite's `dims` are for whichever of its models have them, but a name that none has is a mistake."""
    known: dict[str, list[str]] = {}
    for job in jobs:
        known.setdefault(job.model.suite, []).extend(free_dims(job.file.inputs))
    for job in jobs:
        for name in job.model.dims:
            if name not in (names := known[job.model.suite]):
                fix = suggest(name, sorted(set(names))) if names else "Remove it: their shapes are fixed."
                where = where_set(job.model, name, anywhere=True)
                raise InputError("bad-suite", f"{where}: no model has a free dimension {name!r}.", fix)


def dims_guessed(model: Model, feeds: Feeds) -> Iterator[Finding]:
    if feeds.guessed_dims:
        sizes = ", ".join(f"{name} = {size}" for name, size in feeds.guessed_dims.items())
        message = f"{model.name} has free dimensions besides the batch, and was run with {sizes}."
        yield Finding("dims-guessed", "info", message, "Set the sizes that you serve with `dims` in a suite.")
