"""Read a 64-bit little-endian shared library without loading it: what it needs, and which GPUs it has code for.

The ELF layouts are from elf.h. NVIDIA doesn't publish the layout of the .nv_fatbin section, but this reading of it
agrees with `cuobjdump --list-elf --list-ptx`.
"""

from __future__ import annotations

import contextlib
import mmap
import struct
from typing import Iterator, NamedTuple, Union

Data = Union[bytes, mmap.mmap]
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_MAX_ENTRIES = 4096

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS = {1: "ptx", 2: "native"}
_THIS_ARCHITECTURE_ONLY = 0x100000


class Dynamic(NamedTuple):
    soname: str
    needed: list[str]
    rpath: list[str]
    """The folders that are searched before LD_LIBRARY_PATH. A library that has a `runpath` has none."""
    runpath: list[str]
    """The folders that are searched after LD_LIBRARY_PATH."""


@contextlib.contextmanager
def mapped(path: str) -> Iterator[Data]:
    """Map a file into memory, so that only the parts in use are read. An unreadable file gives no bytes."""
    with contextlib.ExitStack() as stack:
        data: Data = b""
        with contextlib.suppress(OSError, ValueError):
            file = stack.enter_context(open(path, "rb"))
            data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        yield data


def dynamic(data: Data) -> Dynamic | None:
    """Return what a library's dynamic section says, or None if the data is no such library."""
    try:
        offset, size, count = _header(data, "<32xQ14xHH")
        segments = [struct.unpack_from("<I4xQQ8xQ", data, offset + size * at) for at in range(count)]
        start, length = next((start, length) for kind, start, _, length in segments if kind == _PT_DYNAMIC)
        entries = [struct.unpack_from("<qQ", data, start + 16 * at) for at in range(min(length // 16, _MAX_ENTRIES))]
        address = next(value for tag, value in entries if tag == _DT_STRTAB)
        strings = next(
            address - base + start
            for kind, start, base, length in segments
            if kind == _PT_LOAD and base <= address < base + length
        )
        soname, needed, rpath, runpath = (
            [text(data, strings + value) for tag, value in entries if tag == wanted]
            for wanted in (_DT_SONAME, _DT_NEEDED, _DT_RPATH, _DT_RUNPATH)
        )
    except (struct.error, StopIteration, OverflowError):
        return None
    return Dynamic("".join(soname[:1]), needed, _folders([] if runpath else rpath), _folders(runpath))


def section(data: Data, name: str) -> range:
    """Return the range of a section's bytes in the file, which is empty if there is no such section."""
    with contextlib.suppress(struct.error, IndexError, OverflowError):
        offset, size, count, names_index = _header(data, "<40xQ10xHHH")
        sections = [struct.unpack_from("<I20xQQ", data, offset + size * at) for at in range(count)]
        for name_at, start, length in sections:
            if text(data, sections[names_index][1] + name_at) == name:
                return range(start, min(start + length, len(data)))
    return range(0)


def _header(data: Data, layout: str) -> tuple[int, ...]:
    if data[:6] != b"\x7fELF\x02\x01":
        raise struct.error
    return struct.unpack_from(layout, data)


def text(data: Data, start: int) -> str:
    return data[start : start + 4096].partition(b"\0")[0].decode(errors="replace")


def _folders(paths: list[str]) -> list[str]:
    return [folder for path in paths for folder in path.split(":") if folder]


def gpu_code(data: Data, span: range) -> dict[str, list[str]]:
    """Return the architectures, such as "86" and "90a", for which a fat binary has `native` code and `ptx`."""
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
