"""Tell whether a build of ONNX Runtime knows a setting's name, which it would otherwise silently ignore."""

from __future__ import annotations

import glob
import mmap
import os
from typing import Iterable, Iterator


def main_library(path: str) -> str:
    """Return the native library of a runtime, given its package's folder or that library itself."""
    return next(iter(glob.glob(os.path.join(glob.escape(path), "capi", "onnxruntime_pybind11_state*"))), path)


def unknown_to(library: str, names: Iterable[str]) -> list[str]:
    """Return the names that aren't among a library's strings."""
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:

        def has(text: bytes) -> bool:
            return content.find(text) >= 0

        return [name for name in names if not (has(name.encode()) or all(map(has, _as_compiled(name.encode()))))]


def _as_compiled(text: bytes) -> Iterator[bytes]:
    """Cut a text as a compiler does when it copies one with vector and word instructions. A last few bytes are lost."""
    vectors = len(text) // 16 * 16
    yield from (text[start : start + 16] for start in range(0, vectors, 16))
    if len(text) - vectors >= 8 or not vectors:
        yield text[vectors : vectors + 8]
