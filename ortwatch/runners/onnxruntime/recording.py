"""Run an application's command in a target, and read back the sessions that it opened and their inputs."""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import PurePosixPath

from ortwatch.agent import tensors
from ortwatch.agent.recorder import COMPLAINT, MOST_CALLS
from ortwatch.data.arrays import Array, from_wire
from ortwatch.data.suites import read_suites
from ortwatch.data.text_files import replacing
from ortwatch.records.app import AppSession, Recording
from ortwatch.records.environment import Environment
from ortwatch.records.finding import MeasureError, TargetError
from ortwatch.records.request import Progress, Request
from ortwatch.records.serial import dump, record_of
from ortwatch.records.suite import App
from ortwatch.runners.onnxruntime.private import app_folder, keep_log
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent
from ortwatch.targets.transport.probe import probe
from ortwatch.verdicts.app import described, named_as_before

MOST_SESSIONS = 200
_RUNTIME_TEXT = re.compile(r"(?:\[[EW]:onnxruntime|^EP Error |CUDA failure \d|Specified provider ').*")
_ERROR_OF_A_CALL = re.compile(r"Non-zero status code|^EP Error:")
_SAYS_NOTHING = re.compile(r"models?|onnx|tmp.*|v?\d[\d._-]*|[0-9a-f]{12,}|(?=.*\d)[0-9a-f-]{7,}")
_RECORDABLE = (
    "Each Python must be 3.8 or newer, and be started as the command's user, without -E, -I or -S. "
    "If the command sets PYTHONPATH, it must keep what is there in front, as PYTHONPATH=$PYTHONPATH:src does."
)
_NO_SESSION_FIX = f"It must make an onnxruntime.InferenceSession. {_RECORDABLE}"


def record(agent: Agent, environment: Environment, app: App, known: Mapping[str, Mapping[str, str]]) -> Recording:
    """Run the command. `known` has the described sessions of the build that this one will be compared with."""
    if agent.runtime.library:
        message = f"{agent.name} has ONNX Runtime as a library, and only a Python application can be recorded."
        raise MeasureError("app-no-session", message, "Describe its sessions in a suite, under [session].")
    reply = agent.run_app(app.command, app.seconds)
    status, output = agent.parse(int | None, reply.get("status")), str(reply.get("output"))  # type: ignore[arg-type]
    if COMPLAINT in output:
        message = f"The application's sessions in {agent.name} couldn't be recorded."
        fix = "Its processes must stay the user that they started as, and have room in the scratch folder."
        raise MeasureError("agent-failed", message, fix, output.partition(COMPLAINT)[2].partition("\n")[0][:300])
    if status:
        ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        fix = "Make it work there. A container has no network unless you pass --engine-arg=--network=bridge."
        raise TargetError("app-failed", f"The application's command {ending} in {agent.name}.", _with_log(fix, output))
    if not (sessions := agent.parse(list[AppSession], reply.get("sessions"))):
        within = f" within {app.seconds:g} s" if status is None else ""
        message = f"The application's command opened no session in {agent.name}{within}."
        raise TargetError("app-no-session", message, _with_log(_NO_SESSION_FIX, output))
    if reply.get("unrecorded"):
        message = (
            f"One of the application's processes in {agent.name} loaded ONNX Runtime without being recorded, or is "
            "another user's Python. Its models would go unmeasured."
        )
        raise MeasureError("agent-failed", message, _RECORDABLE)
    if other := next((each.runtime for each in sessions if each.runtime != environment.onnxruntime_path), None):
        message = f"The application uses the ONNX Runtime in {other}, and not that in {environment.onnxruntime_path}."
        raise MeasureError("ort-ambiguous", message, "Name the application's Python as the target, or with --python.")
    if reused := next((each for each in sessions if each.overwritten), None):
        message = f"The application opened {reused.opened_as}, and then wrote another model over it."
        raise MeasureError("agent-failed", f"{message} The first can't be measured.", "Give each model its own file.")
    return Recording(_by_name(agent, sessions, known), status is None, _of_the_runtime(output))


def _of_the_runtime(output: str) -> str:
    """Return what ONNX Runtime logged, without the errors of calls, which can quote a private input."""
    lines = (line for line in output.splitlines() if not _ERROR_OF_A_CALL.search(line))
    return "\n".join(found[0] for found in map(_RUNTIME_TEXT.search, lines) if found)


def _with_log(fix: str, output: str) -> str:
    """Add to a fix where the command's output is kept. It may quote private inputs, so no finding holds it."""
    path = keep_log("last-failure", output)
    return f"Read its output in {path}\n{fix}" if path else fix


def sessions_of(target: Target, command: str, progress: Progress) -> dict[str, AppSession]:
    """Start a target only to see which sessions a command opens."""
    app = read_suites(Request(app=command)).app
    assert app
    with closing(target.start(progress)) as agent:
        progress("Running the application's command", 0, 0)
        return record(agent, probe(agent)[0], app, {}).sessions


def _by_name(
    agent: Agent, sessions: Sequence[AppSession], known: Mapping[str, Mapping[str, str]]
) -> dict[str, AppSession]:
    """Join the sessions of one model that are set up alike, as a server's workers open them, and name each."""
    joined: dict[tuple[str, str], AppSession] = {}
    for session in sorted(sessions, key=lambda session: (session.path or "", _interface(agent, session))):
        settings = described(replace(session, called=False, raised=False))
        key = agent.examine(session.copy).hash if session.copy else session.path or "", dump(settings)
        first = joined.get(key, replace(session, calls=()))
        called, raised = first.called or session.called, first.raised or session.raised
        joined[key] = replace(first, calls=first.calls + session.calls, called=called, raised=raised)
    if len(joined) > MOST_SESSIONS:
        message = f"The application's command opened over {MOST_SESSIONS} different sessions."
        raise MeasureError("too-large", message, "Name a command that opens only those that you serve.")
    of_file: dict[str, dict[str, AppSession]] = {}
    seen = Counter[str]()
    for (file, _), session in joined.items():
        seen[name := stable_name(session.opened_as or "")] += 1
        of_file.setdefault(file, {})[name if seen[name] == 1 else f"{name}-{seen[name]}"] = session
    return {name: session for named in of_file.values() for name, session in named_as_before(named, known).items()}


def _interface(agent: Agent, session: AppSession) -> list[str]:
    """Return the names of a copied model's inputs and outputs, which outlast retraining and a new order of loading."""
    file = agent.examine(session.copy) if session.copy else None
    return [value.name for value in (*file.inputs, *file.outputs)] if file else []


def stable_name(path: str) -> str:
    """Name a model by the last part of its path that a rebuild is unlikely to change."""
    parts = PurePosixPath(path).with_suffix("").parts[1:] if path else ()
    own = parts[-1] if parts and not _SAYS_NOTHING.fullmatch(parts[-1]) else None
    if cached := re.search(r"/models--(?:[^/]+--)?([^/]+)/snapshots/", path):  # A Hugging Face cache.
        return "-".join(filter(None, [cached[1], own]))
    return next((part for part in reversed(parts) if not _SAYS_NOTHING.fullmatch(part)), "model")


def recorded_inputs(agent: Agent, session: AppSession) -> list[dict[str, Array]]:
    calls: list[dict[str, Array]] = []
    for path in session.calls:
        if len(calls) < MOST_CALLS:
            with agent.checking_reply():
                calls += _calls_in(io.BytesIO(b"".join(agent.download(path))))
    return calls[:MOST_CALLS]


def _calls_in(file: io.BytesIO) -> Iterator[dict[str, Array]]:
    """Yield each call's inputs. The last is left out if the command was stopped while writing it."""
    while (line := file.readline()).endswith(b"\n"):
        index = json.loads(line)
        if len(data := file.read(size := sum(entry["size"] for entry in index))) == size:
            yield from_wire(tensors.unpack(index, data))


def note_settings(recording: Recording) -> str:
    """Keep a recording's settings on this host, and return the note's name for the history.

    They can name libraries to load, and so are never taken from a history, which may be shared.
    """
    sessions = {
        name: replace(session, copy=None, calls=(), opened_as=None) for name, session in recording.sessions.items()
    }
    text = dump(Recording(sessions, recording.stopped))
    name = hashlib.sha256(text.encode()).hexdigest()[:32]
    with suppress(OSError):
        app_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(app_folder() / name, "utf-8") as file:
            file.write(text)
    return name


def noted_settings(name: str) -> Recording:
    with suppress(OSError, ValueError):
        if name.isalnum():
            return record_of(Recording, json.loads((app_folder() / name).read_bytes()))
    raise MeasureError("baseline-unavailable", "This host has no note of how its application set up its sessions.")
