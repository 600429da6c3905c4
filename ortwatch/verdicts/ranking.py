"""How fast many targets are against each other, from rounds in which they took turns.

A round gives one log ratio for several cases: the mean of theirs. Those are judged as two builds' pairs are, and vary
much less than any one case's.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Generic, TypeVar

from ortwatch.records.baseline import Estimate
from ortwatch.verdicts.speed import is_settled, judge_pairs, needs_a_look

T = TypeVar("T", bound=Hashable)


@dataclass
class Timings(Generic[T]):
    thresholds: dict[str, float] = field(default_factory=dict)
    """The smallest change that counts, by the key of each case that is timed."""
    rounds: list[dict[str, dict[T, float]]] = field(default_factory=list)
    """For each case, the log of each target's time over that of any one of them."""

    def estimate(self, target: T, references: Mapping[str, T], comparisons: int) -> Estimate:
        """`references` has what each case is held against. `comparisons` share the allowance for false alarms."""
        if not (log_ratios := self._log_ratios(target, references)):
            return Estimate("inconclusive")
        threshold = self._threshold(references)
        estimate = judge_pairs(log_ratios, max(comparisons, 1), threshold)
        # For a run, "no slower" is the same. Here a gain matters as much as a loss.
        return estimate if is_settled(estimate, threshold) else replace(estimate, speed="inconclusive")

    def fastest(self, targets: Sequence[T], cases: Collection[str]) -> dict[T, Estimate]:
        """The one that seems fastest, then each that isn't shown to be slower than it, with how it compares."""
        if (leader := self._leader(targets, cases)) is None:
            return dict.fromkeys(targets, Estimate("inconclusive"))
        others = [each for each in targets if each != leader]
        estimates = {each: self.estimate(each, dict.fromkeys(cases, leader), len(others)) for each in others}
        tied = {each: estimate for each, estimate in estimates.items() if estimate.speed != "slower"}
        return {leader: Estimate("same", 1.0), **tied}

    def needs_a_look(self, targets: Sequence[T], cases: Collection[str]) -> bool:
        """Whether one seems slower than another, and has had too few rounds for that to be shown."""
        if (leader := self._leader(targets, cases)) is None:
            return False
        references = dict.fromkeys(cases, leader)
        return any(needs_a_look(self._log_ratios(each, references), self._threshold(cases)) for each in targets)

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
