"""Provide a model's inputs and expected outputs at each batch size."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ortwatch.agent.tensors import STRING
from ortwatch.data.arrays import Array, dtype_of


@dataclass(frozen=True)
class Stored:
    """An input or expected output from a file: samples along `axis`, or with no axis one value for every batch."""

    values: Array
    axis: int | None = None

    @property
    def samples(self) -> int:
        return 1 if self.axis is None else int(self.values.shape[self.axis])

    def size(self, batch: int) -> int:
        return self.values.nbytes if self.axis is None else self.values.nbytes // self.samples * batch

    def take(self, start: int, batch: int) -> Array:
        """Return one batch of samples.

        The last batch is filled up from the first samples, so that every batch has the same shape.
        """
        if self.axis is None:
            return self.values
        return np.take(self.values, np.arange(start, start + batch) % self.samples, self.axis)


@dataclass(frozen=True)
class GeneratedInput:
    """An input that is filled with a constant, or else with values that are seeded by its name."""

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


Column = Stored | GeneratedInput


@dataclass(frozen=True)
class Feed:
    inputs: dict[str, Array]
    expected: dict[str, Array]
    where: str = ""
    """Which of several feeds it is, for a message."""


@dataclass(frozen=True)
class SampleSet:
    inputs: dict[str, Column]
    expected: dict[str, Stored]
    name: str = ""

    @property
    def samples(self) -> int:
        return max((column.samples for column in self.inputs.values()), default=1)

    def feed(self, start: int, batch: int) -> Feed:
        inputs = {name: column.take(start, batch) for name, column in self.inputs.items()}
        expected = {name: column.take(start, batch) for name, column in self.expected.items()}
        rows = f"the batch that starts at row {start}" if self.samples > batch else ""
        return Feed(inputs, expected, " of ".join(filter(None, [rows, self.name])))


@dataclass(frozen=True, eq=False)
class Feeds:
    batches: tuple[int, ...]
    read: Callable[[], tuple[SampleSet, ...]]
    guessed_dims: dict[str, int] = field(default_factory=dict)
    generated: bool = False
    """Whether any input is filled with random values, which the model may never meet in use."""

    def sets(self) -> tuple[SampleSet, ...]:
        return _sets(self)

    def all(self, batch: int) -> Iterator[Feed]:
        """Yield enough feeds to hold every sample."""
        return (
            sample_set.feed(start, batch) for sample_set in _sets(self) for start in range(0, sample_set.samples, batch)
        )

    def first(self, batch: int) -> Feed:
        """Return the feed that is timed."""
        return _sets(self)[0].feed(0, batch)


@lru_cache(maxsize=1)
def _sets(feeds: Feeds) -> tuple[SampleSet, ...]:
    """Read a model's samples.

    Only the latest model's are kept, so that a long suite needs no more memory or open files than a short one.
    """
    return feeds.read()
