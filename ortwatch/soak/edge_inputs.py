"""Make the inputs that find faults which values from 0 to 1 hide."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.random import Generator

from ortwatch.data.arrays import Array
from ortwatch.soak.trial import GRACE_SECONDS
from ortwatch.soak.variants import Inputs, Variants

ODD_SIZES = "odd sizes"
_SHARE_FOR_A_KIND = 0.03
"""Of the suite's `soak`."""
_MOST_BYTES, _MOST_BATCH, _MOST_DRAWS = 1 << 19, 127, 16
_ODD_STRINGS = ("", " ", "Ünïcödé 文字", "a long text " * 20)


@dataclass(frozen=True)
class Thresholds:
    """What a model compares its inputs with."""

    numbers: tuple[float, ...] = ()
    by_feature: dict[int, tuple[float, ...]] = field(default_factory=dict)
    strings: tuple[str, ...] = ()


@dataclass(frozen=True)
class EdgeInput:
    kind: str
    """In words, for a message."""
    inputs: Inputs
    is_exact: bool = False
    """Whether the model compares these very values, so that the least change in them may rightly change its answer."""


def edge_inputs(variants: Variants, thresholds: Thresholds) -> Iterator[EdgeInput]:
    """Yield as many edge inputs as there is time for, and always the same ones."""
    most = (variants.job.model.soak + GRACE_SECONDS / 2) * 1000 / variants.least_ms
    return islice(_edge_inputs(variants, thresholds), max(round(most), 1))


def _edge_inputs(variants: Variants, thresholds: Thresholds) -> Iterator[EdgeInput]:
    random, ms = np.random.default_rng(0), _SHARE_FOR_A_KIND * variants.job.model.soak * 1000
    batch = variants.batch_within(ms, _MOST_BYTES, _MOST_BATCH)
    if variants.has_free_batch:
        batch, draws = batch - (1 - batch % 2), 1
    else:
        draws = max(int(min(ms / variants.least_ms, _MOST_BYTES / max(variants.least_bytes, 1), _MOST_DRAWS)), 1)
    usual, compares = variants.feed(batch), bool(thresholds.numbers)
    kinds: list[tuple[str, Callable[[Array], Array | None], bool]] = [
        ("the model's own thresholds", lambda like: _thresholds(like, random, thresholds), True),
        ("negative values", lambda like: _negative(like, random), False),
        ("small whole numbers", lambda like: _whole(like, random), compares),
        ("large values", lambda like: _large(like, random, variants.job.file.half), False),
    ]
    for kind, draw, is_exact in kinds * draws:
        drawn = {name: values for name in variants.varied if (values := draw(usual[name])) is not None}
        if drawn:
            yield EdgeInput(kind, usual | {n: np.asarray(drawn[n]).astype(usual[n].dtype) for n in drawn}, is_exact)
    if variants.has_free_lengths:
        yield EdgeInput(ODD_SIZES, variants.feed(variants.least_batch, lambda size: (size * 3 // 4 - 1) | 1))
        yield EdgeInput(ODD_SIZES, variants.feed(variants.least_batch, lambda size: size // 12 | 1))
    if variants.has_free_batch:
        yield EdgeInput(ODD_SIZES, variants.feed(3))


def nudged(edge: EdgeInput, random: Generator) -> Inputs:
    """Return the inputs with each float moved by a few units of its last place, as other rounding would move it."""
    if edge.is_exact:
        return edge.inputs

    def nudge(values: Array) -> Array:
        step = 2.0**-10 if values.dtype.itemsize < 4 else 2.0**-22
        return np.asarray(values.astype(float) * (1 + step * random.integers(0, 3, values.shape))).astype(values.dtype)

    return {name: nudge(values) if _is_float(values) else values for name, values in edge.inputs.items()}


def _is_float(values: Array) -> bool:
    return "float" in values.dtype.name


def _negative(like: Array, random: Generator) -> Array | None:
    return random.random(like.shape, np.float32) * 4 - 2 if _is_float(like) else None


def _whole(like: Array, random: Generator) -> Array | None:
    return random.integers(0, 8, like.shape, np.int8) if _is_float(like) or like.dtype.kind in "iu" else None


def _large(like: Array, random: Generator, half: bool) -> Array | None:
    if like.dtype == object:
        return random.choice(np.array(_ODD_STRINGS, object), like.shape)
    if like.ndim < 2:  # A vector may hold sizes or scales, and large ones would take all the memory.
        return None
    if like.dtype.kind in "iu":
        return random.integers(0, min(np.iinfo(like.dtype).max, 999), like.shape, endpoint=True)
    return (random.random(like.shape, np.float32) - 0.5) * (60 if half else 500) if _is_float(like) else None


def _thresholds(like: Array, random: Generator, thresholds: Thresholds) -> Array | None:
    if like.dtype == object:
        return random.choice(np.array(thresholds.strings, object), like.shape) if thresholds.strings else None
    if not thresholds.numbers or like.dtype == bool:
        return None
    values = np.asarray(random.choice(thresholds.numbers, like.shape))
    for feature, numbers in thresholds.by_feature.items():
        if like.ndim and numbers and 0 <= feature < like.shape[-1]:
            values[..., feature] = random.choice(numbers, like.shape[:-1])
    limits = np.iinfo(like.dtype) if like.dtype.kind in "iu" else np.finfo(np.float16 if like.itemsize < 4 else "f")
    return np.asarray(values.clip(max(float(limits.min), -1e18), min(float(limits.max), 1e18)))
