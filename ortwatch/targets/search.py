"""Has a supervisor find ONNX Runtime, and says what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ortwatch.records.finding import Finding, MeasureError
from ortwatch.targets.agent import Agent, Runtime
from ortwatch.targets.connection import Connection

_REFUSALS = {
    "static": (
        "ort-static",
        "{path} in {name} has ONNX Runtime linked in statically, so it can't be measured.",
        "Build it against libonnxruntime.so (in Rust, with ort's load-dynamic feature and ORT_DYLIB_PATH).",
    ),
    "dangling": (
        "ort-not-found",
        "ORT_DYLIB_PATH in {name} is {path}, and there is no such file.",
        "Point it at libonnxruntime.so. If the application is in Python, name that Python.",
    ),
    "ambiguous": (
        "ort-ambiguous",
        "{name} has more than one ONNX Runtime, and ortwatch can't tell which one its command uses, because {doubt}. "
        "They are in {others}.",
        "Name the application's Python with --python, and give it any PYTHONPATH with "
        "--engine-arg=--env=PYTHONPATH=FOLDER. For a library, pass --engine-arg=--env=ORT_DYLIB_PATH=FILE.",
    ),
    "old-python": (
        "python-too-old",
        "{path} in {name} has the onnxruntime package, and is older than Python 3.8.",
        "Move the target to Python 3.8 or newer.",
    ),
}


@dataclass(frozen=True)
class _Found:
    looked: tuple[str, ...]
    python: str | None = None
    library: str | None = None
    others: tuple[str, ...] = ()
    refused: Literal["static", "dangling", "ambiguous", "old-python"] | None = None
    path: str | None = None
    doubt: str = ""
    unknown: tuple[str, ...] = ()


def agent_for(connection: Connection, command: Sequence[str] | None) -> Agent:
    """`command` starts an image's application. Without one, the search starts from the supervisor's own Python."""
    agent = Agent(connection, Runtime())
    try:
        found = agent.parse(_Found, connection.ask("find", command=command)[0])
        _require_runtime(agent.name, found)
    except BaseException:
        agent.close()
        raise
    agent.runtime = Runtime(python=found.python, library=found.library)
    if found.others:
        message = (
            f"{agent.name} has more than one ONNX Runtime. That of {found.python or found.library} was measured, "
            f"and not that of {' or '.join(found.others)}."
        )
        agent.notes.append(Finding("ort-chosen", "info", message, "Name another Python with --python."))
    if found.unknown:
        message = (
            f"The start script of {agent.name} sets {', '.join(found.unknown)} from the result of a program that "
            "ortwatch doesn't run, so the application may have other values than were measured."
        )
        fix = "Pass the values with --engine-arg=--env=NAME=VALUE, or set them with ENV in the image."
        agent.notes.append(Finding("variable-unknown", "info", message, fix))
    return agent


def _require_runtime(name: str, found: _Found) -> None:
    if found.refused:
        code, message, fix = _REFUSALS[found.refused]
        message = message.format(path=found.path, name=name, doubt=found.doubt, others=" and ".join(found.others))
        raise MeasureError(code, message, fix)
    if not found.python and not found.library:
        places = "".join(f"\n{place}" for place in found.looked)
        fix = (
            "Name the Python that has it (--python for an image), or set ORT_DYLIB_PATH to libonnxruntime.so. "
            "A program with ONNX Runtime linked in statically can't be measured."
        )
        raise MeasureError("ort-not-found", f"No ONNX Runtime was found in {name}. ortwatch looked in:{places}", fix)
