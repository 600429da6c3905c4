"""Run a command, and keep track of every process that it starts, daemons too, so that all can be watched and ended."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import subprocess
import time
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence

from . import procfs

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_END = 3


class _Process(NamedTuple):
    pid: int
    is_zombie: bool
    parent: int
    session: int


class ProcessTree:
    """A running command. Until `end`, this process adopts its orphans, which would otherwise go to init."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        # A container's entry point may have left children of its own to this process.
        self._earlier = {process.pid for process in _processes()}
        _adopt_orphans(True)
        try:
            pipes = subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT
            self.command = subprocess.Popen(words, -1, None, *pipes, env=environment, start_new_session=True)
        except BaseException:
            _adopt_orphans(False)
            raise

    def running(self) -> list[int]:
        """Return the ids of the command's live processes, and reap the adopted ones that have ended."""
        own, processes = os.getpid(), list(_processes())
        children: dict[int, list[_Process]] = {}
        for process in processes:
            children.setdefault(process.parent, []).append(process)
        found = [child for child in children.pop(own, []) if child.pid not in self._earlier]
        for process in found:
            if process.is_zombie and process.pid != self.command.pid:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(process.pid, os.WNOHANG)
        found += [process for process in processes if process.session == self.command.pid]  # An emulator can't adopt.
        for process in found:  # The list grows as it is read.
            found += children.pop(process.pid, [])
        return sorted({process.pid for process in found if not process.is_zombie})

    def end(self, meanwhile: Callable[[], None]) -> None:
        """Ask each process once to end, since a server takes a second signal for haste, and then kill what is left."""
        try:
            self._signal(signal.SIGTERM)
            self._wait(meanwhile)
        finally:
            self._signal(signal.SIGKILL)
            self._wait(lambda: self._signal(signal.SIGKILL))
            _adopt_orphans(False)

    def _signal(self, number: int) -> None:
        for pid in self.running() or [-self.command.pid]:  # Without /proc, only its process group is known.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def _wait(self, meanwhile: Callable[[], None]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_END
        while (self.command.poll() is None or self.running()) and time.monotonic() < deadline:
            meanwhile()
            time.sleep(0.02)


def _processes() -> Iterator[_Process]:
    for path in glob.glob("/proc/[0-9]*/stat"):
        if len(fields := procfs.read(path).rpartition(")")[2].split()) > 3:
            yield _Process(int(path.split("/")[2]), fields[0] == "Z", int(fields[1]), int(fields[3]))


def _adopt_orphans(is_on: bool) -> None:
    procfs.call(procfs.load(None), "prctl", _PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(is_on))
