"""Learns how the programs of a target's command reach ONNX Runtime, without starting the application."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess

from . import elf, procfs

PYTHON = re.compile(r"python(3(\.\d+t?)?)?")
_LOADER = re.compile(r"ld-(linux.*|musl.*|[\d.]+\.so)")
_WORD = re.compile(r"[\w./+@-]+")
_QUESTION = (
    "import sys, importlib.util as u; sys.path[:] = [p for p in sys.path if p];"
    "print('<%s>' % (('usable', 'old')[sys.version_info < (3, 8)] if u.find_spec('onnxruntime') else 'absent'))"
)


def named_by(command: list[str]) -> list[str]:
    """The executable files that a command names, and those that its shell scripts name."""
    files = _executables(" ".join(command))
    for script in [word for word in [*files, *command] if word.endswith(".sh") or _shebang(word).endswith("sh")]:
        files += _executables(re.sub(r"(?m)^\s*#.*", "", procfs.read(script)))
    return list(dict.fromkeys(files))


def python_of(file: str) -> str | None:
    """The file if it is a Python, or the Python that it is a script for, as uvicorn and gunicorn are."""
    words = [file, *_shebang(file).split()]
    python = next((word for word in words if PYTHON.fullmatch(os.path.basename(word))), None)
    return python and shutil.which(python)


def ask_python(python: str, variables: dict[str, str]) -> str | None:
    """`absent` if it has no onnxruntime package, else `usable` or `old`. None if it doesn't start."""
    answer = re.search(r"<(usable|old|absent)>", _output([python, "-c", _QUESTION], variables))
    return answer[1] if answer else None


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


def _executables(text: str) -> list[str]:
    return [os.path.abspath(path) for path in map(shutil.which, dict.fromkeys(_WORD.findall(text))) if path]


def _shebang(file: str) -> str:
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
