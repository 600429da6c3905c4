"""Reads a text file of any size however Windows saved it, and writes one whole or not at all."""

import codecs
import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO

from ortwatch.records.finding import InputError, MeasureError, Refused


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("ortwatch-cp1252", _as_cp1252)


def lines_of(path: Path) -> Iterator[str]:
    """With their line ends. What is neither marked as UTF-16 nor valid UTF-8 is taken for cp1252."""
    try:
        with path.open("rb") as start:
            wide = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding, errors = ("utf-16", "strict") if wide else ("utf-8-sig", "ortwatch-cp1252")
        with path.open(encoding=encoding, errors=errors, newline="") as file:
            yield from file
    except UnicodeError:
        raise Refused(None, "its UTF-16 text is cut short or damaged", "Save it again.") from None
    except OSError as error:
        raise Refused(None, f"it can't be read: {error.strerror}", "Check its path and permissions.") from None


@contextmanager
def replacing(path: Path, encoding: str) -> Iterator[TextIO]:
    """What was at `path` stays until all is written."""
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
    """Those whose writer was killed, and so holds their lock no more."""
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


# Decodes a log of any size.

BLOCK_BYTES = 1 << 17
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zX", b"\x28\xb5\x2f\xfd")  # gzip, zip, xz, zstd
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_log(stream: BinaryIO) -> Iterator[str]:
    """The log's text in blocks of whole lines. Only a line longer than a block is cut."""
    rest = ""
    for text in _decode(stream):
        rest += text.replace("\0", "")
        end = rest.rfind("\n") + 1 or (len(rest) if len(rest) > BLOCK_BYTES else 0)
        if end:
            yield rest[:end]
            rest = rest[end:]
    if rest:
        yield rest


def _decode(stream: BinaryIO) -> Iterator[str]:
    head = b""
    while len(head) < 4 and (chunk := stream.read(4)):
        head += chunk
    if head.startswith(_COMPRESSED):
        raise InputError("bad-flag", "The log is compressed.", "Unpack it first, as in: zcat LOG | ortwatch explain -")
    decoder = codecs.getincrementaldecoder(_encoding(head))(errors="replace")
    yield decoder.decode(head)
    yield from map(decoder.decode, iter(partial(stream.read, BLOCK_BYTES), b""))
    yield decoder.decode(b"", final=True)


def _encoding(head: bytes) -> str:
    # Unmarked UTF-16 is read as UTF-8 too, and loses only what isn't ASCII once its NULs are gone. Guessing
    # would lose more: on Windows, ONNX Runtime mixes wide and narrow text in one stream.
    return next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), "utf-8")
