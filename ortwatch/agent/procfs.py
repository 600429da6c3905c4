"""Reads the small text files in which Linux describes itself. Any of them may be missing or odd."""

from __future__ import annotations


def read(path: str) -> str:
    """The file's text, or nothing."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except (OSError, ValueError):
        return ""


def values(text: str, key: str, separator: str = ":") -> list[str]:
    """The value of every `key: value` line, in order."""
    lines = (line.partition(separator) for line in text.splitlines())
    return [value.strip() for name, _, value in lines if name.strip() == key and value.strip()]


def mapped_files() -> list[str]:
    """The real paths of the files that are mapped into this process."""
    rows = (line.split(None, 5) for line in read("/proc/self/maps").splitlines())
    return list(dict.fromkeys(row[5] for row in rows if len(row) == 6 and row[5].startswith("/")))
