"""Replace a piece's weights and inputs with random values, so that a reproducer can be shared."""

from collections.abc import Collection

import numpy as np
from onnx import ModelProto, numpy_helper

from ortwatch.causes.sides import Inputs
from ortwatch.causes.weights import nodes_in, tensors_in
from ortwatch.data.arrays import Array

_MOST_SETTINGS = 16
"""A list of whole numbers up to this long is a shape, some axes or the like, and no weight."""


def with_random_weights(model: ModelProto) -> ModelProto:
    """Return a copy of a model that needs no other file. Its scalars, shapes and attributes stay as they are."""
    copy, random = ModelProto(), np.random.default_rng(0)
    copy.CopyFrom(model)
    for tensor in tensors_in(copy):
        if _is_weight(values := numpy_helper.to_array(tensor)):
            tensor.CopyFrom(numpy_helper.from_array(_like(values, random), tensor.name))
    return copy


def has_weights(model: ModelProto) -> bool:
    return any(_is_weight(numpy_helper.to_array(tensor)) for tensor in tensors_in(model))


def has_weights_in_attributes(model: ModelProto) -> bool:
    """Say whether a node holds learned values itself, as a tree ensemble or a vocabulary does."""
    for node in nodes_in(model):
        for attribute in node.attribute:
            is_table = node.domain == "ai.onnx.ml" and (attribute.floats or attribute.strings or attribute.ints)
            if (
                is_table
                or len(attribute.floats) > 1
                or max(len(attribute.strings), len(attribute.ints)) > _MOST_SETTINGS
            ):
                return True
    return False


def random_inputs(inputs: Inputs, of_model: Collection[str]) -> Inputs:
    """Replace the inputs, but for any that may be a shape. `of_model` names the whole model's inputs."""
    random = np.random.default_rng(1)

    def is_shape(name: str) -> bool:
        values = inputs[name]
        return name not in of_model and values.dtype == np.int64 and values.ndim <= 1 and values.size <= _MOST_SETTINGS

    return {name: values if is_shape(name) else _like(values, random) for name, values in inputs.items()}


def _is_weight(values: Array) -> bool:
    if values.size <= 1 or values.size > _MOST_SETTINGS or values.dtype.kind == "O":
        return values.size > 1
    numbers = values.astype(np.float64)
    is_quantised = "int" in values.dtype.name and values.dtype != np.int64 and numbers.any()
    return bool(values.ndim > 1 or is_quantised or (numbers != np.round(numbers)).any())


def _like(values: Array, random: np.random.Generator) -> Array:
    """Return values of the same type and shape, and in about the same range."""
    if values.dtype.kind == "O":
        return np.array([f"word{number}" for number in random.integers(100, size=values.size)], object).reshape(
            values.shape
        )
    numbers = values.astype(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    low, high = (numbers.min(), numbers.max()) if numbers.size else (0, 1)
    if "float" in values.dtype.name:
        low, high = (float(f"{bound:.0e}") for bound in (low, high))
        return np.asarray(random.uniform(low, high, values.shape)).astype(values.dtype)
    # From 0, since an index stays valid, and a single value isn't given away.
    return np.asarray(random.integers(int(min(low, 0)), int(max(high, 0)), values.shape, endpoint=True)).astype(
        values.dtype
    )
