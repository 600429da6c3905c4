"""Keeps the start and the end of a process's output, however much it prints."""

from __future__ import annotations

import os

HEAD = 16 << 10
TAIL = 48 << 10


class Capture:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._data = bytearray()
        self._cut = False
        self.fds = [fd]
        """What to select on; empty once the stream has ended."""

    def drain(self) -> None:
        for _ in range(32):  # More than a pipe holds, and yet a flood can't keep us here.
            try:
                piece = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                return
            if not piece:
                self.fds = []
                return
            self._data += piece
            if len(self._data) > HEAD + TAIL:
                del self._data[HEAD:-TAIL]
                self._cut = True

    def take(self) -> str:
        """What was printed since the last call."""
        self.drain()
        data = self._data[:HEAD] + (b"\n[...]\n" if self._cut else b"") + self._data[HEAD:]
        self._data, self._cut = bytearray(), False
        return data.decode(errors="replace")
