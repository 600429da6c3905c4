"""Find a good side, and inputs on which a suspect's fault shows against it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Literal

from ortwatch.causes.sides import Deadline, Inputs, Outcome, Side
from ortwatch.causes.suspects import FIGURES, UNOPTIMISED_DIFFERS, Suspect
from ortwatch.causes.symptoms import FAR, Differs, Fails, NotFinite, Slower, Symptom
from ortwatch.compare.earlier_builds import find_earlier
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.pipeline import Counterpart, TargetRun
from ortwatch.records.request import Progress
from ortwatch.runners.protocol import Job
from ortwatch.targets.target import Target
from ortwatch.targets.transport.probe import Probed

Against = Literal["reference", "this build", "cpu", "unoptimised", "itself"]
"""What the good side is. It is "this build" when the reference turns out to be the wrong one."""
_FEEDS_AT_ONCE = 16


@dataclass(frozen=True)
class Contrast:
    """Two ways to run a model, of which one shows a fault."""

    symptom: Symptom
    bad: Side
    good: Side
    against: Against
    shown: Outcome
    wanted: Outcome

    @property
    def inputs(self) -> Inputs:
        return self.shown.inputs

    @property
    def same_file(self) -> bool:
        return self.bad.job.file.hash == self.good.job.file.hash

    @property
    def two_builds(self) -> bool:
        return self.bad.agent is not self.good.agent

    @cached_property
    def unoptimised(self) -> Outcome:
        """What the bad side gives with optimisation off."""
        return self.bad.unoptimised.run(self.inputs, self.symptom.timed)


class References:
    """Starts the reference builds again, each once and only when it is needed. Leaving `stack` closes them."""

    def __init__(self, run: TargetRun, stack: ExitStack, progress: Progress) -> None:
        self._run, self._stack, self._progress = run, stack, progress
        self._started: dict[str | None, Probed | None] = {}

    def side(self, job: Job, deadline: Deadline) -> Side | None:
        """Return the case as its reference runs it, if that build can be started."""
        for counterpart in self._counterparts(job):
            deadline.left()
            with suppress(OrtwatchError):
                if probed := self._probed(counterpart):
                    agent, theirs = probed.agent, counterpart.job
                    file = agent.models.get(theirs.file.hash) or (
                        agent.examine(theirs.file.path)
                        if theirs.model.in_target
                        else agent.send(self._run.plan.files[theirs.model.path])
                    )
                    return Side(probed, replace(theirs, file=file), deadline)
        return None

    def _counterparts(self, job: Job) -> list[Counterpart]:
        run = self._run
        if job.case.key in run.counterparts:
            return [run.counterparts[job.case.key]]
        # The gate needs no reference to judge a case that fails, so it may not have started one.
        if run.plan.against or run.ran(job.case.key) or not (baseline := run.plan.baselines.get(job.case.key)):
            return []
        targets: list[Target] = []
        with suppress(OrtwatchError):
            targets = find_earlier(run.plan.target, (run.build, run.environment), baseline)
        return [Counterpart(target, baseline.build, job) for target in targets]

    def _probed(self, counterpart: Counterpart) -> Probed | None:
        key = f"{counterpart.target.name} {counterpart.build.id}"
        if key not in self._started:
            assert self._run.runner
            self._started[key] = None
            runner = type(self._run.runner)(self._run.plan, counterpart.target, self._progress)
            self._stack.enter_context(closing(runner))
            self._started[key] = runner.probed if runner.build.id == counterpart.build.id else None
        return self._started[key]


def find_contrast(suspect: Suspect, ours: Side, references: References) -> Contrast | None:
    ours = ours.on_cpu if suspect.code == UNOPTIMISED_DIFFERS else ours
    for symptom, good, against in _good_sides(suspect, ours, references):
        feeds = islice(suspect.inputs(), 1) if isinstance(symptom, Slower) else suspect.inputs()
        for group in in_groups(feeds):
            outcomes = ours.run_each(group, symptom.timed)
            wanted = cache(partial(good.run_each, group, symptom.timed))
            for place, shown in enumerate(outcomes):
                if not symptom.is_clear or symptom.score(shown, lambda: wanted()[place]):  # noqa: B023
                    return _rightly_blamed(Contrast(symptom, ours, good, against, shown, wanted()[place]))
            if outcomes[-1].failure:
                break
    return None


def in_groups(feeds: Iterable[Inputs]) -> Iterator[list[Inputs]]:
    """Group feeds so that few sessions are opened, and few outputs are in memory."""
    rest = iter(feeds)
    return iter(lambda: list(islice(rest, _FEEDS_AT_ONCE)), [])


def _good_sides(suspect: Suspect, ours: Side, references: References) -> Iterator[tuple[Symptom, Side, Against]]:
    """Yield what may be rid of the fault, best first. Another file's numbers say nothing about the runtime."""
    job, measurement, code = suspect.job, suspect.measurement, suspect.code
    comparison, failure = measurement.comparison, measurement.failure
    if code == "outputs-not-finite":
        yield NotFinite(), ours, "itself"
        return
    other = comparison.other if comparison else None
    if code in FIGURES:
        if comparison and other and (theirs := references.side(job, ours.deadline)):
            grown = [each.after / max(each.before, 1e-3) for each in comparison.growth if each.field == FIGURES[code]]
            ratio = grown[0] if grown else comparison.estimate.ratio or 1
            # With another file, only the profiles are compared.
            yield Slower(FIGURES[code], ratio if theirs.job.file.hash == job.file.hash else 1), theirs, "reference"
        return
    symptom = Fails(failure) if failure else Differs.in_job(ours.job)
    baseline = comparison.baseline.result if comparison and comparison.baseline else None
    may_show_it = failure or (measurement.against_reference and measurement.against_reference.difference)
    worked_there = other is None or (other.status, other.model_hash) == ("ok", job.file.hash)
    theirs = references.side(job, ours.deadline) if may_show_it and worked_there else None
    if theirs and theirs.job.file.hash == job.file.hash:
        yield symptom, theirs, "reference"
    if ours.on_cpu is not ours:
        yield symptom, ours.on_cpu, "cpu"
    has_new_file = any(result and result.model_hash not in (None, job.file.hash) for result in (other, baseline))
    if ours.job.settings.optimisation != "none" and (failure or not has_new_file):
        yield symptom if failure else Differs.in_job(ours.job, FAR), ours.unoptimised, "unoptimised"


def _rightly_blamed(contrast: Contrast) -> Contrast:
    """Swap the sides if only this build agrees with the unoptimised graph, as both builds compute that."""
    symptom, shown = contrast.symptom, contrast.shown
    if not (isinstance(symptom, Differs) and contrast.two_builds and symptom.is_cured(contrast.unoptimised, shown)):
        return contrast
    swapped = Contrast(symptom, contrast.good, contrast.bad, "this build", contrast.wanted, shown)
    return swapped if symptom.is_cured(swapped.unoptimised, shown) else contrast
