"""Which GPUs a library has code for, from the headers in its .nv_fatbin section.

NVIDIA doesn't publish the layout. This reading of it agrees with `cuobjdump --list-elf --list-ptx`.
"""

from __future__ import annotations

import struct

from .elf import Data

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS = {1: "ptx", 2: "native"}
_THIS_ARCHITECTURE_ONLY = 0x100000


def gpu_code(data: Data, span: range) -> dict[str, list[str]]:
    """For `native` and `ptx`, architectures such as "86" and "90a"."""
    found: dict[str, set[tuple[int, str]]] = {kind: set() for kind in _KINDS.values()}
    at, stop = span.start, min(span.stop, len(data))
    while at + _CONTAINER.size <= stop:
        magic, header, size = _CONTAINER.unpack_from(data, at)
        if magic != _MAGIC or header < _CONTAINER.size:
            at += 8  # The linker pads between the containers.
            continue
        entry, at = at + header, at + header + size
        while entry + _ENTRY.size <= min(at, stop):
            kind, header, size, architecture, flags = _ENTRY.unpack_from(data, entry)
            if header < _ENTRY.size:
                break
            if kind in _KINDS:
                found[_KINDS[kind]].add((architecture, "a" if flags & _THIS_ARCHITECTURE_ONLY else ""))
            entry += header + size
        at += -(at - span.start) % 8
    return {kind: [f"{number}{suffix}" for number, suffix in sorted(codes)] for kind, codes in found.items()}
