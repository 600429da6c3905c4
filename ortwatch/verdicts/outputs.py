"""Check that a case's outputs are finite and match a reference."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Allowance, Check
from ortwatch.records.run import FirstValue
from ortwatch.records.suite import Tolerance

Array = NDArray[Any]
Reference = Literal["expected", "cpu", "baseline"]

# The relative error to allow, and the absolute error that is allowed however small the outputs are.
FLOAT32 = 1e-4, 1e-5
OTHER_KERNELS = 5e-3, 1e-4
TEN_BITS = 2e-2, 1e-3
"""For float16, and for TF32, which NVIDIA's providers use by default. Rounding to it moves the ZTF scores by 1.1%."""
_ABOVE_ROUNDING = 4
"""Two builds may round in opposite directions, and the other build may round worse."""
_NARROWEST = 0.1
"""Of `TEN_BITS`. It allows for the usual error of a kernel that starts to use TF32, about 0.1%, and not the worst."""
_SATURATION = 1e-4
_BLOCK = 1 << 20
"""Values that are worked on at once. A language model's outputs are too large to copy whole."""


class Scale(NamedTuple):
    """The magnitude of an output's values, without the infinite ones."""

    root_mean_square: float
    small: float
    """The lower quartile of those that aren't 0."""


def allowance_for(case: Case, tolerance: Tolerance, half_weights: bool) -> Allowance:
    asked_for_half = any(
        (("fp16" in key or "bf16" in key) and value.lower() in ("1", "true")) or value.upper() == "FP16"
        for key, value in case.options.items()
    )
    exact = case.provider == "cpu" or (case.provider == "cuda" and case.options.get("use_tf32") == "0")
    if half_weights or asked_for_half or (case.provider in NVIDIA_PROVIDERS and not exact):
        return Allowance(tolerance, *TEN_BITS)
    return Allowance(tolerance, *(FLOAT32 if exact else OTHER_KERNELS))


def between_builds(allowance: Allowance, own_errors: Collection[Check]) -> Allowance:
    """Narrow the default for reduced precision, which is meant for a GPU against the CPU, for two builds on one GPU.

    `own_errors` are the reference's checks by `allowance` against the CPU and against itself.
    """
    is_default = (allowance.tolerance, allowance.relative) == (Tolerance(), TEN_BITS[0])
    if not (is_default and own_errors) or any(check.difference for check in own_errors):
        return allowance
    factor = min(max(_ABOVE_ROUNDING * max(check.share for check in own_errors), _NARROWEST), 1)
    return replace(allowance, relative=factor * allowance.relative, floor=factor * allowance.floor)


def share_used(errors: Array, allowed: Array) -> float:
    """Return the largest of the errors that are allowed, as a share of what is."""
    return float(np.divide(errors, allowed, out=np.zeros(errors.shape), where=errors < allowed).max(initial=0))


def allowed_errors(allowance: Allowance, dtype: str, scale: Scale, reference: Array) -> Array:
    """Return how far a value may lie from each of `reference`.

    Rounding errors follow the size of a whole tensor, not of each value, so the default atol does too. It is capped,
    or a mask of -1e9 among logits, or a box's pixels among its scores, would let every small value pass.
    """
    relative, floor = allowance.relative, allowance.floor
    atol, rtol = allowance.tolerance.atol, allowance.tolerance.rtol
    if "float" not in dtype:
        relative = floor = rtol = 0  # A label or a token's id isn't nearer to right for being large.
    elif dtype not in ("float32", "float64"):
        relative, floor = TEN_BITS
    sizes: Array = np.abs(np.nan_to_num(reference, posinf=0, neginf=0))
    with np.errstate(over="ignore"):
        default = np.maximum(floor, relative * np.minimum(scale.root_mean_square, 10 * (scale.small + sizes)))
        allowed: Array = (default if atol is None else atol) + (relative if rtol is None else rtol) * sizes
    return allowed


def scale_of(values: Array) -> Scale:
    """Measure the scale of flat values. A large output is sampled at an odd stride, to cover all its columns."""
    sizes = np.abs(values[:: values.size // _BLOCK | 1].astype(np.float64))
    sizes = sizes[np.isfinite(sizes)]
    if not (top := float(sizes.max(initial=0))):
        return Scale(0, 0)
    return Scale(top * float(np.sqrt(np.mean(np.square(sizes / top)))), float(np.quantile(sizes[sizes > 0], 0.25)))


def errors_between(values: Array, reference: Array) -> Array:
    """Return absolute errors: none between equal NaNs or infinities, and infinite where only one side is a number."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(values - reference)
    equal = (values == reference) | (np.isnan(values) & np.isnan(reference))
    return np.where(equal, 0, np.where(np.isnan(errors), np.inf, errors))


def compare(
    outputs: Mapping[str, Array], wanted: Mapping[str, Array], allowance: Allowance, reference: Reference
) -> Check:
    """Compare one inference's outputs with a reference. A wanted scalar stands for every value."""
    checks = [_compare_one(name, outputs[name], values, allowance, reference) for name, values in wanted.items()]
    return worst(checks)


def compare_runs(
    outputs: Mapping[str, Array], wanted: Mapping[str, Array], allowance: Allowance, reference: Reference
) -> Check:
    """Compare one inference with another session's, whose names, types and shapes must be the same too."""
    if difference := other_outputs(outputs, wanted):
        return Check(reference, None, difference)
    for name, values in outputs.items():
        now, before = (f"{array.dtype.name} {array.shape}" for array in (values, wanted[name]))
        if now != before:
            return Check(reference, None, f"{name} is {now} where it should be {before}")
    return compare(outputs, wanted, allowance, reference) if wanted else Check(reference, None)


def other_outputs(names: Collection[str], wanted: Collection[str]) -> str | None:
    """Say how the names of the outputs differ, if they do."""
    if set(names) == set(wanted):
        return None
    return f"the outputs are {', '.join(names)}, and were {', '.join(wanted)}"


def compare_randomness(random: Collection[str], in_reference: Collection[str], reference: Reference) -> Check:
    """Check that only the outputs that vary in the reference vary here. Their values can't be checked."""
    new = sorted(set(random) - set(in_reference))
    difference = f"{new[0]} varies from call to call, and is steady in the reference" if new else None
    return Check(reference, None, difference, unchecked=tuple(sorted(in_reference)))


def worst(checks: list[Check]) -> Check:
    """Combine several checks against one reference. A difference needs no closer look, so it counts as complete."""
    shown = max(checks, key=lambda check: (bool(check.difference), check.max_abs_error or np.inf))
    errors = [check.max_abs_error for check in checks if check.max_abs_error is not None]
    complete = bool(shown.difference) or all(check.complete for check in checks)
    unknown = not complete or (shown.difference and shown.max_abs_error is None)
    unchecked = tuple(dict.fromkeys(name for check in checks for name in check.unchecked))
    error, share = None if unknown else max(errors, default=None), max(check.share for check in checks)
    return Check(shown.reference, error, shown.difference, complete, unchecked, share)


def _compare_one(name: str, values: Array, wanted: Array, allowance: Allowance, reference: Reference) -> Check:
    if wanted.ndim and wanted.squeeze().shape != values.squeeze().shape:
        return Check(reference, None, f"{name} has the shape {values.shape}, not {wanted.shape}")
    if not values.size:
        return Check(reference, None, None if wanted.ndim else f"{name} is empty")
    flat, wanted = values.ravel(), np.broadcast_to(wanted.ravel(), values.size)
    scale = None if "O" in (flat.dtype.kind, wanted.dtype.kind) else scale_of(wanted)
    checks = []
    for block in slices(flat):
        errors, wrong, share = _errors(flat[block], wanted[block], allowance, scale)
        unchecked: tuple[str, ...] = ()
        if allowance.generated and scale and (excused := ~np.isfinite(wanted[block])).any():
            errors[excused], wrong[excused], unchecked = 0, False, (name,)
        largest, difference = float(errors.max()), None
        if wrong.any():
            at = block.start + int(np.argmax(np.where(wrong, errors, -1)))
            difference = f"{describe_value(name, values, at)} where it should be {_shown(wanted[at])}"
            if allowance.private:
                difference = f"{_place(name, values, at)} {_without_values(flat[at], wanted[at])}"
        error = largest if scale and np.isfinite(largest) else None
        checks.append(Check(reference, error, difference, unchecked=unchecked, share=share))
    return worst(checks)


def describe_value(name: str, values: Array, at: int) -> str:
    """Say what an output holds at a flat position, as in `y[0, 2] is 0.5`."""
    return f"{_place(name, values, at)} is {_shown(values.flat[at])}"


def _place(name: str, values: Array, at: int) -> str:
    return f"{name}{[int(position) for position in np.unravel_index(at, values.shape)] if values.size > 1 else ''}"


def _without_values(value: Any, wanted: Any) -> str:
    if isinstance(wanted, str) or "float" not in wanted.dtype.name or not wanted:
        return "has another value"
    share = abs(float(value) / float(wanted) - 1)
    return f"is off by about {roughly(100 * share):g}%" if np.isfinite(share) else "is or was NaN or infinity"


def roughly(figure: float) -> float:
    """Keep one digit of a figure that could give a private value away."""
    return float(f"{figure:.1g}")


def slices(flat: Array) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, flat.size, _BLOCK))


def pieces(values: Array) -> Iterator[Array]:
    """Yield an output's values in flat pieces that are small enough to copy."""
    flat = values.ravel()
    return (flat[block] for block in slices(flat))


def _errors(values: Array, wanted: Array, allowance: Allowance, scale: Scale | None) -> tuple[Array, Array, float]:
    """Return each value's error, whether it is too large, and `share_used`. Strings have no scale."""
    if scale is None:
        return (wrong := values != wanted), wrong, 0
    exact = wanted.astype(np.float64)
    errors = errors_between(values.astype(np.float64), exact)
    allowed = allowed_errors(allowance, values.dtype.name, scale, exact)
    wrong = errors > allowed
    if values.dtype.kind in "iu":
        wrong |= (allowed == 0) & (values != wanted)  # float64 can't tell large integers apart.
    return errors, wrong, share_used(errors, allowed)


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return f"{value!r:.60}"
    return f"{float(value):.6g}" if "float" in value.dtype.name else str(value)


def first_values(outputs: Mapping[str, Array]) -> dict[str, FirstValue]:
    return {name: _plain(values.flat[0]) if values.size else None for name, values in outputs.items()}


def _plain(value: Any) -> FirstValue:
    if isinstance(value, str):
        return value[:200]
    if "float" not in value.dtype.name:
        return int(value) if "int" in value.dtype.name else bool(value)
    return float(f"{float(value):.7g}") if np.isfinite(float(value)) else None


def is_saturated(outputs: Mapping[str, Array]) -> bool:
    """Return whether every floating-point value is 0, 1 or no number, as it might be on a broken runtime too."""
    floats = [values for values in outputs.values() if "float" in values.dtype.name]
    blocks = (piece.astype(np.float64) for values in floats for piece in pieces(values))
    return bool(floats) and not any(
        (np.isfinite(values) & (np.abs(values) > _SATURATION) & (np.abs(values - 1) > _SATURATION)).any()
        for values in blocks
    )


def unexpected_not_finite(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> Iterator[tuple[str, str]]:
    """Yield the name of each output with a NaN or an infinity that `expected` lacks, and the first one in words."""
    for name, values in outputs.items():
        if "float" in values.dtype.name and (at := _first_unexpected(values.ravel(), expected.get(name))) is not None:
            yield name, describe_value(name, values, at)


def _first_unexpected(flat: Array, expected: Array | None) -> int | None:
    if expected is None or expected.size not in (1, flat.size) or expected.dtype.kind == "O":
        expected = np.zeros(1)
    wanted = np.broadcast_to(expected.ravel(), flat.size)
    for block in slices(flat):
        places = block.start + np.flatnonzero(~np.isfinite(flat[block]))
        places = places[errors_between(flat[places].astype(np.float64), wanted[places].astype(np.float64)) > 0]
        if places.size:
            return int(places[0])
    return None


def not_finite_finding(model: str, values: Mapping[str, str], generated: bool) -> Finding:
    """Report NaN or infinity in a model's outputs. `values` describes the first such value of each output."""
    evidence = "; ".join(list(values.values())[:3])
    if generated:
        message = f"{model} gives NaN or infinity from generated inputs, so those values can't be checked."
        fix = "Give it real samples in a suite's `inputs`."
        return Finding("outputs-not-finite", "warning", message, fix, evidence=evidence)
    message = f"{model} gives NaN or infinity from the inputs that it was given."
    fix = (
        "Check the inputs, the model and any reduced precision. If these values are right, "
        'put them in `expected`, or set warn = ["outputs-not-finite"] under [findings].'
    )
    return Finding("outputs-not-finite", "error", message, fix, evidence=evidence)
