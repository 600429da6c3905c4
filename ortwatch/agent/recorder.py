"""Record the sessions that an application opens, from inside its own Python, as its `sitecustomize`.

Each session leaves NAME.json in the folder `recorded`, and a few of its calls' inputs in NAME.PID.calls: for each call
a line of JSON, then the bytes that it lists. The empty files NAME.called and NAME.raised say how calls ended, in
whichever forked process. The application's own calls are passed on untouched.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib.machinery
import importlib.util
import itertools
import json
import mmap
import os
import re
import shutil
import sys
import tempfile
import threading
from functools import wraps
from typing import Any, Callable

from . import tensors, variables
from .backend import usual_name
from .files import model_files
from .graph import BadModel, read_graph

COMPLAINT = "ortwatch can't record a session: "
MAILBOX, MAILBOX_BYTES = "ortwatch-mailbox", 512
"""A file in `recorded` that every recorded process maps. That marks the process, and gives it a place to complain."""
MOST_CALLS, MOST_OF_A_SHAPE, MOST_BYTES = 16, 2, 32 << 20
"""For a session. Its first call is kept whatever its size."""
_SAMPLE_BYTES = 1 << 20
_ATTRIBUTES = ("enable_mem_reuse", "use_deterministic_compute", "enable_profiling", "log_severity_level")
_ADDRESSES = ("user_compute_stream", "has_user_compute_stream", "gpu_external_")
"""Provider options that mean something only in the application's own process."""
_mailboxes: list[mmap.mmap] = []


def install(site: str) -> None:
    """Wait for ONNX Runtime to be imported, and run the `sitecustomize` that the one in the folder `site` hides."""
    sys.meta_path.insert(0, _Finder(os.path.join(site, "recorded")))
    sys.path[:] = [folder for folder in sys.path if folder != site]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


class _Finder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        others = (finder for finder in sys.meta_path if finder is not self and name == "onnxruntime")
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            _map_mailbox(self._folder)
            _after(spec.loader, "exec_module", lambda module: _Recorder(module, self._folder))
        return spec


def _map_mailbox(folder: str) -> None:
    with contextlib.suppress(OSError), open(os.path.join(folder, MAILBOX), "r+b") as file:
        _mailboxes.append(mmap.mmap(file.fileno(), MAILBOX_BYTES))
        # Python would unmap it while shutting down, and the process would then seem to be unrecorded.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_mailboxes[-1]))


def _complain(error: Exception) -> None:
    """Report a failure to record, also in the mailbox, since a test runner hides what is written to stderr."""
    text = f"\n{COMPLAINT}{error!r}\n".encode(errors="replace")
    for mailbox in _mailboxes:
        mailbox[:] = text[:MAILBOX_BYTES].ljust(MAILBOX_BYTES)
    os.write(2, text)


def _after(owner: Any, name: str, note: Callable[..., object], on_error: Callable[..., object] | None = None) -> None:
    """Have `note` called with the arguments of each call of a function that succeeds, if this release has it."""
    real = getattr(owner, name, None)
    if real is None:
        return

    def tell(whom: Callable[..., object] | None, *arguments: Any, **keywords: Any) -> None:
        try:
            if whom:
                whom(*arguments, **keywords)
        except Exception as error:  # The application isn't to blame, and goes on.
            _complain(error)

    @wraps(real)
    def noted(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = real(*arguments, **keywords)
        except Exception:
            tell(on_error, *arguments[:1])
            raise
        tell(note, *arguments, **keywords)
        return result

    setattr(owner, name, noted)


class _Recorder:
    def __init__(self, ort: Any, folder: str) -> None:
        self._ort, self._folder, self._numbers = ort, folder, itertools.count()
        self._added: dict[int, tuple[object, dict[str, Any]]] = {}
        """What was added to each options object, which can't be asked. The object is kept, so that its id is too."""
        self._preload_dlls = False
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))
        options, session = ort.SessionOptions, ort.InferenceSession
        _after(ort, "preload_dlls", lambda *_, **__: setattr(self, "_preload_dlls", True))
        _after(options, "add_session_config_entry", self._adding("config"))
        _after(options, "add_free_dimension_override_by_name", self._adding("free_dims"))
        _after(options, "register_custom_ops_library", self._adding("custom_ops"))
        _after(options, "add_provider_for_devices", self._add_devices)
        _after(ort.RunOptions, "add_run_config_entry", self._adding("run_config"))
        _after(session, "__init__", self._opened)
        _after(session, "set_providers", self._set_providers)
        for bind in ("bind_cpu_input", "bind_ortvalue_input", "bind_input"):
            _after(ort.IOBinding, bind, _bound)
        runs: dict[str, Callable[..., None]] = dict.fromkeys(("run", "run_with_ort_values"), self._ran)
        runs.update(run_with_iobinding=self._ran_bound, run_async=self._ran_async)
        for run, note in runs.items():
            _after(session, run, note, lambda session: session._ortwatch.mark("raised"))

    def _adding(self, kind: str) -> Callable[..., None]:
        def add(options: object, key: str, value: object = None) -> None:
            self._added.setdefault(id(options), (options, {}))[1].setdefault(kind, {})[os.fspath(key)] = value

        return add

    def _add_devices(self, options: object, devices: list[Any], chosen: dict[str, str]) -> None:
        self._adding("providers")(options, usual_name(devices[0].ep_name), dict(chosen))

    def _added_to(self, options: object, kind: str) -> dict[str, Any]:
        return dict(self._added.get(id(options), (None, {}))[1].get(kind, {}))

    def _opened(
        self,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **keywords: Any,
    ) -> None:
        options, default = sess_options or self._ort.SessionOptions(), self._ort.SessionOptions()
        name = os.path.join(self._folder, f"{os.getpid():09}-{next(self._numbers):06}")
        libraries = self._added_to(options, "custom_ops")
        settings = {
            "inter_op_threads": options.inter_op_num_threads,
            "execution_mode": "parallel" if int(options.execution_mode) else None,
            "config": self._added_to(options, "config"),
            "free_dims": self._added_to(options, "free_dims"),
            "disabled_optimizers": sorted(keywords.get("disabled_optimizers") or ()),
            "custom_ops": [os.path.abspath(path) if os.path.exists(path) else path for path in libraries],
            "attributes": {
                key: getattr(options, key)
                for key in _ATTRIBUTES
                if getattr(options, key, None) != getattr(default, key, None)
            },
        }
        switches = {"cpu_mem_arena": options.enable_cpu_mem_arena, "mem_pattern": options.enable_mem_pattern}
        described = {
            **_keep_model(path_or_bytes, name + ".model"),
            "sample": None if isinstance(path_or_bytes, bytes) else sample_hash(path_or_bytes),
            "opened_as": None if isinstance(path_or_bytes, bytes) else _without_random_name(path_or_bytes),
            "runtime": os.path.dirname(self._ort.__file__),
            "threads": options.intra_op_num_threads,
            "level": int(options.graph_optimization_level),
            "session": {
                **{key: value for key, value in settings.items() if value},
                **{key: False for key, is_on in switches.items() if not is_on},
            },
            "asked": _asked(providers, provider_options) or self._added_to(options, "providers"),
            "got": _got(session),
            "preload": "preload_dlls" if self._preload_dlls else "torch" if "torch" in sys.modules else None,
            "variables": variables.relevant(os.environ),
        }
        session._ortwatch = _Session(name, described)

    def _set_providers(self, session: Any, providers: Any = None, provider_options: Any = None) -> None:
        session._ortwatch.update(asked=_asked(providers, provider_options), got=_got(session))

    def _ran(self, session: Any, *arguments: Any, **keywords: Any) -> None:
        given = dict(zip(("output_names", "input_feed", "run_options"), arguments), **keywords)
        session._ortwatch.mark("called")
        if run_config := self._added_to(given.get("run_options"), "run_config"):
            session._ortwatch.update(session={**session._ortwatch.described["session"], "run_config": run_config})
        # Only tensors of the types that NumPy has can be recorded.
        with self._lock, contextlib.suppress(KeyError, TypeError, ValueError, RuntimeError):
            session._ortwatch.add_call(session, given.get("input_feed") or given["input_dict_ort_values"])

    def _ran_bound(self, session: Any, iobinding: Any, run_options: Any = None) -> None:
        self._ran(session, None, getattr(iobinding, "_ortwatch", None), run_options)

    def _ran_async(
        self, session: Any, output_names: Any, input_feed: Any, callback: Any, user_data: Any, run_options: Any = None
    ) -> None:
        self._ran(session, output_names, input_feed, run_options)


def _bound(binding: Any, name: str, *arguments: Any, **keywords: Any) -> None:
    """Remember an input that is bound as an array or an OrtValue. One that is bound by its address is forgotten."""
    inputs, given = vars(binding).setdefault("_ortwatch", {}), [*arguments, *keywords.values()]
    inputs.pop(name, None)
    if len(given) == 1:
        inputs[name] = given[0]


class _Session:
    def __init__(self, name: str, described: dict[str, Any]) -> None:
        self._name, self._bytes = name, 0
        self._shapes: list[object] = []
        self._marks: set[str] = set()
        self.described: dict[str, Any] = {}
        self.update(**described)

    def update(self, **fields: object) -> None:
        if self.described != {**self.described, **fields}:
            self.described.update(fields)
            with open(partial := f"{self._name}.{os.getpid()}.{threading.get_ident()}", "w") as file:
                json.dump(self.described, file)
            os.replace(partial, self._name + ".json")

    def mark(self, ending: str) -> None:
        if ending not in self._marks:
            open(f"{self._name}.{ending}", "a").close()
            self._marks.add(ending)

    def add_call(self, session: Any, feed: dict[str, Any]) -> None:
        if len(self._shapes) >= MOST_CALLS:
            return
        types = {value.name: value.type for value in session.get_inputs()}
        arrays = {name: _as_array(feed[name], kind) for name, kind in types.items()}
        shapes, size = [array.shape for array in arrays.values()], sum(array.nbytes for array in arrays.values())
        if self._shapes.count(shapes) >= MOST_OF_A_SHAPE or (self._shapes and self._bytes + size > MOST_BYTES):
            return
        index, data = tensors.pack({name: tensors.of_array(array) for name, array in arrays.items()})
        with open(f"{self._name}.{os.getpid()}.calls", "ab") as file:
            file.write(json.dumps(index).encode() + b"\n" + data)
        self._shapes.append(shapes)
        self._bytes += len(data)


def _as_array(value: Any, kind: str) -> Any:
    """Convert an input as the package does. `kind` is like `tensor(float)`."""
    name = kind[len("tensor(") : -1]
    dtype = {"float": "float32", "double": "float64", "string": "object"}.get(name, name)
    return sys.modules["numpy"].asarray(value.numpy() if hasattr(value, "numpy") else value, dtype)


def _asked(providers: Any, options: Any) -> dict[str, dict[str, str]]:
    """Return each provider that was asked for with its options, from any of the forms that the package takes."""
    pairs = zip(providers, options) if options else providers or ()
    asked = dict((each, {}) if isinstance(each, str) else each for each in pairs)
    return {
        usual_name(name): {str(key): str(value) for key, value in chosen.items() if not str(key).startswith(_ADDRESSES)}
        for name, chosen in asked.items()
    }


def _got(session: Any) -> list[str]:
    return [usual_name(provider) for provider in session.get_providers()]


def _without_random_name(source: Any) -> str:
    """Return a model's path, with `tmp` for a name that `tempfile` made: a private one with eight random characters."""
    path, temporary = os.path.abspath(source), os.path.join(tempfile.gettempdir(), "")
    first, slash, rest = path[len(temporary) :].partition("/")
    if path.startswith(temporary) and re.search(r"[a-z0-9_]{8}", first):
        first = first if os.stat(temporary + first).st_mode & 0o077 else "tmp"
        return f"{temporary}{first}{slash}{rest}"
    return str(path)


def sample_hash(path: str) -> str | None:
    """Hash a file's two ends, which tell one model from another however large they are. A missing file gives None."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(file.tell(), os.path.getsize(path) - _SAMPLE_BYTES))
        return hashlib.sha256(start + file.read()).hexdigest()
    return None


def _keep_model(source: Any, folder: str) -> dict[str, str | None]:
    """Return a model's path, and a copy if it is in memory or in a temporary file that may soon be gone."""
    if isinstance(source, bytes):
        os.mkdir(folder)
        with open(copy := os.path.join(folder, "model.onnx"), "wb") as file:
            file.write(source)
        return {"path": None, "copy": copy}
    path = os.path.abspath(source)
    if not path.startswith(os.path.join(tempfile.gettempdir(), "")):
        return {"path": path, "copy": None}
    try:
        files = model_files(path, read_graph(path).external)
    except BadModel:
        return {"path": path, "copy": None}
    for name, original in files.items():
        os.makedirs(os.path.dirname(copy := os.path.join(folder, name)), exist_ok=True)
        try:
            os.link(os.path.realpath(original), copy)
        except OSError:
            shutil.copyfile(original, copy)
    return {"path": path, "copy": os.path.join(folder, os.path.basename(path))}
