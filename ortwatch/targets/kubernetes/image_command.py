"""Learn an image's entry point and command, which the Kubernetes API doesn't give.

Two more containers of the pod start the image, one with its own command and one with a placeholder. Each is held in
the dynamic loader, before any of its code runs, because the library that it must preload is a terminal on which nobody
types. The containers share their process ids, so the agent can read the command lines.
"""

import time
from dataclasses import dataclass
from posixpath import basename

from ortwatch.records.finding import MeasureError
from ortwatch.secrets.known import learn_arguments
from ortwatch.targets.kubernetes.gpus import VISIBLE
from ortwatch.targets.kubernetes.kubectl import Json
from ortwatch.targets.kubernetes.template import PodTemplate
from ortwatch.targets.transport.agent import Agent
from ortwatch.targets.transport.connection import Unreachable

ENTRY_POINT, COMMAND = "ortwatch-entry-point", "ortwatch-command"
_PLACEHOLDER = "sh"
_NAME = "ORTWATCH_HELD"
# Should the terminal not open, the second variable makes glibc's loader list the libraries and exit.
_HOLDING = {"LD_PRELOAD": "/dev/ptmx", "LD_TRACE_LOADED_OBJECTS": "1", VISIBLE: "void"}
_COMM_LENGTH = 15


@dataclass(frozen=True)
class ImageCommand:
    entry_point: list[str]
    command: list[str]


def held_containers(template: PodTemplate) -> list[Json]:
    """Return the containers to add to a pod. They get none of the template's variables or volumes."""
    arguments = {} if template.command else {ENTRY_POINT: [_PLACEHOLDER], COMMAND: template.args or []}
    return [
        {
            "name": name,
            "args": [word.replace("$", "$$") for word in words],
            "env": [{"name": key, "value": value} for key, value in (_HOLDING | {_NAME: name}).items()],
        }
        for name, words in arguments.items()
    ]


def read_command(agent: Agent, template: PodTemplate, running: set[str]) -> ImageCommand | None:
    """Return what the pod's container would run, or None if that is unknown. `running` names the containers that do."""
    if template.command:
        return ImageCommand(template.command, template.args or [])
    for _ in range(20):  # A container counts as running a moment before its program starts.
        if (held := _held_processes(agent)).keys() >= running & {ENTRY_POINT, COMMAND}:
            break
        time.sleep(0.1)
    if not (whole := held.get(COMMAND)):
        return None
    learn_arguments(whole)
    *entry_point, last = held.get(ENTRY_POINT) or [""]
    length = len(entry_point) if last == _PLACEHOLDER and whole[: len(entry_point)] == entry_point else 0
    return ImageCommand(whole[:length], whole[length:])


def variables_of(agent: Agent, pid: int | str = "self") -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in _read(agent, f"/proc/{pid}/environ").split("\0") if entry)


def read_script(agent: Agent, name: str) -> str:
    """Return the start of a script in the image, which may be named as on the PATH."""
    folders = [] if "/" in name else variables_of(agent).get("PATH", "").split(":")
    return next(filter(None, (_read(agent, path) for path in [*(f"{folder}/{name}" for folder in folders), name])), "")


def _held_processes(agent: Agent) -> dict[str, list[str]]:
    """Return the command line of each held container's first process."""
    held: dict[str, list[str]] = {}
    for pid in sorted(int(name) for name in map(basename, agent.list_files("/proc/")) if name.isdecimal()):
        if (name := variables_of(agent, pid).get(_NAME)) and name not in held:
            words = _read(agent, f"/proc/{pid}/cmdline").split("\0")[:-1]
            # The kernel puts a script's interpreter and its flag first, and names the process after the script.
            program = _read(agent, f"/proc/{pid}/comm").strip()
            start = next((at for at, word in enumerate(words[:3]) if basename(word)[:_COMM_LENGTH] == program), 0)
            held[name] = words[start:]
    return held


def _read(agent: Agent, path: str) -> str:
    """Return the start of a file, or an empty string if it can't be read."""
    try:
        return bytes(next(agent.download(path), b"")).decode(errors="replace")
    except Unreachable:
        raise
    except MeasureError:
        return ""
