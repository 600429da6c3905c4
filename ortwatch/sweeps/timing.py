"""Time many targets in rounds, and rank them."""

import math
import time
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean, stdev
from typing import Generic, TypeVar

from ortwatch.compare.by_pairs import EXCLUSIVE, timed_apart
from ortwatch.compare.rounds import Rounds
from ortwatch.orchestration.context import Quiet
from ortwatch.records.baseline import Comparison, Estimate
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.request import Progress
from ortwatch.records.run import Speed
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.job import Job
from ortwatch.runners.onnxruntime.cases import failed
from ortwatch.targets.transport.probe import Probed
from ortwatch.tasks.member import Member
from ortwatch.verdicts.speed import EMULATED, LOOKS, seems_slower, t_quantile, threshold_for

# How fast many targets are against each other, from rounds in which they took turns.
#
# A round gives one log ratio for several cases: the mean of theirs, which varies much less than any one case's. The
# rounds get Student's interval. The rule for two builds would decide nothing in the few that many targets have time
# for: it trims two of them, and is made for a gate that must hardly ever raise a false alarm.

T = TypeVar("T", bound=Hashable)
MISTAKES = 0.05
"""For each end of an interval. It is shared equally among the comparisons and the looks (Bonferroni)."""
FEWEST_ROUNDS = 3


@dataclass
class Timings(Generic[T]):
    thresholds: dict[str, float] = field(default_factory=dict)
    """The smallest change that counts, by the key of each case that is timed."""
    rounds: list[dict[str, dict[T, float]]] = field(default_factory=list)
    """For each case, the log of each target's time over that of any one of them."""

    def estimate(self, target: T, references: Mapping[str, T], comparisons: int) -> Estimate:
        """`references` has what each case is held against. `comparisons` share the allowance for mistakes."""
        if not (log_ratios := self._log_ratios(target, references)):
            return Estimate("inconclusive")
        centre, count = fmean(log_ratios), len(log_ratios)
        if count < FEWEST_ROUNDS:
            return Estimate("inconclusive", math.exp(centre))
        quantile = t_quantile(count - 1, MISTAKES / (len(LOOKS) * max(comparisons, 1)))
        margin, least = (
            min(quantile * stdev(log_ratios) / math.sqrt(count), 20),
            math.log1p(self._threshold(references)),
        )
        speed: Speed = "same" if abs(centre) + margin < least else "inconclusive"
        if abs(centre) > max(margin, least):
            speed = "slower" if centre > 0 else "faster"
        return Estimate(speed, math.exp(centre), (math.exp(centre - margin), math.exp(centre + margin)))

    def fastest(self, targets: Sequence[T], cases: Collection[str]) -> dict[T, Estimate]:
        """The one that seems fastest, then each that isn't shown to be slower than it, with how it compares."""
        if (leader := self._leader(targets, cases)) is None:
            return dict.fromkeys(targets, Estimate("inconclusive") if len(targets) > 1 else Estimate("same", 1.0))
        others = [each for each in targets if each != leader]
        estimates = {each: self.estimate(each, dict.fromkeys(cases, leader), len(others)) for each in others}
        tied = {each: estimate for each, estimate in estimates.items() if estimate.speed != "slower"}
        return {leader: Estimate("same", 1.0), **tied}

    def needs_a_look(self, targets: Sequence[T], cases: Collection[str]) -> bool:
        """Whether one seems slower than another, and has had too few rounds for that to be shown."""
        if (leader := self._leader(targets, cases)) is None:
            return False
        references = dict.fromkeys(cases, leader)
        ratios = [self._log_ratios(target, references) for target in targets]
        return any(len(each) < LOOKS[0] and seems_slower(each, self._threshold(cases)) for each in ratios)

    def _leader(self, targets: Sequence[T], cases: Collection[str]) -> T | None:
        timed = [each for each in targets if self._log_ratios(each, dict.fromkeys(cases, each))]
        ratios = {each: self.estimate(each, dict.fromkeys(cases, timed[0]), 1).ratio or math.inf for each in timed}
        return min(timed, key=ratios.__getitem__, default=None)

    def _log_ratios(self, target: T, references: Mapping[str, T]) -> list[float]:
        """Only from the rounds that have every case, or a target would gain by missing its worst."""
        return [
            fmean(times[case][target] - times[case][other] for case, other in references.items())
            for times in self.rounds
            if references and all({target, other} <= times.get(case, {}).keys() for case, other in references.items())
        ]

    def _threshold(self, cases: Collection[str]) -> float:
        return math.expm1(fmean(math.log1p(self.thresholds[case]) for case in cases))


# Times many targets in rounds, until they are told apart or the time is up.

MOST_AT_ONCE = 8
"""More targets than this take turns in several heats, each beside the reference."""


def time_targets(
    members: Sequence[Member], settings: SpeedSettings, progress: Progress, quiet: Quiet
) -> Timings[Member]:
    """Each case gets its comparison with the first of them that can be timed in it."""
    timings, apart = Timings[Member](), dict[Job, str]()
    heats = _heats(members, apart)
    for heat in heats:
        for case in heat.jobs:
            timings.thresholds[case] = threshold_for(settings, heat.members[0].cases[case].result.p50_ms or 1)
    timed = {member for heat in heats for member in heat.members}
    deadline = time.monotonic() + settings.budget * (1 + (len(timed) - 2) / 4)
    with quiet():
        while heats:
            progress(f"Comparing {len(timed)} targets, round {len(timings.rounds) + 1}", len(timings.rounds), LOOKS[-1])
            started = time.monotonic()
            timings.rounds.append({})
            intact = [heat.run(timings.rounds[-1]) for heat in heats]
            heats = heats if all(intact) else _heats(members, apart)
            if _is_enough(members, timings, 2 * time.monotonic() - started > deadline):
                break
    _add_comparisons(members, timings, {job.case.key: reason for job, reason in apart.items()})
    return timings


def contenders(members: Sequence[Member]) -> tuple[list[Member], set[str]]:
    """Those on which everything works, and what everything is: each case that runs on any of them."""
    cases = {case for member in members for case in member.cases if member.ran(case)}
    return [member for member in members if member.works and all(map(member.ran, cases))], cases


def references(members: Sequence[Member], member: Member) -> dict[str, Member]:
    """For each case in which it is timed beside another target's, that target."""
    fields = {case: _field(members, case) for case in member.cases}
    return {case: field[0] for case, field in fields.items() if member in field[1:]}


@dataclass
class _Heat:
    members: tuple[Member, ...]
    jobs: dict[str, Job]
    rounds: Rounds

    def run(self, times: dict[str, dict[Member, float]]) -> bool:
        """Adds to `times`, and returns whether all of its targets can go on with all of its cases."""
        if any(member.trouble for member in self.members):
            return False
        try:
            outcome = self.rounds.run(list(self.jobs.values()), effort=1)
        except OrtwatchError as error:
            self._drop_the_lost(error)
            return False
        for job, log_ratios in outcome.log_ratios.items():
            times.setdefault(job.case.key, {}).update(zip(self.members, map(float, log_ratios), strict=True))
        for job, (agent, failure) in outcome.failures.items():
            member = next(each for each in self.members if _probed(each).agent is agent)
            member.cases[job.case.key] = failed(job, failure, _probed(member).environment)
        return not outcome.failures

    def _drop_the_lost(self, error: OrtwatchError) -> None:
        """The error doesn't say whose it is. If all still answer, none of them can be trusted to finish a round."""
        for member in self.members:
            member.rest()
        if len(lost := [member for member in self.members if member.trouble]) < 2:
            for member in lost or self.members:
                member.trouble = error.finding  # It has the agent's last words.


def _heats(members: Sequence[Member], apart: dict[Job, str]) -> list[_Heat]:
    """The cases that the same targets can run share their processes."""
    shared: dict[tuple[Member, ...], list[str]] = {}
    for case in dict.fromkeys(case for member in members for case in member.cases):
        field = _field(members, case)
        for start in range(1, len(field), MOST_AT_ONCE - 1):
            shared.setdefault((field[0], *field[start : start + MOST_AT_ONCE - 1]), []).append(case)
    return [_heat(field, cases, apart) for field, cases in shared.items()]


def _heat(members: tuple[Member, ...], cases: list[str], apart: dict[Job, str]) -> _Heat:
    environments = [_probed(member).environment for member in members]
    jobs = {case: members[0].jobs[case] for case in cases}
    if any(gpu.exclusive for environment in environments for gpu in environment.gpus):
        apart |= {job: EXCLUSIVE for job in jobs.values() if job.case.provider in NVIDIA_PROVIDERS}
    slowest = {job: max(member.cases[case].result.p50_ms or 0 for member in members) for case, job in jobs.items()}
    cpus = sorted(set.intersection(*(set(environment.cpus) for environment in environments)))
    return _Heat(members, jobs, Rounds([_probed(member).agent for member in members], slowest, cpus, apart, {}))


def _field(members: Sequence[Member], case: str) -> list[Member]:
    """Those that can be timed in a case, with the same file as the first of them."""
    able = [each for each in members if each.ran(case) and not each.trouble and not _probed(each).environment.emulated]
    return [each for each in able if each.jobs[case].file.hash == able[0].jobs[case].file.hash]


def _is_enough(members: Sequence[Member], timings: Timings[Member], time_is_up: bool) -> bool:
    count, racing = len(timings.rounds), contenders(members)
    if time_is_up or count == LOOKS[-1]:
        return count >= FEWEST_ROUNDS and (count >= LOOKS[0] or not timings.needs_a_look(*racing))
    if count not in LOOKS:
        return False
    estimates = [timings.fastest(*racing).values(), *(_estimates(members, each, timings).values() for each in members)]
    return all(estimate.speed != "inconclusive" for estimate in chain(*estimates))


def _estimates(members: Sequence[Member], member: Member, timings: Timings[Member]) -> dict[str, Estimate]:
    held = references(members, member)
    return {case: timings.estimate(member, {case: other}, len(held)) for case, other in held.items()}


def _add_comparisons(members: Sequence[Member], timings: Timings[Member], apart: dict[str, str]) -> None:
    unsure = f"{len(timings.rounds)} rounds weren't enough to tell"
    for member in members:
        if member.probed and member.probed.environment.emulated:
            _set(member, member.cases, Comparison(EMULATED))
        for case, estimate in _estimates(members, member, timings).items():
            reason = unsure if estimate.speed == "inconclusive" else None
            _set(member, [case], Comparison(replace(estimate, reason=reason), "pairs" if estimate.ratio else None))
            if case in apart:
                member.note(case, timed_apart("The targets", apart[case]))


def _set(member: Member, cases: Collection[str], comparison: Comparison) -> None:
    member.cases |= {case: replace(member.cases[case], comparison=comparison) for case in cases}


def _probed(member: Member) -> Probed:
    assert member.probed  # It has run a case.
    return member.probed
