"""Compare a case with its reference in everything but speed."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Baseline, Comparison, Estimate
from ortwatch.records.case import Case
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Check, Measurement
from ortwatch.records.run import Result
from ortwatch.verdicts.cases import operator_list
from ortwatch.verdicts.outputs import allowance_for, between_builds
from ortwatch.verdicts.sketch import compare_generated_parts, compare_sketches, has_private_floats, read_generated_part

_ONLY_A_SUMMARY = (
    "Its build didn't run the case here, and the history has only a summary of them, or has them for other inputs or "
    "settings."
)


def baseline_for(result: Result, baselines: Mapping[str, Baseline]) -> Baseline | None:
    """Return the case's own baseline, or else the track's nearest one, so that a new case is compared too.

    The same model on the same provider is nearest. Among equals, the one last accepted wins, and then the oldest.
    """
    if own := baselines.get(result.case.key):
        return own

    def distance(baseline: Baseline) -> tuple[bool, bool, float, bool, int, int]:
        stored = baseline.result
        return (
            not is_same_model(result, stored),
            stored.case.provider != result.case.provider,
            -baseline.accepted.timestamp() if baseline.accepted else 0,
            not computes_alike(result, stored),
            baseline.run,
            len(differing_settings(result.case, stored.case)),
        )

    return min(baselines.values(), key=distance, default=None)


def is_same_model(result: Result, stored: Result) -> bool:
    return result.case.model == stored.case.model or result.model_hash == stored.model_hash


def differing_settings(case: Case, other: Case) -> list[str]:
    return [name for name, value in vars(case).items() if value != getattr(other, name)]


def computes_alike(result: Result, stored: Result) -> bool:
    """Say whether two cases should give the same numbers for the same inputs."""
    case, other = result.case, stored.case
    renamed = replace(case, suite=other.suite, model=other.model)
    alike = set(differing_settings(renamed, other)) <= {"threads", "batch", "mode", "concurrency"}
    return alike and is_same_model(result, stored)


def has_new_file(result: Result, stored: Result) -> bool:
    """Say whether the model's file has changed. In another suite, a model of that name may be another model."""
    same_entry = result.case.suite == stored.case.suite or result.inputs_hash == stored.inputs_hash
    return result.case.model == stored.case.model and same_entry and result.model_hash != stored.model_hash


def with_regressions(measurement: Measurement, baseline: Baseline | None, accept: str) -> Measurement:
    """Add the checks and findings that come from comparing. `baseline` is the case's own."""
    result, comparison = measurement.result, measurement.comparison
    if result.status != "ok":
        failed = _with(measurement, (), _about_a_failure(measurement, baseline, accept))
        # Its baseline goes with it, to show whether the build or the model's file is at fault.
        return replace(failed, comparison=replace(comparison or Comparison(Estimate("no-baseline")), baseline=baseline))
    if comparison is None:
        return measurement
    other = comparison.other if comparison.other and comparison.other.status == "ok" else None
    new_file = _has_new_file(result, comparison)
    ours = comparison.at_baseline_batch or result
    stored = _stored(ours, comparison, needed=new_file or not other)

    live, old = measurement.against_reference, None
    if live and other and other.model_hash != result.model_hash:
        live = replace(live, reference="old-file")
    if stored and stored.sketch and (allowance := measurement.allowance):
        if ours.model_hash != stored.model_hash:  # A new file's float16 weights must not excuse its own differences.
            was_half = bool(comparison.baseline and comparison.baseline.half_weights)
            of_old_file = allowance_for(result.case, allowance.tolerance, was_half)
            allowance = replace(of_old_file, generated=allowance.generated)
        # Beside a running reference, the stored outputs of the same file can show only what a new driver has moved.
        if (new_file or not other) and stored.hardware == ours.hardware:
            allowance = between_builds(allowance, measurement.rounding)
        if ours.inputs_hash == stored.inputs_hash:
            old = compare_sketches(ours.sketch, stored.sketch, allowance)
        if not (live or (old and _is_decided(old))):
            old = compare_generated_parts(result.sketch, stored.sketch, allowance) or old
        old = replace(old, reference="old-file") if old and new_file else old
    of_files = [check for check in (live, old) if check and check.reference == "old-file"]
    findings = list(_what_is_new(result, comparison, new_file, of_files, accept))

    # The running reference outranks a stored summary, and a match at the baseline's batch says nothing of this one.
    is_outranked = live and (live.difference or not (old and _is_decided(old)))
    keeps_old = old and not is_outranked and (old.difference or ours is result)
    checks = [check for check in (live, old if keeps_old else None) if check]
    is_first_run = comparison.same_build or comparison.estimate.speed == "no-baseline"
    if comparison.baseline and measurement.allowance and not any(map(_is_decided, checks)):
        if not is_first_run:
            findings.append(_uncompared(comparison.baseline, _ONLY_A_SUMMARY, accept))
        elif stored and stored.sketch and stored.case == result.case and (sign := _sign_of_change(result, stored)):
            findings.append(_uncompared(comparison.baseline, sign, accept))
    for reference in filter(None, (other, None if new_file else stored)):
        findings += _moved_to_cpu(result, reference, accept)
    return _with(measurement, checks, findings)


def _has_new_file(result: Result, comparison: Comparison) -> bool:
    if comparison.baseline:
        return has_new_file(comparison.at_baseline_batch or result, comparison.baseline.result)
    return comparison.other is not None and comparison.other.model_hash not in (None, result.model_hash)


def _stored(result: Result, comparison: Comparison, needed: bool) -> Result | None:
    """Return the baseline's stored result, if its numbers apply.

    They also catch a change that moves both builds at once, such as a new driver's. But other hardware may round and
    place differently, so there they count only when they are `needed`.
    """
    if comparison.baseline and computes_alike(result, stored := comparison.baseline.on_inputs(result.inputs_hash)):
        return stored if needed or stored.hardware == result.hardware else None
    return None


def _sign_of_change(result: Result, stored: Result) -> str | None:
    """Say why private outputs that the history can't judge may be wrong, though the build counts as the same."""
    now, before = (read_generated_part(each.sketch) for each in (result, stored))
    if result.model_hash != stored.model_hash or result.case.provider != "cpu":
        return None
    if any(before) and not any(now):
        return "The history has only their digest, and the model no longer works on generated inputs."
    if result.inputs_hash != stored.inputs_hash or not has_private_floats(stored.sketch):
        return None
    if not now[0] or now[0] != before[0]:
        return "The history has only their digest, which has changed, and no outputs on generated inputs to go by."
    # One CPU rounds alike on every run. CPUs can share a name, but then the outputs on generated inputs move too.
    if result.hardware == stored.hardware and now == before:
        return "The history has only their digest, which has changed, though the build and the CPU seem the same."
    return None


def _is_decided(check: Check) -> bool:
    return check.complete or check.difference is not None


def _with(measurement: Measurement, checks: Sequence[Check], findings: Sequence[Finding]) -> Measurement:
    return replace(measurement, checks=(*measurement.checks, *checks), findings=(*measurement.findings, *findings))


def _uncompared(baseline: Baseline, why: str, accept: str) -> Finding:
    message = f"The outputs couldn't be compared value by value with those of run {baseline.run}. {why}"
    fix = f"Name the earlier build: ortwatch run … --against TARGET\nOr, if this build is known to be good: {accept}"
    return Finding("outputs-uncompared", "error", message, fix)


def _what_is_new(
    result: Result, comparison: Comparison, new_file: bool, of_files: Sequence[Check], accept: str
) -> Iterator[Finding]:
    """Report a new file, input, setting or model. `of_files` check the new file's outputs against the old one's."""
    baseline, case = comparison.baseline, result.case
    if new_file:
        yield _model_changed(result, comparison, of_files, accept)
    elif baseline and baseline.result.case == case:
        if baseline.on_inputs(result.inputs_hash).inputs_hash != result.inputs_hash:
            message = f"The inputs of {case.model} have changed since run {baseline.run}."
            yield Finding("inputs-changed", "warning", message)
    elif baseline and baseline.result.case.model == case.model:
        differing = ", ".join(differing_settings(case, baseline.result.case))
        message = f"This is a new case: that of run {baseline.run} differs in {differing}. A pass is its baseline."
        yield Finding("settings-changed", "info", message)
    elif baseline or (comparison.other and comparison.other.status != "ok"):
        yield Finding("model-added", "info", f"{case.model} is a new model.")


def _model_changed(result: Result, comparison: Comparison, of_files: Sequence[Check], accept: str) -> Finding:
    baseline = comparison.baseline
    message = f"The file of {result.case.model} isn't that of {f'run {baseline.run}' if baseline else 'the reference'}."
    if not any(map(_is_decided, of_files)):
        message += " Its outputs can't be compared value by value with the old file's."
        fix = f"If it is another model, give it its own `name` in a suite. If the change was meant: {accept}"
        return Finding("model-changed", "error", message, fix)
    facts = []
    if baseline and (stored := baseline.result).case == result.case:
        if result.hardware == stored.hardware and result.p50_ms and stored.p50_ms:
            facts.append(f"p50 was {stored.p50_ms:.3g} ms and is {result.p50_ms:.3g} ms, timed on different runs")
        if result.device_share != stored.device_share:
            facts.append(f"the device's share was {stored.device_share:.0%} and is {result.device_share:.0%}")
    evidence = f"Old against new, {result.case.title}: {'; '.join(facts)}" if facts else None
    return Finding("model-changed", "warning", message, evidence=evidence)


def models_gone(
    results: Sequence[Result], baselines: Mapping[str, Baseline], missing: Collection[str], accept: str
) -> Iterator[Finding]:
    """Report the models that have left the run's suites. `missing` names more, which the baselines don't show."""
    listed = {(result.case.suite, result.case.model) for result in results}
    suites = {suite for suite, _ in listed}
    had = {(baseline.result.case.suite, baseline.result.case.model) for baseline in baselines.values()}
    if gone := sorted({*missing, *(model for suite, model in had - listed if suite in suites)}):
        message = f"{', '.join(gone)} {'is' if len(gone) == 1 else 'are'} no longer among the models."
        retire = f" If it was dropped on purpose: {retiring(accept, gone)}" if baselines else ""
        yield Finding("model-gone", "error", message, f"Bring it back.{retire}")


def retiring(accept: str, models: Sequence[str]) -> str:
    """Return the command that drops what these models lost, and leaves the others' baselines alone."""
    return f"{accept} {shlex.join(f'--model={model}' for model in models)} --retire"


def _about_a_failure(measurement: Measurement, baseline: Baseline | None, accept: str) -> list[Finding]:
    result, other = measurement.result, measurement.comparison.other if measurement.comparison else None
    works_there = other is not None and other.status == "ok"
    if result.status != "failed" or not (baseline or works_there):
        return []
    if works_there or not baseline or result.model_hash in (None, baseline.result.model_hash):
        return [_now_fails(measurement, baseline, accept)]
    message = f"The file of {result.case.model} has changed since run {baseline.run}, and hasn't worked in any build."
    return [
        Finding("model-changed", "warning", message, "Try the old file, to tell the file's fault from the build's.")
    ]


def _now_fails(measurement: Measurement, baseline: Baseline | None, accept: str) -> Finding:
    where = f"the baseline, run {baseline.run}" if baseline else "the other build"
    provider = measurement.result.case.provider
    if measurement.failure and measurement.failure.kind in ("absent", "fell-back"):
        fix = f"Bring it back.\nIf it was dropped on purpose: {accept} --retire"
        return Finding("provider-lost", "error", f"{provider} worked in {where}, and is gone.", fix)
    return Finding("now-fails", "error", f"This worked in {where}.", "Undo what changed since.")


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
    return [Finding("compute-moved", "error", message, f"Undo what changed.\nOr, if that is fine: {accept}")]
