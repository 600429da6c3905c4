"""Back up a SQLite history before an upgrade, and open one when nothing can be written."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ortwatch.records.home import room_in

_INDEX_BYTES = 1 << 16
"""Even a reader makes an index of the log beside the file, which takes half of this."""


def back_up(file: Path, revision: str) -> Path:
    """Copy the file. The caller holds the write lock, so this is what will be upgraded, and the only such copy.

    It gets its name when it is whole. The part that a kill leaves is replaced by the next attempt.
    """
    backup = file.with_name(f"{file.name}.format-{revision}")
    part = backup.with_name(f"{backup.name}.part")
    try:
        part.unlink(missing_ok=True)
        part.touch(file.stat().st_mode & 0o666 | 0o600)
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(part)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            source.backup(copy)
        part.replace(backup)
    finally:
        part.unlink(missing_ok=True)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # or a power cut could keep the upgrade and lose the copy's name
    finally:
        os.close(folder)
    return backup


def is_read_only(file: Path) -> bool:
    """Return whether SQLite can't write. It keeps its log in the folder of the file that a link leads to."""
    real = file.resolve()
    return real.exists() and not (os.access(real, os.W_OK) and os.access(real.parent, os.W_OK))


def is_full(file: Path) -> bool:
    return room_in(file.resolve().parent) < _INDEX_BYTES


def unlocked_uri(file: Path) -> str | None:
    """Return a URI that opens a file without a log, where we can't make one or its owner couldn't write to ours.

    Such a reader holds no lock, so it must check `version_of` afterwards. A log that holds something is a part of the
    history, and SQLite can share it as it is.
    """
    real = file.resolve()
    if not real.is_file() or not (is_read_only(real) or is_full(real)):
        return None
    if any(version_of(Path(f"{real}-{log}"))[0] for log in ("wal", "journal")):
        return None
    return f"{real.as_uri()}?immutable=1"


def version_of(file: Path) -> tuple[int, int]:
    """Return a file's size, and when it was last written."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return 0, 0
    return status.st_size, status.st_mtime_ns
