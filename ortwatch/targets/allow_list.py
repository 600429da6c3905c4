"""Which images an event may name."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from ortwatch.records.finding import InputError
from ortwatch.targets import reference
from ortwatch.targets.kinds import engine_of
from ortwatch.targets.reference import Reference

_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


@dataclass(frozen=True)
class AllowList:
    engine: str
    patterns: tuple[str, ...]

    @classmethod
    def of(cls, target: str, patterns: Sequence[str]) -> Self:
        """A deployment's: the repository of its own target, and its patterns."""
        engine = engine_of(target)
        own = reference.parse(target.partition(":")[2]) if engine else None
        for pattern in patterns:
            if ":" in pattern.rpartition("/")[2] or "@" in pattern:
                fix = "Write it as [REGISTRY/]REPOSITORY, in which * stands for anything: registry.example/team/*"
                raise InputError("bad-flag", f"The pattern {pattern!r} has a tag or a digest.", fix)
        return cls(engine or "docker", (own.repository, *patterns) if own and own.repository else tuple(patterns))

    def admit(self, image: str) -> Reference | None:
        """The name to give the engine, or None if it is malformed or not allowed."""
        name = reference.parse(image)
        if not name or not name.repository:
            return None
        registry, path = self._split(name.repository)
        for allowed_registry, allowed_path in map(self._split, self.patterns):
            if not fnmatchcase(path, allowed_path):
                continue
            # Podman puts localhost/ before a name that has no registry. Such a name is never pulled.
            if (allowed_registry, registry) == ("localhost", "") and self.engine == "podman":
                return reference.parse(f"localhost/{image}")
            if (allowed_registry, registry) == ("", "localhost") or fnmatchcase(registry, allowed_registry):
                return name
        return None

    def refusal(self, image: str) -> InputError:
        allowed = ", ".join(self.patterns) or "nothing"
        message = f"{image!r:.200} is not an image that may be measured. The deployment allows: {allowed}."
        return InputError("image-not-allowed", message, "Add it with `serve --allow`, or to `allow` in prefect.yaml.")

    def _split(self, repository: str) -> tuple[str, str]:
        """The registry, as an engine tells it from a path, and the path. A * never crosses from one to the other."""
        first, slash, rest = repository.partition("/")
        is_host = slash and (first == "localhost" or first != first.lower() or any(mark in first for mark in ".:"))
        registry, path = (first.lower(), rest) if is_host else ("", repository)
        if self.engine == "docker" and registry in ("", *_HUB):
            return "", path.removeprefix("library/")
        return registry, path
