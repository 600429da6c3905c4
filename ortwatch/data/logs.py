"""Decodes a log of any size."""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from ortwatch.records.finding import InputError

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
