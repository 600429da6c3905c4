"""Finds the ONNX Runtime that a target's application would use: a Python's package, or libonnxruntime.so."""

from __future__ import annotations

import glob
import os
import re
import shutil
from typing import Callable, Iterable, Iterator

from . import programs
from .frames import Message
from .loader import cached, expand, loader_path

LIBRARY = re.compile(r"libonnxruntime\.so(\.\d+)*")
ENVIRONMENTS = (
    *(".venv", "venv", "/opt/*", "/opt/*/.venv", "/opt/*/venv", "/venv", "/.venv", "/env", "/*/.venv", "/*/venv"),
    *("/usr/src/*/.venv", "/home/*/.venv", "/home/*/venv", "/home/*/*/.venv", "/usr/local", "/usr"),
    *("/opt/*/envs/*", "/*conda*", "/*conda*/envs/*", "~/*conda*", "~/*conda*/envs/*", "~/.conda/envs/*"),
    *("~/miniforge*", "~/miniforge*/envs/*", "~/micromamba/envs/*", ".pixi/envs/*", "~/.pyenv/versions/*"),
    *("~/.cache/pypoetry/virtualenvs/*", "~/.local/share/virtualenvs/*"),
)
LIBRARY_FOLDERS = (
    *("/usr/local/lib", "/usr/local/lib64", "/usr/lib", "/usr/lib64", "/usr/lib/*-linux-*", "/lib"),
    *("/usr/local/onnxruntime*/lib*", "/onnxruntime*/lib*", "/opt/*", "/opt/*/lib", "/opt/*/lib64"),
    *("/opt/tritonserver/backends/onnxruntime", "/app", "/app/lib", ".", "lib"),
)


class Search:
    """Each way to search answers with `python`, `library` or `refused`, or with none, and with where it `looked`."""

    def __init__(self, meanwhile: Callable[[], None]) -> None:
        self._meanwhile = meanwhile
        self._looked: list[str] = []
        self._tried: set[tuple[str, str]] = set()

    def from_python(self, python: str, variables: dict[str, str]) -> Message:
        """That Python's package, else a library."""
        found = next(self._packages([python], variables), None) or self._declared([]) or self._library([])
        return {**found, "looked": self._looked}

    def from_command(self, command: list[str]) -> Message:
        """What the command and ORT_DYLIB_PATH point to outranks what merely lies in the image, which is `others`."""
        files = programs.named_by(command)
        own = list(self._packages(filter(None, map(programs.python_of, files)), {}))
        declared = self._declared(files)
        linked = [] if own or declared else list(filter(None, map(self._linked, files)))
        found = list(filter(None, [*own, declared, *linked, *self._packages(_pythons(), {})])) or [self._library(files)]
        others = list(filter(None, (each.get("python") or each.get("library") for each in found[1:])))
        return {**found[0], "others": others, "looked": self._looked}

    def _packages(self, pythons: Iterable[str], variables: dict[str, str]) -> Iterator[Message]:
        for python in pythons:
            # A virtual environment's Python is a link to another, so only links in one folder are the same Python.
            identity = (os.path.realpath(os.path.dirname(python)), os.path.realpath(python))
            if identity in self._tried:
                continue
            self._tried.add(identity)
            self._meanwhile()
            answer = programs.ask_python(python, variables)
            if answer == "usable":
                yield {"python": python}
            elif answer == "old":
                yield {"refused": "old-python", "path": python}
            else:
                self._looked.append(f"{python}: {'no onnxruntime package' if answer else 'does not start'}")

    def _declared(self, files: list[str]) -> Message:
        """As Rust's `ort` reads it: a relative name is beside the program, or else left to the loader."""
        name = os.environ.get("ORT_DYLIB_PATH")
        if not name:
            self._looked.append("ORT_DYLIB_PATH: not set")
            return {}
        folders = [*map(os.path.dirname, files), ".", *loader_path(), *_cached_folders()]
        for path in (os.path.join(folder, name) for folder in [*folders, *expand(LIBRARY_FOLDERS)]):
            if os.path.isfile(path):
                return {"library": os.path.abspath(path)}
        return {"refused": "dangling", "path": name}

    def _linked(self, program: str) -> Message:
        self._meanwhile()
        if programs.embeds_runtime(program):
            return {"refused": "static", "path": program}
        library = programs.linked_runtime(program)
        return {"library": library} if library else {}

    def _library(self, files: list[str]) -> Message:
        location = os.environ.get("ORT_LIB_LOCATION")
        beside = [os.path.dirname(file) for file in files]
        places = {
            f"ORT_LIB_LOCATION ({location or 'not set'})": [location, f"{location}/lib"] if location else [],
            f"LD_LIBRARY_PATH ({':'.join(loader_path()) or 'not set'})": loader_path(),
            "the loader's cache": _cached_folders(),
            "the command's folder": [*beside, *(f"{folder}/../lib" for folder in beside)],
            " ".join(LIBRARY_FOLDERS): expand(LIBRARY_FOLDERS),
        }
        for place, folders in places.items():
            for library in filter(None, map(library_in, folders)):
                return {"library": library}
            self._looked.append(f"{place}: no libonnxruntime.so")
        return {}


def library_in(folder: str) -> str | None:
    """The shortest name, which is the link that a program would be given."""
    paths = glob.glob(os.path.join(glob.escape(folder), "libonnxruntime.so*"))
    paths = [path for path in paths if LIBRARY.fullmatch(os.path.basename(path)) and os.path.isfile(path)]
    return os.path.abspath(min(sorted(paths), key=len)) if paths else None


def _pythons() -> Iterator[str]:
    active = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")))
    for folder in [*os.get_exec_path(), *(f"{prefix}/bin" for prefix in [*active, *expand(ENVIRONMENTS)])]:
        versions = glob.glob(os.path.join(glob.escape(folder), "python3.*"))
        for path in [os.path.join(folder, "python3"), os.path.join(folder, "python"), *sorted(versions)]:
            if programs.PYTHON.fullmatch(os.path.basename(path)) and shutil.which(path):
                yield os.path.abspath(path)


def _cached_folders() -> list[str]:
    return [os.path.dirname(path) for path in cached() if LIBRARY.fullmatch(os.path.basename(path))]
