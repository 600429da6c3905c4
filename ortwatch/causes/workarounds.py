"""Try a cure on the inputs of a suspect's cases, time it, and say how to apply it."""

import json
from itertools import chain

from ortwatch.agent.backend import DISABLING_OPTIMISERS
from ortwatch.causes.contrasts import Contrast, in_groups
from ortwatch.causes.optimisers import Cure
from ortwatch.causes.sides import time_ratio
from ortwatch.causes.suspects import Suspect
from ortwatch.causes.symptoms import Differs, NotFinite, Slower

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
_SHARE_OF_BUDGET = 0.2
"""For trying a cure on further inputs. A suite may have thousands, and the nodes are still to be found."""
_GOOD = {"reference": "the reference's", "cpu": "the CPU's", "unoptimised": "the unoptimised graph's"}


def tried_workaround(suspect: Suspect, contrast: Contrast, cure: Cure) -> str | None:
    """Return the instructions for a cure, or None unless it makes all the outputs right."""
    cured, is_overflow = cure.applied_to(contrast.bad), isinstance(contrast.symptom, NotFinite)
    rounding = suspect.measurement.rounding if contrast.against == "reference" else ()
    check = contrast.symptom if is_overflow else Differs.in_job(contrast.bad.job, rounding=rounding)
    deadline, tried, on_some = contrast.bad.deadline, 0, ""
    enough = deadline.left() - _SHARE_OF_BUDGET * deadline.seconds
    for feeds in in_groups(chain([contrast.inputs], suspect.inputs(of_all=True))):
        if tried and deadline.left() < enough:
            on_some = f" on the {tried - 1} inputs that there was time for"
            break
        tried += len(feeds)
        outcomes = cured.run_each(feeds)
        if not all(map(check.is_cured, outcomes, outcomes if is_overflow else contrast.good.run_each(feeds))):
            return None
    effect = ("the outputs are finite" if is_overflow else f"the outputs match {_GOOD[contrast.against]}") + on_some
    if isinstance(contrast.symptom, Slower) and not contrast.symptom.timed:
        effect = f"the start is quick again, {effect}"
    # The bad side is no measure of speed if it fails or is slow.
    by_good = bool(contrast.shown.failure) or contrast.symptom.timed
    if ratio := time_ratio(cured, contrast.good if by_good else contrast.bad, contrast.inputs):
        effect += f", and a call takes {ratio:.2f} times as long as {_GOOD[contrast.against] if by_good else 'now'}"
    python, *others = _instructions(contrast, cure)
    # An application's own settings are measured, whatever a suite says.
    return "\n".join([f"{python} With that, {effect}.", *(others[:-1] if suspect.job.model.recorded else others)])


def _instructions(contrast: Contrast, cure: Cure) -> list[str]:
    """Return the lines for Python, for the C API if this runtime has the setting there, and for a suite."""
    if cure.level:
        level = LEVELS[cure.level]
        return [
            f"Set graph_optimization_level = GraphOptimizationLevel.{level} in the SessionOptions.",
            f"In the C API: SetSessionGraphOptimizationLevel(options, {level})",
            f'In a suite: optimisation = "{cure.level}"',
        ]
    side = contrast.bad
    names, library = cure.all_disabled(side), side.probed.environment.onnxruntime_path
    has_entry = library and not side.agent.unknown_names(library, [DISABLING_OPTIMISERS])
    entry = f'In the C API: AddSessionConfigEntry(options, "{DISABLING_OPTIMISERS}", {json.dumps(";".join(names))})'
    return [
        f"Pass disabled_optimizers={json.dumps(names)} to InferenceSession.",
        *([entry] if has_entry else []),
        f"In a suite, under [session]: disabled_optimizers = {json.dumps(names)}",
    ]
