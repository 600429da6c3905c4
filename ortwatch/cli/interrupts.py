"""Turn Ctrl-C and SIGTERM into one KeyboardInterrupt, raised where a command can clean up and report it.

By default Python raises it anywhere. In an import it comes out as some other error, in a finaliser it is printed and
dropped, and outside a command click turns it into exit code 1.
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
    """A context in which a signal raises KeyboardInterrupt. An earlier one raises on entry; a later one is ignored."""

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
        # A library may have turned the interrupt into another error. `serve` and `watch` catch it and end normally.
        if kind or not self._raised:
            raise KeyboardInterrupt

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
            sys.unraisablehook = self._on_dropped
            signal.signal(signal.SIGALRM, self._deliver)
            self._deliver(number, frame)
        elif time.monotonic() - self._signalled_at > _DUPLICATE_SECONDS:
            os._exit(EXIT_CODE)  # A second request exits at once, which is as safe as SIGKILL.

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
        """Raise the interrupt again if a finaliser swallowed it."""
        # Any other error here comes from an object that the interrupt left half built, and is ignored.
        if dropped.exc_type is KeyboardInterrupt and self._in_command:
            self._raised = False
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _disable_logging() -> None:
    """Turn logging off, or SQLAlchemy and asyncio would log a traceback for the interrupted work."""
    import logging

    logging.disable()


interrupts = _Interrupts()
