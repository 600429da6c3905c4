"""Start the targets that need no preparation: `local`, `python:`, `venv:`, `lib:` and `exec:`."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from ortwatch.agent.discovery import library_in
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Progress
from ortwatch.targets.target import Target, split_words
from ortwatch.targets.transport.agent import Agent, Runtime
from ortwatch.targets.transport.connection import ARGUMENTS, Connection
from ortwatch.targets.transport.probe import agent_for

_TAKES_A_SCRIPT = re.compile(r"-[a-z]*c|--command|--run")


class PythonTarget(Target):
    """A Python on this machine: `local`, `python:PATH` or `venv:PATH`."""

    def __init__(self, text: str, python: str, runtime: Runtime) -> None:
        super().__init__(text)
        self._python, self._runtime = python, runtime
        self.restart_as = f"{'venv' if runtime.pip_libraries else 'python'}:{python}"

    def start(self, progress: Progress) -> Agent:
        self.last_agent = Agent(Connection(self.name, [self._python, *ARGUMENTS]), self._runtime)
        return self.last_agent


def local(text: str) -> PythonTarget:
    return PythonTarget(text, sys.executable, Runtime(pip_libraries=True))


def by_path(text: str, given: str, pip_libraries: bool = False) -> PythonTarget:
    """Return the target for an interpreter, an environment's folder, or a name on the PATH."""
    path = Path(os.path.expanduser(given))
    if path.is_dir():
        path = path / "bin" / "python"
    # Links stay as they are: a virtual environment's Python is a link to one that lacks its packages.
    return PythonTarget(text, os.path.abspath(shutil.which(path) or path), Runtime(pip_libraries))


class LibraryTarget(Target):
    """`lib:PATH`: a libonnxruntime.so on this machine, driven through its C API."""

    def __init__(self, text: str, given: str) -> None:
        """Find the library. `given` is its path, its folder, or the folder of an unpacked release."""
        super().__init__(text)
        path = os.path.abspath(os.path.expanduser(given))
        self._path = Path(library_in(path) or library_in(f"{path}/lib") or path)
        self.restart_as = f"lib:{self._path}"

    def start(self, progress: Progress) -> Agent:
        try:
            self._path.open("rb").close()
        except OSError as error:
            message = f"Can't read the library {error.filename}: {error.strerror}."
            raise MeasureError("ort-not-found", message, "Give the path of libonnxruntime.so.") from None
        connection = Connection(self.name, [sys.executable, "-I", *ARGUMENTS])
        self.last_agent = Agent(connection, Runtime(library=str(self._path)))
        return self.last_agent


class CommandTarget(Target):
    """`exec:COMMAND`: any command that starts a Python."""

    def __init__(self, text: str, command: str) -> None:
        super().__init__(text)
        self._command = _with_arguments(split_words(command))

    def start(self, progress: Progress) -> Agent:
        return agent_for(Connection(self.name, self._command), None)


def _with_arguments(command: list[str]) -> list[str]:
    """Add the flags that the agent's Python needs to a command."""
    # Words after `sh -c SCRIPT` don't reach the script's last command, so in that case they go inside the script.
    if _ends_in_script(command) or _ends_in_script(_inner(command[-1])):
        return [*command[:-1], _script_with_arguments(command[-1])]
    return [*command, *ARGUMENTS]


def _script_with_arguments(script: str) -> str:
    """Append the flags to a script. The rest isn't touched, so its quotes and variables keep their meaning."""
    script = script.rstrip("; \n")
    if _ends_in_script(inner := _inner(script)):
        # Quoted text that follows a word without a space is part of that word, and so of the inner script.
        return script + shlex.quote(_script_with_arguments(inner[-1]).removeprefix(inner[-1].rstrip("; \n")))
    return " ".join([script, *ARGUMENTS])


def _ends_in_script(command: list[str]) -> bool:
    return len(command) > 2 and bool(_TAKES_A_SCRIPT.fullmatch(command[-2]))


def _inner(script: str) -> list[str]:
    try:
        return shlex.split(script)
    except ValueError:
        return []
