"""Control an agent in a target: send it models, and send requests to its one child process."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter

from ortwatch.agent.files import model_hash, pieces_of
from ortwatch.agent.frames import PIECE, Blob, Message
from ortwatch.records.finding import Finding, MeasureError, TargetError
from ortwatch.records.measurement import Failure
from ortwatch.records.model_file import ModelFile
from ortwatch.records.suite import Preload
from ortwatch.secrets.forms import redact
from ortwatch.targets.transport.connection import Connection

T = TypeVar("T")
Stage = Literal["import", "load", "run"]
IMPORT_SECONDS = 120
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class ChildFailed(Exception):
    """The child raised, crashed or hung, and is gone with all its sessions. The next request starts a new one."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class Runtime:
    """How a target's children reach ONNX Runtime."""

    pip_libraries: bool = False
    """Whether to put pip's NVIDIA libraries on the loader's path, as `local`, `venv:` and `pip:` do."""
    python: str | None = None
    """The Python that children run in, if it isn't the supervisor's."""
    library: str | None = None
    """libonnxruntime.so, to be driven through the C API in place of the Python package."""


@dataclass(frozen=True)
class LoadedFiles:
    """Where the files that identify a build are, by the names that `Environment.files` gives them."""

    paths: dict[str, list[str]]
    packages: dict[str, list[str]]
    """The folders, or the one file, of each name that is a Python package."""
    standard_library: str
    hashed: dict[str, list[str]] = field(default_factory=dict)
    """The paths that each hash covers: those that a name had when it was first seen.

    A module that its package imports later is hashed by itself, as `PACKAGE/PATH`.
    """

    def after(self, earlier: "LoadedFiles | None") -> "LoadedFiles":
        """Return these files together with those that were seen earlier."""
        if earlier is None:
            return replace(self, hashed=self.paths)
        paths = {name: sorted({*earlier.paths.get(name, ()), *paths}) for name, paths in self.paths.items()}
        packages, hashed = self.packages | earlier.packages, self.paths | earlier.hashed
        for name in self.packages:
            for path in set(self.paths[name]).difference(hashed[name]):
                hashed.setdefault(f"{name}/{path.rpartition(f'/{name}/')[2]}", [path])
        return replace(self, paths=earlier.paths | paths, packages=packages, hashed=hashed)


class Agent:
    def __init__(self, connection: Connection, runtime: Runtime) -> None:
        self.name, self.scratch = connection.name, connection.scratch
        self.preload: Preload | None = None
        self.variables: dict[str, str] = {}
        """Those that the children get besides the target's own."""
        self.models: dict[str, ModelFile] = {}
        """The models that are in the target, by hash."""
        self.loaded: dict[str, Any] = {}
        """What the children were seen to load, as fields of an environment."""
        self.loaded_files: LoadedFiles | None = None
        self.runtime = runtime
        self.notes: list[Finding] = []
        """Findings about the choices that were made in starting the target."""
        self.no_gpu_reason: str | None = None
        """Why the container's engine granted no GPU."""
        self.if_it_has_cuda: MeasureError | None = None
        """To raise if its runtime has CUDA, since the GPU was withheld through no fault of its own."""
        self.all_variables: str | None = None
        """A hash of the target's variables, but for those that name a host or a revision."""
        self.keeps_child = False
        """Whether a child that raises is kept, with its sessions. That saves starting one for each failing trial."""
        self._connection = connection
        self._may_go_ahead = os.nice(0) <= 0
        self._has_child = False
        self._import_output = ""
        self._folders = count()

    def close(self) -> None:
        self._connection.close()

    def parse(self, kind: type[T], value: object) -> T:
        """Validate a part of a reply as the given type. A broken target could have sent anything."""
        with self.checking_reply():
            parsed: T = _adapter(kind).validate_python(value)
        return parsed

    @contextmanager
    def checking_reply(self) -> Iterator[None]:
        """Report an error in reading a reply as the agent's failure, and not as a bug in ortwatch."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            message = f"The agent in {self.name} gave an answer that makes no sense."
            evidence = redact(f"{type(error).__name__}: {error}")[:500]
            raise MeasureError("agent-failed", message, "Check what wraps the target's Python.", evidence) from None

    def examine(self, path: str, subject: str | None = None, hash_weights: bool = True) -> ModelFile:
        """Read the inputs, outputs and hash of a model in the target. `subject` is what an error calls it."""
        reply, _ = self._connection.ask("examine", path=path, hash_weights=hash_weights)
        if bad := reply.get("bad_model"):
            with self.checking_reply():
                raise TargetError(bad["code"], f"{subject or f'{path} in the target'} {bad['cause']}.", bad["fix"])
        model = self.parse(ModelFile, reply)
        self.models[model.hash] = model
        return model

    def send(self, files: Mapping[str, str]) -> ModelFile:
        """Send a local model and then its external data, each by its name in the folder and its path here.

        Symbolic links arrive as links, since some runtimes refuse linked weights that they would load from a copy.
        """
        folder, layout = f"models/{next(self._folders)}", layout_of(files)
        sources = {place: files[name] for name, place in layout.files.items()}
        hashes = {place: self._put(f"{folder}/{place}", pieces_of(path)) for place, path in sources.items()}
        for link, destination in layout.links.items():
            self._connection.ask("link", name=f"{folder}/{link}", destination=destination)
        return self._arrived(f"{folder}/{layout.model}", [hashes[place] for place in layout.files.values()])

    def upload(self, files: Mapping[str, Iterable[Blob]]) -> ModelFile:
        """Send a model and then its external data from memory, each as its name and its pieces of bytes."""
        folder = f"models/{next(self._folders)}"
        hashes = [self._put(f"{folder}/{name}", pieces) for name, pieces in files.items()]
        return self._arrived(f"{folder}/{next(iter(files))}", hashes, "The data")

    def write(self, name: str, pieces: Iterable[Blob]) -> str:
        """Write a new file in the scratch folder, and return its path in the target."""
        self._put(name, pieces)
        return f"{self.scratch}/{name}"

    def _put(self, name: str, pieces: Iterable[Blob]) -> str:
        """Write a file in the scratch folder, and return the SHA-256 of what was sent."""
        digest = hashlib.sha256()
        self._connection.ask("put", name=name)
        for piece in pieces:
            digest.update(piece)
            self._connection.ask("put", piece, name=name)
        return digest.hexdigest()

    def _arrived(self, name: str, hashes: list[str], subject: str | None = None) -> ModelFile:
        model = self.examine(f"{self.scratch}/{name}", subject)
        if model.hash != model_hash(hashes):
            message = f"{name.rpartition('/')[2]} was damaged on its way to {self.name}."
            raise MeasureError("agent-failed", message, "Run again, and check the connection to the target.")
        return model

    def download(self, path: str) -> Iterator[Blob]:
        for offset in count(0, PIECE):
            if not (piece := self._connection.ask("get", path=path, offset=offset)[1]):
                return
            yield piece

    def list_models(self, path: str) -> list[str] | None:
        """Return the paths of the models in a folder of the target, or None if the path is no folder."""
        models = self._connection.ask("list_models", path=path)[0].get("models")
        return None if models is None else self.parse(list[str], models)

    def list_files(self, prefix: str) -> list[str]:
        """Return the target's paths that start so."""
        return self.parse(list[str], self._connection.ask("list_files", prefix=prefix)[0].get("paths"))

    def hash_files(self, groups: Mapping[str, list[str]]) -> dict[str, str]:
        return self.parse(dict[str, str], self._connection.ask("hash_files", groups=groups)[0].get("hashes"))

    def unknown_names(self, runtime: str, names: list[str]) -> list[str]:
        """Return those names of settings that the ONNX Runtime at a path doesn't know."""
        return self.parse(list[str], self._connection.ask("unknown_names", path=runtime, names=names)[0].get("names"))

    def optimiser_names(self, runtime: str) -> list[str]:
        """Return the names that optimisers may have in the ONNX Runtime at a path, likeliest first."""
        return self.parse(list[str], self._connection.ask("optimiser_names", path=runtime)[0].get("names"))

    def run_script(self, path: str, timeout: float) -> int | None:
        """Run a script in the Python that has ONNX Runtime. Return its exit status, or None if it takes too long."""
        fields = {**self._python(), "variables": self.variables, "path": path, "timeout": timeout}
        status = self._connection.ask("run_script", b"", **fields)[0].get("status")
        return None if status is None else self.parse(int, status)

    def spawn(self) -> None:
        """Replace the child with one that hasn't loaded ONNX Runtime."""
        self._connection.ask("spawn", **self._python(), variables=self.variables)
        self._has_child, self._import_output = True, ""

    def run_app(self, command: str, seconds: float) -> Message:
        """Run an application's command in place of the child, and return what `agent.app_command` recorded."""
        self._has_child = False
        reply, _ = self._connection.ask("run_app", **self._python(), command=command, timeout=seconds)
        return reply | {"output": redact(str(reply.get("output")))}

    def _python(self) -> Message:
        return {"pip_libraries": self.runtime.pip_libraries, "python": self.runtime.python}

    def load_runtime(self, cpus: tuple[int, ...] = ()) -> Message:
        library = self.runtime.library
        reply, _ = self.ask("start", "import", IMPORT_SECONDS, preload=self.preload, cpus=cpus, library=library)
        self._import_output = reply["output"]
        return reply

    def fresh_child(self, cpus: tuple[int, ...] = ()) -> None:
        self.spawn()
        self.load_runtime(cpus)

    def go_ahead(self) -> bool:
        """Put the target ahead of other work if it may be, and say whether its child should do the same."""
        if self._may_go_ahead:
            self._connection.set_priority(high=True)
        return self._may_go_ahead

    def keep_level_with(self, others: Iterable["Agent"]) -> None:
        """Give up a high priority that those it is timed beside would get in another way, or not at all."""
        if any(other._connection.engine_name != self._connection.engine_name for other in others):
            self._may_go_ahead = False
            self._connection.set_priority(high=False)

    def end_child(self) -> None:
        self._has_child = False
        self._connection.ask("end_child")

    def ask(
        self, op: str, stage: Stage, timeout: float, blob: Blob = b"", pause: bool = False, **fields: object
    ) -> tuple[Message, bytearray]:
        """Send a request to the child, starting one if needed. With `pause`, it is then frozen until the next."""
        if not self._has_child:
            self.fresh_child()
        request, keep = {"op": op, **fields}, self.keeps_child and stage != "import"
        reply, data = self._connection.ask("ask_child", blob, request=request, timeout=timeout, pause=pause, keep=keep)
        reply["output"] = redact(str(reply.get("output")))
        if failure := self.parse(dict[str, object], reply.get("failure", {})):
            self._has_child = keep and failure.get("kind") == "raised"
            if failure.get("kind") == "crashed":  # A wheel for NumPy 1 only warns on import, and crashes later.
                reply["output"] = self._import_output + reply["output"]
            texts = {"message": redact(str(failure.get("message"))), "output": reply["output"]}
            raise ChildFailed(self.parse(Failure, {**failure, "stage": stage, **texts}))
        return reply, data


@dataclass(frozen=True)
class Layout:
    """Where a model's files really are, and the symbolic links that lead to them.

    All paths are relative to the nearest folder that holds every file and link.
    """

    model: str
    """The path to open, which may be a link."""
    files: dict[str, str]
    """The real file behind each name in the model's folder."""
    links: dict[str, str]
    """Each link, and what it points to as seen from the link's own folder."""


def layout_of(files: Mapping[str, str]) -> Layout:
    """Follow a model's files, given by their name in its folder and their path, with the model first.

    ONNX Runtime decides whether weights may be read by where their links end. So a chain of links counts as one, and
    links above the model's folder don't count.
    """
    model, path = next(iter(files.items()))
    folder = os.path.realpath(os.path.dirname(path))
    real, links = {}, {}
    for name in files:
        reached = folder
        for part in name.split("/"):
            step = os.path.join(reached, part)
            parent, reached = reached, os.path.realpath(step)
            if reached != step:
                links[step] = os.path.relpath(reached, parent)
        real[name] = reached
    root = os.path.commonpath([folder, *map(os.path.dirname, [*real.values(), *links])])
    return Layout(
        model=os.path.relpath(os.path.join(folder, model), root),
        files={name: os.path.relpath(path, root) for name, path in real.items()},
        links={os.path.relpath(link, root): destination for link, destination in links.items()},
    )
