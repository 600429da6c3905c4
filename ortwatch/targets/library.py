"""`lib:PATH`: a libonnxruntime.so on this machine, driven through its C API."""

import os
import sys
from pathlib import Path

from ortwatch.agent.discovery import library_in
from ortwatch.records.finding import MeasureError
from ortwatch.records.progress import Progress
from ortwatch.targets import boot
from ortwatch.targets.agent import Agent, Runtime
from ortwatch.targets.connection import Connection
from ortwatch.targets.target import Target


class LibraryTarget(Target):
    def __init__(self, text: str, given: str) -> None:
        """`given` is the library, its folder, or the folder of an unpacked release."""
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
        connection = Connection(self.name, [sys.executable, "-I", *boot.ARGUMENTS])
        return Agent(connection, Runtime(library=str(self._path)))
