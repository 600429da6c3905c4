"""`lib:PATH`: a libonnxruntime.so on this machine, driven through its C API."""

import hashlib
import json
import os
import sys
from pathlib import Path

from ortwatch.agent import variables
from ortwatch.agent.discovery import library_in
from ortwatch.agent.files import file_hash
from ortwatch.records.finding import MeasureError
from ortwatch.records.progress import Progress
from ortwatch.targets import boot
from ortwatch.targets.agent import Agent, Runtime
from ortwatch.targets.connection import Connection
from ortwatch.targets.target import Target

_BESIDE_THE_POINT = ("PYTHON", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "ORT_DYLIB_PATH", "ORT_LIB_LOCATION")


class LibraryTarget(Target):
    def __init__(self, text: str, given: str) -> None:
        """`given` is the library, its folder, or the folder of an unpacked release."""
        super().__init__(text)
        path = os.path.abspath(os.path.expanduser(given))
        self._path = Path(library_in(path) or library_in(f"{path}/lib") or path)
        self.restart_as = f"lib:{self._path}"

    def start(self, progress: Progress) -> Agent:
        try:
            self.build_id = _build_id(self._path)
        except OSError as error:
            message = f"Can't read the library {error.filename}: {error.strerror}."
            raise MeasureError("ort-not-found", message, "Give the path of libonnxruntime.so.") from None
        connection = Connection(self.name, [sys.executable, "-I", *boot.ARGUMENTS])
        return Agent(connection, Runtime(library=str(self._path)))


def _build_id(library: Path) -> str:
    """Providers are libraries of their own, beside the main one."""
    files = [library, *sorted(library.parent.glob("libonnxruntime_providers_*.so"))]
    relevant = {
        name: value for name, value in variables.relevant(os.environ).items() if not name.startswith(_BESIDE_THE_POINT)
    }
    hashes = [file_hash(str(file)) for file in files]
    return "sha256:" + hashlib.sha256(json.dumps([hashes, relevant]).encode()).hexdigest()
