"""One measurement at a time on a host. The OS frees the lock when its holder dies."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from ortwatch.records.finding import MeasureError
from ortwatch.records.progress import Progress

_thread = threading.local()


@contextmanager
def host_lock(progress: Progress) -> Iterator[None]:
    """A thread that holds it may take it again."""
    if getattr(_thread, "holds", False):
        yield
        return
    fd = _open(os.environ.get("ORTWATCH_LOCK") or "/tmp/ortwatch.lock")
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(fd, 200, 0).decode(errors="replace").strip() or "another process"
            progress(f"Waiting for {holder} to finish measuring", 0, 0)
            fcntl.flock(fd, fcntl.LOCK_EX)
        with suppress(OSError):  # The note is a courtesy; a full disk doesn't stop the lock from working.
            os.pwrite(fd, f"process {os.getpid()}, started at {datetime.now():%H:%M:%S},".ljust(200).encode(), 0)
        _thread.holds = True
        yield
    finally:
        _thread.holds = False
        os.close(fd)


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
