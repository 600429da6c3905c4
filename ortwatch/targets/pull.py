"""Turns an image's name into an image that the engine holds, pulling it when that is right."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from time import sleep

from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.home import home
from ortwatch.records.progress import Progress
from ortwatch.records.request import Pull
from ortwatch.targets.engine import PULL_SECONDS, Answer, Engine
from ortwatch.targets.reference import Reference
from ortwatch.targets.stored_image import StoredImage, inspect

PAUSES = (1, 3, 9)
# Both engines pass on the words of Go's network library. A host that doesn't exist is a mistake, and isn't among these.
_NETWORK = re.compile(
    r"i/o timeout|handshake timeout|Timeout exceeded|deadline exceeded|connection (refused|reset|timed out)|\bEOF\b"
    r"|broken pipe|no route to host|network is unreachable|server misbehaving|temporary failure in name resolution"
    r"|Bad Gateway|Service Unavailable|Gateway Time-?out|Internal Server Error",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Resolved:
    image: StoredImage
    digest: str | None = None
    notes: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Puller:
    engine: Engine
    policy: Pull | None
    platform: str | None

    def resolve(self, name: Reference, progress: Progress) -> Resolved:
        image = inspect(self.engine, name.text)
        if image is None:
            if self.policy == "never" or not name.has_registry:
                fix = "Build it, or allow a pull." if name.has_registry else "Build it, or check its name."
                raise MeasureError("image-missing", f"{self.engine.name} has no image {name.text}.", fix)
            return self._pulled(name, progress, f"{self.engine.name} has no image {name.text}, and can't pull it.")
        name = _in_full(name, image)
        digests = _digests(name, image)
        if self.policy in ("never", "missing") or not name.has_registry or name.digest:
            return Resolved(image, next(iter(digests), None))
        if self.policy is None and (kept := self._built_here(name, image, digests)):
            return kept
        return self._pulled(name, progress, f"{self.engine.name} can't pull {name.text}, so its copy may be old.")

    def pull(self, name: str) -> Answer:
        """It is tried again after a fault of the network, and not after a registry's refusal."""
        for pause in PAUSES:
            answer = self._pull_once(name)
            if answer.ok or not _NETWORK.search(answer.complaint.rpartition("\n")[2]):
                return answer
            sleep(pause)
        return self._pull_once(name)

    def _pull_once(self, name: str) -> Answer:
        platform = [f"--platform={self.platform}"] if self.platform else []
        return self.engine.ask("pull", "--quiet", *platform, name, seconds=PULL_SECONDS)

    def _built_here(self, name: Reference, image: StoredImage, digests: list[str]) -> Resolved | None:
        if not digests:
            return Resolved(image)
        if image.in_a_registry or _receipt(image).exists():
            return None
        # A pull by digest moves no tag, and succeeds only if the registry has this very image.
        for digest in digests:
            if (answer := self.pull(digest)).ok:
                return None
        message = f"{name.text} was taken to be built here and wasn't pulled, as its registry didn't offer this image."
        fix = "Pass --pull always to measure the registry's image, or --pull never to skip the question."
        return Resolved(image, notes=(Finding("image-not-pulled", "info", message, fix, evidence=answer.complaint),))

    def _pulled(self, name: Reference, progress: Progress, failure: str) -> Resolved:
        progress(f"Pulling {name.text}", 0, 0)
        answer = self.pull(name.text)
        image = inspect(self.engine, name.text) if answer.ok else None
        if image is None:
            fix = f"Check the name and `{self.engine.name} login`. With --pull missing, a copy that is here is used."
            raise MeasureError("image-missing", failure, fix, answer.complaint or None)
        with contextlib.suppress(OSError):
            _receipt(image).parent.mkdir(parents=True, exist_ok=True)
            _receipt(image).touch()
        return Resolved(image, next(iter(_digests(_in_full(name, image), image)), None))


def _receipt(image: StoredImage) -> Path:
    """Proof that we pulled it. A registry may forget last night's image, which would then seem to be built here."""
    return home() / "pulled" / image.id.removeprefix("sha256:")


def _in_full(name: Reference, image: StoredImage) -> Reference:
    """The name as the engine holds it. Podman may have put `localhost/` or a registry before a short one."""
    if name.digest or not name.repository:
        return name
    same = [tag for tag in image.tags if tag.tag == name.tag and f"/{tag.repository}".endswith(f"/{name.repository}")]
    return min(same, key=lambda tag: (tag.repository != name.repository, tag.has_registry), default=name)


def _digests(name: Reference, image: StoredImage) -> list[str]:
    if not name.has_registry or image.in_a_registry is False:
        return []
    if name.digest:
        return [f"{name.repository}@{name.digest}"]
    return [each.text for each in image.digests if each.has_registry and each.short_repository == name.short_repository]
