"""Asks an agent what its target is made of."""

from dataclasses import asdict, dataclass, replace

from ortwatch.agent.frames import Message
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import MeasureError
from ortwatch.records.gpu_use import GpuUse
from ortwatch.records.measurement import Failure
from ortwatch.targets.agent import IMPORT_SECONDS, Agent, ChildFailed


@dataclass(frozen=True)
class Probed:
    """A started target, and what it is made of."""

    agent: Agent
    environment: Environment
    build: Build
    failure: Failure | None
    """Why no case can run: ONNX Runtime is there and won't load."""


def probe(agent: Agent) -> tuple[Environment, Failure | None]:
    """The environment, and the failure if ONNX Runtime is there and won't load."""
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
    return agent.parse(Environment, facts), failure


def gpu_use(agent: Agent) -> list[GpuUse]:
    """It ends the agent's child first, so whoever is on a GPU is someone else."""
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
    """Call it while the child has sessions: some libraries are loaded only by a first inference."""
    seen = _facts(agent, agent.ask("libraries", "run", IMPORT_SECONDS)[0])
    seen["libraries"] = agent.loaded.get("libraries", {}) | seen.get("libraries", {})
    agent.loaded |= {key: value for key, value in seen.items() if value}
    _note_loaded_files(agent)


def _note_loaded_files(agent: Agent) -> dict[str, str]:
    known: dict[str, str] = agent.loaded.get("files", {})
    groups = agent.parse(dict[str, list[str]], agent.ask("files", "import", IMPORT_SECONDS)[0].get("files"))
    agent.loaded["files"] = files = known | agent.hash_files({name: groups[name] for name in groups.keys() - known})
    return files


def _facts(agent: Agent, reply: Message) -> Message:
    """Some fields of an environment."""
    agent.parse(Environment, reply.get("environment"))
    return dict(reply["environment"])


def _machine(agent: Agent) -> Message:
    agent.spawn()
    try:
        reply, _ = agent.ask("machine", "import", IMPORT_SECONDS)
    except ChildFailed as error:
        message = f"The Python of {agent.name} can't run the agent: {error.failure.message}."
        fix = "Check that it is a whole Python, 3.8 or newer, with ctypes."
        if "SIGKILL" in error.failure.message:
            fix = "That is usually the kernel, out of memory. Give the target more."
        raise MeasureError("target-unreachable", message, fix, error.failure.output[-1500:] or None) from None
    facts = _facts(agent, reply)
    if agent.runtime.library:
        # The Python only drives the library, and is no part of the build.
        seen = facts.get("variables", {})
        variables = {name: value for name, value in seen.items() if not name.startswith("PYTHON")}
        return facts | {"python": None, "packages": {}, "variables": variables}
    if not agent.parse(bool, reply.get("has_package")):
        message = f"The Python of {agent.name} has no onnxruntime package."
        raise MeasureError("ort-not-found", message, "Install onnxruntime there, or name the Python that has it.")
    return facts
