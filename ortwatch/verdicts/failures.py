"""Says why a case failed, from what its child raised and printed."""

from collections.abc import Sequence
from dataclasses import replace

from ortwatch.records.case import Case
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Failure
from ortwatch.records.signature import Signature
from ortwatch.verdicts.log_text import clean
from ortwatch.verdicts.logs import named_errors

PROVIDER_WHEELS = {"cuda": "onnxruntime-gpu", "tensorrt": "onnxruntime-gpu", "openvino": "onnxruntime-openvino"}
_DOING = {"import": "loading ONNX Runtime", "load": "loading the model", "run": "running the model"}


def diagnose(case: Case, failure: Failure, signatures: Sequence[Signature]) -> list[Finding]:
    """At least one error. Causes that the text names come first."""
    if failure.kind == "absent":
        return [Finding("provider-not-in-build", "error", failure.message, install_fix(case))]
    causes = named_errors([failure.output, failure.message], signatures)
    if causes and failure.kind == "fell-back":
        return [replace(causes[0], message=f"{causes[0].message}\n{_not_timed(case)}"), *causes[1:]]
    if causes and failure.kind == "raised":
        return causes
    return [*causes, _plain(case, failure)]


def _plain(case: Case, failure: Failure) -> Finding:
    doing = _DOING[failure.stage]
    evidence = "\n".join(line[:300] for line in clean(failure.output).strip().splitlines()[-8:]) or None
    match failure.kind:
        case "crashed":
            code, message = "crashed", f"The process {failure.message} while {doing}."
            fix = "Try another release of ONNX Runtime, and check that its libraries and the driver fit it."
            if "SIGKILL" in failure.message:
                fix = "That is usually the kernel, out of memory. Give the target more, or lower the batch."
        case "hung":
            code, message = "hung", f"The process {failure.message} while {doing}, and was ended."
            fix = "If it needs that long, raise `timeout` (seconds) in the suite."
        case "fell-back":
            code, message = "cpu-fallback", f"{failure.message} {_not_timed(case)}"
            fix = f"Check that the target has the libraries and the device for {case.provider}, and its options."
        case _:
            code = {"import": "ort-import-failed", "load": "load-failed", "run": "inference-failed"}[failure.stage]
            message = f"There was an error while {doing}: {clean(failure.message).strip()[:1500]}"
            fix = "Try another release of ONNX Runtime, to tell a fault of this build from one of the model."
            if failure.stage == "run":
                fix = f"If its inputs were generated, give it real ones in a suite. {fix}"
    return Finding(code, "error", message, fix, evidence=evidence)


def _not_timed(case: Case) -> str:
    return (
        f"ONNX Runtime fell back to {'CUDA or ' if case.provider == 'tensorrt' else ''}the CPU, so nothing was timed."
    )


def install_fix(case: Case) -> str:
    if wheel := PROVIDER_WHEELS.get(case.provider):
        return f"pip uninstall -y onnxruntime {wheel} && pip install {wheel}"
    if case.provider == "webgpu":
        return "pip install onnxruntime-ep-webgpu"
    return f"Install a build of ONNX Runtime that has {case.ort_provider}."
