"""Define the interface of a runner, and the jobs that it measures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, ClassVar, Protocol

from ortwatch.data.feeds import Feeds
from ortwatch.data.inputs import free_dims
from ortwatch.data.toml_file import suggest, where_set
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding, InputError
from ortwatch.records.measurement import Measurement
from ortwatch.records.model_file import ModelFile
from ortwatch.records.pipeline import Plan
from ortwatch.records.request import Progress, Request
from ortwatch.records.run import Run
from ortwatch.records.suite import Model
from ortwatch.targets.target import Target
from ortwatch.targets.transport.probe import Probed


@dataclass(frozen=True, eq=False)
class Job:
    """A case, with the model's file and the inputs that are needed to measure it."""

    case: Case
    model: Model
    file: ModelFile
    feeds: Feeds
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The settings that this build runs the case with in place of the case's own. They aren't part of its identity."""

    @property
    def settings(self) -> Case:
        """Return the case as it is run."""
        return replace(self.case, **self.overrides)

    def with_settings(self, **overrides: object) -> "Job":
        return replace(self, overrides={**self.overrides, **overrides})


@dataclass(frozen=True)
class Loaded:
    jobs: Sequence[Job]
    unmeasured: Sequence[Measurement] = ()
    """The cases that can't be measured: the model is missing or can't run, or the provider lacks the mode."""
    findings: Sequence[Finding] = ()


class Runner(Protocol):
    """A way of measuring cases, in one started target."""

    takes_turns: ClassVar[bool]
    """Whether it can be paused for another build's turn. If so, `probed` is set; if not, whole processes alternate."""
    build: Build
    probed: Probed | None

    def __init__(self, plan: Plan, target: Target, progress: Progress) -> None:
        """Start the target, and probe its environment."""

    @staticmethod
    def check(request: Request, alone: bool) -> None:
        """Refuse flags that this runner can't honour. Unless `alone` is set, they may be meant for another runner."""

    @staticmethod
    def heading(run: Run) -> str | None:
        """Return the name and version of the measuring tool, if a report should show them above the results."""

    @property
    def environment(self) -> Environment:
        """Return what is known of the target so far. Some libraries appear only once a case has run."""

    @property
    def findings(self) -> Sequence[Finding]:
        """Return the findings that concern the whole target and no single case."""

    def load(self) -> Loaded:
        """Turn the plan's suite into jobs."""

    def measure(self, jobs: Iterable[Job]) -> dict[Job, Measurement]:
        """Measure the jobs in fresh processes. It can be called again."""

    def rest(self) -> None:
        """Free the GPU for other targets. Raise `MeasureError` if the target was lost or couldn't measure."""

    def close(self) -> None: ...


def loaded_together(jobs: Iterable[Job]) -> list[list[Job]]:
    """Group the jobs whose sessions are open at once: a job alone, or with `together` a suite's at one batch."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        case = job.case
        sizes = tuple(job.model.dims[name] for name in job.model.dim_lists)
        shared = case.suite, case.provider, case.batch, case.mode, case.concurrency, sizes
        key = shared if job.model.together else job
        groups.setdefault(key, []).append(job)
    return list(groups.values())


def companions(group: Sequence[Job], jobs: Iterable[Job]) -> list[Job]:
    """Return a job for each `together` model that has no case in this group, but must be loaded beside it."""
    if not group[0].model.together:
        return []
    case, present = group[0].case, {job.case.model for job in group}
    alike = (job for job in jobs if (job.case.suite, job.case.provider) == (case.suite, case.provider))
    return list({job.case.model: job for job in alike if job.model.together and job.case.model not in present}.values())


def dims_of(model: Model, file: ModelFile) -> dict[str, int]:
    """Return the suite's `dims` that this file has as free dimensions. Only those are part of its cases."""
    return {name: size for name, size in model.dims.items() if name in free_dims(file.inputs)}


def at_each_size(model: Model, file: ModelFile) -> list[Model]:
    """Return the model once for each combination of the sizes that are listed for this file's free dimensions."""
    free = free_dims(file.inputs)
    lists = {name: sizes if name in free else sizes[:1] for name, sizes in model.dim_lists.items()}
    return [replace(model, dims=model.dims | dict(zip(lists, each, strict=True))) for each in product(*lists.values())]


def check_dims(jobs: list[Job]) -> None:
    """Refuse a name in a suite's `dims` that none of its models has as a free dimension."""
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
