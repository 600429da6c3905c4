"""Turns a sequence, map or optional output into two tensors, so that it can be compared like any other output.

The first has the output's name and all of its values, with a map's in the order of their keys. The second has the
name with `LAYOUT` added, and describes in words the keys and shapes that the values came in.
"""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

from .tensors import FLOAT, STRING, Tensor, Tensors

LAYOUT = " (layout)"


class Map(NamedTuple):
    keys: list[Any]
    """In ascending order."""
    values: Tensor


def flatten(name: str, value: Tensor | Map | list[Any] | None, element: int) -> Tensors:
    """`element` is the type that the model declares for the values, which an empty output can't show."""
    items = value if isinstance(value, list) else [value]
    leaves = _leaves(value)
    element = leaves[0].element if leaves else element or FLOAT
    shapes = {tuple(leaf.shape) for leaf in leaves}
    if len(shapes) == 1:
        shape = [len(leaves), *shapes.pop()] if isinstance(value, list) else list(shapes.pop())
    else:
        shape = [sum(math.prod(leaf.shape) for leaf in leaves)]
    if element == STRING:
        values = Tensor.of_strings(shape, [string for leaf in leaves for string in leaf.strings()])
    else:
        values = Tensor(element, shape, b"".join(leaf.data for leaf in leaves))
    return {name: values, name + LAYOUT: Tensor.of_strings([len(items)], [_describe(item) for item in items])}


def _leaves(value: Tensor | Map | list[Any] | None) -> list[Tensor]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item)]
    return [] if value is None else [value.values if isinstance(value, Map) else value]


def _describe(value: Tensor | Map | list[Any] | None) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_describe, value))}]"
    if isinstance(value, Map):
        return f"keys {json.dumps(value.keys, ensure_ascii=False)}"
    return "nothing" if value is None else f"shape {list(value.shape)}"
