"""Learns how the programs of a target's command reach ONNX Runtime, without starting the application."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess

from . import elf, procfs

PYTHON = re.compile(r"python(3(\.\d+t?)?)?")
_LOADER = re.compile(r"ld-(linux.*|musl.*|[\d.]+\.so)")
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_HOSTS = re.compile(r"node(js)?|java|dotnet|supervisord")
_QUESTION = (
    "import sys, importlib.util as u; sys.path[:] = [p for p in sys.path if p]; s = u.find_spec('onnxruntime');"
    "print('<%s:%s>' % (('usable', 'old')[sys.version_info < (3, 8)] if s else 'absent', s and s.origin))"
)


def ask_python(python: str, variables: dict[str, str]) -> tuple[str | None, str]:
    """Return whether a Python's onnxruntime package is `usable`, `old` or `absent`, and the package's file.

    The answer is None if the Python doesn't start.
    """
    answer = re.search(r"<(usable|old|absent):(.*)>", _output([python, "-c", _QUESTION], variables))
    return (answer[1], answer[2]) if answer else (None, "")


def is_system_tool(program: str) -> bool:
    """Return whether a program is one of the distribution's, such as mkdir or curl, that can't be the application."""
    folder, name = os.path.split(program)
    if folder not in _SYSTEM_FOLDERS or PYTHON.fullmatch(name) or _HOSTS.fullmatch(name):
        return False
    return "python" not in shebang(program) and not mentions_runtime(program)


def mentions_runtime(program: str) -> bool:
    return any(_holds(program, text) for text in (b"onnxruntime", b"OrtGetApiBase", b"ORT_DYLIB_PATH"))


def embeds_runtime(program: str) -> bool:
    """The names of C++ types survive stripping. A program that loads the library has to name its file."""
    return _holds(program, b"N11onnxruntime") or (
        _holds(program, b"OrtGetApiBase") and not _holds(program, b"libonnxruntime.")
    )


def linked_runtime(program: str) -> str | None:
    """The library that the loader would give the program. `--list` runs none of the program's code."""
    loaders = [path for path in procfs.mapped_files() if _LOADER.fullmatch(os.path.basename(path))]
    if not loaders or not _holds(program, b"libonnxruntime.so"):
        return None
    listed = re.search(r"libonnxruntime\.so\S* => (/.*) \(", _output([loaders[0], "--list", program], {}))
    return os.path.normpath(listed[1]) if listed else None


def shebang(file: str) -> str:
    line = b""
    if os.path.isfile(file):
        with contextlib.suppress(OSError), open(file, "rb") as opened:
            line = opened.readline(300)
    return line[2:].decode(errors="replace").strip() if line.startswith(b"#!") else ""


def _holds(program: str, text: bytes) -> bool:
    with elf.mapped(program) as data:
        return data[:4] == b"\x7fELF" and data.find(text) >= 0


def _output(command: list[str], variables: dict[str, str]) -> str:
    environment = {**os.environ, **variables}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
