"""Provide a portable Python for an image that has none.

An executable's RPATH, which in conda is `$ORIGIN/../lib`, is searched for every library that the process loads. So
the executable goes one folder deeper than it was built for: it still finds its standard library by walking up, while
ONNX Runtime can't find the libstdc++, libgomp or libz that came with it.
"""

import contextlib
import os
import platform
import re
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ortwatch.records.finding import MeasureError
from ortwatch.records.home import home
from ortwatch.records.request import Progress
from ortwatch.targets.programs import UvFailed, fill_once, run_program, uv
from ortwatch.targets.transport.connection import ARGUMENTS

FOLDER = "/.ortwatch-python"
EXECUTABLE = f"{FOLDER}/apart/bin/python3"
COMMAND = (EXECUTABLE, "-I", "-S", *ARGUMENTS)
VARIABLE = "ORTWATCH_PORTABLE_PYTHON"
FIX = f"Set {VARIABLE} to the folder of a Python 3.8+ that runs from anywhere, such as one from uv or conda-forge."
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_UNUSED = re.compile(
    r"lib/(?!python3\.\d+(/|$)|lib(?!python|tcl|tk|icu|stdc)[^/]*\.so[.\d]*$).*"
    r"|lib/python[^/]*/(site-packages|test|idlelib|ensurepip|tkinter|lib2to3|config-.*)|.*\.opt-\d\.pyc"
)


@dataclass(frozen=True)
class Portable:
    files: dict[str, Path]
    """By their place under FOLDER."""

    def mounts(self) -> list[str]:
        mounts = (f'type=bind,"source={path}",target={FOLDER}/{place},readonly' for place, path in self.files.items())
        # SELinux would deny the read, and the folder isn't ours to relabel.
        return [*(f"--mount={mount}" for mount in mounts), "--security-opt=label=disable"]

    def write_tar(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for place, path in self.files.items():
                tar.add(path, place, filter=_for_any_user)


def portable_python(architecture: str, progress: Progress) -> Portable:
    chosen = os.environ.get(VARIABLE)
    folder = Path(os.path.expanduser(chosen)).absolute() if chosen else _fetched(architecture, progress)
    executable = (folder / "bin" / "python3").resolve()
    if not executable.is_file() or not any(folder.glob("lib/python3.*/os.py")):
        message = f"{folder} is no portable Python: it needs bin/python3, and its standard library in lib."
        raise MeasureError("portable-python-missing", message, FIX)
    program = executable.read_bytes()
    shared = [path for path in folder.glob("lib/libpython3.*.so.*") if path.name.encode() in program]
    files = {"lib": (folder / "lib").resolve(), "apart/bin/python3": executable}
    return Portable(files | {f"apart/lib/{path.name}": path.resolve() for path in shared})


def does_not_run(target: str, architecture: str, printed: str) -> MeasureError:
    message = f"{target} has no Python 3.8 or newer, and the one that ortwatch brought doesn't run in it."
    fix = f"It must fit the image's architecture ({architecture}) and C library. {FIX}"
    return MeasureError("target-unreachable", message, fix, printed or None)


def _fetched(architecture: str, progress: Progress) -> Path:
    request = f"cpython-3.12-linux-{_MACHINES.get(architecture, architecture or platform.machine())}-gnu"
    folder = home() / "pythons" / request

    def fetch() -> None:
        progress("Fetching a Python for an image that has none", 0, 0)
        uv("python", "install", "--no-bin", f"--install-dir={folder}", request)
        # On a read-only mount every child would compile the library again. A foreign architecture goes without.
        prefix = _installed(folder)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            compiler = [f"{prefix}/bin/python3", "-I", "-m", "compileall", "-qq", "-x", "/test/"]
            run_program([*compiler, f"{prefix}/lib"], seconds=600)

    try:
        fill_once(folder, fetch)
    except UvFailed as error:
        message = "The image has no Python 3.8 or newer, and uv couldn't fetch one to bring in."
        raise MeasureError("portable-python-missing", message, FIX, str(error)) from None
    return _installed(folder)


def _installed(folder: Path) -> Path:
    return min(folder.glob("cpython-3.12.*"), default=folder)


def _for_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if _UNUSED.fullmatch(entry.name):
        return None
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mode = 0, 0, "", "", 0o755
    return entry
