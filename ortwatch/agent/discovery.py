"""Find the ONNX Runtime that a target's application would use: a Python's package, or libonnxruntime.so."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from typing import Callable, Iterable, Iterator, Mapping

from . import procfs, programs
from .application import PACKAGES, USES_SYS_PATH, Application, describe
from .frames import Message
from .libraries import cached, expand, loader_path
from .shell import applications
from .variables import relevant

PYTHON_IS_NAMED = "ORTWATCH_PYTHON_IS_NAMED"
"""The variable that the controller sets in a container whose supervisor runs in the Python of `--python`."""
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
_CHOOSE_PACKAGE = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE")
_CHOOSE_LIBRARY = ("ORT_DYLIB_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_NOT_SEARCHED = re.compile(
    r"/(proc|sys|dev|\.ortwatch[^/]*)|.*/(\.cache/uv|archive-v\d+|[^/]*(conda|mamba|forge)[^/]*/pkgs|__pycache__|\.git)"
)


class Search:
    """Finds a runtime. An answer has `python`, `library`, `refused` or none of these, and lists where it `looked`."""

    def __init__(self, heartbeat: Callable[[], None], root: str = "/") -> None:
        """Prepare a search. `root` is the folder that is walked when the whole target must be searched."""
        self._heartbeat, self._root = heartbeat, root
        self._looked: list[str] = []
        self._answers: dict[object, tuple[str | None, str]] = {}

    def from_python(self, python: str, variables: dict[str, str]) -> Message:
        """Find that Python's onnxruntime package, or else a library."""
        found = next(self._packages([python], variables), None) or self._declared([]) or self._library([])
        return {**found, "looked": self._looked}

    def from_command(self, command: list[str]) -> Message:
        """Find the runtime of an image's command, and give this process the variables that the application would have.

        The answer also names the variables whose values are `unknown`, and the `others` that weren't chosen.
        """
        container = dict(os.environ)
        invocations, install = applications(command, container, os.getcwd(), self._heartbeat)
        candidates = [describe(invocation, container) for invocation in invocations]
        if container.get(PYTHON_IS_NAMED):
            this = _identity(sys.executable)
            candidates = [one for one in candidates if one.python and _identity(one.python) == this] or candidates
            _adopt(_with_agreed_package(candidates, container))
            return {"python": sys.executable, "unknown": _unknown_variables(candidates), "looked": []}
        if install:
            return {"refused": "installs", "doubt": install, "looked": []}
        named = [(candidate, found) for candidate in candidates for found in self._named_by(candidate)]
        chosen, found = named[0] if named else (candidates[0], {})
        _adopt(chosen.variables)
        files = [chosen.program] if chosen.program else []
        declared = self._declared(files)
        discovered = list(filter(None, [declared, *self._packages(_pythons(), {})]))
        found = found or (discovered[0] if discovered else self._library(files))
        runtimes = list(dict.fromkeys(_place(found) for _, found in named))
        doubt = "it starts more than one program, or chooses by a condition" if runtimes[1:] else ""
        if not doubt and (doubt := _doubt(candidates, found, bool(named or declared)) or self._path_edit(candidates)):
            runtimes = self._installed(found, bool(named))
        if runtimes[1:]:
            return {"refused": "ambiguous", "others": runtimes, "doubt": doubt, "looked": self._looked}
        others = {other.get("origin"): other.get("python") or other.get("library") for other in discovered[::-1]}
        others.pop(found.get("origin"), None)
        unknown = _unknown_variables([candidate for candidate, _ in named] or candidates)
        return {**found, "others": [*filter(None, others.values())][::-1], "unknown": unknown, "looked": self._looked}

    def _named_by(self, application: Application) -> list[Message]:
        """Return the runtime that an application's own program leads to, if there is one."""
        _adopt(application.variables)
        if application.python:
            return list(self._packages([application.python], {}))
        if application.program and programs.mentions_runtime(application.program):
            return list(filter(None, [self._declared([application.program]) or self._linked(application.program)]))
        return []

    def _path_edit(self, candidates: list[Application]) -> str:
        """Name one of the application's own modules that may edit sys.path, or return an empty string."""
        for root in dict.fromkeys(path for candidate in candidates for path in candidate.code):
            files = [root] if os.path.isfile(root) else []
            for folder, folders, names in self._walk(root):
                # This leaves out what can't be imported from here, which includes every site-packages.
                folders[:] = [name for name in folders if name.isidentifier() and name not in PACKAGES]
                files += [os.path.join(folder, name) for name in sorted(names) if name.endswith(".py")]
            for file in filter(lambda file: USES_SYS_PATH.search(procfs.read(file)), files):
                return f"{file} uses sys.path"
        return ""

    def _walk(self, root: str) -> Iterator[tuple[str, list[str], list[str]]]:
        for folder, folders, names in os.walk(root):
            self._heartbeat()
            folders[:] = sorted(name for name in folders if not _NOT_SEARCHED.fullmatch(os.path.join(folder, name)))
            yield folder, folders, names

    def _installed(self, found: Message, same_kind: bool) -> list[str]:
        """List every runtime in the target. With `same_kind`, list only packages or only libraries, like `found`."""
        packages, libraries = [], []
        for folder, folders, names in self._walk(self._root):
            if os.path.basename(folder) == "onnxruntime" and "__init__.py" in names and "capi" in folders:
                packages.append(folder)
                folders.clear()
            elif folder.endswith("/numpy") and "version.py" in names and "-packages/" not in folder:
                # A NumPy outside every environment is there for a path to choose, alone or with the runtime beside it.
                packages += [] if os.path.isdir(f"{folder}/../onnxruntime") else [folder]
            elif "-packages/" not in folder:  # A library inside another Python package is that package's own.
                paths = [os.path.join(folder, name) for name in names if LIBRARY.fullmatch(name)]
                libraries += [os.path.dirname(os.path.realpath(path)) for path in paths if os.path.isfile(path)]
        if same_kind:
            packages, libraries = (packages, []) if "python" in found else ([], libraries)
        return list(dict.fromkeys(filter(None, [_place(found), *packages, *libraries])))

    def _packages(self, pythons: Iterable[str], variables: dict[str, str]) -> Iterator[Message]:
        for python in pythons:
            settings = [os.environ.get(name) for name in (*_CHOOSE_PACKAGE, "PYTHONNOUSERSITE", "HOME")]
            question = (*_identity(python), *settings)
            if question not in self._answers:
                self._heartbeat()
                answer, _ = self._answers[question] = programs.ask_python(python, variables)
                self._looked.append(f"{python}: {'no onnxruntime package' if answer else 'does not start'}")
            answer, origin = self._answers[question]
            if answer == "usable":
                yield {"python": python, "origin": origin}
            elif answer == "old":
                yield {"refused": "old-python", "path": python, "origin": origin}

    def _declared(self, files: list[str]) -> Message:
        """Find the library in ORT_DYLIB_PATH. As in Rust's `ort`, a relative name is first tried beside the program."""
        name = os.environ.get("ORT_DYLIB_PATH")
        if not name:
            self._looked.append("ORT_DYLIB_PATH: not set")
            return {}
        folders = [*map(os.path.dirname, files), ".", *loader_path(), *_cached_folders()]
        for path in (os.path.join(folder, name) for folder in [*folders, *expand(LIBRARY_FOLDERS)]):
            if os.path.isfile(path):
                return _library_answer(os.path.abspath(path))
        return {"refused": "dangling", "path": name}

    def _linked(self, program: str) -> Message:
        """Find the library that a program is linked to, or refuse a program that has ONNX Runtime built in."""
        self._heartbeat()
        if programs.embeds_runtime(program):
            return {"refused": "static", "path": program}
        library = programs.linked_runtime(program)
        return _library_answer(library) if library else {}

    def _library(self, files: list[str]) -> Message:
        """Find a library in the usual places, which include the folders of `files`."""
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
                return _library_answer(library)
            self._looked.append(f"{place}: no libonnxruntime.so")
        return {}


def library_in(folder: str) -> str | None:
    """Return a folder's libonnxruntime.so. Of several, the shortest name is the link that a program would be given."""
    paths = glob.glob(os.path.join(glob.escape(folder), "libonnxruntime.so*"))
    paths = [path for path in paths if LIBRARY.fullmatch(os.path.basename(path)) and os.path.isfile(path)]
    return os.path.abspath(min(sorted(paths), key=len)) if paths else None


def _library_answer(path: str) -> Message:
    return {"library": path, "origin": path}


def _place(found: Message) -> str:
    """Return the folder of a package or a library, which is the same through any link to it."""
    if "origin" not in found:
        return str(found.get("path", ""))
    folder = os.path.dirname(os.path.realpath(str(found["origin"])))
    return os.path.dirname(folder) if folder.endswith("/onnxruntime/capi") else folder


def _doubt(candidates: list[Application], found: Message, is_named: bool) -> str:
    """Return why the application may use another runtime than the one that was found, or an empty string."""
    choosing = _CHOOSE_LIBRARY if "library" in found else _CHOOSE_PACKAGE
    for candidate in candidates:
        if unknown := [name for name in choosing if name in candidate.unknown]:
            return f"the value of {unknown[0]} depends on a command"
        if candidate.doubt:
            return candidate.doubt
    return "" if is_named else "it names no program that is known to use one of them"


def _unknown_variables(candidates: list[Application]) -> list[str]:
    """Return the variables that matter to a model, and that are unknown or differ between a script's branches."""
    names = {name for candidate in candidates for name in candidate.unknown}
    for candidate in candidates:
        names.update(name for name, _ in candidate.variables.items() ^ candidates[0].variables.items())
    return list(relevant(dict.fromkeys(names, "")))


def _with_agreed_package(candidates: list[Application], container: Mapping[str, str]) -> dict[str, str]:
    """Return the first candidate's variables, with only those Python paths that every candidate shares."""
    variables = dict(candidates[0].variables)
    for name in _CHOOSE_PACKAGE:
        first, *others = (candidate.variables.get(name, "").split(":") for candidate in candidates)
        agreed = ":".join(entry for entry in first if all(entry in other for other in others))
        variables.pop(name, None)
        if value := agreed or (container.get(name) if any(other != first for other in others) else None):
            variables[name] = value
    return variables


def _adopt(variables: Mapping[str, str]) -> None:
    """Make these the environment of this process, and so of the children that measure."""
    os.environ.clear()
    os.environ.update({name: value for name, value in variables.items() if name})


def _identity(python: str) -> tuple[str, str]:
    """Return a key that is equal for two paths of the same Python."""
    # A virtual environment's Python is a link to its base, so the folder is part of the key.
    return os.path.realpath(os.path.dirname(python)), os.path.realpath(python)


def _pythons() -> Iterator[str]:
    active = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")))
    for folder in [*os.get_exec_path(), *(f"{prefix}/bin" for prefix in [*active, *expand(ENVIRONMENTS)])]:
        versions = glob.glob(os.path.join(glob.escape(folder), "python3.*"))
        for path in [os.path.join(folder, "python3"), os.path.join(folder, "python"), *sorted(versions)]:
            if programs.PYTHON.fullmatch(os.path.basename(path)) and shutil.which(path):
                yield os.path.abspath(path)


def _cached_folders() -> list[str]:
    return [os.path.dirname(path) for path in cached() if LIBRARY.fullmatch(os.path.basename(path))]
