"""Judge one case: where its compute ran, why it failed, and whether its outputs match."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Comparison
from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Failure, Measurement, Node, Placement
from ortwatch.records.run import Outputs, Result
from ortwatch.verdicts.blame import NEW_FILE_FIX, signatures_for, suspect_of, with_blame
from ortwatch.verdicts.log_search import Signature
from ortwatch.verdicts.log_text import clean
from ortwatch.verdicts.logs import named_errors
from ortwatch.verdicts.outputs import roughly
from ortwatch.verdicts.throttling import throttled_finding

PROVIDER_WHEELS = {"cuda": "onnxruntime-gpu", "tensorrt": "onnxruntime-gpu", "openvino": "onnxruntime-openvino"}
_DOING = {"import": "loading ONNX Runtime", "load": "loading the model", "run": "running the model"}
_DIFFERENCES = {
    "expected": ("the expected values", "Check this build of ONNX Runtime, or widen `tolerance` in the suite."),
    "cpu": ("the CPU's", "Turn off reduced precision (CUDA: use_tf32 = 0), or widen `tolerance` in the suite."),
    "baseline": ("the reference's, with the same file", "Undo what changed.\nOr, if it is right: {accept}"),
    "old-file": ("its earlier file's", "Bring the earlier file back.\nOr, if the new numbers are right: {accept}"),
}
_SATURATED = Finding(
    "outputs-saturated",
    "warning",
    "Every output is 0, 1 or no number, as it might be on a broken runtime too, so a match proves little.",
    "Give these models a file of real samples in a suite's `inputs`.",
)
_ORDER = {"error": 0, "warning": 1, "info": 2}


def place(case: Case, nodes: Sequence[Node], model_nodes: int) -> Placement:
    """Return the provider's share of the compute nodes, and the operators left on the CPU.

    A provider may fuse its nodes into one, so the share comes from counting those that it didn't take.
    """
    if case.provider == "cpu":
        return Placement(1.0)
    left = [node for node in nodes if node.compute and node.provider != case.ort_provider]
    on_cpu = Counter(node.op for node in left if node.provider == PROVIDERS["cpu"])
    taken = any(node.provider == case.ort_provider and (node.compute or not left) for node in nodes)
    share = 1 - len(left) / max(model_nodes, len(left) + 1) if taken else 0.0
    return Placement(round(share, 4), dict(on_cpu.most_common()))


def operator_list(counts: dict[str, int]) -> str:
    return ", ".join(op if count == 1 else f"{op} ({count})" for op, count in counts.items())


def placement_findings(result: Result) -> list[Finding]:
    if result.device_share is None or (result.device_share == 1 and not result.cpu_operators):
        return []
    # Rounded down, since "100%" beside a list of what was left would read as a mistake.
    percent = min(int(result.device_share * 100 + 1e-6), 99)
    message = f"{result.case.provider} took {percent}% of the compute nodes of {result.case.model}."
    if not result.cpu_operators:  # Only TensorRT has another provider between it and the CPU.
        return [Finding("cuda-node-fallback", "info", f"{message} CUDA ran the rest.")]
    message += f" Left on the CPU: {operator_list(result.cpu_operators)}."
    fix = "Each crossing costs a copy. Export the model with operators, types and an opset that the provider has."
    return [Finding("cpu-node-fallback", "warning", message, fix)]


def diagnose(case: Case, failure: Failure, signatures: Sequence[Signature], timed: bool = True) -> list[Finding]:
    """Return at least one error, with the causes that the text names first. `timed` says that a timing was lost."""
    if failure.kind == "absent":
        return [Finding("provider-not-in-build", "error", failure.message, install_fix(case))]
    causes = _named_causes(case, failure, signatures)
    if causes and failure.kind == "fell-back":
        return [replace(causes[0], message=f"{causes[0].message}\n{_fell_back(case, timed)}"), *causes[1:]]
    if causes and failure.kind == "raised":
        return causes
    return [*causes, _plain(case, failure, timed)]


def _named_causes(case: Case, failure: Failure, signatures: Sequence[Signature]) -> list[Finding]:
    where = f"(on {case.ort_provider})"  # Some errors, such as the arena's, are worded alike on every provider.
    if not failure.withheld:
        return named_errors(f"{failure.output}\n{failure.message}\n{where}", signatures)
    # A signature's last message and fix quote nothing from the text.
    unquoting = [replace(entry, messages=entry.messages[-1:], fixes=entry.fixes[-1:], facts=()) for entry in signatures]
    causes = named_errors(f"{failure.withheld}\n{where}", unquoting)
    return [replace(cause, evidence=failure.output or failure.message) for cause in causes]


def _plain(case: Case, failure: Failure, timed: bool) -> Finding:
    doing = _DOING[failure.stage]
    evidence = "\n".join(line[:300] for line in clean(failure.output).strip().splitlines()[-8:]) or None
    match failure.kind:
        case "crashed":
            code, message = "crashed", f"The process {failure.message} while {doing}."
            fix = "Try another release of ONNX Runtime, and check that its libraries and the driver fit it."
            if failure.killed:
                fix = "That is usually the kernel, out of memory. Give the target more, or lower the batch."
        case "hung":
            code, message = "hung", f"The process {failure.message} while {doing}, and was ended."
            fix = "If it needs that long, raise `timeout` (seconds) in the suite."
            if case.provider == "tensorrt":
                fix = f"TensorRT may still have been building an engine. {fix}"
        case "fell-back":
            code, message = "cpu-fallback", f"{failure.message} {_fell_back(case, timed)}"
            fix = f"Check that the target has the libraries and the device for {case.provider}, and its options."
        case _:
            code = {"import": "ort-import-failed", "load": "load-failed", "run": "inference-failed"}[failure.stage]
            message = f"There was an error while {doing}: {clean(failure.message).strip()[:1500]}"
            fix = "Try another release of ONNX Runtime, to tell a fault of this build from one of the model."
            if failure.stage == "run":
                fix = f"If its inputs were generated, give it real ones in a suite. {fix}"
    return Finding(code, "error", message, fix, evidence=evidence)


def _fell_back(case: Case, timed: bool) -> str:
    where = "CUDA or the CPU" if case.provider == "tensorrt" else "the CPU"
    return f"ONNX Runtime fell back to {where}{', so nothing was timed' if timed else ''}."


def install_fix(case: Case) -> str:
    if wheel := PROVIDER_WHEELS.get(case.provider):
        return f"pip uninstall -y onnxruntime {wheel} && pip install {wheel}"
    if case.provider == "webgpu":
        return "pip install onnxruntime-ep-webgpu"
    return f"Install a build of ONNX Runtime that has {case.ort_provider}."


def judge_case(measurement: Measurement, signatures: Sequence[Signature], accept: str) -> tuple[Result, list[Finding]]:
    result, checks = measurement.result, measurement.checks
    failure, suspect = measurement.failure, suspect_of(measurement)
    findings = list(measurement.causes)
    if failure and not findings:
        findings = diagnose(result.case, failure, signatures_for(suspect, signatures))
    findings = [with_blame(finding, suspect, failure) for finding in findings]
    for check in checks:
        if check.difference:
            source, fix = _DIFFERENCES[check.reference]
            if check.reference == "expected" and suspect == "model":
                fix = f"{NEW_FILE_FIX}\nOr, if the new numbers are right, update `expected` in the suite."
            message = f"The outputs of {result.case.model} differ from {source}."
            findings.append(
                Finding("outputs-differ", "error", message, fix.format(accept=accept), evidence=check.difference)
            )
    if checks:
        errors = [check.max_abs_error for check in checks if check.max_abs_error is not None]
        if measurement.allowance and measurement.allowance.private:
            errors = list(map(roughly, errors))
        whole = all(check.complete and not check.unchecked for check in checks)
        agreed: Outputs = "match" if whole else "unchecked"
        outputs = "differ" if any(check.difference for check in checks) else agreed
        result = replace(result, outputs=outputs, max_abs_error=max(errors, default=None))
    if result.status == "ok":
        # Where the reference kept these nodes on the device, a new export isn't the fix.
        moved = any(finding.code == "compute-moved" for finding in measurement.findings)
        findings += [replace(finding, fix=None) if moved else finding for finding in placement_findings(result)]
        result = _with_speed(result, measurement.comparison)
    if measurement.throttled:
        findings.append(throttled_finding(measurement.throttled))
    if measurement.saturated and result.outputs != "differ":
        findings.append(_SATURATED)
    return result, [finding.about([result.case]) for finding in [*findings, *measurement.findings]]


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
    """Merge findings that say the same thing into one that names all their cases, and put errors first."""
    merged: dict[tuple[str, str, str], Finding] = {}
    for finding in findings:
        first = merged.setdefault(key := (finding.code, finding.severity, finding.message), finding)
        merged[key] = first.with_subjects(first.subjects + finding.subjects)
    return tuple(sorted(merged.values(), key=lambda finding: _ORDER[finding.severity]))
