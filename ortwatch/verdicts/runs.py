"""Judges a run by its cases."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Baseline
from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Measurement
from ortwatch.records.run import Result, Verdict
from ortwatch.records.signature import Signature
from ortwatch.records.suite import SpeedSettings
from ortwatch.verdicts.cases import judge_case
from ortwatch.verdicts.changes import Side, asks_for_cuda, changed_files, changes_between
from ortwatch.verdicts.regressions import hold_against
from ortwatch.verdicts.speed_findings import Compared, is_gated, speed_findings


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
        held = hold_against(measurement, baseline, comparison.other if comparison else None, accept)
        result, found = judge_case(held, signatures, accept)
        slower = result.speed == "slower" and is_gated(result, settings)
        passed = result.status == "ok" and not slower and not _has_error(found)
        result = replace(result, passed=passed, baseline_run=baseline.run if baseline else None)
        results.append(result)
        findings += found
        if comparison and result.status == "ok":
            compared.append(Compared(result, comparison, baseline))
    return tuple(results), [*findings, *speed_findings(compared, build_id, settings, accept)]


def verdict(results: Sequence[Result], findings: Sequence[Finding], strict: bool) -> Verdict:
    """`findings` are those about the target."""
    if _has_error(findings):
        return "fail"
    measured = any(result.status == "ok" for result in results)
    return "pass" if measured and (not strict or all(map(_is_judged, results))) else "error"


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


def _is_judged(result: Result) -> bool:
    return result.outputs != "unchecked" and result.speed in ("same", "slower", "faster")
