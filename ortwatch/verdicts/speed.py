"""Decide from pairs of fresh processes whether a build is slower, when to stop, and which operators to blame.

A pair gives one log ratio. Their 20% trimmed mean, with the Tukey-McLaughlin interval that Yuen's test uses, shrugs off
the pairs that a busy machine spoiled.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.baseline import Estimate
from ortwatch.records.measurement import Node
from ortwatch.records.run import OperatorChange, Result, Speed
from ortwatch.records.suite import SpeedSettings

FALSE_ALARMS = 0.003
"""For a whole run. It is shared equally among the cases and the looks (Bonferroni)."""
FALSE_PASSES = 0.05
"""The usual level of an equivalence test: for a case that is slower by just the threshold, and falling steeply beyond.
It is shared among the looks only, since a run passes falsely only if every one of its slower cases does."""
LOOKS = (6, 9, 14, 24, 44)
"""The counts of pairs at which a case may be decided. When time runs out, a last look takes the next one's place."""
EMULATED = Estimate(
    "inconclusive", reason="the target is emulated, so its times say nothing of real hardware", checkable=False
)
ONE_EMULATED = Estimate("inconclusive", reason="only one of the two builds runs natively on this host")
_TRIM = 0.2
_FEWEST = 3
_FEWEST_TURNS = 8
_TURN_ERROR = 0.015
"""Pairs that are this precise mostly decide a case at the second look, so the time is better spent on the others."""


def threshold_for(settings: SpeedSettings, baseline_ms: float) -> float:
    return max(settings.threshold, settings.floor_us / 1000 / baseline_ms)


def t_quantile(degrees: int, tail: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and a first run never gets here.

    return -float(stdtrit(degrees, tail))


def classify(centre: float, error: float, degrees: int, looks: int, cases: int, threshold: float) -> Estimate:
    """Classify a log ratio with its standard error. The interval's lower end guards alarms; its upper end, passes."""
    below = min(error * t_quantile(degrees, FALSE_ALARMS / (looks * cases)), 20)
    above = min(error * t_quantile(degrees, FALSE_PASSES / looks), 20)
    speed: Speed = "inconclusive"
    if abs(centre) > max(below, math.log1p(threshold)):
        speed = "slower" if centre > 0 else "faster"
    elif centre + above < math.log1p(threshold):
        speed = "same"
    return Estimate(speed, math.exp(centre), (math.exp(centre - below), math.exp(centre + above)))


def pair_ratios(turns: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Return each build's log ratio to the first, as the interquartile mean over the log times of their turns.

    A slow model has too few turns to trim. Other work only ever adds time, so there each build's best turn counts.
    """
    logs = np.array(turns)
    if len(logs) < _FEWEST_TURNS:
        return np.asarray(logs.min(axis=0) - logs[:, 0].min())
    cut = (len(logs) + 1) // 4
    return np.asarray(np.sort(logs - logs[:, :1], axis=0)[cut:-cut].mean(axis=0))


def has_enough_turns(turns: Sequence[NDArray[np.float64]], effort: int) -> bool:
    """Return whether to stop. Only the spread of the ratios counts, so stopping favours neither build."""
    if len(turns) < _FEWEST_TURNS * effort:
        return False
    logs = np.array(turns)
    low, high = np.percentile(logs - logs[:, :1], [25, 75], axis=0)
    return bool(np.max(high - low) / math.sqrt(len(turns)) < _TURN_ERROR)


def judge_pairs(log_ratios: Sequence[float], cases: int, threshold: float) -> Estimate:
    count = len(log_ratios)
    if count < _FEWEST:
        return Estimate("inconclusive", math.exp(np.mean(log_ratios)) if count else None)
    ordered, cut = np.sort(log_ratios), int(_TRIM * count)
    kept = ordered[cut : count - cut]
    winsorised = np.clip(ordered, kept[0], kept[-1])
    error = math.sqrt(winsorised.var(ddof=1) * (count - 1) / (len(kept) * (len(kept) - 1)))
    return classify(float(kept.mean()), error, len(kept) - 1, len(LOOKS), cases, threshold)


def is_settled(estimate: Estimate, threshold: float) -> bool:
    """Return whether a case needs no more pairs. A `same` whose estimate is a gain may yet prove `faster`."""
    may_be_faster = estimate.speed == "same" and (estimate.ratio or 1) < 1 / (1 + threshold)
    return estimate.speed != "inconclusive" and not may_be_faster


def seems_slower(log_ratios: Sequence[float], threshold: float) -> bool:
    return bool(log_ratios) and float(np.median(log_ratios)) > math.log1p(threshold)


def is_bounded(result: Result, settings: SpeedSettings) -> bool:
    """Say whether the upper end of the result's interval is under the margin, or under the floor."""
    if not (result.ratio and result.ratio_interval and result.p50_ms):
        return False
    floor = settings.floor_us / 1000 / (result.p50_ms / result.ratio)
    return result.ratio_interval[1] < 1 + max(settings.margin, floor)


def blame_operators(before: Sequence[Node], after: Sequence[Node], slowdown_ms: float) -> tuple[OperatorChange, ...]:
    """Return the operators behind a slowdown, largest first, or none if they account for under half of it."""
    deltas: dict[str, float] = defaultdict(float)
    for sign, nodes in ((-1, before), (1, after)):
        for node in nodes:
            deltas[node.op] += sign * node.ms
    if sum(deltas.values()) < slowdown_ms / 2:
        return ()
    largest = sorted(deltas.items(), key=lambda item: -abs(item[1]))[:5]
    return tuple(OperatorChange(op, round(ms, 4)) for op, ms in largest if abs(ms) >= slowdown_ms / 10)
