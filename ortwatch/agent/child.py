"""Start a worker process for the supervisor, limit its time, capture its output and report how it died."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
from typing import Callable

from .frames import Blob, Capture, Channel, Closed, Garbled, Message, Reply

_SCRIPT = "import sys; sys.path[:] = [p for p in sys.path if p] + [{root!r}]; from {package}.worker import main; main()"


class _TimedOut(Exception):
    pass


class Child:
    def __init__(self, python: str, variables: dict[str, str], heartbeat: Callable[[], None]) -> None:
        """Start the worker. `heartbeat` is called about once a second while it is busy."""
        requests, to_child = os.pipe()
        from_child, replies = os.pipe()
        self._output_fd, output = os.pipe()
        root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        self._process = subprocess.Popen(
            [python, "-u", "-c", _SCRIPT.format(root=root, package=__package__), str(requests), str(replies)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=(requests, replies),
            env={**os.environ, **variables, "ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"},
            start_new_session=True,
        )
        for fd in (requests, replies, output):
            os.close(fd)
        self._channel = Channel(from_child, to_child, self._wait)
        self._capture = Capture(self._output_fd)
        self._heartbeat = heartbeat
        self._deadline = 0.0
        self._paused = False

    def ask(self, request: Message, blob: Blob, timeout: float) -> Reply:
        """Send a request, and return the reply or a `failure`, with the `output` that the worker printed."""
        self._deadline = time.monotonic() + timeout
        if self._paused:
            self._signal(signal.SIGCONT)
            self._paused = False
        data: Blob = b""
        try:
            self._channel.send(request, blob)
            reply, data = self._channel.receive()
        except _TimedOut:
            reply = {"failure": {"kind": "hung", "message": f"gave no answer within {round(timeout, 1):g} s"}}
        except Garbled as error:
            reply = {"failure": {"kind": "crashed", "message": f"sent {error}"}}
        except Closed:
            cause = self._cause_of_death()
            killed = self._process.returncode == -signal.SIGKILL
            reply = {"failure": {"kind": "crashed", "message": cause, "killed": killed}}
        return {**reply, "output": self._capture.take()}, data

    def pause(self) -> None:
        """Stop the worker until the next request. ONNX Runtime's idle threads spin, which would slow another build."""
        self._signal(signal.SIGSTOP)
        self._paused = True

    def end(self) -> None:
        self._signal(signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # A process stuck in a driver may never die.
            self._process.wait(20)
        for fd in (self._channel.read_fd, self._channel.write_fd, self._output_fd):
            os.close(fd)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _wait(self, fd: int, writing: bool) -> None:
        while True:
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise _TimedOut
            to_read, to_write = ([], [fd]) if writing else ([fd], [])
            readable, writable, _ = select.select(to_read + self._capture.fds, to_write, [], min(left, 1))
            if fd in readable or writable:
                return
            self._capture.drain()
            if self._process.poll() is not None and not select.select(to_read, [], [], 0)[0]:
                raise Closed
            self._heartbeat()

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "closed its pipe"
        if status >= 0:
            return f"exited with status {status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"was killed by {names.get(-status, f'signal {-status}')}"
