"""Work out which Python an application runs in, and the variables with which a child imports what it would."""

from __future__ import annotations

import os
import re
from typing import Mapping, NamedTuple

from . import programs
from .shell_state import UNKNOWN, Invocation, State

_PATH_LISTS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_PROCESS_MANAGERS = ("supervisord", "honcho", "circusd")
_IMPORT_FROM_WORKING_FOLDER = ("uvicorn", "gunicorn", "hypercorn", "daphne", "granian", "celery", "flask", "fastapi")
_FOLDER_OPTIONS = ("--app-dir", "--chdir", "--workdir", "--pythonpath")


class Application(NamedTuple):
    program: str
    python: str | None
    variables: dict[str, str]
    """Its whole environment. Where the script's value is unknown, the container's value stands in."""
    unknown: tuple[str, ...]
    """The variables whose values are unknown, in whole or in part."""
    doubt: str
    """Why it may use another runtime than these variables lead to."""


def describe(invocation: Invocation, container: Mapping[str, str]) -> Application:
    environment, program, doubt = dict(invocation.environment), invocation.program, invocation.doubt
    state = State(environment, frozenset(), invocation.folder)
    python, words = _python_command(invocation, state)
    if python:
        flags, folders = _import_folders(words, state)
        if set(flags) & set("IE"):
            environment = {name: value for name, value in environment.items() if not name.startswith("PYTHON")}
        if set(flags) & set("Is"):
            environment["PYTHONNOUSERSITE"] = "1"
        if UNKNOWN in folders:
            doubt = doubt or "the application's folder comes from a command"
        # The children have no script, so a folder that Python would search first goes on PYTHONPATH.
        if shadowing := [folder for folder in folders if _holds_package(folder)]:
            environment["PYTHONPATH"] = ":".join(filter(None, [*shadowing, environment.get("PYTHONPATH")]))
    if UNKNOWN in (program, python):
        program, python, doubt = "", None, doubt or "the program that it starts depends on a command"
    if invocation.folder != os.getcwd():
        environment.update(_absolute_paths(environment, state))
    unknown = tuple(name for name, value in sorted(environment.items()) if UNKNOWN in value)
    for name in unknown:
        entries = environment.pop(name).split(":") if name in (*_PATH_LISTS, "LD_PRELOAD") else [environment.pop(name)]
        if known := ":".join(entry for entry in entries if UNKNOWN not in entry) or container.get(name):
            environment[name] = known
    return Application(program, python, environment, unknown, doubt)


def _python_command(invocation: Invocation, state: State) -> tuple[str | None, list[str]]:
    """Return the Python that a program is or is a script for, and that Python's arguments."""
    program, arguments = invocation.program, list(invocation.words[1:])
    if program in ("", UNKNOWN) or os.path.basename(program) in _PROCESS_MANAGERS:
        return None, []
    if programs.PYTHON.fullmatch(os.path.basename(program)):
        return program, arguments
    words = programs.shebang(program).split()
    for index, word in enumerate(words):
        if programs.PYTHON.fullmatch(os.path.basename(word)):
            return state.which(word) or None, [*words[index + 1 :], program, *arguments]
    return None, []


def _import_folders(arguments: list[str], state: State) -> tuple[str, list[str]]:
    """Return Python's one-letter flags, and the folders that come before PYTHONPATH when the application imports."""
    flags, rest = "", list(arguments)
    while rest and not flags.endswith(("m", "c")) and (option := re.match(r"-([A-Za-z]*?)([mcWX]|$)(.*)", rest[0])):
        flags, rest = flags + option[1] + option[2], rest[2 if option[2] in ("W", "X") and not option[3] else 1 :]
    script = state.path(rest[0]) if rest and not flags.endswith(("m", "c")) else state.path(".")
    if script != UNKNOWN and not os.path.isdir(script):
        script = os.path.dirname(os.path.realpath(script))
    folders = [] if set(flags) & set("IP") or state.variables.get("PYTHONSAFEPATH") else [script]
    if rest and os.path.basename(rest[0]) in _IMPORT_FROM_WORKING_FOLDER:
        words = [half for word in rest for half in word.split("=", 1)]
        given = [value for name, value in zip(words, words[1:]) if name in _FOLDER_OPTIONS]
        folders = [*(state.path(name) for name in ",".join([*given, "."]).split(",")), *folders]
    return flags, list(dict.fromkeys(folders))


def _holds_package(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{name}") for name in ("onnxruntime/__init__.py", "onnxruntime.py"))


def _absolute_paths(environment: Mapping[str, str], state: State) -> dict[str, str]:
    """Resolve relative paths in the application's folder. The children stay in the image's, where models are named."""
    paths = {name: environment[name].split(":") for name in _PATH_LISTS if environment.get(name)}
    paths.update({name: [environment[name]] for name in ("LD_PRELOAD", "ORT_DYLIB_PATH") if name in environment})
    return {
        name: ":".join(
            entry if entry.startswith("/") or (name not in _PATH_LISTS and "/" not in entry) else state.path(entry)
            for entry in entries
        )
        for name, entries in paths.items()
    }
