"""Provide `pip:` targets, which are resolved on each run and get one environment for each resolution."""

import hashlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from ortwatch.data.tables import Versions
from ortwatch.data.text_files import decode
from ortwatch.records.finding import Finding, InputError, MeasureError
from ortwatch.records.home import home
from ortwatch.records.request import Progress
from ortwatch.secrets.forms import redact
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.programs import UvFailed, fill_once, is_filled, uv
from ortwatch.targets.python import PythonTarget
from ortwatch.targets.target import Target, split_words
from ortwatch.targets.transport.agent import Agent, Runtime

_ARCHIVES = (".whl", ".zip", ".gz", ".bz2", ".xz", ".tgz")
_INDEX_FAULT = re.compile(r"Failed to fetch|Request failed|error sending request|Failed to read `--find-links`")
_INDEX_FIX = "Check that the index can be reached. An earlier environment is reused only if every requirement has ==."
_KIND = "pip:"
_END = r"\d+(?:\.\d+)*|latest"
_RANGE = re.compile(rf"(?P<package>(?P<name>[\w.-]+)(\[[^]]*\])?)==(?P<ends>(?P<first>{_END})\.\.(?P<last>{_END}))")
_RUNTIMES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino")
_MOST_RELEASES = 500


class PipTarget(Target):
    def __init__(self, text: str, requirements: str) -> None:
        super().__init__(text)
        self._base, self._arguments = take_python(split_words(requirements))
        self._environment: PythonTarget | None = None
        self._notes: list[Finding] = []

    def prepare(self, progress: Progress) -> None:
        self._prepared(progress)

    def start(self, progress: Progress) -> Agent:
        self.last_agent = agent = self._prepared(progress).start(progress)
        agent.notes += self._notes
        return agent

    def _prepared(self, progress: Progress) -> PythonTarget:
        if self._environment is None:
            try:
                folder = self._current_folder(progress)
            except UvFailed as error:
                message, output = f"uv couldn't make {self.name}.", str(error)
                raise MeasureError("install-failed", message, install_fix(output), output) from None
            self._environment = PythonTarget(self.name, str(folder / "bin" / "python"), Runtime(pip_libraries=True))
            self.restart_as = self._environment.restart_as
        return self._environment

    def _current_folder(self, progress: Progress) -> Path:
        recipe = [self._base, *map(_identity, self._arguments)]
        last_used = _folder_for(recipe).with_suffix(".last")
        try:
            python, packages = self._resolve()
        except UvFailed as error:
            # ortwatch 0.1 named an environment after its requirements alone.
            earlier = next(filter(is_filled, [last_used, _folder_for(recipe)]), None)
            if earlier is None or not all(map(_is_exact, _all_words(self._arguments))):
                raise
            message = f"{self.name} couldn't be resolved again. It is pinned, so its last environment was measured."
            fix = "Its dependencies may have newer releases. Run again when the index can be reached."
            self._notes.append(Finding("pip-not-resolved", "info", message, fix, evidence=str(error)))
            return earlier.parent / earlier.resolve().name
        fresh = [uuid4()] if any(map(_may_have_changed, packages)) else []
        folder = _folder_for([recipe, python, packages, _local_wheels(self._arguments, packages) + fresh])
        fill_once(folder, lambda: self._install(folder, packages, progress))
        with suppress(OSError):  # The home may be read-only, or another run may be doing the same.
            last_used.unlink(missing_ok=True)
            last_used.symlink_to(folder.name)
        return folder

    def _resolve(self) -> tuple[str, list[str]]:
        """Return the Python, and the packages that uv would install into a new environment today."""
        with tempfile.TemporaryDirectory() as empty:
            uv("venv", "--no-project", f"--python={self._base}", empty)
            output = self._pip_install("--dry-run", f"--python={empty}")
            python = os.path.realpath(f"{empty}/bin/python")
        if not (packages := re.findall(r"(?m)^ \+ (.+)", output)):
            raise UvFailed("uv named no package to install.")
        return python, sorted(packages)

    def _install(self, folder: Path, packages: list[str], progress: Progress) -> None:
        progress(f"Installing {self.name}", 0, 0)
        uv("venv", "--no-project", f"--python={self._base}", folder)
        # The constraints keep out a release that has appeared since the resolution.
        constraints = folder / "resolved.txt"
        constraints.write_text("".join(f"{line}\n" for line in packages if re.fullmatch(r"[\w.-]+==\S+", line)))
        self._pip_install(f"--python={folder}", "--constraints", constraints.as_uri())

    def _pip_install(self, *flags: str) -> str:
        """Run `uv pip install`, which must check its cache against the index unless it is told to stay offline."""
        offline = "--offline" in self._arguments or os.environ.get("UV_OFFLINE")
        return uv("pip", "install", *flags, *([] if offline else ["--refresh"]), *self._arguments, quiet=False)


def take_python(arguments: list[str]) -> tuple[str, list[str]]:
    """Split a target's words into the Python for its environment and the arguments for `uv pip install`."""
    python, rest, given = os.path.realpath(sys.executable), [], iter(arguments)
    for word in given:
        flag, _, value = word.partition("=")
        if flag in ("--python", "-p"):
            python = value or next(given, "")
        else:
            rest.append(word)
    if not python or not rest:
        raise InputError("bad-target", "pip: needs requirements.", "For example: 'pip:onnxruntime==1.22.0 numpy<2'.")
    return python, rest


def install_fix(output: str) -> str:
    """Suggest a fix for a failed install.

    uv lists the Pythons that a release has wheels for, when the one in use isn't among them.
    """
    if _INDEX_FAULT.search(output):
        return _INDEX_FIX
    tags = re.search(r"following\s+Python\s+\w+\s+tags?:(.*)", output, re.DOTALL)
    if minors := [minor for minor in map(int, re.findall(r"`cp3(\d+)`", tags[1] if tags else "")) if minor >= 8]:
        nearest = min(minors, key=lambda minor: abs(minor - sys.version_info.minor))
        return f"It has no wheel for this Python. Add --python=3.{nearest} to the target's requirements."
    return "Check the requirements. For a release with no wheel for this Python, add --python=3.11 to them."


def _folder_for(description: object) -> Path:
    return home() / "environments" / hashlib.sha256(repr(description).encode()).hexdigest()[:16]


def _all_words(arguments: list[str], folder: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the requirements and the flags' values, with those of each requirements file in place of its name."""
    for word in arguments:
        value = word.partition("=")[2] if word.startswith("--") else re.sub("^-[a-zA-Z]", "", word)
        path = os.path.abspath(os.path.join(folder, value))
        if not value or path in above:
            continue
        if os.path.isfile(path) and os.access(path, os.R_OK) and not path.endswith(_ARCHIVES):
            lines = re.sub(r"(?m)(^|\s)#.*|;.*", "", decode(Path(path).read_bytes()))
            yield from _all_words(lines.split(), os.path.dirname(path), (*above, path))
        elif os.path.exists(path):
            yield path
        elif not word.startswith("-"):
            yield word


def _is_exact(word: str) -> bool:
    """Return whether a word leaves no choice of release. Paths and the addresses of indexes leave none."""
    try:
        specifiers = Requirement(word).specifier
    except InvalidRequirement:
        return not word.startswith("git+")
    return any(clause.operator in ("==", "===") and "*" not in clause.version for clause in specifiers)


def _may_have_changed(package: str) -> bool:
    """A project's folder or a download can hold other files under the same name. A commit or a local wheel can't."""
    address = package.partition(" @ ")[2]
    is_local_archive = address.startswith("file:") and address.endswith(_ARCHIVES)
    return bool(address) and not (is_local_archive or address.startswith("git+"))


def _local_wheels(arguments: list[str], packages: list[str]) -> list[object]:
    """Identify the chosen wheels in `--find-links` folders, where one may be rebuilt under the same version."""
    wheels = []
    for folder in filter(os.path.isdir, _all_words(arguments)):
        for wheel in sorted(Path(folder).glob("*.whl")):
            with suppress(InvalidWheelFilename):
                name, version, *_ = parse_wheel_filename(wheel.name)
                wheels += [_identity(str(wheel))] if f"{name}=={version}" in packages else []
    return wheels


def _identity(word: str, folder: str = "", above: tuple[str, ...] = ()) -> object:
    """Identify an argument, so that a changed wheel or requirements file, even a nested one, gets a new environment."""
    path = word.partition("=")[2] if word.startswith("--") else re.sub("^-[rc]", "", word)
    file = os.path.abspath(os.path.join(folder, path))
    if not os.path.isfile(file) or not os.access(file, os.R_OK) or file in above:
        return (word, os.getcwd()) if path.startswith(".") else word
    if file.endswith(_ARCHIVES):
        status = os.stat(file)
        return word, file, status.st_size, status.st_mtime_ns
    text = decode(Path(file).read_bytes())
    return word, file, [_identity(nested, os.path.dirname(file), (*above, file)) for nested in text.split()]


def with_numpy_1(text: str, versions: Versions) -> str:
    """Add `numpy<2` to a target that pins an old ONNX Runtime, whose wheel omits that limit, unless it names NumPy."""
    specifiers = {}
    for word in split_words(text.removeprefix(_KIND)) if text.startswith(_KIND) else []:
        with suppress(InvalidRequirement):
            requirement = Requirement(word)
            specifiers[str(canonicalize_name(requirement.name))] = requirement.specifier
    pins = [clause.version for name in _RUNTIMES for clause in specifiers.get(name, ()) if "==" in clause.operator]
    return f"{text} numpy<2" if "numpy" not in specifiers and any(map(versions.needs_numpy_1, pins)) else text


def expand_range(text: str) -> list[str]:
    """Expand `pip:NAME==A..B` into a target for each release from A to B. Any other target is left as it is."""
    if not text.startswith(_KIND) or not re.search(r"==\S*\.\.", text):
        return [text]
    python, arguments = take_python(split_words(text.removeprefix(_KIND)))
    ranges = [match for word in arguments if (match := _RANGE.fullmatch(word))]
    if len(ranges) != 1:
        fix = "Write one, from the first release to try to the last: pip:onnxruntime==1.16..1.22, or ==latest..1.16"
        raise InputError("bad-target", f"{redact(text)!r} is not a range of releases.", fix)
    (found,) = ranges
    index = _Index(python, [word for word in arguments if word != found[0]], found["package"], found["name"])
    try:
        releases = index.between(found["first"], found["last"])
    except UvFailed as error:
        message = f"uv couldn't list the releases of {shlex.quote(found[0])}."
        raise MeasureError("install-failed", message, install_fix(str(error)), str(error)) from None
    return [text.replace(f"=={found['ends']}", f"=={release}", 1) for release in releases]


class _Index:
    """Lists a package's releases.

    uv has no command that lists releases. Asking what it would install uses its settings, and the target's flags.
    """

    def __init__(self, python: str, arguments: list[str], package: str, name: str) -> None:
        self._python, self._arguments, self._package = python, arguments, package
        self._line = re.compile(rf"^ \+ {canonicalize_name(name)}==(\S+)", re.I | re.M)

    def between(self, first: str, last: str) -> list[str]:
        """Return the releases from `first` to `last`.

        An end stands for every release that starts with it, and must have one that can be installed.
        """
        ends = [(self._newest("" if end == "latest" else f"=={end}.*"), end) for end in (first, last)]
        (oldest, start), (newest, _) = ordered = sorted(ends, key=lambda end: Version(end[0]))
        lowest, releases = oldest if start == "latest" else start, [newest]
        while len(releases) < _MOST_RELEASES:
            try:
                releases.append(self._newest(f">={lowest},<{releases[-1]}"))
            except UvFailed as error:
                if "No solution found" not in str(error):  # A fault of the network mustn't shorten the range.
                    raise
                break
        return releases[::-1] if ordered == ends else releases

    def _newest(self, specifier: str) -> str:
        with tempfile.TemporaryDirectory() as nowhere:
            flags = "--dry-run", "--no-deps", f"--python={self._python}", f"--target={nowhere}"
            output = uv("pip", "install", *flags, self._package + specifier, *self._arguments, quiet=False)
        if not (match := self._line.search(output)):
            raise UvFailed(hidden_output(output)[-1500:])
        return match[1]
