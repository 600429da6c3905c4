"""Find a good side, and inputs on which a suspect's fault shows against it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from typing import Literal

from ortwatch.causes.edge_faults import edge_fault
from ortwatch.causes.references import References
from ortwatch.causes.sides import Inputs, Outcome, Side
from ortwatch.causes.suspects import FIGURES, UNOPTIMISED_DIFFERS, Suspect
from ortwatch.causes.symptoms import FAR, Differs, Fails, NotFinite, Slower, Symptom
from ortwatch.verdicts.regressions import differing_settings

Against = Literal["reference", "this build", "cpu", "unoptimised", "itself"]
"""What the good side is. It is "this build" when the reference turns out to be the wrong one."""
_FEEDS_AT_ONCE = 16


@dataclass(frozen=True)
class Contrast:
    """Two ways to run a model, of which one shows a fault."""

    symptom: Symptom
    bad: Side
    good: Side
    shown: Outcome
    wanted: Outcome
    against: Against

    @property
    def inputs(self) -> Inputs:
        return self.shown.inputs

    @property
    def same_file(self) -> bool:
        return self.bad.job.file.hash == self.good.job.file.hash

    @property
    def two_builds(self) -> bool:
        return self.bad.agent is not self.good.agent

    @property
    def other_settings(self) -> list[str]:
        """The settings in which two builds differ, as they can where each has its application's own."""
        return differing_settings(self.bad.job.settings, self.good.job.settings) if self.two_builds else []

    @cached_property
    def unoptimised(self) -> Outcome:
        """What the bad side gives with optimisation off."""
        return self.bad.unoptimised.run(self.inputs, self.symptom.timed)


def find_contrast(suspect: Suspect, ours: Side, references: References) -> Contrast | None:
    ours = ours.on_cpu if suspect.code == UNOPTIMISED_DIFFERS else ours
    for symptom, good, against in _good_sides(suspect, ours, references):
        if against == "reference" and isinstance(symptom, Differs) and suspect.measurement.on_edge_inputs:
            fault = edge_fault(suspect, ours, good)
            return fault and _rightly_blamed(Contrast(*fault, against))
        feeds = islice(suspect.inputs(), 1) if isinstance(symptom, Slower) else suspect.inputs()
        for group in in_groups(feeds):
            outcomes = ours.run_each(group, symptom.timed)
            wanted = cache(partial(good.run_each, group, symptom.timed))
            for place, shown in enumerate(outcomes):
                if not symptom.is_clear or symptom.score(shown, lambda: wanted()[place]):  # noqa: B023
                    return _rightly_blamed(Contrast(symptom, ours, good, shown, wanted()[place], against))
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
        if comparison and other and (theirs := references.side_for(ours)):
            grown = [each.after / max(each.before, 1e-3) for each in comparison.growth if each.field == FIGURES[code]]
            ratio = grown[0] if grown else comparison.estimate.ratio or 1
            # With another file, only the profiles are compared.
            yield Slower(FIGURES[code], ratio if theirs.job.file.hash == job.file.hash else 1), theirs, "reference"
        return
    symptom = Fails(failure) if failure else Differs.in_job(ours.job)
    baseline = comparison.baseline.result if comparison and comparison.baseline else None
    may_show_it = failure or (measurement.against_reference and measurement.against_reference.difference)
    worked_there = other is None or (other.status, other.model_hash) == ("ok", job.file.hash)
    theirs = references.side_for(ours) if may_show_it and worked_there else None
    if theirs and theirs.job.file.hash == job.file.hash:
        yield symptom if failure else Differs.in_job(ours.job, rounding=measurement.rounding), theirs, "reference"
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
    swapped = Contrast(symptom, contrast.good, contrast.bad, contrast.wanted, shown, "this build")
    return swapped if symptom.is_cured(swapped.unoptimised, shown) else contrast
