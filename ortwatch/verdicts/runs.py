"""Judges a run by its cases."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Baseline, Compared
from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Measurement
from ortwatch.records.run import Result, Run, Verdict
from ortwatch.records.signature import Signature
from ortwatch.records.suite import SpeedSettings
from ortwatch.verdicts.cases import judge_case
from ortwatch.verdicts.changes import Side, asks_for_cuda, changed_files, changes_between
from ortwatch.verdicts.drift import host_changed, lost_gains
from ortwatch.verdicts.regressions import hold_against, models_gone, new_settings
from ortwatch.verdicts.speed_findings import is_gated, speed_findings


def judge_run(
    measurements: Sequence[Measurement],
    build_id: str | None,
    baselines: Mapping[str, Baseline],
    settings: SpeedSettings,
    signatures: Sequence[Signature],
    accept: str,
) -> tuple[tuple[Result, ...], list[Finding]]:
    """`accept` is the command that accepts this run, for the fixes."""
    results, findings, compared = [], [], []
    for measurement in measurements:
        baseline, comparison = baselines.get(measurement.result.case.key), measurement.comparison
        other = comparison.other if comparison else None
        held = hold_against(measurement, baseline, other, accept)
        result, found = judge_case(held, signatures, accept)
        slower = result.speed == "slower" and is_gated(result, settings)
        passed = result.status == "ok" and not slower and not _has_error(found)
        result = replace(result, passed=passed)
        if baseline:
            result = replace(result, baseline_run=baseline.run, baseline_p50_ms=other.p50_ms if other else None)
        results.append(result)
        findings += found
        if comparison and result.status == "ok":
            compared.append(Compared(result, comparison, baseline))
    findings += [*speed_findings(compared, settings, accept), *lost_gains(compared, build_id, settings.threshold)]
    findings += [*host_changed(compared), *new_settings(results, baselines), *models_gone(results, baselines, accept)]
    return tuple(results), findings


def verdict(results: Sequence[Result], findings: Sequence[Finding], gaps: Sequence[Finding]) -> Verdict:
    """`findings` are those about the target, and `gaps` what `--strict` misses."""
    if _has_error(findings):
        return "fail"
    measured = any(result.status == "ok" for result in results)
    return "pass" if measured and not gaps else "error"


def worst_first(runs: Iterable[Run]) -> list[Run]:
    """A target's problem outranks a run that couldn't be measured."""
    return sorted(runs, key=lambda run: ("fail", "error", "pass").index(run.verdict))


def what_changed(
    results: Sequence[Result], now: Side, against: Side | None, baselines: Mapping[str, Baseline]
) -> tuple[Change, ...]:
    """Since the other build, or else since the baseline of the first case that went wrong."""
    if against:
        return changes_between(against, now, asks_for_cuda(results))
    held = [(baselines[result.case.key], result) for result in results if result.case.key in baselines]
    if not held:
        return ()
    baseline, _ = min(held, key=lambda pair: pair[1].passed)
    on_cuda = asks_for_cuda(result for each, result in held if each.run == baseline.run)
    files = changed_files((each.result, result) for each, result in held)
    return changes_between((baseline.build, baseline.environment), now, on_cuda) + files


def _has_error(findings: Sequence[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def unjudged(results: Sequence[Result], findings: Sequence[Finding]) -> list[Finding]:
    """Why `--strict` doesn't pass a run in which nothing was found wrong."""
    gaps = tuple(
        result.case.title
        for result in results
        if result.status == "ok" and (result.outputs == "unchecked" or result.speed in ("inconclusive", "no-baseline"))
    )
    if not gaps and all(finding.code != "model-gone" for finding in findings):
        return []
    message = "--strict lets nothing pass that is inconclusive, unchecked or without a baseline."
    fix = "A track's first run that is no candidate makes its baseline. The warnings say what else is missing."
    return [Finding("unjudged", "error", message, fix, gaps)]
