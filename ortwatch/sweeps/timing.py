"""Time many targets in rounds, and rank them.

A round gives one log ratio for several cases: the mean of theirs, which varies much less than any one case's. The
rounds get Student's interval. The rule for two builds would decide nothing in the six or so rounds that many targets
have time for: it trims two of them, and is made for a gate that must hardly ever raise a false alarm.
"""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean, median, stdev

from ortwatch.compare.by_pairs import EXCLUSIVE, timed_apart
from ortwatch.compare.rounds import Rounds
from ortwatch.records.baseline import Comparison, Estimate
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.pipeline import Context, TargetRun
from ortwatch.records.run import Speed
from ortwatch.runners.onnxruntime.cases import failed
from ortwatch.runners.protocol import Job
from ortwatch.targets.transport.agent import Agent
from ortwatch.verdicts.speed import EMULATED, t_quantile, threshold_for

MISTAKES = 0.05
"""The error rate at each end of an interval. It is shared equally among the comparisons and the looks (Bonferroni)."""
LOOKS = (6, 9, 14, 24, 44)
"""The counts of rounds at which the timing may end."""
FEWEST_ROUNDS = 3
MOST_AT_ONCE = 8
"""More targets than this take turns in several groups, each beside the reference."""


@dataclass
class Timings:
    thresholds: dict[str, float] = field(default_factory=dict)
    """The smallest change that counts, by the key of each case that is timed."""
    rounds: list[dict[str, dict[int, float]]] = field(default_factory=list)
    """For each case, the log of each target's time over that of any one of them."""

    def estimate(self, target: int, references: Mapping[str, int], comparisons: int) -> Estimate:
        """Compare a target with each case's reference. `comparisons` is how many share the error rate."""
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

    def fastest(self, targets: Sequence[int], cases: Collection[str]) -> dict[int, Estimate]:
        """Return the target that seems fastest, and each that isn't shown to be slower, with their estimates."""
        if (leader := self._leader(targets, cases)) is None:
            return dict.fromkeys(targets, Estimate("inconclusive") if len(targets) > 1 else Estimate("same", 1.0))
        others = [target for target in targets if target != leader]
        estimates = {other: self.estimate(other, dict.fromkeys(cases, leader), len(others)) for other in others}
        tied = {other: estimate for other, estimate in estimates.items() if estimate.speed != "slower"}
        return {leader: Estimate("same", 1.0), **tied}

    def needs_a_look(self, targets: Sequence[int], cases: Collection[str]) -> bool:
        """Say whether a target seems slower than another, and has had too few rounds for that to be shown."""
        if (leader := self._leader(targets, cases)) is None:
            return False
        references = dict.fromkeys(cases, leader)
        ratios = [self._log_ratios(target, references) for target in targets]
        return any(0 < len(each) < LOOKS[0] and median(each) > math.log1p(self._threshold(cases)) for each in ratios)

    def _leader(self, targets: Sequence[int], cases: Collection[str]) -> int | None:
        timed = [each for each in targets if self._log_ratios(each, dict.fromkeys(cases, each))]
        ratios = {each: self.estimate(each, dict.fromkeys(cases, timed[0]), 1).ratio or math.inf for each in timed}
        return min(timed, key=ratios.__getitem__, default=None)

    def _log_ratios(self, target: int, references: Mapping[str, int]) -> list[float]:
        """Return the ratios of the rounds that have every case. A target would gain by missing its worst one."""
        return [
            fmean(times[case][target] - times[case][other] for case, other in references.items())
            for times in self.rounds
            if references and all({target, other} <= times.get(case, {}).keys() for case, other in references.items())
        ]

    def _threshold(self, cases: Collection[str]) -> float:
        return math.expm1(fmean(math.log1p(self.thresholds[case]) for case in cases))


@dataclass(frozen=True)
class TimedRuns:
    """A matrix's targets and their rounds of timing. A target is known by its place in `runs`."""

    runs: Sequence[TargetRun]
    order: Sequence[int]
    """Those on which everything works come first, so that one of them is the reference."""
    timings: Timings
    """Those of the median call, by which the targets are ranked."""
    means: Timings

    def contenders(self) -> tuple[list[int], set[str]]:
        """Return the targets on which everything works, and what everything is: each case that any of them runs."""
        paired = [place for place, run in enumerate(self.runs) if run.runner and run.runner.takes_turns]
        cases = {case for place in paired for case in self.runs[place].measurements if self.runs[place].ran(case)}
        return [place for place in paired if self.runs[place].works and all(map(self.runs[place].ran, cases))], cases

    def able(self, case: str) -> list[int]:
        """Return the targets that can be timed in a case."""
        runs = [(place, self.runs[place]) for place in self.order]
        timeable = [(place, run) for place, run in runs if run.runner and run.runner.takes_turns and not run.errors]
        return [place for place, run in timeable if run.ran(case) and not run.environment.emulated]

    def references(self, place: int) -> dict[str, int]:
        """Return, for each case in which a target is timed beside another, that other target."""
        able = {case: self.able(case) for case in self.runs[place].measurements}
        return {case: places[0] for case, places in able.items() if place in places[1:]}

    def estimates(self, place: int) -> dict[str, Estimate]:
        """Judge each case by its median call, unless only its mean call is slower."""
        references, estimates = self.references(place), {}
        for case, other in references.items():
            usual, mean = (each.estimate(place, {case: other}, len(references)) for each in (self.timings, self.means))
            only_the_mean = mean.speed == "slower" != usual.speed
            estimates[case] = replace(mean, median_ratio=usual.ratio) if only_the_mean else usual
        return estimates


def time_targets(context: Context, runs: Sequence[TargetRun]) -> TimedRuns:
    """Time the targets in rounds, until they are told apart or the time is up."""
    timer = _Timer(runs)
    timings, speed, groups = timer.timed_runs.timings, runs[0].plan.suite.speed, timer.groups()
    for group in groups:
        for case in group.jobs:
            timings.thresholds[case] = threshold_for(speed, runs[group.places[0]].measurements[case].result.p50_ms or 1)
    count = len({place for group in groups for place in group.places})
    deadline = time.monotonic() + speed.budget * (1 + (count - 2) / 4)
    with context.pause():
        while groups:
            context.progress(
                f"Comparing {count} targets, round {len(timings.rounds) + 1}", len(timings.rounds), LOOKS[-1]
            )
            started = time.monotonic()
            timings.rounds.append({})
            timer.timed_runs.means.rounds.append({})
            intact = [timer.run_round(group) for group in groups]
            groups = groups if all(intact) else timer.groups()
            if _is_enough(timer.timed_runs, 2 * time.monotonic() - started > deadline):
                break
    return replace(timer.timed_runs, runs=[timer.with_estimates(place) for place in range(len(runs))])


@dataclass(frozen=True)
class _Group:
    """Targets that take turns in the same cases. The first is the reference."""

    places: tuple[int, ...]
    jobs: dict[str, Job]
    rounds: Rounds


class _Timer:
    """Runs the rounds, and keeps each target's run up to date as cases fail and agents are lost."""

    def __init__(self, runs: Sequence[TargetRun]) -> None:
        self._runs, self._apart = list(runs), dict[Job, str]()
        timings = Timings()
        unordered = TimedRuns(self._runs, (), timings, Timings(timings.thresholds))
        working, _ = unordered.contenders()
        self.timed_runs = replace(unordered, order=sorted(range(len(runs)), key=lambda place: place not in working))

    def groups(self) -> list[_Group]:
        """Group the cases that the same targets can run, so that they share their processes."""
        shared: dict[tuple[int, ...], list[str]] = {}
        for case in dict.fromkeys(case for run in self._runs for case in run.measurements):
            able = self.timed_runs.able(case)
            for start in range(1, len(able), MOST_AT_ONCE - 1):
                shared.setdefault((able[0], *able[start : start + MOST_AT_ONCE - 1]), []).append(case)
        return [self._group(places, cases) for places, cases in shared.items()]

    def run_round(self, group: _Group) -> bool:
        """Add to the last round, and say whether all of the group's targets can go on with all of its cases."""
        if any(self._runs[place].errors for place in group.places):
            return False
        try:
            outcome = group.rounds.run(dict.fromkeys(group.jobs.values(), 1))
        except OrtwatchError as error:
            self._drop_the_lost(group, error)
            return False
        medians, means = self.timed_runs.timings.rounds[-1], self.timed_runs.means.rounds[-1]
        for job, ratios in outcome.ratios.items():
            for place, ratio in zip(group.places, ratios, strict=True):
                medians.setdefault(job.case.key, {})[place] = ratio.median.value
                means.setdefault(job.case.key, {})[place] = ratio.mean.value
        for job, (agent, failure) in outcome.failures.items():
            place = next(place for place in group.places if _agent(self._runs[place]) is agent)
            run = self._runs[place]
            own = run.jobs[job.case.key]
            self._runs[place] = run.with_measurements({own: failed(own, failure, run.environment)})
        return not outcome.failures

    def with_estimates(self, place: int) -> TargetRun:
        run, apart = self._runs[place], {job.case.key: reason for job, reason in self._apart.items()}
        measured = run.jobs.keys() & run.measurements.keys()
        estimates = dict.fromkeys(measured, EMULATED) if run.environment.emulated else self.timed_runs.estimates(place)
        measurements = dict(run.measurements)
        for case, estimate in estimates.items():
            if estimate.speed == "inconclusive" and estimate.checkable:
                estimate = replace(
                    estimate, reason=f"{len(self.timed_runs.timings.rounds)} rounds weren't enough to tell"
                )
            before = measurements[case]
            comparison = before.comparison or Comparison(estimate)
            comparison = replace(comparison, estimate=estimate, by="pairs" if estimate.ratio else None)
            notes = [timed_apart("The targets", apart[case])] if case in apart else []
            measurements[case] = replace(before, comparison=comparison, findings=(*before.findings, *notes))
        return replace(run, measurements=measurements)

    def _group(self, places: tuple[int, ...], cases: list[str]) -> _Group:
        runs = [self._runs[place] for place in places]
        jobs = {case: runs[0].jobs[case] for case in cases}
        if any(gpu.exclusive for run in runs for gpu in run.environment.gpus):
            self._apart |= {job: EXCLUSIVE for job in jobs.values() if job.case.provider in NVIDIA_PROVIDERS}
        slowest = {job: max(run.measurements[case].result.p50_ms or 0 for run in runs) for case, job in jobs.items()}
        cpus = sorted(set.intersection(*(set(run.environment.cpus) for run in runs)))
        own_files = {
            _agent(run): {job: replace(run.jobs[case], feeds=job.feeds) for case, job in jobs.items()} for run in runs
        }
        return _Group(places, jobs, Rounds(list(own_files), slowest, cpus, self._apart, own_files))

    def _drop_the_lost(self, group: _Group, error: OrtwatchError) -> None:
        """Give the error to the targets that no longer answer. If all do, none can be trusted to finish a round."""
        lost: dict[int, OrtwatchError] = {}
        for place in group.places:
            try:
                _agent(self._runs[place]).end_child()
            except OrtwatchError as own_error:
                lost[place] = own_error
        if len(lost) < 2:
            lost = dict.fromkeys(lost or group.places, error)  # It has the agent's last words.
        for place, cause in lost.items():
            self._runs[place] = replace(self._runs[place], errors=(cause.finding,))


def _is_enough(timed_runs: TimedRuns, time_is_up: bool) -> bool:
    count, racing = len(timed_runs.timings.rounds), timed_runs.contenders()
    if time_is_up or count == LOOKS[-1]:
        return count >= FEWEST_ROUNDS and (count >= LOOKS[0] or not timed_runs.timings.needs_a_look(*racing))
    if count not in LOOKS:
        return False
    estimates = [
        timed_runs.timings.fastest(*racing).values(),
        *(timed_runs.estimates(place).values() for place in timed_runs.order),
    ]
    return all(estimate.speed != "inconclusive" for estimate in chain(*estimates))


def _agent(run: TargetRun) -> Agent:
    assert run.runner and run.runner.probed  # It has run a case, and can take turns.
    return run.runner.probed.agent
