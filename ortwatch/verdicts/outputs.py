"""Whether a case gave the right numbers."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import Case
from ortwatch.records.measurement import Allowance, Check
from ortwatch.records.run import FirstValue
from ortwatch.records.suite import Tolerance

Array = NDArray[Any]
Reference = Literal["expected", "cpu", "baseline"]

# The relative error to allow, and the absolute error that is allowed however small the outputs are.
FLOAT32 = 1e-4, 1e-5
TF32 = 5e-3, 1e-4
"""TF32, which NVIDIA's providers use by default, moves results by about 1e-3."""
HALF = 2e-2, 1e-3
_SATURATION = 1e-4


def allowance_for(case: Case, tolerance: Tolerance, half_weights: bool) -> Allowance:
    asked_for_half = any(
        (("fp16" in key or "bf16" in key) and value.lower() in ("1", "true")) or value.upper() == "FP16"
        for key, value in case.options.items()
    )
    if half_weights or asked_for_half:
        return Allowance(tolerance, *HALF)
    exact = case.provider == "cpu" or (case.provider == "cuda" and case.options.get("use_tf32") == "0")
    return Allowance(tolerance, *(FLOAT32 if exact else TF32))


def limits(allowance: Allowance, dtype: str, scale: float) -> tuple[float, float]:
    """The atol and rtol for an output whose root mean square is `scale`.

    Rounding errors follow the size of a whole tensor, not of each value, so the default atol does too.
    """
    relative, floor = allowance.relative, allowance.floor
    if "float" not in dtype:
        relative = floor = 0
    elif dtype not in ("float32", "float64"):
        relative, floor = HALF
    atol, rtol = allowance.tolerance.atol, allowance.tolerance.rtol
    return max(floor, relative * scale) if atol is None else atol, relative if rtol is None else rtol


def root_mean_square(values: Array) -> float:
    finite = np.abs(values[np.isfinite(values)])
    top = float(finite.max(initial=0))
    return top and top * float(np.sqrt(np.mean(np.square(finite / top))))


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


def worst(checks: list[Check]) -> Check:
    """Several checks against one reference, as one."""
    errors = [check.max_abs_error for check in checks if check.max_abs_error is not None]
    differing = [check for check in checks if check.difference]
    shown = max(differing, key=lambda check: check.max_abs_error or np.inf, default=checks[0])
    return Check(shown.reference, max(errors, default=None), shown.difference)


def _compare_one(name: str, values: Array, wanted: Array, allowance: Allowance, reference: Reference) -> Check:
    if wanted.ndim and wanted.squeeze().shape != values.squeeze().shape:
        return Check(reference, None, f"{name} has the shape {values.shape}, not {wanted.shape}")
    if not wanted.ndim and not values.size:
        return Check(reference, None, f"{name} is empty")
    dtype, values = values.dtype.name, values.ravel()
    wanted = np.broadcast_to(wanted.ravel(), values.shape)
    largest = None
    if dtype == "object":
        errors = wrong = values != wanted
    else:
        exact = wanted.astype(np.float64)
        errors = errors_between(values.astype(np.float64), exact)
        atol, rtol = limits(allowance, dtype, root_mean_square(exact))
        wrong = errors > atol + rtol * np.abs(np.nan_to_num(exact, posinf=0, neginf=0))
        if atol == rtol == 0 and "int" in dtype:
            wrong |= values != wanted  # float64 can't tell large integers apart.
        largest = float(errors.max(initial=0))
        largest = largest if np.isfinite(largest) else None
    if not wrong.any():
        return Check(reference, largest)
    at = int(np.argmax(np.where(wrong, errors, -1)))
    return Check(reference, largest, f"{name} is {_shown(values[at])} where it should be {_shown(wanted[at])}")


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
    floats = [values.astype(np.float64) for values in outputs.values() if "float" in values.dtype.name]
    return bool(floats) and not any(
        (np.isfinite(values) & (np.abs(values) > _SATURATION) & (np.abs(values - 1) > _SATURATION)).any()
        for values in floats
    )
