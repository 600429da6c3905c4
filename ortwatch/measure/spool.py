"""Keeps a case's outputs in a temporary file, so that only one inference's are in memory at a time."""

import json
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO

from ortwatch.agent import tensors
from ortwatch.data.arrays import Array, from_wire, to_wire
from ortwatch.records.finding import MeasureError

IN_MEMORY_BYTES = 4 << 20
"""Outputs up to this size never touch the disk."""


class Spool:
    """Add every inference's outputs, then iterate over them any number of times. The file goes with the object."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._count = 0
        weakref.finalize(self, _discard, self._file)

    def add(self, outputs: Mapping[str, Array]) -> None:
        index, data = tensors.pack(to_wire(outputs))
        try:
            self._file.write(json.dumps(index).encode() + b"\n")
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            message = f"A case's outputs can't be kept in a temporary file while they are checked: {error.strerror}."
            fix = "Set TMPDIR to a folder with room for twice the outputs of all samples, or use fewer samples."
            raise MeasureError("file-unwritable", message, fix) from None
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Array]]:
        offset = 0
        for _ in range(self._count):
            self._file.seek(offset)
            index = json.loads(self._file.readline())
            data = self._file.read(sum(entry["size"] for entry in index))
            offset = self._file.tell()
            yield from_wire(tensors.unpack(index, data))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing tries again to write what a full disk has refused.
        file.close()
