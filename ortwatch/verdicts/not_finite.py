"""Finds NaN and infinity in a case's outputs, and says what they mean."""

from collections.abc import Iterator, Mapping

import numpy as np

from ortwatch.records.finding import Finding
from ortwatch.verdicts.outputs import Array, describe_value, errors_between, slices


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
    """`values` has the first such value of each output, in words."""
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
