"""Find out how a target's programs reach or install ONNX Runtime, without starting the application."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess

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
_PROJECT_MANAGERS = ("uv", "poetry", "pdm", "pipenv", "pixi", "rye")
_INSTALLER = re.compile(
    "|".join([r"pip[\d.]*|conda|(micro)?mamba|apt(-get)?|apk|(micro)?dnf|yum", *_PROJECT_MANAGERS, UNKNOWN])
)
_INSTALL_VERBS = ("install", "uninstall", "add", "remove", "del", "purge", "update", "upgrade", "sync", "create")
_RUNTIME_PACKAGE = re.compile(
    r"(?i)(?<![\w-])(?:python3?-|py3-|lib)?(onnxruntime|ort[-_]nightly|numpy(?![a-z_]|-(?!base)[a-z]))"
)
_REQUIREMENTS_FLAG = re.compile(r"(?:-U?r|--(?:requirements?|file|with-requirements)(?:=|$))(.*)")
_FLAGS_WITHOUT_PACKAGES = (
    *("-i", "--index-url", "--extra-index-url", "--index", "--trusted-host", "--proxy", "--cache-dir", "-f"),
    *("--find-links", "-c", "--constraint", "--channel", "-n", "--name", "-p", "--prefix", "--python", "--target"),
)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile", "pixi.toml")
_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pixi.lock")


def ask_python(python: str, variables: dict[str, str]) -> tuple[str | None, str]:
    """Return whether a Python's onnxruntime package is `usable`, `old` or `absent`, and the package's file.

    The answer is None if the Python doesn't start.
    """
    answer = re.search(r"<(usable|old|absent):(.*)>", _output([python, "-c", _FIND_PACKAGE], variables))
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
    listed = re.search(r"libonnxruntime\.so\S* => (/.*) \(", _output([loaders[0], "--list", program], {}))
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


def _output(command: list[str], variables: dict[str, str]) -> str:
    environment = {**os.environ, **variables}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def runtime_install(words: list[str], state: State) -> str:
    """Describe how a command may install, upgrade or remove ONNX Runtime or NumPy, or return an empty string.

    The description leaves out the command's other arguments, which may hold an index's password.
    """
    names = [os.path.basename(word) for word in words]
    start = next((index for index, name in enumerate(names) if _INSTALLER.fullmatch(name)), len(words))
    verb = next((word for word in words[start + 1 :] if word in (*_INSTALL_VERBS, "run")), None)
    if verb is None or "--dry-run" in words:
        return ""
    tool, arguments = names[start], words[words.index(verb, start) + 1 :]
    if verb == "run":  # Only what `uv run` is told to add is an install. The other words are the program's.
        halves = [half for word in arguments for half in re.split(r"(?<=^--with)=", word)] if tool == "uv" else []
        arguments = [value for flag, value in zip(halves, halves[1:]) if flag == "--with"]
        arguments += [f"-r{value}" for flag, value in zip(halves, halves[1:]) if flag == "--with-requirements"]
    elif "xargs" in names[:start]:
        arguments = [UNKNOWN]
    elif "env" in words[start:]:  # conda env update -f FILE
        arguments = ["-r" if word == "-f" else word for word in arguments]
        arguments += [] if any(map(_REQUIREMENTS_FLAG.match, arguments)) else ["-renvironment.yml"]
    elif tool in _PROJECT_MANAGERS and "pip" not in words and verb in ("install", "sync", "update"):
        arguments = [*arguments, "."]
    reason = _requested_runtime(arguments, state, set())
    if not reason and (verb == "sync" or (verb in ("update", "upgrade") and "--all" in arguments)):
        reason = "the whole environment"
    return reason and f"`{tool.replace(UNKNOWN, '...')} {verb}` for {reason}"


def _requested_runtime(arguments: list[str], state: State, seen: set[str]) -> str:
    """Return what may bring ONNX Runtime or NumPy among an installer's arguments, or an empty string."""
    for previous, word in zip(["", *arguments], arguments):
        flag = _REQUIREMENTS_FLAG.fullmatch(word)
        if previous in _FLAGS_WITHOUT_PACKAGES or (word.startswith("-") and not (flag and flag[1])):
            continue
        if UNKNOWN in word or ("/" in word and "*" in word):  # A pattern that matches no file waits for a mount.
            return "packages that are known only when it runs"
        if flag or ((earlier := _REQUIREMENTS_FLAG.fullmatch(previous)) and not earlier[1]):
            files = [state.path(flag[1] if flag else word)]
        elif named := _RUNTIME_PACKAGE.search(word):
            return named[1]
        elif (word.startswith(".") or "/" in word) and "--no-deps" not in arguments:
            paths = [state.path(f"{word.partition('[')[0]}/{name}") for name in (*_PROJECT_FILES, *_LOCK_FILES)]
            files = [path for path in paths if path == UNKNOWN or os.path.isfile(path)]
        else:
            continue
        for reason in filter(None, (_required_runtime(file, state, seen) for file in files if file not in seen)):
            return reason
    return ""


def _required_runtime(file: str, state: State, seen: set[str]) -> str:
    """Return why a requirements file, or one that it includes, may bring ONNX Runtime or NumPy."""
    seen.add(file)
    if file == UNKNOWN or not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return "a requirements file that can't be read from the image"
    text = re.sub(r"(?m)(^|\s)#.*", "", procfs.read(file))
    if named := _RUNTIME_PACKAGE.search(text):
        return f"{file}, which names {named[1]}"
    included = re.findall(r"(?m)^\s*(?:-r|--requirement)[\s=]*(\S+)", text)
    return _requested_runtime([f"-r{name}" for name in included], state.change_folder(os.path.dirname(file)), seen)
