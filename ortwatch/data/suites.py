"""Turn a run's arguments (models, folders, TOML files, built-in names) into one suite."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ortwatch.agent.files import models_in
from ortwatch.data import builtin
from ortwatch.data.suite_file import (
    IN_TARGET,
    FindingsTable,
    ModelTable,
    Scalar,
    SharedKeys,
    SuiteTable,
    option_texts,
    provider_name,
    read_suite_file,
    session_settings,
)
from ortwatch.data.toml_file import line_of, read_toml, suggest
from ortwatch.records.finding import InputError, Severities, codes_with
from ortwatch.records.home import home
from ortwatch.records.metric import SAMPLES_FOR
from ortwatch.records.request import Request
from ortwatch.records.suite import JOINED_BY, App, Model, Source, SpeedSettings, Suite, Tolerance
from ortwatch.secrets.forms import redact

T = TypeVar("T")
DROP_FOLDER = Path("data/models")
APP_SUITE = "app"
_SET_BY_THE_APP = ("batches", "threads", "optimisation", "options", "session", "dims", "modes", "together")
MAX_BATCH = 10_000_000
MAX_CASES = 20_000
_BUILT_IN = {"demo": builtin.demo_suite, "ztf": builtin.ztf_suite, "boom": builtin.boom_suite}


def read_suites(request: Request) -> Suite:
    """Combine the arguments into one suite, in which each model remembers the argument that it came from."""
    if request.app is not None and (not request.app.strip() or "\0" in request.app):
        raise InputError("bad-flag", "--app needs a command.", "For example: --app 'python /app/warm_up.py'")
    arguments = dict.fromkeys(request.suites or ([] if request.app else [default_suite()]))
    suites = [_read_argument(argument, request) for argument in arguments]
    if request.app and not any(suite.app for suite in suites):
        suites.append(_fold(SuiteTable(), APP_SUITE, Path(), None, request))
    if len(apps := [suite.app for suite in suites if suite.app]) > 1:
        raise InputError("bad-suite", "Two of the suites are for an application's command.", "Run them apart.")
    models = _within_limits(model for suite in suites for model in suite.models)
    _refuse_namesakes(models)
    return Suite(
        name=JOINED_BY.join(dict.fromkeys(suite.name for suite in suites)),
        models=models,
        preload=_agreed("preload", [suite.preload for suite in suites], None),
        speed=_agreed("[speed]", [suite.speed for suite in suites], SpeedSettings()),
        cause_budget=_agreed("[causes]", [suite.cause_budget for suite in suites], Suite.cause_budget),
        severities=_shared_severities(suites),
        notes=tuple(note for suite in suites for note in suite.notes),
        app=next(iter(apps), None),
    )


def models_inside(suite: Suite, list_models: Callable[[str], list[str] | None]) -> tuple[Model, ...]:
    """Return the suite's models, with each `target:` folder replaced by the models that a target has there."""
    models: list[Model] = []
    for model in suite.models:
        if paths := model.in_target and list_models(model.path):
            named = model.name != name_of(Path(model.path))
            names = [model.name if named else name_of(Path(path)) for path in paths]
            models += [
                replace(model, name=name, path=path, from_folder=True) for name, path in zip(names, paths, strict=True)
            ]
        else:
            models.append(model)
    _refuse_namesakes(models)
    return _within_limits(models)


def default_suite() -> str:
    return str(DROP_FOLDER) if DROP_FOLDER.is_dir() and models_in(str(DROP_FOLDER)) else "demo"


def _within_limits(models: Iterable[Model]) -> tuple[Model, ...]:
    """Enforce the limits on a run's size.

    It stops at the first model too many, so that a refusal is quick however many follow.
    """
    kept, cases = [], 0
    for model in models:
        if (batch := max(model.batches)) > MAX_BATCH:
            message = f"{model.origin}: a batch of {batch:,} for {model.name} is over the limit of {MAX_BATCH:,}."
            raise InputError("too-large", message, "Lower the batch.")
        choices = model.batches, model.modes, model.concurrency, *model.dim_lists.values()
        cases += math.prod(map(len, choices)) * (len(model.providers) or 1)
        if cases > MAX_CASES:
            raise InputError("too-large", f"The run has over {MAX_CASES:,} cases.", "Split it, or list fewer batches.")
        kept.append(model)
    return tuple(kept)


def _refuse_namesakes(models: Iterable[Model]) -> None:
    seen: dict[tuple[str, str], Model] = {}
    for model in models:
        if (first := seen.setdefault((model.suite, model.name), model)) is not model:
            message = (
                f"Two models of the suite {model.suite!r} are called {model.name!r}: {first.path} and {model.path}."
            )
            fix = 'In a TOML suite, give each its own [[models]], with path = "…" and a name = "…" of its own.'
            raise InputError("bad-suite", message, fix)


def _agreed(key: str, values: list[T], default: T) -> T:
    chosen = {value for value in values if value != default}
    if len(chosen) > 1:
        raise InputError("bad-suite", f"The suites set {key} differently.", "Make them agree, or run them apart.")
    return chosen.pop() if chosen else default


def _shared_severities(suites: list[Suite]) -> Severities:
    """Require the suites to agree on severities, since one's `warn` would silently relax the others."""
    if len({suite.severities.warn for suite in suites}) > 1:
        message = "The suites set `warn` under [findings] differently."
        raise InputError("bad-suite", message, "Make them agree, or run them apart.")
    return Severities(suites[0].severities.warn, frozenset().union(*(suite.severities.fail for suite in suites)))


def _with_flags(model: Model, request: Request) -> Model:
    if min(request.batches, default=1) < 1 or (request.threads or 0) < 0:
        raise InputError("bad-flag", "Batches and threads must be positive.", "For example: --batch 1,8,32 --threads 1")
    return replace(
        model,
        batches=tuple(dict.fromkeys(request.batches)) or model.batches,
        providers=_providers(list(request.providers), "--provider") or model.providers,
        threads=request.threads or model.threads,
    )


def _read_argument(argument: str, request: Request) -> Suite:
    if not argument or re.search(r"[\x00-\x1f\ud800-\udfff]", argument):
        raise InputError("model-missing", f"{argument!r} can't be a path.", "Name a model, a folder or a suite.")
    _refuse_url(argument, None)
    path = Path(os.path.expanduser(argument))
    if argument in _BUILT_IN and not os.path.exists(path):
        path = _BUILT_IN[argument](home() / "suites")
    if argument.startswith(IN_TARGET) or path.suffix.lower() != ".toml":
        table = SuiteTable(models=[ModelTable(path=argument)])
        return _fold(table, name_of(Path(argument.removeprefix(IN_TARGET))), Path(), None, request)
    if not os.path.exists(path):
        raise InputError("bad-suite", f"There is no suite at {path}.", "Check the path.")
    table = read_suite_file(path)
    return _fold(table, table.name or path.stem, path.parent, str(path), request)


def _refuse_url(typed: str, origin: str | None) -> None:
    """Refuse a URL. As a path it would lose a slash, and its password would no longer be recognised."""
    if re.match(r"(?!target:)[\w+]{2,}://", typed):
        message = f"{origin + ': ' if origin else ''}{redact(typed)} is a URL, and models are read from files."
        raise InputError("model-missing", message, "Download it, and name the file. A history's URL follows --db.")


def _fold(table: SuiteTable, name: str, folder: Path, origin: str | None, request: Request) -> Suite:
    models = _within_limits(_with_flags(model, request) for model in _models(table, name, folder, origin))
    speed = table.speed.model_dump(exclude_none=True)
    if "gate" in speed:
        with _on_line(origin, "gate", None):
            speed["gate"] = _providers(speed["gate"], origin or name)
    settings = SpeedSettings(**speed)
    if "margin" in speed and settings.margin < settings.threshold:
        with _on_line(origin, "margin", None):
            message = f"{origin}: the margin is below the threshold, {settings.threshold:g}."
            raise InputError("bad-suite", message, "Raise `margin`, or lower `threshold` too.")
    notes = (table.note,) if table.note else ()
    cause_budget = Suite.cause_budget if table.causes.budget is None else table.causes.budget
    severities, app = _severities(table.findings, origin), _app(table, name, origin, request)
    return Suite(name, models, table.preload, settings, severities, cause_budget, notes, app=app)


def _app(table: SuiteTable, name: str, origin: str | None, request: Request) -> App | None:
    """Return the application of a suite that names one or has no models. `--app` replaces its command."""
    if table.models and not table.app:
        return None
    if not (command := request.app or table.app):
        message = f"{origin}: 'models' is missing."
        raise InputError("bad-suite", message, 'Each model needs [[models]] and path = "…". Or set `app` to a command.')
    if not table.models and (key := next((key for key in _SET_BY_THE_APP if key in table.model_fields_set), None)):
        with _on_line(origin, key, None):
            raise InputError("bad-suite", f"{origin}: the application decides `{key}` for itself.", "Remove it.")
    if not (table.models or len(request.suites) > bool(origin)) and (request.batches or request.threads):
        raise InputError("bad-flag", "The application decides its batches and threads.", "Leave out those flags.")
    settings = _settings(table, SharedKeys(), origin or name, 0)
    suite = f"{name} {APP_SUITE}" if table.models else name  # Or a listed model could share a case with a session.
    model = Model(suite, origin or name, name, "", in_target=True, recorded=True, **settings)
    model = replace(model, providers=_with_flags(model, request).providers, modes=("host",))
    return App(command, table.app_seconds, model)


def _severities(table: FindingsTable, origin: str | None) -> Severities:
    for key, codes in (("warn", table.warn), ("fail", table.fail)):
        with _on_line(origin, key, None):
            for code in codes:
                if code not in (known := sorted(codes_with("can-warn" if key == "warn" else "can-fail"))):
                    raise InputError("bad-suite", f"{origin}: `{key}` can't take {code!r}.", suggest(code, known))
                if code in table.warn and code in table.fail:
                    raise InputError(
                        "bad-suite", f"{origin}: {code!r} is in both `warn` and `fail`.", "Keep it in one."
                    )
    return Severities(frozenset(table.warn), frozenset(table.fail))


def _models(table: SuiteTable, name: str, folder: Path, origin: str | None) -> Iterator[Model]:
    for index, entry in enumerate(table.models):
        in_target = entry.path.startswith(IN_TARGET)
        with _on_line(origin, "path", index):
            _refuse_url(entry.path, origin)
            paths = (
                [Path(entry.path.removeprefix(IN_TARGET))] if in_target else _find_models(folder, entry.path, origin)
            )
        settings = _settings(table, entry, origin or entry.path, index)
        for path in paths:
            yield Model(
                suite=name,
                origin=origin or str(path),
                name=entry.name or name_of(path),
                path=str(path),
                place=index if origin else None,
                in_target=in_target,
                from_folder=not in_target and path != _locate(folder, entry.path),
                inputs=_sources(folder, entry.inputs),
                expected=_sources(folder, entry.expected),
                together=table.together,
                **settings,
            )


@contextmanager
def _on_line(origin: str | None, key: str, model: int | None) -> Iterator[None]:
    """Add a key's line to an error that starts with its file. `model` is the place of the key's [[models]]."""
    try:
        yield
    except InputError as error:
        if origin is None:
            raise
        line = line_of(read_toml(Path(origin))[0], (key,) if model is None else ("models", model), key)
        found = error.finding
        raise InputError(found.code, found.message.replace(origin, origin + line, 1), found.fix) from None


def _settings(suite: SharedKeys, model: SharedKeys, origin: str, index: int) -> dict[str, Any]:
    shared = set(SharedKeys.model_fields) - {"options", "session", "dims"}
    ours, theirs = (table.model_dump(include=shared, exclude_none=True) for table in (model, suite))
    settings: dict[str, Any] = theirs | ours | {"limits": theirs["limits"] | ours["limits"]}
    dims = {name: tuple(dict.fromkeys(sizes)) for name, sizes in (suite.dims | model.dims).items()}
    settings["dims"] = {name: max(sizes) for name, sizes in dims.items()}
    settings["dim_lists"] = {name: sizes for name, sizes in dims.items() if len(sizes) > 1}
    settings["session"] = session_settings(suite.session, model.session)
    if needed := [count for name, count in SAMPLES_FOR.items() if name in settings["limits"]]:
        settings["samples"] = max(settings.get("samples", 0), *needed)
    settings["tolerance"] = Tolerance(**(theirs["tolerance"] | ours["tolerance"]))
    with _on_line(origin, "providers", index if model.providers else None):
        settings["providers"] = _providers(settings.get("providers", []), origin)
    settings |= {key: tuple(dict.fromkeys(value)) for key, value in settings.items() if isinstance(value, list)}
    if "cuda-graph" in settings.get("modes", ()) and max(settings.get("concurrency", [1])) > 1:
        with _on_line(origin, "concurrency", index if model.concurrency else None):
            message = f"{origin}: a CUDA graph has one set of buffers, so it can't have several callers."
            raise InputError("bad-suite", message, "Remove `concurrency`, or that mode.")
    settings["options"] = {}
    for table, place in ((suite, None), (model, index)):
        for typed, options in table.options.items():
            with _on_line(origin, typed, place):
                provider = provider_name(typed, origin)
                settings["options"].setdefault(provider, {}).update(option_texts(provider, options, origin))
    return settings


def _providers(typed: list[str], origin: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(provider_name(name, origin) for names in typed for name in names.split(",")))


def _sources(folder: Path, table: dict[str, Scalar]) -> dict[str, Source]:
    return {name: _locate(folder, value) if isinstance(value, str) else value for name, value in table.items()}


def _locate(folder: Path, typed: str) -> Path:
    """Find a path as it was typed, else with / for backslashes, and with accents as Linux or macOS encodes them."""
    slashed = typed.replace("\\", "/")
    spellings = [typed, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    paths = [folder / os.path.expanduser(spelling) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[1])


def _find_models(folder: Path, typed: str, origin: str | None) -> list[Path]:
    path = _locate(folder, typed)
    prefix = f"{origin}: there" if origin else "There"
    if not os.path.exists(path):
        fix = "Paths are relative to the suite's file." if origin else "Name a model, a folder, a suite or demo."
        raise InputError("model-missing", f"{prefix} is nothing at {path}.", fix)
    if not (models := list(map(Path, models_in(str(path)))) if path.is_dir() else [path]):
        raise InputError("model-missing", f"{prefix} is no model in {path}.", "Put NAME.onnx or NAME/model.onnx there.")
    return models


def name_of(path: Path) -> str:
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if path.name == "model.onnx":
        # A Hugging Face cache has models--OWNER--NAME/snapshots/HASH/model.onnx, where each revision has a new hash.
        if cached := re.search(r"/models--(?:[^/]+--)?([^/]+)/snapshots/[0-9a-f]{40}$", str(path.parent)):
            return cached[1]
        return path.parent.name or path.stem
    return path.name if os.path.isdir(path) else path.stem
