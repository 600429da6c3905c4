"""Make other inputs for a job than those that it is timed on: of other shapes, and with other values."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from ortwatch.agent.tensors import FOUR_BITS, STRING
from ortwatch.data.arrays import Array, dtype_of, element_of
from ortwatch.data.decoders import decoder_of
from ortwatch.data.feeds import Column, GeneratedInput, Stored
from ortwatch.data.inputs import batch_axes
from ortwatch.runners.protocol import Job

Inputs = dict[str, Array]
Resize = Callable[[int], int]
_LARGEST_CHANNELS = 4
"""A free dimension of this size or less is more likely a count of channels than a length."""


class Variants:
    def __init__(self, job: Job, call_ms: float) -> None:
        """`call_ms` is roughly how long one of the job's own calls takes."""
        self.job = job
        self._columns = job.feeds.sets()[0].inputs
        if job.model.recorded:  # A recorded call is kept whole, so its batch axis isn't known yet.
            axes = batch_axes(job.file.inputs, {})
            self._columns = {name: _along(column, axes.get(name)) for name, column in self._columns.items()}
        self._values = {value.name: value for value in job.file.inputs}
        # TensorRT builds a new engine for a shape that it hasn't met, which takes minutes.
        reshapes = job.case.provider != "tensorrt"
        batches = [self._dim(name, column.axis) for name, column in self._columns.items() if column.axis is not None]
        self.has_free_batch = reshapes and bool(batches) and None not in batches
        self._sizes = self._generated_sizes() if reshapes else {}
        self.has_free_lengths = any(size > _LARGEST_CHANNELS for size in self._sizes.values())
        self.varied = [name for name, column in self._columns.items() if _holds_data(name, column)]
        """The inputs whose values may be replaced."""
        self.is_private = any(isinstance(column, Stored) for column in self._columns.values())
        """Whether some values are the user's, and so must not be shown."""
        self.least_batch = 1 if self.has_free_batch else job.case.batch
        self.least_ms = call_ms * self.least_batch / job.case.batch
        """Roughly how long a call takes at the least batch."""
        self.least_bytes = sum(column.size(self.least_batch) for column in self._columns.values())

    def with_fixed_batch(self) -> "Variants":
        """Return variants that keep the job's batch, for a model that only claims to take any."""
        fixed, times = copy(self), self.job.case.batch
        fixed.has_free_batch, fixed.least_batch = False, times
        fixed.least_ms, fixed.least_bytes = self.least_ms * times, self.least_bytes * times
        return fixed

    def batch_within(self, ms: float, size: int, most: int) -> int:
        """Return the largest batch that takes about so many milliseconds and bytes."""
        fits = min(ms / self.least_ms, size / max(self.least_bytes, 1), most)
        return max(math.floor(fits), 1) if self.has_free_batch else self.least_batch

    def feed(self, batch: int, resize: Resize | None = None) -> Inputs:
        """Return the first samples at a batch size, with the free lengths resized."""
        sizes = self._resized(resize) if resize else {}
        return {name: self._at_sizes(name, column, sizes).take(0, batch) for name, column in self._columns.items()}

    def _dim(self, name: str, axis: int) -> str | None:
        """Return the name of an input's dimension, if it is free."""
        value = self._values[name]
        return value.dim_name(axis) if value.shape and isinstance(value.shape[axis], str) else None

    def _generated_sizes(self) -> dict[str, int]:
        """Return the free dimensions that no file of samples has, other than the batch."""
        sizes: dict[str | None, int] = {}
        stored: set[str | None] = {None}
        for name, column in self._columns.items():
            for axis in set(range(len(self._values[name].shape or ()))) - {column.axis}:
                if isinstance(column, GeneratedInput):
                    sizes[self._dim(name, axis)] = column.shape[axis]
                elif self.job.model.recorded:
                    sizes[self._dim(name, axis)] = column.values.shape[axis]
                else:
                    stored.add(self._dim(name, axis))
        return {name: size for name, size in sizes.items() if name and name not in stored}

    def _resized(self, resize: Resize) -> dict[str, int]:
        sizes = {name: resize(size) if size > _LARGEST_CHANNELS else size for name, size in self._sizes.items()}
        if (decoder := decoder_of(self.job.file.inputs)) and decoder.total != decoder.step:
            return decoder.sizes({name: size for name, size in sizes.items() if name != decoder.total})
        return sizes

    def _at_sizes(self, name: str, column: Column, sizes: dict[str, int]) -> Column:
        if not sizes or not self._values[name].shape:
            return column
        if isinstance(column, Stored):
            cuts = (slice(sizes.get(self._dim(name, axis) or "")) for axis in range(column.values.ndim))
            return replace(column, values=column.values[tuple(cuts)])
        shape = (sizes.get(self._dim(name, axis) or "", size) for axis, size in enumerate(column.shape))
        return replace(column, shape=tuple(shape))


def _along(column: Column, axis: int | None) -> Column:
    return replace(column, axis=axis) if isinstance(column, Stored) and column.values.size else column


def _holds_data(name: str, column: Column) -> bool:
    """Say whether an input is data, and not a mask, a size or a setting, for which few values make sense."""
    if isinstance(column, GeneratedInput):
        element, shape = column.element, column.shape
    else:
        element, shape = element_of(column.values) or STRING, column.values.shape
    if element in FOUR_BITS or not GeneratedInput(name, element, shape, column.axis).is_random:
        return False
    if element == STRING or (isinstance(column, GeneratedInput) and column.is_random):
        return True
    if "float" in dtype_of(element).name:
        return "mask" not in name.lower() and (len(shape) > 1 or column.axis is not None)
    return isinstance(column, Stored) and len(shape) > 1


def resampled(values: Array, count: int, random: np.random.Generator) -> Array:
    """Return new values that are drawn from an input's own, and so lie in a range that the model takes."""
    drawn: Array = values.ravel()[random.integers(values.size, size=count, dtype=np.int32)]
    if "float" in values.dtype.name:
        return (drawn * (1 - random.random(count, np.float32) / 16)).astype(values.dtype)
    return drawn
