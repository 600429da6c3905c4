"""An image that an engine holds, read the same way from every engine."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from ortwatch.records.environment import Image
from ortwatch.records.finding import MeasureError
from ortwatch.records.known_secrets import learn_arguments, learn_variables
from ortwatch.records.secrets import redact
from ortwatch.targets import reference
from ortwatch.targets.engine import Engine
from ortwatch.targets.reference import Reference


@dataclass(frozen=True)
class StoredImage:
    id: str
    build_id: str
    architecture: str
    created: str | None
    entry_point: list[str]
    command: list[str]
    labels: dict[str, str]
    tags: list[Reference]
    digests: list[Reference]
    former_tags: list[Reference]
    """Only Podman remembers them."""
    in_a_registry: bool | None
    """None where the engine can't tell: Podman and containerd give a digest to an image that was built here too."""

    def record(self, name: str, digest: str | None, entry_point: str) -> Image:
        labels = (self.labels.get(f"org.opencontainers.image.{key}") for key in ("revision", "source", "version"))
        # These are compared with the baseline's stored labels, so they must be redacted in the same way.
        revision, source, version = (redact(label) if label else None for label in labels)
        return Image(name, self.id, digest, self.created, revision, source, version, entry_point)


def inspect(engine: Engine, name: str) -> StoredImage | None:
    answer = engine.ask("image", "inspect", name)
    if not answer.ok:
        return None
    try:
        return _read(json.loads(answer.text)[0])
    except (ValueError, LookupError, TypeError, AttributeError):
        message = f"{engine.name} describes {name} in a way that ortwatch can't read."
        raise MeasureError("engine-unreachable", message, f"Check `{engine.name} image inspect {name}`.") from None


def _read(data: dict[str, Any]) -> StoredImage:
    # Engines differ in whether an empty field is null, empty or left out.
    config = {key: value for key, value in (data.get("Config") or {}).items() if value}
    learn_variables(each.partition("=")[::2] for each in config.get("Env", []))
    learn_arguments([*config.get("Entrypoint", []), *config.get("Cmd", [])])
    software = {key: config.get(key) for key in ("Env", "Entrypoint", "Cmd", "User", "WorkingDir", "Labels")}
    parts = [data["RootFS"].get("Layers"), data.get("Os"), data.get("Architecture"), software]
    return StoredImage(
        id="sha256:" + data["Id"].removeprefix("sha256:"),
        build_id="sha256:" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest(),
        architecture=data.get("Architecture") or "",
        created=data.get("Created") or None,
        entry_point=config.get("Entrypoint", []),
        command=config.get("Cmd", []),
        labels=config.get("Labels", {}),
        tags=list(filter(None, map(reference.parse, data.get("RepoTags") or []))),
        digests=list(filter(None, map(reference.parse, data.get("RepoDigests") or []))),
        former_tags=list(filter(None, map(reference.parse, data.get("NamesHistory") or []))),
        in_a_registry=_in_a_registry(data),
    )


def _in_a_registry(data: dict[str, Any]) -> bool | None:
    identity = data.get("Identity") or {}
    if identity.get("Pull") or identity.get("Build"):
        return bool(identity.get("Pull"))
    if (data.get("GraphDriver") or {}).get("Name") == "overlay2":  # Docker's classic store
        return bool(data.get("RepoDigests"))
    return None
