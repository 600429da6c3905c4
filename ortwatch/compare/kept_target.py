"""Start the kept copy of a build, apart from whatever has since happened to its environment."""

import os
import sys
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ortwatch.agent.variables import relevant
from ortwatch.compare.kept_files import LIBRARIES, PACKAGES, PYTHON
from ortwatch.compare.kept_store import Copy, NotKept, Store
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Progress
from ortwatch.secrets.forms import redact_credentials
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent, Runtime
from ortwatch.targets.transport.connection import ARGUMENTS, Connection
from ortwatch.verdicts.builds import HOST_VARIABLES

# This is the copy's sitecustomize, so it also hides one that the interpreter has gained. Start-up files may add the
# folders of the original to the path, which is therefore put back after them.
_START = f"""
import os, site, sys, types
here = os.path.dirname(__file__)
packages = os.path.join(os.path.dirname(here), {PACKAGES!r})
sys.path[:] = path = [packages if entry == here else entry for entry in sys.path]
site.addsitedir(packages)
del sys.modules["sitecustomize"]
for name in ("sitecustomize", "usercustomize"):
    if any(entry.partition(".")[0] == name for entry in os.listdir(packages)):
        __import__(name)
    sys.modules.setdefault(name, types.ModuleType(name))
sys.path[:] = path
"""
_NOT_INHERITED = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")


class KeptTarget(Target):
    def __init__(self, copy: Copy, current: Mapping[str, str]) -> None:
        """`current` has the variables of the build that is being judged, which say which GPUs the host grants."""
        super().__init__("the baseline's kept copy")
        self.copy, self._current = copy, current

    def start(self, progress: Progress) -> Agent:
        with ExitStack() as stack:
            try:
                folder = self._unpack(stack)
            except (OSError, NotKept) as error:
                raise MeasureError("baseline-unavailable", f"Its kept copy can't be unpacked: {error}") from None
            library = self.copy.library and str(folder / self.copy.library)
            python = [sys.executable, "-I"] if library else [str(folder / PYTHON)]
            connection = Connection(self.name, [*python, *ARGUMENTS], self._variables(folder))
            connection.on_close.push(stack.pop_all())
        return Agent(connection, Runtime(library=library))

    def _unpack(self, stack: ExitStack) -> Path:
        store, copy = Store(), self.copy
        with store.locked():
            folder = store.new_folder(stack)
            for name in (PACKAGES, LIBRARIES, "bin", "start"):
                (folder / name).mkdir()
            for name in copy.archives:
                with zipfile.ZipFile(store.checked(name)) as archive:
                    archive.extractall(folder)
            objects = {name: store.checked(name) for name in {*copy.large.values()}}
            for place, name in copy.large.items():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                (folder / place).hardlink_to(objects[name])
        for place, destination in copy.links.items():
            (folder / place).symlink_to(destination)
        (folder / "start" / "sitecustomize.py").write_text(_START)
        if copy.python and copy.python != PYTHON:
            if not os.path.exists(copy.python):
                raise NotKept(f"its interpreter, {copy.python}, is gone.")
            # As a virtual environment, it sees none of the packages of the interpreter or of the user.
            (folder / PYTHON).symlink_to(copy.python)
            (folder / "pyvenv.cfg").write_text(
                f"home = {os.path.dirname(copy.python)}\ninclude-system-site-packages = false\n"
            )
        return folder

    def _variables(self, folder: Path) -> dict[str, str]:
        """Return this process's variables, with the build's own in place of those that can change how a model runs."""
        own = {name: value for name, value in self.copy.contents.variables.items() if name not in HOST_VARIABLES}
        own |= {name: value for name, value in self._current.items() if name in HOST_VARIABLES}
        shown = relevant(os.environ)
        variables = {name: value for name, value in os.environ.items() if name not in (*shown, *_NOT_INHERITED)}
        for name, value in own.items():
            # A value was kept without its credentials, which only this process's own value can supply.
            variables[name] = os.environ[name] if name in shown and redact_credentials(shown[name]) == value else value
        libraries = filter(None, [str(folder / LIBRARIES), variables.get("LD_LIBRARY_PATH")])
        paths = {"LD_LIBRARY_PATH": ":".join(libraries), "PYTHONPATH": str(folder / "start")}
        return variables | paths | {"PYTHONNOUSERSITE": "1"}
