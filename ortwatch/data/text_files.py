"""Read text files and logs of any size, and replace a file atomically.

A byte order mark decides the encoding. Without one the text is UTF-8, unless the user names another encoding.
"""

import codecs
import fcntl
import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO

import webencodings

from ortwatch.records.finding import InputError, MeasureError, Refused

BLOCK_BYTES = 1 << 17
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zX", b"\x28\xb5\x2f\xfd")  # gzip, zip, xz, zstd


def decode(data: bytes, errors: str = "replace") -> str:
    """Return the text of a small file, with Unix line ends."""
    return io.StringIO(webencodings.decode(data, "utf-8", errors)[0], newline=None).read()


def lines_of(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of a file to import, with their line ends."""
    codec, rest = webencodings.Encoding(encoding, codecs.lookup(encoding)), ""
    try:
        with path.open("rb") as file:
            for text in webencodings.iter_decode(iter(partial(file.read, 8 * BLOCK_BYTES), b""), codec, "strict")[0]:
                *lines, rest = io.StringIO(rest + text, newline="")
                yield from lines
    except UnicodeError as error:
        problem = f"it isn't valid {getattr(error, 'encoding', encoding).replace('charmap', encoding).upper()} text"
        fix = "Save it as UTF-8 text, or name its encoding with --encoding, such as cp1252, cp1251 or shift_jis."
        raise Refused(None, problem, fix) from None
    except OSError as error:
        raise Refused(None, f"it can't be read: {error.strerror}", "Check its path and permissions.") from None
    if rest:
        yield rest


def read_log(stream: BinaryIO) -> Iterator[str]:
    """Yield a log's text in blocks of whole lines. Only a line longer than a block is cut."""
    head, rest = stream.read(BLOCK_BYTES), ""
    if head.startswith(_COMPRESSED):
        raise InputError("bad-flag", "The log is compressed.", "Unpack it first, as in: zcat LOG | ortwatch explain -")
    for text in webencodings.iter_decode(chain([head], iter(partial(stream.read, BLOCK_BYTES), b"")), "utf-8")[0]:
        rest += text.replace("\0", "")  # On Windows, ONNX Runtime mixes wide and narrow text in one stream.
        if end := rest.rfind("\n") + 1 or (len(rest) if len(rest) > BLOCK_BYTES else 0):
            yield rest[:end]
            rest = rest[end:]
    if rest:
        yield rest


@contextmanager
def replacing(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a file that replaces `path` only once all of it is written."""
    real = Path(os.path.realpath(path))
    remove_abandoned_parts(real.parent)
    try:
        with _part_in(real.parent, encoding) as (part, file):
            with suppress(FileNotFoundError):
                part.chmod(real.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
            part.replace(real)
    except OSError as error:
        message = f"Can't write {path}: {error.strerror}."
        raise MeasureError("file-unwritable", message, "Check its folder, and the free space there.") from None


def remove_abandoned_parts(folder: Path) -> None:
    """Delete the partial files whose writer was killed, and so no longer holds their lock."""
    with suppress(OSError):
        for part in folder.glob(".ortwatch-*.part"):
            with suppress(OSError), part.open("r+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                part.unlink()


@contextmanager
def _part_in(folder: Path, encoding: str) -> Iterator[tuple[Path, TextIO]]:
    while True:
        part = folder / f".ortwatch-{secrets.token_hex(4)}.part"
        try:
            with part.open("x", encoding=encoding, errors="replace", newline="") as file:
                with suppress(OSError):  # Where there are no locks, nobody takes it for abandoned either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if part.exists():  # Until it was locked, it looked abandoned.
                    yield part, file
                    return
        finally:
            with suppress(OSError):
                part.unlink()
