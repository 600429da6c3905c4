"""How fast many targets are against each other, from rounds in which they took turns.

A round gives one log ratio for several cases: the mean of theirs, which varies much less than any one case's. The
rounds get Student's interval. The rule for two builds would decide nothing in the six or so that many targets have time
for: it trims two of them, and is made for a gate that must hardly ever raise a false alarm.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Generic, TypeVar

from ortwatch.records.baseline import Estimate
from ortwatch.records.run import Speed
from ortwatch.verdicts.speed import LOOKS, seems_slower, t_quantile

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
