"""Decodes a log of any size."""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

BLOCK_BYTES = 1 << 18


def read_log(stream: BinaryIO) -> Iterator[str]:
    """The log's text in blocks of whole lines. Only a line longer than a block is cut."""
    rest = ""
    for text in _decode(stream):
        rest += text
        end = rest.rfind("\n") + 1 or (len(rest) if len(rest) > BLOCK_BYTES else 0)
        if end:
            yield rest[:end]
            rest = rest[end:]
    if rest:
        yield rest


def _decode(stream: BinaryIO) -> Iterator[str]:
    head = b""
    while len(head) < 512 and (chunk := stream.read(512)):
        head += chunk
    decoder = codecs.getincrementaldecoder(_encoding(head))(errors="replace")
    yield decoder.decode(head)
    yield from map(decoder.decode, iter(partial(stream.read, BLOCK_BYTES), b""))
    yield decoder.decode(b"", final=True)


def _encoding(head: bytes) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
