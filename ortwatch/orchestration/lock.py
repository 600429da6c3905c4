"""Allow one measurement at a time on a host. The OS frees the lock when its holder dies."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Progress, is_pod
from ortwatch.targets.timeouts import lock_timeout

_NOTE = re.compile(rb"process (\d+), started at ([\d:]+), tick (\d*)")
_NOTE_BYTES = 200


@contextmanager
def host_lock(
    progress: Progress, before_waiting: Callable[[], object] = lambda: None, targets: Sequence[str] = ()
) -> Iterator[None]:
    """Hold the host's lock. A thread that holds it may take it again.

    `before_waiting` is called only if another process has the lock, so that wrong input can be refused at once.
    If the `targets` are pods, the lock isn't taken: they queue for their node.
    """
    if targets and all(map(is_pod, targets)):
        yield
        return
    lock, timeout = _lock_at(os.environ.get("ORTWATCH_LOCK") or "/tmp/ortwatch.lock"), lock_timeout()
    if not _take(lock, 0):
        before_waiting()
        _wait(lock, timeout, progress)
    try:
        yield
    finally:
        lock.release()


@cache
def _lock_at(path: str) -> FileLock:
    """Return the one lock for a path. Every user of the host queues on its file, so all may write to it."""
    return FileLock(path, mode=0o666, fallback_to_soft=False, on_acquired=_write_note)


def _write_note(fd: int) -> None:
    note = f"process {os.getpid()}, started at {datetime.now():%H:%M:%S}, tick {_status(os.getpid())[1]}"
    with suppress(OSError):  # The note is a courtesy; a full disk doesn't stop the lock from working.
        os.pwrite(fd, note.ljust(_NOTE_BYTES).encode(), 0)


def _take(lock: FileLock, seconds: float) -> bool:
    try:
        lock.acquire(timeout=seconds, poll_interval=0.2)
    except Timeout:
        return False
    except OSError as error:
        message = f"Can't open the host's lock {lock.lock_file}: {error.strerror}."
        raise MeasureError("lock-unavailable", message, "Set ORTWATCH_LOCK to a file that can be written.") from None
    return True


def _wait(lock: FileLock, timeout: float, progress: Progress) -> None:
    deadline, shown = time.monotonic() + timeout, ""
    while not _take(lock, 0.2 if shown else 0):
        holder, stopped_pid = _holder(lock.lock_file)
        if stopped_pid:
            fix = f"Resume it with `kill -CONT {stopped_pid}`, or end it."
            text = f"Process {stopped_pid} is stopped, and holds the host's lock. {fix} Waiting"
        else:
            fix = "Let it finish or end it, or raise ORTWATCH_LOCK_TIMEOUT, which is in seconds."
            text = f"Waiting for {holder} to finish measuring"
        if time.monotonic() >= deadline:
            state = "is stopped and still holds" if stopped_pid else "still holds"
            raise MeasureError("lock-timed-out", f"After {timeout:g} s, {holder} {state} the host's lock.", fix)
        if text != shown:
            progress(shown := text, 0, 0)


def _holder(path: str) -> tuple[str, int | None]:
    """Return the holder in words, and its process id if it is stopped.

    A holder in another container has an id that means another process here, so its start time must match too.
    """
    note = None
    with suppress(OSError), open(path, "rb") as file:
        note = _NOTE.match(file.read(_NOTE_BYTES))
    if not note:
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
