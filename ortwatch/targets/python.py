"""`local`, `python:PATH` and `venv:PATH`: a Python on this machine."""

import os
import shutil
import sys
from pathlib import Path

from ortwatch.records.progress import Progress
from ortwatch.targets import boot
from ortwatch.targets.agent import Agent, Runtime
from ortwatch.targets.connection import Connection
from ortwatch.targets.target import Target


class PythonTarget(Target):
    def __init__(self, text: str, python: str, runtime: Runtime) -> None:
        super().__init__(text)
        self._python, self._runtime = python, runtime
        self.restart_as = f"{'venv' if runtime.pip_libraries else 'python'}:{python}"

    def start(self, progress: Progress) -> Agent:
        return Agent(Connection(self.name, [self._python, *boot.ARGUMENTS]), self._runtime)


def local(text: str) -> PythonTarget:
    return PythonTarget(text, sys.executable, Runtime(pip_libraries=True))


def by_path(text: str, given: str, pip_libraries: bool = False) -> PythonTarget:
    """`given` is an interpreter, an environment's folder, or a name on the PATH."""
    path = Path(os.path.expanduser(given))
    if path.is_dir():
        path = path / "bin" / "python"
    # Links stay as they are: a virtual environment's Python is a link to one that lacks its packages.
    return PythonTarget(text, os.path.abspath(shutil.which(path) or path), Runtime(pip_libraries))
