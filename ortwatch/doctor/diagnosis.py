"""Walks the links from a target to its GPU, and keeps causes apart from their consequences."""

from collections.abc import Sequence
from dataclasses import replace

from ortwatch.doctor import architecture_checks, driver_checks, grant_checks, library_checks, runtime_checks
from ortwatch.doctor.records import Diagnosis, Link
from ortwatch.doctor.subject import Subject, as_warnings
from ortwatch.records.measurement import Measurement
from ortwatch.verdicts.cases import diagnose, judge_case
from ortwatch.verdicts.log_search import Signature

_TRIAL = "convolution"
_FAULTS_OF_A_MODEL = ("input-", "output-", "model-", "external-data", "unsupported-ir", "unsupported-opset")


def diagnose_target(subject: Subject, trial: Measurement) -> Diagnosis:
    """`trial` is the small convolution on the provider, and has the last word."""
    judges = {
        grant_checks.NAME: grant_checks.judge_grant,
        driver_checks.NAME: driver_checks.judge_driver,
        runtime_checks.NAME: runtime_checks.judge_runtime,
        library_checks.NAME: library_checks.judge_libraries,
        architecture_checks.NAME: architecture_checks.judge_architecture,
    }
    links = [
        judge(subject)
        if subject.needs_nvidia or name == runtime_checks.NAME
        else Link(name, "not checked", f"{subject.provider} doesn't need it")
        for name, judge in judges.items()
    ]
    result, findings = judge_case(trial, subject.signatures, accept="")
    errors = tuple(each.about([]) for each in findings if each.severity == "error")
    if result.status == "ok":
        links = [replace(as_warnings(link), state="good") if link.state == "broken" else link for link in links]
        detail = f"ran on {subject.provider}" + (", and gave wrong numbers" if errors else "")
        last = Link(_TRIAL, "broken" if errors else "good", detail, errors)
    elif any(finding.severity == "error" for link in links for finding in link.findings):
        last = Link(_TRIAL, "broken", f"{_how_it_failed(trial)}, which follows from the above")
    else:
        last = Link(_TRIAL, "broken", _how_it_failed(trial), errors)
    return Diagnosis(subject.provider, subject.environment, (*links, last), grant_checks.has_gpu(subject))


def _how_it_failed(trial: Measurement) -> str:
    assert trial.failure
    if trial.failure.stage == "import" or trial.failure.kind == "absent":
        return "couldn't be tried"
    words = {"fell-back": "fell back to the CPU", "raised": "raised an error"}
    return words.get(trial.failure.kind, f"the process {trial.failure.message}")


def when_not_asked_for(diagnosis: Diagnosis, on_cpu: Diagnosis) -> Diagnosis:
    """With no GPU named and none granted, only what also breaks the CPU is an error."""
    cpu_errors = tuple(finding for finding in on_cpu.findings if finding.severity == "error")
    said = {finding.code for finding in cpu_errors}
    links = [
        as_warnings(replace(link, findings=tuple(each for each in link.findings if each.code not in said)))
        for link in diagnosis.links
    ]
    last = replace(on_cpu.links[-1], name=f"{_TRIAL}, CPU", findings=cpu_errors)
    return replace(diagnosis, links=(*links, last), asked_for=False)


def with_causes(measurement: Measurement, diagnosis: Diagnosis, signatures: Sequence[Signature]) -> Measurement:
    """A failed case takes the diagnosis if its provider is broken as a whole, and keeps any fault of its model."""
    failure = measurement.failure
    causes = [each for link in diagnosis.links[:-1] for each in link.findings if each.severity == "error"]
    if not failure or not causes:
        return measurement
    outcome = {
        "fell-back": "ONNX Runtime fell back to the CPU, so nothing was timed.",
        "crashed": f"The process {failure.message}, so nothing was timed.",
    }.get(failure.kind, "Nothing was timed.")
    first = replace(causes[0], message=f"{causes[0].message}\n{outcome}")
    named = diagnose(measurement.result.case, failure, signatures)
    own = [each for each in named if each.code.startswith(_FAULTS_OF_A_MODEL)]
    return replace(measurement, causes=(*own, first, *causes[1:]))
