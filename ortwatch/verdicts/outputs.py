"""Whether a case gave the right numbers."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import NVIDIA_PROVIDERS, Case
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
_SATURATION = 1e-4
_BLOCK = 1 << 20
"""Values that are worked on at once. A language model's outputs are too large to copy whole."""


class Scale(NamedTuple):
    """How large an output's values are, without the infinite ones."""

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


def allowed_errors(allowance: Allowance, dtype: str, scale: Scale, reference: Array) -> Array:
    """How far a value may lie from each of `reference`.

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
    """`values` are flat. A large output is sampled, at an odd stride so as not to keep to one of its columns."""
    sizes = np.abs(values[:: values.size // _BLOCK | 1].astype(np.float64))
    sizes = sizes[np.isfinite(sizes)]
    if not (top := float(sizes.max(initial=0))):
        return Scale(0, 0)
    return Scale(top * float(np.sqrt(np.mean(np.square(sizes / top)))), float(np.quantile(sizes[sizes > 0], 0.25)))


def errors_between(values: Array, reference: Array) -> Array:
    """Absolute errors: none between equal NaNs or infinities, and infinite where only one side is a number."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(values - reference)
    equal = (values == reference) | (np.isnan(values) & np.isnan(reference))
    return np.where(equal, 0, np.where(np.isnan(errors), np.inf, errors))


def compare(
    outputs: Mapping[str, Array], wanted: Mapping[str, Array], allowance: Allowance, reference: Reference
) -> Check:
    """One inference's outputs against a reference. A wanted scalar stands for every value."""
    checks = [_compare_one(name, outputs[name], values, allowance, reference) for name, values in wanted.items()]
    return worst(checks)


def compare_runs(
    outputs: Mapping[str, Array], wanted: Mapping[str, Array], allowance: Allowance, reference: Reference
) -> Check:
    """Compare one inference with another session's, whose names, types and shapes must be the same too."""
    if outputs.keys() != wanted.keys():
        return Check(reference, None, f"the outputs are {', '.join(outputs)}, and were {', '.join(wanted)}")
    for name, values in outputs.items():
        now, before = (f"{array.dtype.name} {array.shape}" for array in (values, wanted[name]))
        if now != before:
            return Check(reference, None, f"{name} is {now}, and was {before}")
    return compare(outputs, wanted, allowance, reference)


def worst(checks: list[Check]) -> Check:
    """Several checks against one reference, as one."""
    shown = max(checks, key=lambda check: (bool(check.difference), check.max_abs_error or np.inf))
    errors = [check.max_abs_error for check in checks if check.max_abs_error is not None]
    unbounded = shown.difference and shown.max_abs_error is None
    return Check(shown.reference, None if unbounded else max(errors, default=None), shown.difference)


def _compare_one(name: str, values: Array, wanted: Array, allowance: Allowance, reference: Reference) -> Check:
    if wanted.ndim and wanted.squeeze().shape != values.squeeze().shape:
        return Check(reference, None, f"{name} has the shape {values.shape}, not {wanted.shape}")
    if not values.size:
        return Check(reference, None, None if wanted.ndim else f"{name} is empty")
    flat, wanted = values.ravel(), np.broadcast_to(wanted.ravel(), values.size)
    scale = None if "O" in (flat.dtype.kind, wanted.dtype.kind) else scale_of(wanted)
    checks = []
    for block in _blocks(flat):
        errors, wrong = _errors(flat[block], wanted[block], allowance, scale)
        largest, difference = float(errors.max()), None
        if wrong.any():
            at = block.start + int(np.argmax(np.where(wrong, errors, -1)))
            index = [int(position) for position in np.unravel_index(at, values.shape)] if values.size > 1 else ""
            difference = f"{name}{index} is {_shown(flat[at])} where it should be {_shown(wanted[at])}"
        checks.append(Check(reference, largest if scale and np.isfinite(largest) else None, difference))
    return worst(checks)


def _blocks(flat: Array) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, flat.size, _BLOCK))


def _errors(values: Array, wanted: Array, allowance: Allowance, scale: Scale | None) -> tuple[Array, Array]:
    """Each value's error, and whether it is too large. Strings have no scale."""
    if scale is None:
        return (wrong := values != wanted), wrong
    exact = wanted.astype(np.float64)
    errors = errors_between(values.astype(np.float64), exact)
    allowed = allowed_errors(allowance, values.dtype.name, scale, exact)
    wrong = errors > allowed
    if values.dtype.kind in "iu":
        wrong |= (allowed == 0) & (values != wanted)  # float64 can't tell large integers apart.
    return errors, wrong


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
    """Whether every floating-point value is 0, 1 or no number, as it might be on a broken runtime too."""
    floats = [values.ravel() for values in outputs.values() if "float" in values.dtype.name]
    blocks = (flat[block].astype(np.float64) for flat in floats for block in _blocks(flat))
    return bool(floats) and not any(
        (np.isfinite(values) & (np.abs(values) > _SATURATION) & (np.abs(values - 1) > _SATURATION)).any()
        for values in blocks
    )
