"""Holds a case against its baseline, in everything but speed."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Baseline
from ortwatch.records.case import Case
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Measurement
from ortwatch.records.run import Result
from ortwatch.verdicts.placement import operator_list
from ortwatch.verdicts.sketch import compare_sketches

# What must grow by both this factor and this amount. One load or first call is a single, noisy sample.
_GROWTH = {
    "load_ms": ("load-slower", "takes much longer to load", "ms", 2.0, 250),
    "first_ms": ("first-inference-slower", "takes much longer over its first inference", "ms", 3.0, 250),
    "host_mb": ("memory-grew", "needs much more host memory", "MB", 1.3, 100),
    "gpu_mb": ("memory-grew", "needs much more GPU memory", "MB", 1.3, 100),
}


def hold_against(measurement: Measurement, baseline: Baseline | None, other: Result | None, accept: str) -> Measurement:
    """`other` is the other build's result with this run's files. `accept` is the command that accepts this run."""
    result, stored = measurement.result, baseline.result if baseline else None
    if result.status != "ok":
        return _with(measurement, _about_a_failure(measurement, baseline, other, accept))
    findings = []
    if baseline and (changed := _changed_files(result, baseline.result)):
        findings.append(_file_changed(measurement, baseline, changed, other is not None, accept))
        stored = None  # What it holds belongs to the old files.
    # What is stored also catches a change that moves both builds at once, such as a new driver's. But other hardware
    # may round and place differently, so there the baseline's build on this hardware is the fairer reference.
    if reference := (stored if stored and stored.hardware == result.hardware else other or stored):
        findings += _moved_to_cpu(result, reference, accept)
        if measurement.allowance and reference.sketch:
            check = compare_sketches(result.sketch, reference.sketch, measurement.allowance)
            measurement = replace(measurement, checks=(*measurement.checks, check))
    if (reference := other or stored) and reference.hardware == result.hardware:
        findings += _growth(result, reference)
    return _with(measurement, findings)


def _with(measurement: Measurement, findings: list[Finding]) -> Measurement:
    return replace(measurement, findings=(*measurement.findings, *findings))


def new_settings(results: Sequence[Result], baselines: Mapping[str, Baseline]) -> Iterator[Finding]:
    """Other settings make another case, and a build that fails its baseline would pass as that case's first."""
    known: dict[tuple[str, str], list[Baseline]] = {}
    for baseline in baselines.values():
        known.setdefault((baseline.result.case.model, baseline.result.case.provider), []).append(baseline)
    held = {(each.case.model, each.case.provider) for each in results if each.baseline_run}
    for result in results:
        case = result.case
        if result.speed != "no-baseline" or not (namesakes := known.get((case.model, case.provider))):
            continue
        nearest = min(namesakes, key=lambda each: (each.result.case.title != case.title, len(_differing(case, each))))
        if nearest.result.case.title == case.title or (case.model, case.provider) not in held:
            differing = ", ".join(_differing(case, nearest))
            message = f"Nothing was compared with run {nearest.run}, whose baseline differs in: {differing}."
            fix = "Keep the settings to be judged against it. With these, the first pass starts a new baseline."
            yield Finding("settings-changed", "warning", message, fix, (case.title,))


def _differing(case: Case, baseline: Baseline) -> list[str]:
    return [name for name, value in vars(case).items() if value != getattr(baseline.result.case, name)]


def models_gone(results: Sequence[Result], baselines: Mapping[str, Baseline], accept: str) -> Iterator[Finding]:
    """A model that drops out of a folder leaves no other trace."""
    listed = {(result.case.suite, result.case.model) for result in results}
    suites = {suite for suite, _ in listed}
    had = {(each.result.case.suite, each.result.case.model) for each in baselines.values()}
    if gone := sorted(model for suite, model in had - listed if suite in suites):
        message = f"The suite no longer has {', '.join(gone)}, so nothing was checked against that baseline."
        fix = f"Bring it back. If it was dropped on purpose: {retiring(accept, gone)}"
        yield Finding("model-gone", "warning", message, fix)


def retiring(accept: str, models: Sequence[str]) -> str:
    """The command that drops what these models lost, and leaves the others' baselines alone."""
    return f"{accept} {shlex.join(f'--model={model}' for model in models)} --retire"


def _about_a_failure(
    measurement: Measurement, baseline: Baseline | None, other: Result | None, accept: str
) -> list[Finding]:
    result = measurement.result
    if result.status != "failed" or not (baseline or other):
        return []
    if other or not baseline or result.model_hash in (None, baseline.result.model_hash):
        return [_now_fails(measurement, baseline, accept)]
    message = f"The file of {result.case.model} has changed since run {baseline.run}, and hasn't worked in any build."
    return [
        Finding("model-changed", "warning", message, "Try the old file, to tell the file's fault from the build's.")
    ]


def _now_fails(measurement: Measurement, baseline: Baseline | None, accept: str) -> Finding:
    where = f"the baseline, run {baseline.run}" if baseline else "the other build"
    provider = measurement.result.case.provider
    if measurement.failure and measurement.failure.kind in ("absent", "fell-back"):
        fix = f"Bring it back. If it was dropped on purpose: {accept} --retire"
        return Finding("provider-lost", "error", f"{provider} worked in {where}, and is gone.", fix)
    return Finding("now-fails", "error", f"This worked in {where}.", "Undo what changed since.")


def _changed_files(result: Result, stored: Result) -> str | None:
    if result.model_hash != stored.model_hash:
        return "model"
    return "inputs" if result.inputs_hash != stored.inputs_hash else None


def _file_changed(measurement: Measurement, baseline: Baseline, what: str, paired: bool, accept: str) -> Finding:
    result, stored = measurement.result, baseline.result
    subject = f"The file of {result.case.model} has" if what == "model" else f"The inputs of {result.case.model} have"
    judged = "Both builds ran the new files." if paired else "The baseline's numbers don't apply to the new files."
    facts = []
    if result.hardware == stored.hardware and result.p50_ms and stored.p50_ms:
        facts.append(f"p50 was {stored.p50_ms:.3g} ms and is {result.p50_ms:.3g} ms, timed on different runs")
    if what == "model" and result.inputs_hash == stored.inputs_hash and measurement.allowance:
        facts.append(compare_sketches(result.sketch, stored.sketch, measurement.allowance).difference or "same outputs")
    if result.device_share != stored.device_share:
        facts.append(f"the device's share was {stored.device_share:.0%} and is {result.device_share:.0%}")
    message = f"{subject} changed since the baseline, run {baseline.run}. {judged}"
    evidence = f"Old against new, {result.case.title}: {'; '.join(facts)}" if facts else None
    namesake = "If it is another model, give it its own `name` in a suite. " if what == "model" else ""
    return Finding(f"{what}-changed", "warning", message, f"{namesake}If that was meant: {accept}", evidence=evidence)


def _moved_to_cpu(result: Result, reference: Result, accept: str) -> list[Finding]:
    if (result.device_share or 0) >= (reference.device_share or 0):
        return []
    moved = {
        op: count - reference.cpu_operators.get(op, 0)
        for op, count in result.cpu_operators.items()
        if count > reference.cpu_operators.get(op, 0)
    }
    message = (
        f"{result.case.provider} takes {result.device_share:.0%} of the compute nodes of {result.case.model}, and took "
        f"{reference.device_share:.0%}." + (f" Now on the CPU: {operator_list(moved)}." if moved else "")
    )
    return [Finding("compute-moved", "error", message, f"Undo what changed, or if that is fine: {accept}")]


def _growth(result: Result, reference: Result) -> list[Finding]:
    findings = []
    for field, (code, what, unit, factor, amount) in _GROWTH.items():
        now, before = getattr(result, field), getattr(reference, field)
        if now and before and result.together == reference.together and now > max(before * factor, before + amount):
            message = f"{result.case.model} {what} on {result.case.provider}."
            fix = "Check that your service's start-up time and memory limit still allow for it."
            findings.append(Finding(code, "warning", message, fix, evidence=f"{before:,.0f} to {now:,.0f} {unit}"))
    return findings
