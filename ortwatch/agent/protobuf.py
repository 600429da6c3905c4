"""Read a protobuf message in place, so that a model's weights are skipped and never loaded."""

from __future__ import annotations

import mmap
from itertools import islice
from typing import Iterable, Iterator

_FIXED_SIZES = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class Truncated(Malformed):
    """The bytes end in the middle of a field."""


def field_header(number: int, size: int) -> bytes:
    """Return the bytes that go before a field's message or string."""
    header = bytearray()
    for value in (number << 3 | 2, size):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


class Proto:
    """A span of a file that holds a message, or a string."""

    def __init__(self, data: mmap.mmap | bytes, start: int, end: int) -> None:
        self._data, self._start, self._end = data, start, end
        self._fields: dict[int, list[int | Proto | bytes]] | None = None

    @property
    def span(self) -> tuple[int, int]:
        return self._start, self._end

    def messages(self, *numbers: int) -> list[Proto]:
        return [value for number in numbers for value in self._values(number) if isinstance(value, Proto)]

    def message(self, number: int) -> Proto | None:
        return next(reversed(self.messages(number)), None)

    def texts(self, number: int) -> list[str]:
        return [self._data[span._start : span._end].decode(errors="replace") for span in self.messages(number)]

    def text(self, number: int) -> str:
        return next(reversed(self.texts(number)), "")

    def integer(self, number: int) -> int | None:
        value = next((value for value in reversed(self._values(number)) if isinstance(value, int)), None)
        return value and _signed(value)

    def integers(self, number: int) -> list[int]:
        """Return a repeated field's integers, whether they are packed or not."""
        values = [value for value in self._values(number) if isinstance(value, int)]
        for packed in self.messages(number):
            at = packed._start
            while at < packed._end:
                value, at = packed._varint(at)
                values.append(value)
        return [_signed(value) for value in values]

    def raw(self, number: int, most: int = 1 << 20) -> bytes:
        """Return the first bytes of a field, or of a repeated field's floats, whether they are packed or not."""
        packed = [self._data[span._start : min(span._end, span._start + most)] for span in self.messages(number)]
        return b"".join([*packed, *(value for value in self._values(number) if isinstance(value, bytes))])[:most]

    def head(self, count: int) -> Proto:
        """Return the message with only its first fields, without reading the rest."""
        head = Proto(self._data, self._start, self._end)
        head._fields = _by_number(islice(self._scan(), count))
        return head

    def first_fields(self, count: int) -> set[int]:
        """Return the numbers of the message's first few fields, without reading the rest."""
        return {number for number, _ in islice(self._scan(), count)}

    def _values(self, number: int) -> list[int | Proto | bytes]:
        if self._fields is None:
            self._fields = _by_number(self._scan())
        return self._fields.get(number, [])

    def _scan(self) -> Iterator[tuple[int, int | Proto | bytes]]:
        at = self._start
        while at < self._end:
            tag, at = self._varint(at)
            number, wire = tag >> 3, tag & 7
            if number == 0 or wire not in (0, 1, 2, 5):
                raise Malformed
            value, at = (_FIXED_SIZES[wire], at) if wire in _FIXED_SIZES else self._varint(at)
            if wire == 0:
                yield number, value
                continue
            if at + value > self._end:
                raise Truncated
            yield number, Proto(self._data, at, at + value) if wire == 2 else self._data[at : at + value]
            at += value

    def _varint(self, at: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 70, 7):
            if at >= self._end:
                raise Truncated
            byte = self._data[at]
            at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, at
        raise Malformed


def _by_number(fields: Iterable[tuple[int, int | Proto | bytes]]) -> dict[int, list[int | Proto | bytes]]:
    values: dict[int, list[int | Proto | bytes]] = {}
    for number, value in fields:
        values.setdefault(number, []).append(value)
    return values


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value
