"""Generate the files that `init` writes for a user's project."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from tzlocal import get_localzone_name

from ortwatch.data.suites import name_of
from ortwatch.records.app import AppSession
from ortwatch.verdicts.app import described

SUITE = "ortwatch.toml"
WORKER_FOLDER = "/project"
_NOT_OURS = ("node_modules", "site-packages")


def find_models(folder: Path) -> list[Path]:
    """Return the models in a folder, relative to it, leaving out those of installed packages."""
    found = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_OURS]
        found += [Path(root, name) for name in names if name.lower().endswith(".onnx") and not name.startswith(".")]
    return sorted(path.relative_to(folder) for path in found)


def suite_text(models: Sequence[Path], providers: Sequence[str]) -> str:
    names = Counter(map(name_of, models))
    tables = [
        f"\n[[models]]\npath = {_quoted(path.as_posix())}"
        + (f"\nname = {_quoted(path.with_suffix('').as_posix())}" if names[name_of(path)] > 1 else "")
        for path in models
    ]
    return from_template(SUITE, PROVIDERS=_quoted(providers), MODELS="\n".join(tables))


def app_suite_text(command: str, sessions: Mapping[str, AppSession]) -> str:
    lines = []
    for name, session in sessions.items():
        inputs = "its own inputs" if session.calls else "no inputs"
        lines += ["", f"{name}: {session.path or 'from memory'}, with {inputs}"]
        lines += [f"  {setting} = {text}" for setting, text in described(session).items()]
    comments = "\n".join(f"# {_quoted(line)[1:-1]}".rstrip() for line in lines)
    return from_template("app.toml", APP=_quoted(command), SESSIONS=comments)


def deployments_text(folder: str, suite: str, target: str, zone: str, **options: object) -> str:
    """Return prefect.yaml. Those `options` that are set become parameters of the flow."""
    values = {"FOLDER": folder, "SUITES": [suite], "TARGET": target, "ZONE": zone}
    lines = "".join(f"\n    {name}: {_quoted(value)}" for name, value in options.items() if value)
    return from_template("prefect.yaml", OPTIONS=lines, **{name: _quoted(value) for name, value in values.items()})


def worker_texts(paths: Sequence[Path]) -> dict[str, str]:
    """Return the files for a worker in a cluster, whose image holds these files of the project."""
    copies = (
        f"COPY --chown=10001 {_quoted([path.as_posix(), f'{WORKER_FOLDER}/{path.as_posix()}'])}" for path in paths
    )
    return {
        "ortwatch-worker.yaml": from_template("ortwatch-worker.yaml"),
        "ortwatch-worker.Dockerfile": from_template("ortwatch-worker.Dockerfile", COPIES="\n".join(copies)),
    }


def local_time_zone() -> str:
    """Return the name of the host's time zone, or UTC if it has none or its settings conflict."""
    try:
        return get_localzone_name() or "UTC"
    except (LookupError, ValueError):
        return "UTC"


def _quoted(value: object) -> str:
    """Quote a value as JSON, whose strings and lists are valid TOML and YAML too."""
    return json.dumps(value, ensure_ascii=False)


def from_template(template: str, **values: str) -> str:
    text = files("ortwatch.data").joinpath("templates", template).read_text(encoding="utf-8")
    return re.sub(r"@([A-Z]+)@", lambda match: values[match[1]], text)
