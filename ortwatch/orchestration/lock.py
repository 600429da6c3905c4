"""One measurement at a time on a host. The OS frees the lock when its holder dies."""

import fcntl
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.request import Progress

DEFAULT_TIMEOUT = 6 * 3600
"""Seconds. A night's queue of runs fits in it, and a stuck host is still reported before the next night."""
_NOTE = re.compile(rb"process (\d+), started at ([\d:]+), tick (\d*)")
_NOTE_BYTES = 200
_thread = threading.local()


@contextmanager
def host_lock(progress: Progress, before_waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Hold the host's lock. A thread that holds it may take it again.

    `before_waiting` is called only if another process has the lock, so that wrong input can be refused at once.
    """
    if getattr(_thread, "holds", False):
        yield
        return
    timeout = _timeout()
    fd = _open(os.environ.get("ORTWATCH_LOCK") or "/tmp/ortwatch.lock")
    try:
        if not _take(fd):
            before_waiting()
            _wait(fd, timeout, progress)
        note = f"process {os.getpid()}, started at {datetime.now():%H:%M:%S}, tick {_status(os.getpid())[1]}"
        with suppress(OSError):  # The note is a courtesy; a full disk doesn't stop the lock from working.
            os.pwrite(fd, note.ljust(_NOTE_BYTES).encode(), 0)
        _thread.holds = True
        yield
    finally:
        _thread.holds = False
        os.close(fd)


def _timeout() -> float:
    text = os.environ.get("ORTWATCH_LOCK_TIMEOUT") or str(DEFAULT_TIMEOUT)
    with suppress(ValueError):
        if (seconds := float(text)) >= 0:
            return seconds
    message = f"ORTWATCH_LOCK_TIMEOUT is {text!r}, which is not a number of seconds."
    raise InputError("bad-flag", message, "Set it to a number such as 3600, or to inf for no limit.")


def _take(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait(fd: int, timeout: float, progress: Progress) -> None:
    deadline, said = time.monotonic() + timeout, ""
    while not _take(fd):
        holder, stopped_pid = _holder(fd)
        if stopped_pid:
            fix = f"Resume it with `kill -CONT {stopped_pid}`, or end it."
            text = f"Process {stopped_pid} is stopped, and holds the host's lock. {fix} Waiting"
        else:
            fix = "Let it finish or end it, or raise ORTWATCH_LOCK_TIMEOUT, which is in seconds."
            text = f"Waiting for {holder} to finish measuring"
        if time.monotonic() >= deadline:
            state = "is stopped and still holds" if stopped_pid else "still holds"
            raise MeasureError("lock-timed-out", f"After {timeout:g} s, {holder} {state} the host's lock.", fix)
        if text != said:
            progress(said := text, 0, 0)
        time.sleep(0.2)


def _holder(fd: int) -> tuple[str, int | None]:
    """Return the holder in words, and its process id if it is stopped.

    A holder in another container has an id that means another process here, so its start time must match too.
    """
    if not (note := _NOTE.match(os.pread(fd, _NOTE_BYTES, 0))):
        return "another process", None
    pid, since, tick = (part.decode() for part in note.groups())
    is_stopped = _status(int(pid)) in (("T", tick), ("t", tick))
    return f"process {pid}, started at {since},", int(pid) if is_stopped else None


def _status(pid: int) -> tuple[str, str]:
    """Return a process's state letter and the clock tick at which it started, or empty strings."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")[2].split()
    except OSError:
        return "", ""
    return fields[0], fields[19]


def _open(path: str) -> int:
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        with suppress(FileExistsError):
            fd = os.open(path, flags | os.O_CREAT | os.O_EXCL)
            os.fchmod(fd, 0o666)  # Every user of the host queues on it.
            return fd
        return os.open(path, flags)
    except OSError as error:
        message = f"Can't open the host's lock {path}: {error.strerror}."
        raise MeasureError("lock-unavailable", message, "Set ORTWATCH_LOCK to a file that can be written.") from None
