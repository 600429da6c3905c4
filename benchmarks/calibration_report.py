"""What the calibration's runs add up to."""

from collections import Counter
from dataclasses import replace
from statistics import median

from ortwatch.records.baseline import Baseline, Point
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import codes_with
from ortwatch.records.run import Result
from ortwatch.verdicts.series import judge_series

_CATCH = {0.05: 0.9, 0.1: 0.98}
_NIGHTS = 5


def report(records: list[dict]) -> bool:
    """Prints the figures, and returns whether all the targets hold."""
    print("\ncondition slowdown  runs  alarms   same slower faster incon.  ratio  seconds (most)  other load")
    for condition, slowdown in sorted({(record["condition"], record["slowdown"]) for record in records}):
        runs = _runs(records, slowdown, condition)
        shares = " ".join(f"{_share(runs, speed):6.1%}" for speed in ("same", "slower", "faster", "inconclusive"))
        ratio = median(result["ratio"] for record in runs for result in record["results"])
        seconds = [record["seconds"] for record in runs]
        print(
            f"{condition:9} {slowdown:8.0%} {len(runs):5} {_alarms(runs):7} {shares} {ratio:6.3f} "
            f"{median(seconds):8.0f} ({max(seconds):4.0f}) {median(record['other_load'] for record in runs):6.2f} CPUs"
        )
    _report_history(records)
    identical = _runs(records, 0)
    targets = {
        "100 runs of identical builds, at most one alarm": len(identical) >= 100 and _alarms(identical) <= 1,
        "identical builds, idle: 90% `same`": _share(_runs(records, 0, "idle"), "same") >= 0.9,
        **{
            f"{by:.0%} slower: {share:.0%} caught": _share(_runs(records, by), "slower") >= share
            for by, share in _CATCH.items()
        },
    }
    print()
    for target, holds in targets.items():
        print("holds " if holds else "MISSED", target)
    return all(targets.values())


def _runs(records: list[dict], slowdown: float, condition: str | None = None) -> list[dict]:
    return [record for record in records if record["slowdown"] == slowdown and condition in (None, record["condition"])]


def _alarms(runs: list[dict]) -> int:
    return sum(bool(set(record["errors"]) - codes_with("undecided")) for record in runs)


def _share(runs: list[dict], speed: str) -> float:
    speeds = Counter(result["speed"] for record in runs for result in record["results"])
    return speeds[speed] / max(speeds.total(), 1)


def _report_history(records: list[dict]) -> None:
    """Replays the identical runs' plain timings as nights. A replay can't measure again, as a real run would."""
    print(f"\nFrom history, after {_NIGHTS} runs, with the slowdown multiplied in: cases called slower")
    for condition in ("idle", "hog", "busy"):
        series = list(
            zip(*([each["p50_ms"] for each in run["results"]] for run in _runs(records, 0, condition)), strict=True)
        )
        windows = [times[end - _NIGHTS : end + 1] for times in series for end in range(_NIGHTS, len(times))]
        shares = {
            by: sum(_called_slower(window, by) for window in windows) / len(windows)
            for by in (0, 0.05, 0.1, 0.25, 0.5, 1, 3)
            if windows
        }
        print(f"{condition:9}", "  ".join(f"+{by:.0%}: {share:.1%}" for by, share in shares.items()))


def _called_slower(times: tuple[float, ...], slowdown: float) -> bool:
    result = Result(Case("suite", "model", "cpu", 1), "ok")
    points = [Point(run, "build", None, None, None, ms, "same", baseline_run=1) for run, ms in enumerate(times[:-1], 1)]
    baseline = Baseline(1, Build("build"), Environment(), result, tuple(points))
    tonight = replace(result, p50_ms=times[-1] * (1 + slowdown))
    return judge_series(baseline, tonight, 18, 0.03).speed == "slower"
