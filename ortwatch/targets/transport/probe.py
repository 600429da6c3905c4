"""Ask an agent where its target's ONNX Runtime is, and what software and hardware the target has."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from ortwatch.agent.frames import Message
from ortwatch.records.case import PROVIDERS
from ortwatch.records.environment import Build, Environment, GpuUse
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.measurement import Failure
from ortwatch.targets.transport.agent import IMPORT_SECONDS, Agent, ChildFailed, LoadedFiles, Runtime
from ortwatch.targets.transport.connection import Connection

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
        "{name} has more than one ONNX Runtime or NumPy, and ortwatch can't tell which its command uses, because "
        "{doubt}. They are in {others}.",
        "Name the application's Python with --python, and give it any PYTHONPATH with {python_path}. "
        "For a library, pass {library_path}.",
    ),
    "installs": (
        "ort-ambiguous",
        "The start script of {name} may change ONNX Runtime or NumPy before the application starts: it runs {doubt}. "
        "The application may therefore use other versions than the image holds.",
        "Install the packages when the image is built. To measure the image as it was built, name its Python with "
        "--python.",
    ),
    "old-python": (
        "python-too-old",
        "{path} in {name} has the onnxruntime package, and is older than Python 3.8.",
        "Move the target to Python 3.8 or newer.",
    ),
}


@dataclass(frozen=True)
class Probed:
    """A started target, with its environment and build."""

    agent: Agent
    environment: Environment
    build: Build
    failure: Failure | None
    """Why no case can run, if ONNX Runtime is installed but fails to load."""


@dataclass(frozen=True)
class _Found:
    looked: tuple[str, ...]
    python: str | None = None
    library: str | None = None
    others: tuple[str, ...] = ()
    refused: Literal["static", "dangling", "ambiguous", "installs", "old-python"] | None = None
    path: str | None = None
    doubt: str = ""
    unknown: tuple[str, ...] = ()


def agent_for(connection: Connection, command: Sequence[str] | None) -> Agent:
    """Have the supervisor find ONNX Runtime, and return an agent that uses it.

    `command` starts an image's application. Without one, the search starts from the supervisor's own Python.
    """
    agent = Agent(connection, Runtime())
    try:
        found = agent.parse(_Found, connection.ask("find", command=command)[0])
        _require_runtime(connection, found)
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
        how = connection.setting_a_variable.format("NAME=VALUE")
        fix = f"Pass the values with {how}, or set them with ENV in the image."
        agent.notes.append(Finding("variable-unknown", "info", message, fix))
    return agent


def _require_runtime(connection: Connection, found: _Found) -> None:
    name, setting = connection.name, connection.setting_a_variable.format
    if found.refused:
        code, message, fix = _REFUSALS[found.refused]
        message = message.format(path=found.path, name=name, doubt=found.doubt, others=" and ".join(found.others))
        fix = fix.format(python_path=setting("PYTHONPATH=FOLDER"), library_path=setting("ORT_DYLIB_PATH=FILE"))
        raise MeasureError(code, message, fix)
    if not found.python and not found.library:
        places = "".join(f"\n{place}" for place in found.looked)
        fix = (
            "Name the Python that has it (--python for an image), or set ORT_DYLIB_PATH to libonnxruntime.so. "
            "A program with ONNX Runtime linked in statically can't be measured."
        )
        raise MeasureError("ort-not-found", f"No ONNX Runtime was found in {name}. ortwatch looked in:{places}", fix)


def probe(agent: Agent) -> tuple[Environment, Failure | None]:
    """Return the target's environment, and the failure if ONNX Runtime is installed but fails to load."""
    facts = _machine(agent)
    failure = None
    try:
        facts |= _facts(agent, agent.load_runtime())
        facts["files"] = _note_loaded_files(agent)
    except ChildFailed as error:
        failure = error.failure
        agent.spawn()
    try:
        facts |= _facts(agent, agent.ask("gpus", "import", IMPORT_SECONDS)[0])
    except ChildFailed as error:
        message = f"The NVIDIA driver in {agent.name} {error.failure.message} when asked for its GPUs."
        failure = failure or replace(error.failure, message=message)
    if failure or facts.get("gpus"):
        agent.end_child()  # It lacks the runtime, or has initialised CUDA, which a measuring child must do for itself.
    if agent.no_gpu_reason and not facts.get("gpus"):
        facts["no_gpu_reason"] = agent.no_gpu_reason
    environment = agent.parse(Environment, facts)
    if agent.if_it_has_cuda and PROVIDERS["cuda"] in environment.providers:
        raise agent.if_it_has_cuda
    return environment, failure


def gpu_use(agent: Agent) -> list[GpuUse]:
    """Return which other processes use each GPU. The agent's own child is ended first."""
    agent.spawn()
    try:
        reply, _ = agent.ask("gpu_use", "import", IMPORT_SECONDS)
    except ChildFailed:
        return []  # A driver that crashes or hangs does so in the cases too, which report it.
    agent.end_child()
    return agent.parse(list[GpuUse], reply.get("use"))


def with_loaded_libraries(agent: Agent, environment: Environment) -> Environment:
    return agent.parse(Environment, asdict(environment) | agent.loaded)


def note_loaded_libraries(agent: Agent) -> None:
    """Record the child's libraries. Call this while it has sessions, as some load only on a first inference."""
    seen = _facts(agent, agent.ask("libraries", "run", IMPORT_SECONDS)[0])
    seen["libraries"] = agent.loaded.get("libraries", {}) | seen.get("libraries", {})
    agent.loaded |= {key: value for key, value in seen.items() if value}
    _note_loaded_files(agent)


def _note_loaded_files(agent: Agent) -> dict[str, str]:
    known: dict[str, str] = agent.loaded.get("files", {})
    seen = agent.parse(LoadedFiles, agent.ask("files", "import", IMPORT_SECONDS)[0])
    agent.loaded_files = seen.after(agent.loaded_files)
    groups = agent.loaded_files.hashed
    agent.loaded["files"] = files = known | agent.hash_files({name: groups[name] for name in groups.keys() - known})
    return files


def _facts(agent: Agent, reply: Message) -> Message:
    """Validate and return the fields of an environment that a reply holds."""
    agent.parse(Environment, reply.get("environment"))
    return dict(reply["environment"])


def _machine(agent: Agent) -> Message:
    agent.spawn()
    try:
        reply, _ = agent.ask("machine", "import", IMPORT_SECONDS)
    except ChildFailed as error:
        message = f"The Python of {agent.name} can't run the agent: {error.failure.message}."
        fix = "Check that it is a whole Python, 3.8 or newer, with ctypes."
        if error.failure.killed:
            fix = "That is usually the kernel, out of memory. Give the target more."
        raise MeasureError("target-unreachable", message, fix, error.failure.output[-1500:] or None) from None
    facts = _facts(agent, reply)
    agent.all_variables = agent.parse(str, reply.get("all_variables"))
    if agent.runtime.library:
        # The Python only drives the library, and is no part of the build.
        seen = facts.get("variables", {})
        variables = {name: value for name, value in seen.items() if not name.startswith("PYTHON")}
        return facts | {"python": None, "packages": {}, "variables": variables}
    if not agent.parse(bool, reply.get("has_package")):
        message = f"The Python of {agent.name} has no onnxruntime package."
        raise MeasureError("ort-not-found", message, "Install onnxruntime there, or name the Python that has it.")
    return facts
