"""Read and write a process's pipes: frames of data, and the text that it prints.

A frame is a header, a JSON object of bounded size, and raw bytes. The controller, the supervisor and the worker all use
it.
"""

from __future__ import annotations

import json
import os
import select
import struct
from typing import Any, Callable, Dict, Tuple, Union

Message = Dict[str, Any]
Blob = Union[bytes, bytearray, memoryview]
Reply = Tuple[Message, Blob]
Wait = Callable[[int, bool], None]
"""A function that blocks until a descriptor can be read (False) or written (True), or raises."""

MAGIC = b"ORTW"
HEADER = struct.Struct("!4sIQ")
MAX_MESSAGE = 16 << 20
MAX_BLOB = 4 << 30
PIECE = 1 << 20

HEAD = 16 << 10
TAIL = 48 << 10


class Closed(Exception):
    """The other side has closed the pipe."""


class Garbled(Exception):
    """The other side sent something that is not a frame."""


def wait_forever(fd: int, writing: bool) -> None:
    select.select([] if writing else [fd], [fd] if writing else [], [])


class Channel:
    def __init__(self, read_fd: int, write_fd: int, wait: Wait = wait_forever) -> None:
        self.read_fd, self.write_fd, self._wait = read_fd, write_fd, wait
        os.set_blocking(write_fd, False)

    def send(self, message: Message, blob: Blob = b"") -> None:
        text = json.dumps(message).encode()
        self.write(HEADER.pack(MAGIC, len(text), len(blob)) + text)
        self.write(blob)

    def receive(self) -> tuple[Message, bytearray]:
        header = self._read(HEADER.size)
        magic, text_size, blob_size = HEADER.unpack(header)
        if magic != MAGIC:
            raise Garbled(f"{bytes(header)!r} where a frame should start")
        if text_size > MAX_MESSAGE or blob_size > MAX_BLOB:
            raise Garbled(f"a frame of {text_size + blob_size:,} bytes, which is over the limit")
        try:
            message = json.loads(self._read(text_size))
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            raise Garbled("a frame that holds no JSON object")
        return message, self._read(blob_size)

    def write(self, data: Blob) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.write_fd, rest) :]
            except BlockingIOError:
                self._wait(self.write_fd, True)
            except ConnectionError:
                raise Closed from None

    def read_some(self, most: int) -> bytes:
        self._wait(self.read_fd, False)
        try:
            piece = os.read(self.read_fd, most)
        except ConnectionError:
            piece = b""
        if not piece:
            raise Closed
        return piece

    def _read(self, size: int) -> bytearray:
        data = bytearray()  # It grows with what arrives, so a false size allocates nothing.
        while len(data) < size:
            data += self.read_some(min(size - len(data), PIECE))
        return data


class Capture:
    """Keeps the start and the end of a process's output, however much it prints."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self.data = bytearray()
        self._cut = False
        self.fds = [fd]
        """The descriptors to select on. The list is empty once the stream has ended."""

    def drain(self) -> None:
        for _ in range(32):  # This empties a full pipe, but endless output can't block the caller.
            try:
                piece = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                return
            if not piece:
                self.fds = []
                return
            self.data += piece
            if len(self.data) > HEAD + TAIL:
                del self.data[HEAD:-TAIL]
                self._cut = True

    def take(self) -> str:
        """Return what was printed since the last call."""
        self.drain()
        data = self.data[:HEAD] + (b"\n[...]\n" if self._cut else b"") + self.data[HEAD:]
        self.data, self._cut = bytearray(), False
        return data.decode(errors="replace")
