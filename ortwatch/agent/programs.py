"""Find out how a target's programs reach or install ONNX Runtime, without starting the application."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from typing import Mapping

from . import elf, procfs
from .shell_state import UNKNOWN, State

PYTHON = re.compile(r"python(3(\.\d+t?)?)?")
_LOADER = re.compile(r"ld-(linux.*|musl.*|[\d.]+\.so)")
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_APPLICATION_HOSTS = re.compile(r"node(js)?|java|dotnet|supervisord")
_FIND_PACKAGE = (
    "import sys, importlib.util as u; sys.path[:] = [p for p in sys.path if p]; s = u.find_spec('onnxruntime');"
    "print('<%s:%s>' % (('usable', 'old')[sys.version_info < (3, 8)] if s else 'absent', s and s.origin))"
)
CONDAS = ("conda", "mamba", "micromamba")
PROJECT_MANAGERS = ("uv", "poetry", "pdm", "pipenv", "pixi", "hatch", "rye")
_SYSTEM_INSTALLERS = ("apt", "apt-get", "apk", "dnf", "microdnf", "yum")
_INSTALLER = re.compile("|".join([r"pip[\d.]*|setup\.py", *CONDAS, *PROJECT_MANAGERS, *_SYSTEM_INSTALLERS]))
_INSTALL_VERB = re.compile(r"(re|un)?install|add|remove|del|purge|update|(\w+-)?upgrade|sync|lock|create|develop")
_RUNTIME_PACKAGE = re.compile(r"(?i)onnxruntime|ort[-_]nightly|cudnn|cublas|tensorrt|(?<![\w-])numpy(?![-_]?[a-z])")
_PACKAGING_TOOLS = {"pip", "setuptools", "wheel", "uv"}
_UNNAMED_PACKAGES = re.compile(rf"{UNKNOWN}|\*|://|^-[A-Z]*r|^--(requirement|file)")


def ask_python(python: str, variables: dict[str, str]) -> tuple[str | None, str]:
    """Return whether a Python's onnxruntime package is `usable`, `old` or `absent`, and the package's file.

    The answer is None if the Python doesn't start.
    """
    done = run([python, "-c", _FIND_PACKAGE], {**os.environ, **variables})
    answer = re.search(r"<(usable|old|absent):(.*)>", done.stdout)
    return (answer[1], answer[2]) if answer else (None, "")


def is_system_tool(program: str) -> bool:
    """Return whether a program is one of the distribution's, such as mkdir or curl, that can't be the application."""
    folder, name = os.path.split(program)
    if folder not in _SYSTEM_FOLDERS or PYTHON.fullmatch(name) or _APPLICATION_HOSTS.fullmatch(name):
        return False
    return "python" not in shebang(program) and not mentions_runtime(program)


def mentions_runtime(program: str) -> bool:
    return any(_contains(program, text) for text in (b"onnxruntime", b"OrtGetApiBase", b"ORT_DYLIB_PATH"))


def embeds_runtime(program: str) -> bool:
    """Return whether ONNX Runtime is linked in statically."""
    # The names of C++ types survive stripping, and a program that loads the library has to name its file.
    return _contains(program, b"N11onnxruntime") or (
        _contains(program, b"OrtGetApiBase") and not _contains(program, b"libonnxruntime.")
    )


def linked_runtime(program: str) -> str | None:
    """Return the library that the loader would give a program. The loader's `--list` runs none of its code."""
    loaders = [path for path in procfs.mapped_files() if _LOADER.fullmatch(os.path.basename(path))]
    if not loaders or not _contains(program, b"libonnxruntime.so"):
        return None
    listed = re.search(r"libonnxruntime\.so\S* => (/.*) \(", run([loaders[0], "--list", program], os.environ).stdout)
    return os.path.normpath(listed[1]) if listed else None


def shebang(file: str) -> str:
    line = b""
    if os.path.isfile(file):
        with contextlib.suppress(OSError), open(file, "rb") as opened:
            line = opened.readline(300)
    return line[2:].decode(errors="replace").strip() if line.startswith(b"#!") else ""


def _contains(program: str, text: bytes) -> bool:
    with elf.mapped(program) as data:
        return data[:4] == b"\x7fELF" and data.find(text) >= 0


def run(
    command: list[str], environment: Mapping[str, str], folder: str = ".", stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a program that only answers a question. One that can't start, or hangs, has failed with an error."""
    try:
        return subprocess.run(
            command, input=stdin, capture_output=True, cwd=folder, env=environment, timeout=30, errors="surrogateescape"
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", repr(error))


def runtime_install(words: list[str]) -> str:
    """Describe a command that may install, upgrade or remove ONNX Runtime or NumPy, or return an empty string.

    The description leaves out the command's other arguments, which may hold an index's password.
    """
    names = [os.path.basename(word) for word in words]
    tool = next((name for name in names if _INSTALLER.fullmatch(name) or name == names[0] == UNKNOWN), "")
    rest = words[names.index(tool) + 1 :] if tool else []
    verb = next((word for word in rest if _INSTALL_VERB.fullmatch(word) or word in ("run", "cache")), "run")
    if verb in ("run", "cache") or "--dry-run" in rest:
        return ""
    packages = {word for word in rest if not word.startswith("-")} - {verb}
    if tool in _SYSTEM_INSTALLERS:
        upgrades = verb.endswith("upgrade") or (verb == "update" and tool.endswith(("dnf", "yum")))
        resolves = upgrades or any(re.match(r"python|py3-", package) for package in packages)
    else:
        is_pip = tool.rstrip("0123456789.") == "pip" or (rest[0] == "pip" and verb != "sync")
        resolves = not is_pip or not ("--no-deps" in rest or verb == "uninstall" or packages <= _PACKAGING_TOOLS)
    may_name = "xargs" in names or any(_UNNAMED_PACKAGES.search(word) or _RUNTIME_PACKAGE.search(word) for word in rest)
    return f"`{tool.replace(UNKNOWN, '...')} {verb}`" if resolves or may_name else ""


def uv_sync_change(uv: str, flags: list[str], state: State) -> str:
    """Ask uv for a dry run of a sync. Return how it may change ONNX Runtime or NumPy, or an empty string."""
    environment = {name: value for name, value in state.environment.items() if UNKNOWN not in value}
    # Even without a cache uv needs a temporary folder, and /dev/shm is writable under a read-only root.
    environment.update(UV_OFFLINE="1", UV_NO_CACHE="1", TMPDIR="/dev/shm", NO_COLOR="1")
    locked = [] if "--frozen" in flags or state.is_on("UV_FROZEN") else ["--locked"]
    done = run([uv, "sync", "--dry-run", "--inexact", *locked, *flags], environment, state.folder)
    if done.returncode or "Would " not in done.stderr:
        return "uv can't confirm offline that uv.lock is up to date"
    changed = _RUNTIME_PACKAGE.search(" ".join(re.findall(r"(?m)^ [-+~] ([\w.-]+)", done.stderr)))
    return f"the sync would install another {changed[0]}" if changed else ""
