"""Define the event of a rebuilt image, and turn an untrusted one into a request for an allowed image."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self
from uuid import NAMESPACE_URL, UUID, uuid5

from pydantic import TypeAdapter, ValidationError

from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.request import KUBERNETES, Request, is_pod
from ortwatch.secrets.forms import redact
from ortwatch.targets.container import stored_image
from ortwatch.targets.container.engine import ENGINES, Engine
from ortwatch.targets.container.stored_image import HASH, REPOSITORY, Reference, StoredImage, inspect
from ortwatch.targets.kinds import engine_of

EVENT = "ortwatch.image.rebuilt"
EVENT_TEMPLATE = "{{ event.id }} {{ event.payload | tojson }}"
"""How a deployment's trigger hands the event to the flow. It is one string, because Prefect silently makes no run when
a value is missing or of the wrong type, and a string is neither."""
MAX_LABEL = 200
_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


@dataclass(frozen=True)
class Rebuild:
    """The event's payload. Anyone who can reach the server can send one, so it is never trusted."""

    image: str
    id: str | None = None
    digest: str | None = None
    label: str | None = None
    candidate: bool = False
    strict: bool = False

    def key(self, repository: str, build: str) -> UUID:
        """Return what every announcement of a build shares. A pull request's image is measured again at its release."""
        return uuid5(NAMESPACE_URL, json.dumps([EVENT, repository, build, self.candidate, self.strict]))


@dataclass(frozen=True)
class AllowList:
    """The repositories that an event may name."""

    engine: str
    """The kind of target that measures the image: an engine's name, or `k8s`."""
    patterns: tuple[str, ...]

    @classmethod
    def of(cls, target: str, patterns: Sequence[str]) -> Self:
        """Return a deployment's list, which has the repository of its own target and its patterns."""
        engine = KUBERNETES if is_pod(target) else engine_of(target)
        own = stored_image.parse(target.partition(":")[2]) if engine else None
        for pattern in patterns:
            if ":" in pattern.rpartition("/")[2] or "@" in pattern:
                fix = "Write it as [REGISTRY/]REPOSITORY, in which * stands for anything: registry.example/team/*"
                raise InputError("bad-flag", f"The pattern {pattern!r} has a tag or a digest.", fix)
        return cls(engine or "docker", (own.repository, *patterns) if own and own.repository else tuple(patterns))

    def admit(self, image: str) -> Reference | None:
        """Return the name to give the engine, or None if it is malformed or not allowed."""
        name = stored_image.parse(image)
        if not name or not name.repository:
            return None
        registry, path = self._split(name.repository)
        for allowed_registry, allowed_path in map(self._split, self.patterns):
            if not fnmatchcase(path, allowed_path):
                continue
            # Podman puts localhost/ before a name that has no registry. Such a name is never pulled.
            if (allowed_registry, registry) == ("localhost", "") and self.engine == "podman":
                return stored_image.parse(f"localhost/{image}")
            if (allowed_registry, registry) == ("", "localhost") or fnmatchcase(registry, allowed_registry):
                return name
        return None

    def refusal(self, image: str) -> InputError:
        allowed = ", ".join(self.patterns) or "nothing"
        message = f"{image!r:.200} is not an image that may be measured. The deployment allows: {allowed}."
        return InputError("image-not-allowed", message, "Add it with `serve --allow`, or to `allow` in prefect.yaml.")

    def _split(self, repository: str) -> tuple[str, str]:
        """Split a repository into registry and path as an engine does, so that a * never matches across the two."""
        first, slash, rest = repository.partition("/")
        is_host = slash and (first == "localhost" or first != first.lower() or any(mark in first for mark in ".:"))
        registry, path = (first.lower(), rest) if is_host else ("", repository)
        if self.engine in ("docker", KUBERNETES) and registry in ("", *_HUB):
            return "", path.removeprefix("library/")
        return registry, path


def identify(rebuild: Rebuild) -> tuple[Rebuild, str | None]:
    """Add the image's digest or id where the sender knows it, and also return what identifies the build.

    An engine here is believed only about an image that no registry has. Its copy of any other may be an old one, and
    measuring that would pass a build that nobody looked at.
    """
    name = stored_image.parse(rebuild.image)
    if not name or not name.repository:
        fix = "Write it as [REGISTRY/]NAME[:TAG][@DIGEST]."
        raise InputError("bad-target", f"{redact(rebuild.image)!r} is not the name of an image.", fix)
    if name.digest:
        return replace(rebuild, digest=name.digest), name.digest
    for engine in ENGINES:
        with suppress(MeasureError):
            image = inspect(Engine(engine), name.text)
            tags = [tag for tag in image.tags if tag.short_repository == name.short_repository] if image else []
            on_no_host = "." not in name.repository.rpartition("/")[0] and ":" not in name.repository
            if image and (any(not tag.has_registry for tag in tags) or (on_no_host and image.in_a_registry is False)):
                return replace(rebuild, id=image.id), image.build_id
    return rebuild, None


def apply_event(request: Request, event: str, allow: Sequence[str]) -> Request:
    """Apply an untrusted event, which can choose only an allowed image, a label and two switches."""
    rebuild, allowed = read_event(event), AllowList.of(request.target, allow)
    if not (name := allowed.admit(rebuild.image)):
        raise allowed.refusal(rebuild.image)
    return replace(
        request,
        target=f"{allowed.engine}:{_pinned(allowed, name, rebuild)}",
        track=request.track or name.short_repository,
        label=rebuild.label or request.label,
        candidate=request.candidate or rebuild.candidate,
        strict=request.strict or rebuild.strict,
    )


def read_event(event: str) -> Rebuild:
    fix = 'Send it with `ortwatch trigger`, or with a payload like {"image": "team/app:1.2"}.'
    try:
        rebuild = TypeAdapter(Rebuild).validate_json(event.partition(" ")[2], strict=True)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(
            "bad-event", f"The event's {next(iter(detail['loc']), 'payload')}: {detail['msg']}.", fix
        ) from None
    if not all(HASH.fullmatch(value) for value in (rebuild.id, rebuild.digest) if value is not None):
        raise InputError("bad-event", "The event's id and digest must each be sha256: and 64 hex digits.", fix)
    if len(rebuild.label or "") > MAX_LABEL:
        raise InputError("bad-event", f"The event's label is over {MAX_LABEL} characters.", fix)
    return rebuild


def _pinned(allowed: AllowList, name: Reference, rebuild: Rebuild) -> str:
    """Return the very build that was announced, though its tag may have moved on."""
    # A cluster can't say which repository an id belongs to, so it never runs one that an event names.
    if rebuild.id and allowed.engine in ENGINES and (image := inspect(Engine(allowed.engine), rebuild.id)):
        _require_name(image, name, allowed.engine)
        return rebuild.id
    if digest := rebuild.digest or name.digest:
        return f"{name.repository}@{digest}"
    if rebuild.id:
        place = f"The worker's {allowed.engine}" if allowed.engine in ENGINES else "The cluster"
        message = f"{place} doesn't have {name.text} with the id {rebuild.id}."
        raise MeasureError("image-missing", message, "Push the image, and announce it as NAME@DIGEST.")
    return name.text


def _require_name(image: StoredImage, name: Reference, engine: str) -> None:
    """Refuse an image that neither has nor had a name in the announced repository, whose track it would be saved on."""
    names = [
        known.text for known in (*image.tags, *image.digests, *image.former_tags) if known.repository != REPOSITORY
    ]
    if any(map(AllowList(engine, (name.repository or "",)).admit, names)):
        return
    why = "it belongs to another repository" if names else f"{engine} has no name for it, as when its tag has moved on"
    message = f"The id {image.id} is not an image that may be measured as {name.repository}: {why}."
    tag = f"{name.repository}:{image.id.removeprefix('sha256:')[:12]}"
    fix = (
        "Give each build a tag of its own, so that it keeps a name. "
        f"If this image is yours: {engine} tag {image.id} {tag} && ortwatch trigger {tag}"
    )
    raise InputError("image-not-allowed", message, fix)
