"""`pip:REQUIREMENTS`: an environment that uv makes once."""

import hashlib
import os
import re
import sys
from pathlib import Path

from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.home import home
from ortwatch.records.progress import Progress
from ortwatch.targets import words
from ortwatch.targets.agent import Agent, Runtime
from ortwatch.targets.python import PythonTarget
from ortwatch.targets.uv_cache import UvFailed, fill_once, uv

_ARCHIVES = (".whl", ".zip", ".gz", ".bz2", ".xz", ".tgz")


class PipTarget(PythonTarget):
    def __init__(self, text: str, requirements: str) -> None:
        self._base, self._arguments = take_python(words.split(requirements))
        recipe = [self._base, *map(_identity, self._arguments)]
        self._folder = home() / "environments" / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
        super().__init__(text, str(self._folder / "bin" / "python"), Runtime(pip_libraries=True))

    def prepare(self, progress: Progress) -> None:
        try:
            fill_once(self._folder, lambda: self._install(progress))
        except UvFailed as error:
            said = str(error)
            raise MeasureError("install-failed", f"uv couldn't make {self.name}.", install_fix(said), said) from None

    def start(self, progress: Progress) -> Agent:
        self.prepare(progress)
        return super().start(progress)

    def _install(self, progress: Progress) -> None:
        progress(f"Installing {self.name}", 0, 0)
        uv("venv", "--no-project", f"--python={self._base}", self._folder)
        uv("pip", "install", f"--python={self._folder}", *self._arguments)


def take_python(arguments: list[str]) -> tuple[str, list[str]]:
    """The Python to make the environment from, and the arguments for `uv pip install`."""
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


def install_fix(said: str) -> str:
    """uv lists the Pythons that a release has wheels for, when the one in use isn't among them."""
    tags = re.search(r"following\s+Python\s+\w+\s+tags?:(.*)", said, re.DOTALL)
    if minors := [minor for minor in map(int, re.findall(r"`cp3(\d+)`", tags[1] if tags else "")) if minor >= 8]:
        nearest = min(minors, key=lambda minor: abs(minor - sys.version_info.minor))
        return f"It has no wheel for this Python. Add --python=3.{nearest} to the target's requirements."
    return "Check the requirements. For a release with no wheel for this Python, add --python=3.11 to them."


def _identity(word: str, folder: str = "", above: tuple[str, ...] = ()) -> object:
    """A wheel or a requirements file that has changed makes another environment, and so does a file that one names."""
    path = word.partition("=")[2] if word.startswith("--") else re.sub("^-[rc]", "", word)
    file = os.path.abspath(os.path.join(folder, path))
    if not os.path.isfile(file) or not os.access(file, os.R_OK) or file in above:
        return (word, os.getcwd()) if path.startswith(".") else word
    if file.endswith(_ARCHIVES):
        status = os.stat(file)
        return word, file, status.st_size, status.st_mtime_ns
    text = Path(file).read_text(errors="replace")
    return word, file, [_identity(each, os.path.dirname(file), (*above, file)) for each in text.split()]
