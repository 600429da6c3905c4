"""What a model is fed at each batch size, and what it should answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from ortwatch.data.arrays import Array
from ortwatch.data.columns import Column, Stored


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

    def all(self, batch: int) -> Iterator[Feed]:
        """Enough feeds to hold every sample."""
        return (each.feed(start, batch) for each in _sets(self) for start in range(0, each.samples, batch))

    def first(self, batch: int) -> Feed:
        """The feed that is timed."""
        return _sets(self)[0].feed(0, batch)


@lru_cache(maxsize=1)
def _sets(feeds: Feeds) -> tuple[SampleSet, ...]:
    """Only the latest model's are kept, so that a long suite needs no more memory or open files than a short one."""
    return feeds.read()
