"""Turns Ctrl-C and SIGTERM into one KeyboardInterrupt, raised where a command can tidy up and say so.

Python raises it anywhere. In an import it comes out as some other error, in a finaliser it is printed and dropped, and
outside a command click turns it into exit code 1.
"""

import os
import signal
import sys
import time
from types import FrameType

EXIT_CODE = 130
_RETRY_SECONDS = 0.02
_DUPLICATE_SECONDS = 2
"""`timeout`, `make` and `uv run` pass a signal on, so one request can arrive twice."""


class _Interrupts:
    """Inside `with`, a signal raises. One that came earlier is raised on entry, and a later one comes too late."""

    def __init__(self) -> None:
        self._signalled_at: float | None = None
        self._in_command = self._raised = False

    def listen(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:  # A shell's background job isn't meant to hear Ctrl-C.
                signal.signal(number, self._on_signal)

    def __enter__(self) -> None:
        self._in_command = True
        self._deliver()

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._in_command = False
        if self._signalled_at is None:
            return
        signal.setitimer(signal.ITIMER_REAL, 0)
        _disable_logging()
        if kind or not self._raised:  # A library may have made another error of it. `serve` and `watch` just end.
            raise KeyboardInterrupt

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
            sys.unraisablehook = self._on_dropped
            signal.signal(signal.SIGALRM, self._deliver)
            self._deliver(number, frame)
        elif time.monotonic() - self._signalled_at > _DUPLICATE_SECONDS:
            os._exit(EXIT_CODE)  # As safe as SIGKILL.

    def _deliver(self, number: int = 0, frame: FrameType | None = None) -> None:
        if self._signalled_at is None or self._raised or not self._in_command:
            return
        if _is_importing(frame):
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
            return
        self._raised = True
        _disable_logging()
        raise KeyboardInterrupt

    def _on_dropped(self, dropped: "sys.UnraisableHookArgs") -> None:
        """Any other error here is that of an object which the interrupt left half made."""
        if dropped.exc_type is KeyboardInterrupt and self._in_command:
            self._raised = False
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _disable_logging() -> None:
    """SQLAlchemy and asyncio log a traceback for what was cut short."""
    import logging

    logging.disable()


interrupts = _Interrupts()
