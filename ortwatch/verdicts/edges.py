"""Judge two builds' outputs on edge inputs, where only a difference that stands out from the noise counts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ortwatch.records.measurement import Allowance, Check
from ortwatch.records.model_file import output_of
from ortwatch.records.suite import Tolerance
from ortwatch.verdicts.outputs import Array, compare_runs, unexpected_not_finite

Outputs = Mapping[str, Array]
_ABOVE_NOISE = 10
_CLEAR_LEAD = 0.05


def differences(ours: Outputs, theirs: Outputs, allowance: Allowance, random: Collection[str]) -> dict[str, Check]:
    """Return the check of each output that differs. One that the reference doesn't give as numbers proves nothing."""
    excused = {*random, *(name for name, _ in unexpected_not_finite(theirs, {}))}
    names = [name for name in theirs if name in ours and output_of(name) not in excused]
    changed = [name for name in names if not _are_equal(ours[name], theirs[name])]
    if any("float" in theirs[name].dtype.name for name in changed):
        # Where scores are rounded otherwise, a tied label may change.
        changed = [name for name in changed if "float" in theirs[name].dtype.name or _is_no_tie(name, ours, theirs)]
    checks = {name: _check(name, ours, theirs, _scaled(allowance)) for name in changed}
    return {
        n: check for n, check in checks.items() if check.difference and _check(n, ours, theirs, allowance).difference
    }


def stands_out(name: str, check: Check, theirs: Outputs, witnesses: Sequence[Outputs], allowance: Allowance) -> bool:
    """Say whether a difference is far larger than the reference's own, between `theirs` and its other runs."""
    for witness in witnesses:
        noise = _check(name, witness, theirs, allowance)
        if check.max_abs_error is None or noise.max_abs_error is None:
            if noise.difference:
                return False
        elif check.max_abs_error <= _ABOVE_NOISE * noise.max_abs_error:
            return False
    return True


def _is_no_tie(name: str, ours: Outputs, theirs: Outputs) -> bool:
    """Say whether a label has changed in a row where the scores that it follows have a clear winner."""
    labels = theirs[name].ravel()
    if ours[name].shape != theirs[name].shape:
        return False
    for scores in theirs.values():
        if "float" in scores.dtype.name and scores.ndim == 2 and len(scores) == labels.size and scores.shape[1] > 1:
            winners = scores.argmax(axis=1).tolist()
            if len(set(zip(winners, labels.tolist(), strict=True))) == len(set(winners)) == len(set(labels.tolist())):
                second, best = np.sort(scores.astype(float))[ours[name].ravel() != labels, -2:].T
                return bool((best - second > _CLEAR_LEAD * np.maximum(abs(best), 1)).any())
    return False


def _are_equal(one: Array, other: Array) -> bool:
    return one.dtype == other.dtype and np.array_equal(one, other)


def _check(name: str, ours: Outputs, theirs: Outputs, allowance: Allowance) -> Check:
    return compare_runs({name: ours[name]}, {name: theirs[name]}, allowance, "baseline")


def _scaled(allowance: Allowance) -> Allowance:
    """Return an allowance that grows with the outputs. A suite's `atol` was chosen for outputs of ordinary size."""
    atol, rtol = allowance.tolerance.atol or 0, allowance.tolerance.rtol or 0
    return replace(allowance, tolerance=Tolerance(), relative=max(allowance.relative, rtol, min(atol, 0.1)))
