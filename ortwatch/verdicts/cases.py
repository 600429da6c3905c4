"""Judges a case by itself."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Comparison
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Measurement
from ortwatch.records.run import Outputs, Result
from ortwatch.records.signature import Signature
from ortwatch.verdicts.failures import diagnose
from ortwatch.verdicts.placement import placement_findings

_DIFFERENCES = {
    "expected": ("the expected values", "Check this build of ONNX Runtime, or widen `tolerance` in the suite."),
    "cpu": ("the CPU's", "Turn off reduced precision (CUDA: use_tf32 = 0), or widen `tolerance` in the suite."),
    "baseline": ("the reference's, with the same file", "Undo what changed, or if the new numbers are right: {accept}"),
    "old-file": ("its earlier file's", "Bring the earlier file back, or if the new numbers are right: {accept}"),
    "first": ("the first working target's", "Give the suite `expected` values to tell which is right."),
}
_SATURATED = Finding(
    "outputs-saturated",
    "warning",
    "Every output is 0, 1 or no number, as it might be on a broken runtime too, so a match proves little.",
    "Give these models a file of real samples in a suite's `inputs`.",
)
_ORDER = {"error": 0, "warning": 1, "info": 2}


def judge_case(measurement: Measurement, signatures: Sequence[Signature], accept: str) -> tuple[Result, list[Finding]]:
    result, checks = measurement.result, measurement.checks
    findings = list(measurement.causes)
    if measurement.failure and not findings:
        findings = diagnose(result.case, measurement.failure, signatures)
    for check in checks:
        if check.difference:
            source, fix = _DIFFERENCES[check.reference]
            message = f"The outputs of {result.case.model} differ from {source}."
            findings.append(
                Finding("outputs-differ", "error", message, fix.format(accept=accept), evidence=check.difference)
            )
    if checks:
        errors = [check.max_abs_error for check in checks if check.max_abs_error is not None]
        whole = all(check.complete and not check.unchecked for check in checks)
        agreed: Outputs = "match" if whole else "unchecked"
        outputs = "differ" if any(check.difference for check in checks) else agreed
        result = replace(result, outputs=outputs, max_abs_error=max(errors, default=None))
    if result.status == "ok":
        findings += placement_findings(result)
        result = _with_speed(result, measurement.comparison)
    if measurement.saturated and result.outputs != "differ":
        findings.append(_SATURATED)
    return result, [replace(finding, cases=(result.case.title,)) for finding in [*findings, *measurement.findings]]


def _with_speed(result: Result, comparison: Comparison | None) -> Result:
    if comparison is None:
        return replace(result, speed="no-baseline")
    estimate = comparison.estimate
    return replace(
        result,
        speed=estimate.speed,
        ratio=estimate.ratio,
        ratio_interval=estimate.interval,
        compared_by=comparison.by,
        operators=comparison.operators or (),
    )


def merge(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Errors first, and each thing said once, with all the cases that it is about."""
    merged: dict[tuple[str, str, str], Finding] = {}
    for finding in findings:
        first = merged.setdefault(key := (finding.code, finding.severity, finding.message), finding)
        merged[key] = replace(first, cases=tuple(dict.fromkeys(first.cases + finding.cases)))
    return tuple(sorted(merged.values(), key=lambda finding: _ORDER[finding.severity]))
