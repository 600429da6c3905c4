"""Whether one build is slower than another, from pairs of fresh processes, and when to stop looking.

A pair gives one log ratio. Their 20% trimmed mean, with the Tukey-McLaughlin interval that Yuen's test uses, shrugs off
the pairs that a busy machine spoiled.
"""

import math
from collections.abc import Sequence

import numpy as np

from ortwatch.records.baseline import Estimate
from ortwatch.records.run import Speed
from ortwatch.records.suite import SpeedSettings

FALSE_ALARMS = 0.003
"""For a whole run. It is shared equally among the cases and the looks (Bonferroni)."""
LOOKS = (6, 9, 14, 24, 44)
"""The counts of pairs at which a case may be decided. When time runs out, a last look takes the next one's place."""
_TRIM = 0.2
_FEWEST = 3


def threshold_for(settings: SpeedSettings, baseline_ms: float) -> float:
    return max(settings.threshold, settings.floor_us / 1000 / baseline_ms)


def t_quantile(degrees: int, tail: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and a first run never gets here.

    return -float(stdtrit(degrees, tail))


def classify(centre: float, margin: float, threshold: float) -> Estimate:
    """`centre` and `margin` are in log ratios."""
    margin, limit = min(margin, 20), math.log1p(threshold)
    speed: Speed = "inconclusive"
    if abs(centre) > max(margin, limit):
        speed = "slower" if centre > 0 else "faster"
    elif centre + margin < limit:
        speed = "same"
    return Estimate(speed, math.exp(centre), (math.exp(centre - margin), math.exp(centre + margin)))


def judge_pairs(log_ratios: Sequence[float], cases: int, threshold: float) -> Estimate:
    count = len(log_ratios)
    if count < _FEWEST:
        return Estimate("inconclusive", math.exp(np.mean(log_ratios)) if count else None)
    ordered, cut = np.sort(log_ratios), int(_TRIM * count)
    kept = ordered[cut : count - cut]
    winsorised = np.clip(ordered, kept[0], kept[-1])
    error = math.sqrt(winsorised.var(ddof=1) * (count - 1) / (len(kept) * (len(kept) - 1)))
    margin = error * t_quantile(len(kept) - 1, FALSE_ALARMS / (len(LOOKS) * cases))
    return classify(float(kept.mean()), margin, threshold)


def is_settled(estimate: Estimate, threshold: float) -> bool:
    """A `same` whose estimate is a gain may yet prove `faster`, so it gets more pairs."""
    may_be_faster = estimate.speed == "same" and (estimate.ratio or 1) < 1 / (1 + threshold)
    return estimate.speed != "inconclusive" and not may_be_faster
