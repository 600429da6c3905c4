"""Parse an image's name, read the image from an engine, and protect baselines' images from pruning.

The grammar of names is that of the distribution project's `reference` package.
"""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortwatch.records.environment import Build, Image
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.home import home
from ortwatch.secrets.forms import redact
from ortwatch.secrets.known import learn_arguments, learn_variables
from ortwatch.targets.container.engine import ENGINES, Engine

_HOST = r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"((?:{_HOST}/)?{_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII
)
_ID = re.compile(r"(sha256:)?[0-9a-f]{12,64}")
_IMPLIED = re.compile(r"^(?:localhost/|(?:(?:index\.|registry-1\.)?docker\.io/)?(?:library/(?=[^/]+$))?)")

REPOSITORY = "localhost/ortwatch-baseline"
_TAG = re.compile(rf"{REPOSITORY}:[0-9a-f]+-[0-9a-f]{{64}}")
PIN_LABEL = "ortwatch.baseline"
HASH = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class Reference:
    text: str
    repository: str | None = None
    """The repository, or None if the reference is an image's id."""
    tag: str | None = None
    digest: str | None = None

    @property
    def short_repository(self) -> str | None:
        """Return the repository without the default prefixes, which one engine adds and the other leaves out."""
        return self.repository and _IMPLIED.sub("", self.repository)

    @property
    def has_registry(self) -> bool:
        return self.repository is not None and not self.repository.startswith("localhost/")


def parse(text: str) -> Reference | None:
    """Parse an image's name or id. Return None unless it is well formed, and so safe to pass to an engine."""
    if _ID.fullmatch(text):
        return Reference(text)
    if len(text) > 500 or not (match := _NAME.fullmatch(text)):
        return None
    repository, tag, digest = match.groups()
    return Reference(text, repository, tag or (None if digest else "latest"), digest)


def reference(text: str) -> Reference:
    """Parse the image of a target, or refuse it."""
    if not (parsed := parse(text)):
        fix = "Write it as [REGISTRY/]NAME[:TAG][@DIGEST], with the name in lower case, or give its id."
        raise InputError("bad-target", f"{redact(text)!r} is not the name of an image.", fix)
    return parsed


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
    """The tags that the image used to have. Only Podman remembers them."""
    in_a_registry: bool | None
    """Whether it was pulled or pushed. None if unknown: Podman and containerd give built images a digest too."""
    size: int = 0

    @property
    def receipt(self) -> Path:
        """Return the file that records that ortwatch pulled the image.

        A registry may forget last night's image, which would then seem to be built here.
        """
        return home() / "pulled" / self.id.removeprefix("sha256:")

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
    learn_variables(assignment.partition("=")[::2] for assignment in config.get("Env", []))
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
        tags=list(filter(None, map(parse, data.get("RepoTags") or []))),
        digests=list(filter(None, map(parse, data.get("RepoDigests") or []))),
        former_tags=list(filter(None, map(parse, data.get("NamesHistory") or []))),
        in_a_registry=_in_a_registry(data),
        size=int(data.get("Size") or 0),
    )


def _in_a_registry(data: dict[str, Any]) -> bool | None:
    identity = data.get("Identity") or {}
    if identity.get("Pull") or identity.get("Build"):
        return bool(identity.get("Pull"))
    if (data.get("GraphDriver") or {}).get("Name") == "overlay2":  # Docker's classic store
        return bool(data.get("RepoDigests"))
    return None


def keep_images(engine_name: str, scope: str, builds: Collection[Build], untag: bool = True) -> list[Build]:
    """Tag these builds' images for `scope`, and with `untag` no others. Return the builds that couldn't be tagged."""
    if engine_name not in ENGINES or not re.fullmatch(r"[0-9a-f]{1,63}", scope):
        raise ValueError(f"{engine_name!r} must be an engine, and {scope!r} a short hex string")
    engine, prefix = Engine(engine_name), f"{REPOSITORY}:{scope}-"
    present = our_tags(engine)
    wanted = {prefix + build.id.removeprefix("sha256:"): build for build in builds if build.id}
    untagged = [
        build
        for tag, build in wanted.items()
        if tag not in present
        and not ((image := held_image(engine, build, present)) and engine.ask("tag", image.id, tag).ok)
    ]
    for tag in present:
        if untag and tag.startswith(prefix) and tag not in wanted:
            # By name and without --force, this deletes an image only if it has no other name and no container.
            engine.ask("rmi", tag)
    return untagged


def our_tags(engine: Engine) -> list[str]:
    names = engine.lines("images", "--format={{.Repository}}:{{.Tag}}", REPOSITORY)
    return list(dict.fromkeys(filter(_TAG.fullmatch, names)))


def held_image(engine: Engine, build: Build, tags: Collection[str]) -> StoredImage | None:
    """Return the engine's image of a build, or None. Only well-formed ids from the history reach the engine."""
    if not build.image or not build.id or not HASH.fullmatch(build.id):
        return None
    ids = [build.image.id] if HASH.fullmatch(build.image.id) else []
    for name in [*ids, *(tag for tag in tags if tag.endswith(build.id.removeprefix("sha256:")))]:
        if (image := inspect(engine, name)) and image.build_id == build.id:
            return image
    return None


def only_here(engine: Engine, scope: str, build: Build) -> StoredImage | None:
    """Return the engine's image of a build, unless a registry is known to have it."""
    image = held_image(engine, build, [f"{REPOSITORY}:{scope}-{(build.id or '').removeprefix('sha256:')}"])
    can_be_pulled = image and build.image and build.image.digest and (image.in_a_registry or image.receipt.exists())
    return None if can_be_pulled else image


def pin(engine: Engine, scope: str, image: StoredImage) -> None:
    """Create a container that is never started, since `image prune -a` leaves an image that has one."""
    name = _pin_prefix(scope) + image.build_id.removeprefix("sha256:")
    flags = f"--name={name}", f"--label={PIN_LABEL}=1", "--pull=never", "--network=none", "--entrypoint=/never-started"
    if not (answer := engine.ask("create", *flags, image.id)).ok:
        raise MeasureError("engine-unreachable", f"{engine.name} couldn't create a container: {answer.complaint}")


def unpin_others(engine: Engine, scope: str, builds: Collection[Build]) -> set[str]:
    """Remove the containers of `scope` but those of these builds, and return the ids of the builds that have one."""
    prefix = _pin_prefix(scope)
    names = engine.lines("ps", "--all", f"--filter=label={PIN_LABEL}", "--format={{.Names}}")
    pins = {f"sha256:{name.removeprefix(prefix)}": name for name in names if name.startswith(prefix)}
    wanted = {*pins}.intersection(build.id for build in builds)
    if others := [name for build, name in pins.items() if build not in wanted]:
        engine.ask("rm", "--volumes", *others)
    return wanted


def _pin_prefix(scope: str) -> str:
    return f"ortwatch-baseline-{scope}-"
