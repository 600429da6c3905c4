"""One input or expected output, which can give its values for any batch."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from ortwatch.agent.tensors import STRING
from ortwatch.data.arrays import Array, dtype_of


@dataclass(frozen=True)
class Stored:
    """Samples along `axis`, or with no axis one value for every batch."""

    values: Array
    axis: int | None = None

    @property
    def samples(self) -> int:
        return 1 if self.axis is None else int(self.values.shape[self.axis])

    def size(self, batch: int) -> int:
        return self.values.nbytes if self.axis is None else self.values.nbytes // self.samples * batch

    def take(self, start: int, batch: int) -> Array:
        """The last batch is filled up from the first samples, so that every batch has the same shape."""
        if self.axis is None:
            return self.values
        return np.take(self.values, np.arange(start, start + batch) % self.samples, self.axis)


@dataclass(frozen=True)
class Made:
    """A constant, or with none, values that are seeded by the input's name."""

    name: str
    element: int
    shape: tuple[int, ...]
    axis: int | None
    constant: bool | int | float | None = None
    samples = 1

    @property
    def is_random(self) -> bool:
        return self._fill() is None

    def size(self, batch: int) -> int:
        return math.prod(self._shape(batch)) * dtype_of(self.element).itemsize

    def take(self, start: int, batch: int) -> Array:
        shape, dtype = self._shape(batch), dtype_of(self.element)
        if not self.is_random:
            return np.full(shape, self._fill(), dtype)
        # Of NumPy's generators, only RandomState promises the same numbers in every release.
        random = np.random.RandomState(zlib.crc32(self.name.encode()))
        if self.element == STRING:
            words = [f"word{number}" for number in random.randint(0, 100, math.prod(shape))]
            return np.array(words, dtype=object).reshape(shape)
        if "float" in dtype.name:
            return np.asarray(random.random_sample(shape)).astype(dtype)
        # Bytes of rank four are pixels. Other integers may be indices or masks, for which only 0 and 1 are always safe.
        highest = 255 if dtype == np.uint8 and len(shape) >= 4 else 1
        return random.randint(0, highest + 1, shape, np.int64).astype(dtype)

    def _fill(self) -> bool | int | float | None:
        """Return the one value that fills this input, if it has one."""
        if self.constant is not None or self.element == STRING or "float" in dtype_of(self.element).name:
            return self.constant
        if "mask" in self.name.lower() or not self.shape:
            return 1
        return 0 if "type" in self.name.lower() else None  # RoBERTa has a single token type.

    def _shape(self, batch: int) -> tuple[int, ...]:
        return tuple(batch if axis == self.axis else size for axis, size in enumerate(self.shape))


Column = Stored | Made
