"""What repeats from night to night goes into the page once."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Pool(Generic[T]):
    def __init__(self, describe: Callable[[T], object]) -> None:
        self._describe = describe
        self._places: dict[T, int] = {}
        self.items: list[object] = []

    def __call__(self, value: T) -> int:
        """Its place in `items`."""
        place = self._places.get(value)
        if place is None:
            place = self._places[value] = len(self.items)
            self.items.append(self._describe(value))
        return place
