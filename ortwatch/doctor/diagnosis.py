"""Run doctor's checks in order, and report causes apart from their consequences."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ortwatch.doctor import architecture_checks, driver_checks, grant_checks, library_checks, runtime_checks
from ortwatch.doctor.records import CheckResult, Diagnosis
from ortwatch.doctor.subject import Subject
from ortwatch.doctor.thread_checks import judge_threads
from ortwatch.records.measurement import Measurement
from ortwatch.verdicts.cases import diagnose, judge_case
from ortwatch.verdicts.log_search import Signature

_RUNTIME_CHECK, _LAST_CHECK = "ONNX Runtime", "convolution"
_CHECKS = {
    "GPU granted": grant_checks.judge_grant,
    "driver": driver_checks.judge_driver,
    _RUNTIME_CHECK: runtime_checks.judge_runtime,
    "CUDA libraries": library_checks.judge_libraries,
    "architecture": architecture_checks.judge_architecture,
}
_MODEL_FAULTS = ("input-", "output-", "model-", "external-data", "unsupported-ir", "unsupported-opset")


def diagnose_target(subject: Subject, trial: Measurement) -> Diagnosis:
    """Run every check. `trial` is the small convolution, whose result decides whether the provider works."""
    not_needed = CheckResult("not checked", f"{subject.provider} doesn't need it")
    checks = [
        replace(judge(subject) if subject.needs_nvidia or name == _RUNTIME_CHECK else not_needed, name=name)
        for name, judge in _CHECKS.items()
    ]
    if threads := judge_threads(subject):
        checks.append(replace(threads, name="threads"))
    result, findings = judge_case(trial, subject.signatures, accept="")
    errors = tuple(finding.about([]) for finding in findings if finding.severity == "error")
    if result.status == "ok":
        checks = [replace(_as_warnings(check), state="good") if check.state == "broken" else check for check in checks]
        detail = f"ran on {subject.provider}" + (", and gave wrong numbers" if errors else "")
        last = CheckResult("broken" if errors else "good", detail, errors)
    elif any(finding.severity == "error" for check in checks for finding in check.findings):
        last = CheckResult("broken", f"{_how_it_failed(trial)}, which follows from the above")
    else:
        last = CheckResult("broken", _how_it_failed(trial), errors)
    checks.append(replace(last, name=_LAST_CHECK))
    return Diagnosis(subject.provider, subject.environment, tuple(checks), grant_checks.has_gpu(subject))


def _how_it_failed(trial: Measurement) -> str:
    assert trial.failure
    if trial.failure.stage == "import" or trial.failure.kind == "absent":
        return "couldn't be tried"
    words = {"fell-back": "fell back to the CPU", "raised": "raised an error"}
    return words.get(trial.failure.kind, f"the process {trial.failure.message}")


def when_not_asked_for(diagnosis: Diagnosis, on_cpu: Diagnosis) -> Diagnosis:
    """Judge by the CPU alone, for when no GPU was either asked for or granted.

    What only a GPU needs is then not broken, and its errors become warnings.
    """
    cpu_errors = tuple(finding for finding in on_cpu.findings if finding.severity == "error")
    checks = [_as_warnings(check, without={finding.code for finding in cpu_errors}) for check in diagnosis.checks]
    of_cpu = {check.name: check for check in on_cpu.checks[:-1] if check.state != "not checked"}
    checks = [_for_the_cpu(check, of_cpu.get(check.name)) for check in checks]
    last = replace(on_cpu.checks[-1], name=f"{_LAST_CHECK}, CPU", findings=cpu_errors)
    return replace(diagnosis, checks=(*checks, last), asked_for=False)


def _for_the_cpu(check: CheckResult, of_cpu: CheckResult | None) -> CheckResult:
    if of_cpu:
        return replace(of_cpu, findings=check.findings)
    if check.state == "broken":
        return replace(check, state="not checked", detail=f"only a GPU needs it: {check.detail}")
    return check


def _as_warnings(check: CheckResult, without: Collection[str] = ()) -> CheckResult:
    kept = [finding for finding in check.findings if finding.code not in without]
    findings = [replace(finding, severity="warning") if finding.severity == "error" else finding for finding in kept]
    return replace(check, findings=tuple(findings))


def with_causes(measurement: Measurement, diagnosis: Diagnosis, signatures: Sequence[Signature]) -> Measurement:
    """Give a failed case the diagnosis's errors as its causes, along with any fault of its own model."""
    failure = measurement.failure
    causes = [finding for check in diagnosis.checks[:-1] for finding in check.findings if finding.severity == "error"]
    if not failure or not causes:
        return measurement
    outcome = {
        "fell-back": "ONNX Runtime fell back to the CPU, so nothing was timed.",
        "crashed": f"The process {failure.message}, so nothing was timed.",
    }.get(failure.kind, "Nothing was timed.")
    first = replace(causes[0], message=f"{causes[0].message}\n{outcome}")
    named = diagnose(measurement.result.case, failure, signatures)
    own = [finding for finding in named if finding.code.startswith(_MODEL_FAULTS)]
    return replace(measurement, causes=(*own, first, *causes[1:]))
