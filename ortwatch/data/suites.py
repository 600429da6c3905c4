"""Turns a run's arguments (models, folders, TOML files, built-in names) into one suite."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ortwatch.data import builtin
from ortwatch.data.providers import option_texts, provider_name
from ortwatch.data.suite_file import ModelTable, Scalar, SharedKeys, SuiteTable, read_suite_file
from ortwatch.records.finding import InputError
from ortwatch.records.home import home
from ortwatch.records.request import Request
from ortwatch.records.suite import Model, Source, SpeedSettings, Suite, Tolerance

T = TypeVar("T")
DROP_FOLDER = Path("data/models")
IN_TARGET = "target:"
_BUILT_IN = {"demo": builtin.demo_suite, "ztf": builtin.ztf_suite}


def read_suites(request: Request) -> Suite:
    """Several arguments are measured as one suite, in which each model remembers the one that it came from."""
    suites = [_read_argument(argument) for argument in dict.fromkeys(request.suites or [default_suite()])]
    models = tuple(_with_flags(model, request) for suite in suites for model in suite.models)
    for (suite, name), times in Counter((model.suite, model.name) for model in models).items():
        if times > 1:
            message = f"{times} models of the suite {suite!r} are called {name!r}."
            raise InputError("bad-suite", message, "List them in a TOML suite, and give each its own `name`.")
    return Suite(
        name=" + ".join(dict.fromkeys(suite.name for suite in suites)),
        models=models,
        preload=_agreed("preload", [suite.preload for suite in suites], None),
        speed=_agreed("[speed]", [suite.speed for suite in suites], SpeedSettings()),
        notes=tuple(note for suite in suites for note in suite.notes),
    )


def default_suite() -> str:
    return str(DROP_FOLDER) if DROP_FOLDER.is_dir() and _models_in(DROP_FOLDER) else "demo"


def _agreed(key: str, values: list[T], default: T) -> T:
    chosen = {value for value in values if value != default}
    if len(chosen) > 1:
        raise InputError("bad-suite", f"The suites set {key} differently.", "Make them agree, or run them apart.")
    return chosen.pop() if chosen else default


def _with_flags(model: Model, request: Request) -> Model:
    if not all(0 < batch < 1 << 31 for batch in request.batches) or (request.threads or 0) < 0:
        raise InputError("bad-flag", "Batches and threads must be positive.", "For example: --batch 1,8,32 --threads 1")
    return replace(
        model,
        batches=tuple(dict.fromkeys(request.batches)) or model.batches,
        providers=_providers(list(request.providers), "--provider") or model.providers,
        threads=request.threads or model.threads,
    )


def _read_argument(argument: str) -> Suite:
    if not argument or re.search(r"[\x00-\x1f\ud800-\udfff]", argument):
        raise InputError("model-missing", f"{argument!r} can't be a path.", "Name a model, a folder or a suite.")
    path = Path(os.path.expanduser(argument))
    if argument in _BUILT_IN and not os.path.exists(path):
        path = _BUILT_IN[argument](home() / "suites")
    if argument.startswith(IN_TARGET) or path.suffix.lower() != ".toml":
        table = SuiteTable(models=[ModelTable(path=argument)])
        return _fold(table, name_of(Path(argument.removeprefix(IN_TARGET))), Path(), None)
    if not os.path.exists(path):
        raise InputError("bad-suite", f"There is no suite at {path}.", "Check the path.")
    table = read_suite_file(path)
    return _fold(table, table.name or path.stem, path.parent, str(path))


def _fold(table: SuiteTable, name: str, folder: Path, origin: str | None) -> Suite:
    models = []
    for entry in table.models:
        in_target = entry.path.startswith(IN_TARGET)
        paths = [Path(entry.path.removeprefix(IN_TARGET))] if in_target else _find_models(folder, entry.path, origin)
        models += [
            Model(
                suite=name,
                origin=origin or str(path),
                name=entry.name or name_of(path),
                path=str(path),
                in_target=in_target,
                inputs=_sources(folder, entry.inputs),
                expected=_sources(folder, entry.expected),
                together=table.together,
                **_settings(table, entry, origin or str(path)),
            )
            for path in paths
        ]
    speed = table.speed.model_dump(exclude_none=True)
    if "gate" in speed:
        speed["gate"] = _providers(speed["gate"], origin or name)
    return Suite(name, tuple(models), table.preload, SpeedSettings(**speed), (table.note,) if table.note else ())


def _settings(suite: SharedKeys, model: SharedKeys, origin: str) -> dict[str, Any]:
    shared = set(SharedKeys.model_fields) - {"options"}
    ours, theirs = (table.model_dump(include=shared, exclude_none=True) for table in (model, suite))
    settings: dict[str, Any] = theirs | ours | {"dims": suite.dims | model.dims}
    settings["tolerance"] = Tolerance(**(theirs["tolerance"] | ours["tolerance"]))
    settings["providers"] = _providers(settings.get("providers", []), origin)
    settings |= {key: tuple(dict.fromkeys(settings[key])) for key in ("batches", "modes") if key in settings}
    settings["options"] = {}
    for typed, options in [*suite.options.items(), *model.options.items()]:
        provider = provider_name(typed, origin)
        settings["options"].setdefault(provider, {}).update(option_texts(provider, options, origin))
    return settings


def _providers(typed: list[str], origin: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(provider_name(name, origin) for names in typed for name in names.split(",")))


def _sources(folder: Path, table: dict[str, Scalar]) -> dict[str, Source]:
    return {name: _locate(folder, value) if isinstance(value, str) else value for name, value in table.items()}


def _locate(folder: Path, typed: str) -> Path:
    literal = folder / os.path.expanduser(typed)
    return literal if os.path.exists(literal) else folder / os.path.expanduser(typed.replace("\\", "/"))


def _find_models(folder: Path, typed: str, origin: str | None) -> list[Path]:
    path = _locate(folder, typed)
    prefix = f"{origin}: there" if origin else "There"
    if not os.path.exists(path):
        fix = "Paths are relative to the suite's file." if origin else "Name a model, a folder, a suite, demo or ztf."
        raise InputError("model-missing", f"{prefix} is nothing at {path}.", fix)
    if not (models := _models_in(path) if path.is_dir() else [path]):
        raise InputError("model-missing", f"{prefix} is no model in {path}.", "Put NAME.onnx or NAME/model.onnx there.")
    return models


def _models_in(folder: Path) -> list[Path]:
    found = [*folder.glob("*.[oO][nN][nN][xX]"), *folder.glob("*/model.onnx")]
    # macOS leaves a "._NAME" file of attributes beside each file that it copies.
    return sorted(path for path in found if not path.name.startswith("._") and not path.is_dir())


def name_of(path: Path) -> str:
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if path.name == "model.onnx":
        return path.parent.name or path.stem
    return path.name if os.path.isdir(path) else path.stem
