"""Decide from pairs of fresh processes whether a build is slower, when to stop, and which operators to blame.

A pair gives a log ratio for the median call and one for the mean call. The pairs' 20% trimmed mean shrugs off those
that a busy machine spoiled. Its interval is Yuen's, with the variance moderated as in limma: a few pairs say little of
their own variance, so the turns within them and the other cases say what to expect.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ortwatch.records.baseline import Estimate
from ortwatch.records.measurement import Calls, LogRatio, Node, PairRatio
from ortwatch.records.run import OperatorChange, Result, Speed
from ortwatch.records.suite import SpeedSettings

FALSE_ALARMS = 0.003
"""For a whole run. It is shared among the cases, the looks that can raise an alarm, and the median and the mean."""
FALSE_PASSES = 0.05
"""The usual level of an equivalence test: for a case that is slower by just the threshold, and falling steeply beyond.
It is shared among the looks only, since a run passes falsely only if every one of its slower cases does."""
LOOKS = (3, 4, 5, 7, 10, 15, 24, 44)
"""The counts of pairs at which a case may be decided. When time runs out, a last look takes the next one's place."""
FEWEST_FOR_AN_ALARM = 5
"""Some models run at one of two speeds for a process's whole life, and fewer pairs too often draw only one of them."""
EMULATED = Estimate(
    "inconclusive", reason="the target is emulated, so its times say nothing of real hardware", checkable=False
)
ONE_EMULATED = Estimate("inconclusive", reason="only one of the two builds runs natively on this host")
Statistic = Literal["median", "mean"]
_ALARM_LOOKS = sum(look >= FEWEST_FOR_AN_ALARM for look in LOOKS)
_SHARE_OF_ALARMS: dict[Statistic, float] = {"median": 0.9, "mean": 0.1}
_ONCE_FAILED = 0.02
"""For each look at a case, once the run has failed for its speed. A mistake then only mislabels that case."""
_DOUBT = 0.05
"""The level at which a change must be shown to pass the threshold, or noise would lift a smaller one over it."""
_TRIM = 0.2
_LEAST_PROCESS_NOISE = 0.007
"""Two processes of one build differ by about this much, however well their turns agree."""
_BORROWED_DEGREES = 20
_ENOUGH_TURNS = 16
_TURN_ERROR: dict[Statistic, float] = {"median": 0.012, "mean": 0.04}
"""Pairs that are this precise mostly decide a case at an early look, so the time is better spent on the others."""


def threshold_for(settings: SpeedSettings, baseline_ms: float) -> float:
    return max(settings.threshold, settings.floor_us / 1000 / baseline_ms)


def t_quantile(degrees: float, tail: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and a first run never gets here.

    return -float(stdtrit(degrees, tail))


def classify(
    centre: float, error: float, degrees: float, alarms: float, passes: float, threshold: float, doubt: float = _DOUBT
) -> Estimate:
    """Classify a log ratio with its standard error. The interval's lower end guards alarms; its upper end, passes."""
    below, above, beyond = (min(error * t_quantile(degrees, rate), 20) for rate in (alarms, passes, doubt))
    speed: Speed = "inconclusive"
    if abs(centre) > max(below, math.log1p(threshold) + beyond):
        speed = "slower" if centre > 0 else "faster"
    elif centre + above < math.log1p(threshold):
        speed = "same"
    return Estimate(speed, math.exp(centre), (math.exp(centre - below), math.exp(centre + above)))


def trimmed_mean(values: ArrayLike) -> tuple[LogRatio, int]:
    """Return the 20% trimmed mean with its Tukey-McLaughlin variance, and how many values it kept."""
    ordered = np.sort(values)
    cut = int(_TRIM * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    squares = np.clip(ordered, kept[0], kept[-1]).var() * len(ordered)
    return LogRatio(float(kept.mean()), float(squares) / max(len(kept) * (len(kept) - 1), 1)), len(kept)


def turn_of(calls: Calls, clock: str) -> tuple[float, float, float]:
    """Return a block's median and mean call by one of `CLOCKS`, and its mean CPU time."""
    return float(np.median(calls[clock])), float(calls[clock].mean()), float(calls["cpu"].mean())


def pair_ratio(reference_turns: ArrayLike, our_turns: ArrayLike) -> PairRatio:
    """Compare two processes by what `turn_of` says of each of their turns."""
    theirs, ours = np.asarray(reference_turns), np.asarray(our_turns)
    median, _ = trimmed_mean(np.log(ours[:, 0] / theirs[:, 0]))
    their_means, our_means = np.maximum([theirs.mean(axis=0), ours.mean(axis=0)], 1e-9)
    _, mean, cpu = map(float, np.log(our_means / their_means))
    variance = np.var(ours[:, 1] / our_means[1] - theirs[:, 1] / their_means[1]) / max(len(ours) - 1, 1)
    return PairRatio(median, LogRatio(mean, float(variance)), cpu, len(ours))


def has_enough_turns(pair: PairRatio, effort: float) -> bool:
    """Return whether to stop. Only the spread of the ratios counts, so stopping favours neither build."""
    is_precise = all(getattr(pair, name).variance < error**2 / effort for name, error in _TURN_ERROR.items())
    return is_precise and pair.turns >= _ENOUGH_TURNS * effort


def process_noise(cases: Iterable[Sequence[PairRatio]]) -> float:
    """Return the variance between pairs that their turns don't account for, in the usual case."""
    excess = [
        len(pairs) * trimmed_mean([pair.median.value for pair in pairs])[0].variance - _within(pairs, "median")
        for pairs in cases
        if len(pairs) >= LOOKS[0]
    ]
    return max(trimmed_mean(excess)[0].value if excess else 0, _LEAST_PROCESS_NOISE**2)


def needs_more_processes(pairs: Sequence[PairRatio]) -> bool:
    """Say whether the pairs differ by much more than their turns explain, so that more turns would help little."""
    spread = np.var([pair.median.value for pair in pairs], ddof=1)
    return bool(spread > 2 * _within(pairs, "median") and _within(pairs, "mean") < _TURN_ERROR["mean"] ** 2)


def _within(pairs: Sequence[PairRatio], statistic: Statistic) -> float:
    return trimmed_mean([getattr(pair, statistic).variance for pair in pairs])[0].value


def judge_pairs(
    pairs: Sequence[PairRatio], noise: float, cases: int | None, threshold: float, margin: float
) -> Estimate:
    """Judge a case by its median call, unless its mean call is slower or isn't shown to be within the margin.

    `noise` is what `process_noise` gives, and `cases` counts all that share the run's false alarms. It is None once
    the run has failed for its speed: no further alarm can then fail a good build, so less evidence will do.
    """
    median, mean = (_judge(pairs, statistic, noise, cases, threshold) for statistic in _SHARE_OF_ALARMS)
    cpu_ratio = math.exp(trimmed_mean([pair.cpu for pair in pairs])[0].value)
    high, mean_high = (estimate.interval[1] if estimate.interval else math.inf for estimate in (median, mean))
    is_unbounded = mean_high >= 1 + max(margin, threshold) and (median.speed != "inconclusive" or mean_high > high)
    if median.speed != "slower" and (mean.speed == "slower" or is_unbounded):
        return replace(mean, median_ratio=median.ratio, cpu_ratio=cpu_ratio)
    return replace(median, cpu_ratio=cpu_ratio)


def _judge(
    pairs: Sequence[PairRatio], statistic: Statistic, noise: float, cases: int | None, threshold: float
) -> Estimate:
    values = np.sort([getattr(pair, statistic).value for pair in pairs])
    (centre, seen), kept = trimmed_mean(values)
    if len(pairs) < LOOKS[0]:
        return Estimate("inconclusive", math.exp(centre))
    expected = (_within(pairs, statistic) + noise) / len(pairs)
    variance = max(seen, expected)
    # The expected variance lends its degrees of freedom only as far as all the pairs, untrimmed, agree with it.
    agreement = expected / max(variance, float(values.var(ddof=1)) / len(pairs))
    borrowed = min(_BORROWED_DEGREES, sum(pair.turns - 1 for pair in pairs) / 2) * agreement**2
    alarms = _SHARE_OF_ALARMS[statistic] * (FALSE_ALARMS / (_ALARM_LOOKS * cases) if cases else _ONCE_FAILED)
    rates = alarms, FALSE_PASSES / len(LOOKS)
    estimate = classify(centre, math.sqrt(variance), kept - 1 + borrowed, *rates, threshold, _DOUBT if cases else 0.5)
    if estimate.speed in ("slower", "faster") and len(pairs) < FEWEST_FOR_AN_ALARM:
        return replace(estimate, speed="inconclusive")
    return estimate


def is_settled(estimate: Estimate, threshold: float) -> bool:
    """Return whether a case needs no more pairs. A `same` whose estimate is a gain may yet prove `faster`."""
    may_be_faster = estimate.speed == "same" and (estimate.ratio or 1) < 1 / (1 + threshold)
    return estimate.speed != "inconclusive" and not may_be_faster


def seems_slower(pairs: Sequence[PairRatio], limit: float) -> bool:
    """Say whether the pairs point past a limit, in the median call or in the mean one."""
    centres = np.median([(pair.median.value, pair.mean.value) for pair in pairs], axis=0)
    return bool(centres.max() > math.log1p(limit))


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
