"""Start the kept copy of a build, apart from whatever has since happened to its environment."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ortwatch.agent.variables import relevant
from ortwatch.compare.kept_files import BASE, LIBRARIES, PYTHON
from ortwatch.compare.kept_store import Copy, NotKept, Store
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Progress
from ortwatch.secrets.forms import redact_credentials
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent, Runtime
from ortwatch.targets.transport.connection import ARGUMENTS, Connection
from ortwatch.verdicts.builds import HOST_VARIABLES

_NOT_INHERITED = ("PYTHONHOME", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
"""The copy has all its own modules, and compiles them once, inside its own folder."""


class KeptTarget(Target):
    def __init__(self, copy: Copy, current: Mapping[str, str]) -> None:
        """`current` has the variables of the build that is being judged, which say which GPUs the host grants."""
        super().__init__("the baseline's kept copy")
        self.copy, self._current = copy, current

    def start(self, progress: Progress) -> Agent:
        with ExitStack() as stack:
            try:
                with (store := Store()).locked():
                    folder = store.unpack(self.copy, stack)
                (folder / "pyvenv.cfg").write_text(f"home = {folder / BASE}\ninclude-system-site-packages = false\n")
            except (OSError, NotKept) as error:
                raise MeasureError("baseline-unavailable", f"Its kept copy can't be unpacked: {error}") from None
            library = self.copy.library and str(folder / self.copy.library)
            python = [sys.executable, "-I"] if library else [str(folder / PYTHON)]
            connection = Connection(self.name, [*python, *ARGUMENTS], self._variables(folder))
            connection.on_close.push(stack.pop_all())
        return Agent(connection, Runtime(library=library))

    def _variables(self, folder: Path) -> dict[str, str]:
        """Return this process's variables, with the build's own in place of those that can change how a model runs."""
        own = {name: value for name, value in self.copy.contents.variables.items() if name not in HOST_VARIABLES}
        own |= {name: value for name, value in self._current.items() if name in HOST_VARIABLES}
        shown = relevant(os.environ)
        variables = {name: value for name, value in os.environ.items() if name not in shown}
        for name, value in own.items():
            # A value was kept without its credentials, which only this process's own value can supply.
            variables[name] = os.environ[name] if name in shown and redact_credentials(shown[name]) == value else value
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(folder / LIBRARIES), own.get("LD_LIBRARY_PATH")]))
        return {name: value for name, value in variables.items() if name not in _NOT_INHERITED}
