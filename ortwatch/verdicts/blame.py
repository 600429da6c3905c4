"""Correct a failed case's advice where its reference shows whether the build or the model's file is at fault.

An error's text alone can mislead: a kernel that has lost a weight says that an input is missing. The catalogue says
whom each finding blames.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from ortwatch.records.finding import Finding, load_catalogue
from ortwatch.records.measurement import Failure, Measurement
from ortwatch.verdicts.log_search import Signature

Suspect = Literal["build", "model"]
NEW_FILE_FIX = "The model's file isn't the one that worked. Bring that one back, or check how this one was exported."
_REFUSAL = "This build's runtime refuses a model and inputs that the reference ran."


def suspect_of(measurement: Measurement) -> Suspect | None:
    """Return "build" if the same model and inputs worked in a reference, and "model" if only another file did."""
    result, comparison = measurement.result, measurement.comparison
    if not comparison or not result.model_hash:
        return None
    references = [comparison.other]
    if (baseline := comparison.baseline) and baseline.result.case == result.case:
        references.append(baseline.on_inputs(result.inputs_hash))
    worked = [reference for reference in references if reference and reference.status == "ok" and reference.model_hash]
    same_file = [reference for reference in worked if reference.model_hash == result.model_hash]
    if any(result.inputs_hash in (None, reference.inputs_hash) for reference in same_file):
        return "build"
    if same_file or not worked or (measurement.failure and measurement.failure.stage == "import"):
        return None
    return "model"


def signatures_for(suspect: Suspect | None, signatures: Sequence[Signature]) -> Sequence[Signature]:
    """Leave out the signatures of ONNX Runtime's own bugs when the model's file is the suspect."""
    if suspect != "model":
        return signatures
    return [signature for signature in signatures if _kind(signature.code).get("blames") != "runtime"]


def with_blame(finding: Finding, suspect: Suspect | None, failure: Failure | None) -> Finding:
    """Return a failure's finding with advice that fits the suspect."""
    kind = _kind("host-out-of-memory" if failure and failure.killed and finding.code == "crashed" else finding.code)
    if suspect == "model" and kind.get("blames") == "runtime":
        return replace(finding, fix=NEW_FILE_FIX)
    if suspect == "build" and kind.get("blames") == "files":
        return with_blame(replace(finding, code="runtime-bug", message=_REFUSAL), suspect, failure)
    if suspect == "build" and "regressed" in kind:
        return replace(finding, fix=f"The reference ran the same model and inputs. {kind['regressed']}")
    return finding


def _kind(code: str) -> dict[str, Any]:
    return next((section[code] for section in load_catalogue().values() if code in section), {})
