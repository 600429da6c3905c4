"""The sizes that a suite's `dims` give to its models' free dimensions."""

from collections.abc import Iterator

from ortwatch.data.feeds import Feeds
from ortwatch.data.shapes import free_dims
from ortwatch.data.spelling import suggest
from ortwatch.data.toml_file import where_set
from ortwatch.measure.job import Job
from ortwatch.records.finding import Finding, InputError
from ortwatch.records.model_file import ModelFile
from ortwatch.records.suite import Model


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
