"""Read the names of settings and optimisers in a build of ONNX Runtime, which silently ignores any others."""

from __future__ import annotations

import glob
import mmap
import os
import re
from typing import Iterable, Iterator

_IN_RULES = (b"Fus", b"Elimin", b"Rewrite")
"""Words of which every rewrite rule so far has one in its name."""
_LONGEST = 60


def main_library(path: str) -> str:
    """Return the native library of a runtime, given its package's folder or that library itself."""
    return next(iter(glob.glob(os.path.join(glob.escape(path), "capi", "onnxruntime_pybind11_state*"))), path)


def unknown_to(library: str, names: Iterable[str]) -> list[str]:
    """Return the names that aren't among a library's strings."""
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:

        def has(text: bytes) -> bool:
            return content.find(text) >= 0

        return [name for name in names if not (has(name.encode()) or all(map(has, _as_compiled(name.encode()))))]


def optimiser_names(library: str) -> list[str]:
    """Return the names in a library that may be those of optimisers, likeliest first.

    They are the strings that sound like a rewrite rule, and the names of ONNX Runtime's C++ classes. A compiler may
    have cut a rule's name into pieces, and its class is then named nearly alike.
    """
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        strings = {string for word in _IN_RULES for string in _strings_with(word, content)}
        mangled = re.findall(rb"N11onnxruntime(\d+)([A-Z]\w+)E\0", content)
    classes = {name for length, name in mangled if len(name) == int(length)}
    in_pieces = {name for name in classes - strings if any(word in name for word in _IN_RULES)}
    spelt = {name.replace(b"Fusion", ending) for name in in_pieces for ending in (b"Fusion", b"_Fusion", b"Rewrite")}
    return [name.decode() for name in sorted(strings | spelt) + sorted(classes - strings - spelt)]


def _strings_with(word: bytes, content: mmap.mmap) -> Iterator[bytes]:
    for found in re.finditer(word + rb"\w*(?=\0)", content):
        before = content[max(0, found.end() - _LONGEST) : found.end()]
        if whole := re.search(rb"\W([A-Z][A-Za-z]\w+)\Z", before):
            yield whole[1]


def _as_compiled(text: bytes) -> Iterator[bytes]:
    """Cut a text as a compiler does when it copies one with vector and word instructions. A last few bytes are lost."""
    vectors = len(text) // 16 * 16
    yield from (text[start : start + 16] for start in range(0, vectors, 16))
    if len(text) - vectors >= 8 or not vectors:
        yield text[vectors : vectors + 8]
