"""Decides which of a model's dimensions is the batch, and how large the other free ones are."""

import re
from collections.abc import Mapping, Sequence

from ortwatch.records.model_file import Value

_BATCH_NAME = re.compile(r"batch|^[nb]$|^bs$", re.IGNORECASE)
# The first pattern that matches a dimension's name gives its size.
_DEFAULT_SIZES = [("seq|len|token", 128), ("height|width|^[hw]$", 224), ("channel|^c$", 3), ("", 32)]


def batch_axes(inputs: Sequence[Value], dims: Mapping[str, int]) -> dict[str, int]:
    """The axis of each input that carries a free batch. It is empty when the model's batch is fixed."""
    square = {dim for value in inputs for dim in value.shape or () if dim and (value.shape or ()).count(dim) > 1}
    free = {
        value.name: [
            (axis, dim)
            for axis, dim in enumerate(value.shape or ())
            if isinstance(dim, str) and dim_name(value, axis) not in dims and dim not in square
        ]
        for value in inputs
    }
    named = {name: axis for name, axes in free.items() for axis, dim in reversed(axes) if _BATCH_NAME.search(dim)}
    inner = {dim for axes in free.values() for axis, dim in axes if axis and dim}
    leading = {name: 0 for name, axes in free.items() if axes and axes[0][0] == 0 and axes[0][1] not in inner}
    return leading | named


def fixed_axes(inputs: Sequence[Value], dims: Mapping[str, int]) -> tuple[int, dict[str, int]]:
    """For a model with no free batch: its batch, and the inputs that start with it. A vector has no batch."""
    sizes = {
        value.name: first if isinstance(first := value.shape[0], int) else dims.get(dim_name(value, 0), 0)
        for value in inputs
        if value.shape and len(value.shape) > 1
    }
    batch = next(iter(sizes.values()), 1) or 1
    return batch, {name: 0 for name, size in sizes.items() if size == batch}


def output_axis(output: Value) -> int:
    named = (axis for axis, dim in enumerate(output.shape or ()) if isinstance(dim, str) and _BATCH_NAME.search(dim))
    return next(named, 0)


def dim_name(value: Value, axis: int) -> str:
    """How `dims` names a free dimension. One that the model leaves unnamed is `INPUT[AXIS]`."""
    return str((value.shape or ())[axis]) or f"{value.name}[{axis}]"


def free_dims(inputs: Sequence[Value]) -> list[str]:
    return [
        dim_name(value, axis) for value in inputs for axis, dim in enumerate(value.shape or ()) if isinstance(dim, str)
    ]


def default_size(dim: str) -> int:
    return next(size for pattern, size in _DEFAULT_SIZES if re.search(pattern, dim, re.IGNORECASE))
