"""What the calibration's runs add up to, and what today's rule makes of their pairs."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median, stdev
from types import SimpleNamespace

from ortwatch.compare.looks import decide_in_pairs
from ortwatch.records.baseline import Baseline, Point
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Environment
from ortwatch.records.measurement import LogRatio, PairRatio
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.protocol import Job
from ortwatch.verdicts.series import judge_series
from ortwatch.verdicts.speed import FEWEST_FOR_AN_ALARM

RESAMPLED_RUNS = 1000
"""For each kind of run."""
_NIGHTS = 5
_SPEEDS = "same", "slower", "faster", "inconclusive"
_CASE = Case("suite", "model", "cpu", 1)


def report(records: list[dict], plan: dict[tuple, int]) -> bool:
    """Prints the figures, and returns whether the plan's runs are made and all the targets hold."""
    kinds: dict[tuple, list[dict]] = {}
    for record in sorted(records, key=lambda record: record["kind"]):
        kinds.setdefault(tuple(record["kind"]), []).append(record)
    print("\n                       runs  exit 0   1   3    same slower faster incon.  ratio  pairs  seconds    load")
    for kind, runs in kinds.items():
        exits = Counter(run["exit"] for run in runs)
        shares = " ".join(f"{_share(runs, speed):6.1%}" for speed in _SPEEDS)
        results = [result for run in runs for result in run["results"]]
        pairs = fmean(len(result["pairs"]) for result in results)
        print(
            f"{' '.join(kind):22} {len(runs):4} {exits[0]:7} {exits[1]:3} {exits[3]:3}  {shares} "
            f"{median(result['ratio'] for result in results):6.3f} {pairs:6.1f} "
            f"{median(run['seconds'] for run in runs):8.0f} {median(run['load'] for run in runs):6.2f} CPUs"
        )
    equal = {kind: runs for kind, runs in kinds.items() if kind[2] == "equal"}
    resampled = [_resampled_alarms(kind, runs) for kind, runs in equal.items()]
    _report_history(kinds)

    def those(*words: str) -> list[dict]:
        return [record for record in records if set(words) <= set(record["kind"])]

    targets = {
        "busy, one thread: 95% of harmless rebuilds exit 0": (
            _exits(those("busy", "one", "rebuilt") + those("busy", "one", "equal"), 0) >= 0.95
        ),
        "busy, one thread: 95% of cases that are 5% slower are `slower`": (
            _share(those("busy", "one", "5%"), "slower") >= 0.95
        ),
        "busy, default threads: 95% of rebuilds exit 0": _exits(those("busy", "default", "rebuilt"), 0) >= 0.95,
        "busy, default threads: 25% slower never exits 0": _exits(those("busy", "default", "25%"), 1, 3) == 1,
        "no alarm in 100 runs of equal builds, half of them busy": (
            min(len(those("equal", condition)) for condition in ("idle", "busy")) >= 50
            and _exits(those("equal"), 0, 3) == 1
        ),
        "resampled, under 0.3% of those runs raise an alarm": bool(resampled) and fmean(resampled) < 0.003,
        "a slow tail exits 1": _exits(those("tail"), 1) == 1,
        "four times the threads exit 1": _exits(those("threads"), 1) == 1,
    }
    missing = sum(max(runs - len(kinds.get(kind, ())), 0) for kind, runs in plan.items())
    print(f"\n{missing} of the planned runs are still to be made, so no target is shown to hold." if missing else "")
    for target, holds in targets.items():
        print(("so far" if missing else "holds ") if holds else "MISSED", target)
    return not missing and all(targets.values())


def _exits(runs: list[dict], *codes: int) -> float:
    return sum(run["exit"] in codes for run in runs) / max(len(runs), 1)


def _share(runs: list[dict], speed: str) -> float:
    speeds = Counter(result["speed"] for record in runs for result in record["results"])
    return speeds[speed] / max(speeds.total(), 1)


def report_bundle(document: dict) -> bool:
    """Prints what today's rule makes of the pairs in a GPU bundle's JSON, and returns whether they are enough."""
    checks = document["checks"]
    records = (checks["pairs"].get("figures") or {}).get("records", [])
    gpus = ((checks["doctor"].get("figures") or {}).get("environment") or {}).get("gpus") or []
    hardware = gpus[0]["name"] if gpus and document["provider"] == "cuda" else "no known GPU"
    print(f"{document['provider']} on {hardware}. The bundle's verdict is {document['verdict']}.")
    if checks["pairs"]["status"] != "measured":
        print(f"The pairs: {checks['pairs']['status']}. {checks['pairs']['reason'] or ''}")
    counts = [min(len(result["pairs"]) for result in record["results"]) for record in records]
    if any(counts):
        print("\n                  pairs  ratio  spread  s a round    same slower faster incon.  alarms")
    for record, count in zip(records, counts, strict=True):
        if count:
            _report_pairs(record, count)
    return checks["pairs"]["status"] == "measured" and min(counts) >= FEWEST_FOR_AN_ALARM


def _report_pairs(record: dict, count: int) -> None:
    """The spread is the standard deviation of the median case's log ratios. The shares are of resampled runs."""
    logs = [[pair[0] for pair in result["pairs"]] for result in record["results"]]
    ratio, spread = math.exp(median(map(median, logs))), f"{median(map(stdev, logs)):.1%}" if count > 1 else ""
    seen = f"{' '.join(record['kind']):17} {count:5} {ratio:6.3f} {spread:>7} {median(record['round_seconds']):10.1f}"
    if count < FEWEST_FOR_AN_ALARM:
        print(f"{seen}    too few to resample")
        return
    runs = list(_resampled([record]))
    speeds = Counter(speed for run in runs for speed in run)
    shares = " ".join(f"{speeds[speed] / speeds.total():6.1%}" for speed in _SPEEDS)
    print(f"{seen}  {shares}  {fmean('slower' in run for run in runs):6.1%}")


def _resampled_alarms(kind: tuple, runs: list[dict]) -> float:
    alarms = sum("slower" in speeds for speeds in _resampled(runs))
    print(f"{' '.join(kind)}, resampled: an alarm in {alarms} of {RESAMPLED_RUNS} runs")
    return alarms / RESAMPLED_RUNS


def _resampled(runs: list[dict]) -> Iterator[list[str]]:
    """Draws each case's pairs from all that these runs have of it, and yields the verdicts of runs with no budget."""
    pools, times, chance = {}, {}, random.Random(0)
    for results in zip(*(run["results"] for run in runs), strict=True):
        job = Job(_CASE, *[SimpleNamespace()] * 3)
        stored = [pair for result in results for pair in result["pairs"]]
        pools[job] = [PairRatio(LogRatio(*pair[:2]), LogRatio(*pair[2:4]), *pair[4:]) for pair in stored]
        times[job] = median(result["steady_ms"] for result in results)

    def next_pairs(jobs, number):
        return {job: chance.choice(pools[job]) for job in jobs}, 0

    for _ in range(RESAMPLED_RUNS):
        decided = decide_in_pairs(next_pairs, times, (), SpeedSettings(), len(pools))
        yield [estimate.speed for estimate, _ in decided.values()]


def _report_history(kinds: dict[tuple, list[dict]]) -> None:
    """Replays the equal builds' plain timings as nights. A replay can't measure again, as a real run would."""
    print(f"\nFrom history, after {_NIGHTS} runs, with the slowdown multiplied in: cases called slower")
    for kind, runs in kinds.items():
        for clock in ("p50_ms", "steady_ms") if kind[2] == "equal" and len(runs) > _NIGHTS else ():
            series = zip(*([each[clock] for each in run["results"]] for run in runs), strict=True)
            windows = [times[end - _NIGHTS : end + 1] for times in series for end in range(_NIGHTS, len(times))]
            shares = {by: fmean(_called_slower(window, by) for window in windows) for by in (0, 0.25, 0.5, 1, 3)}
            print(f"{' '.join(kind[:2]):12} {clock:9}", *(f" +{by:.0%}: {share:.1%}" for by, share in shares.items()))


def _called_slower(times: tuple[float, ...], slowdown: float) -> bool:
    result = Result(_CASE, "ok")
    points = [Point(run, "build", None, None, None, ms, "same", baseline_run=1) for run, ms in enumerate(times[:-1], 1)]
    baseline = Baseline(1, Build("build"), Environment(), result, tuple(points))
    tonight = replace(result, p50_ms=times[-1] * (1 + slowdown))
    return judge_series(baseline, tonight, 18, 0.03).speed == "slower"
