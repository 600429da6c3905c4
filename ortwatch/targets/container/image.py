"""Provide `docker:IMAGE` and `podman:IMAGE` targets, and pull their images when needed."""

import contextlib
import re
from dataclasses import dataclass

from tenacity import wait_exponential

from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.request import Progress, Pull, TargetOptions
from ortwatch.targets.container import stored_image
from ortwatch.targets.container.engine import (
    PULL_SECONDS,
    Answer,
    Engine,
    Grant,
    read_engine_args,
    retrying_while,
    value_of,
)
from ortwatch.targets.container.entry_point import EntryPoint
from ortwatch.targets.container.launch import Launch, sweep
from ortwatch.targets.container.stored_image import Reference, StoredImage, held_image, inspect, our_tags
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent
from ortwatch.targets.transport.connection import Stopped, Unreachable
from ortwatch.targets.transport.probe import agent_for

# Both engines pass on the words of Go's network library. A host that doesn't exist is a mistake, and isn't among these.
NETWORK_FAULT = re.compile(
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
        """Pull an image. A network fault is retried after 1, 3 and 9 seconds, but a registry's refusal is not."""
        platform = [f"--platform={self.platform}"] if self.platform else []
        retrying = retrying_while(_is_network_fault, attempts=4, wait=wait_exponential(exp_base=3))
        return retrying(self.engine.ask, "pull", "--quiet", *platform, name, seconds=PULL_SECONDS)

    def _built_here(self, name: Reference, image: StoredImage, digests: list[str]) -> Resolved | None:
        if not digests:
            return Resolved(image)
        if image.in_a_registry or image.receipt.exists():
            return None
        # A pull by digest moves no tag, and succeeds only if the registry has this very image.
        for digest in digests:
            if (answer := self.pull(digest)).ok:
                return None
        if _is_network_fault(answer):
            message = f"The registry of {name.text} can't be reached, so the copy that is here may be old."
            fix = "Run again when it is back. If the image was built here, pass --pull never."
            raise MeasureError("image-missing", message, fix, answer.complaint)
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
            image.receipt.parent.mkdir(parents=True, exist_ok=True)
            image.receipt.touch()
        return Resolved(image, next(iter(_digests(_in_full(name, image), image)), None))


def _is_network_fault(answer: Answer) -> bool:
    return not answer.ok and bool(NETWORK_FAULT.search(answer.complaint.rpartition("\n")[2]))


def _in_full(name: Reference, image: StoredImage) -> Reference:
    """Return the name as the engine holds it. Podman may have put `localhost/` or a registry before a short one."""
    if name.digest or not name.repository:
        return name
    same = [tag for tag in image.tags if tag.tag == name.tag and f"/{tag.repository}".endswith(f"/{name.repository}")]
    return min(same, key=lambda tag: (tag.repository != name.repository, tag.has_registry), default=name)


def _digests(name: Reference, image: StoredImage) -> list[str]:
    if not name.has_registry or image.in_a_registry is False:
        return []
    if name.digest:
        return [f"{name.repository}@{name.digest}"]
    return [
        known.text for known in image.digests if known.has_registry and known.short_repository == name.short_repository
    ]


class ImageTarget(Target):
    def __init__(self, engine: str, name: str, options: TargetOptions) -> None:
        super().__init__(f"{engine}:{name}")
        parsed = stored_image.reference(name)
        self.track = parsed.short_repository or name
        self._engine, self._reference, self._options = Engine(engine), parsed, options
        self._flags = read_engine_args(options.engine_args)
        self._grant = Grant(engine, options.gpus, self._flags)
        self._puller = Puller(self._engine, options.pull, value_of(self._flags, "--platform"))
        self._resolved: Resolved | None = None

    def prepare(self, progress: Progress) -> None:
        self._resolve(progress)

    def start(self, progress: Progress) -> Agent:
        resolved = self._resolve(progress)
        launch = Launch(self.name, self._engine, resolved.image, self._flags, self._grant)
        entry = launch.entry_point(self._options.keep_entry_point)
        self.build_id = resolved.image.build_id
        self.image = resolved.image.record(self._reference.text, resolved.digest, entry.decision)
        try:
            agent = self._agent(launch, entry, progress)
        except Stopped:
            raise
        except Unreachable as error:
            raise Unreachable(error.finding.code, error.finding.message, self._fix(entry), error.printed) from None
        agent.notes += resolved.notes
        agent.no_gpu_reason = self._grant.no_gpu_reason
        return agent

    def earlier(self, build: Build) -> Target | None:
        if not build.image:
            return None
        try:
            image = held_image(self._engine, build, our_tags(self._engine)) or self._pull_earlier(build)
        except MeasureError:
            return None
        if image is None:
            return None
        target = ImageTarget(self._engine.name, image.id, self._options)
        target.track, target._resolved = self.track, Resolved(image, build.image.digest)
        return target

    def _resolve(self, progress: Progress) -> Resolved:
        sweep(self._engine)
        self._resolved = self._resolved or self._puller.resolve(self._reference, progress)
        return self._resolved

    def _pull_earlier(self, build: Build) -> StoredImage | None:
        name = stored_image.parse(build.image.digest or "") if build.image else None
        if not name or not name.digest or not name.has_registry or self._options.pull == "never":
            return None
        own = [self._reference, self._resolved and stored_image.parse(self._resolved.digest or "")]
        if name.short_repository not in [known.short_repository for known in own if known and known.has_registry]:
            return None
        image = inspect(self._engine, name.text) if self._puller.pull(name.text).ok else None
        return image if image and image.build_id == build.id else None

    def _agent(self, launch: Launch, entry: EntryPoint, progress: Progress) -> Agent:
        command = [*entry.dropped, *launch.image.command]
        if self._options.python:
            return agent_for(launch.with_python(entry.kept, self._options.python), command)
        return agent_for(launch.with_any_python(entry.kept, command, progress), command)

    def _fix(self, entry: EntryPoint) -> str:
        fixes = [
            self._options.python and f"Check that {self._options.python} is a Python 3.8 or newer in the image.",
            entry.kept and f"{entry.kept[0]} ran first; to leave it out, pass --engine-arg=--entrypoint=",
            self._flags and "Check each --engine-arg.",
        ]
        return "\n".join(fix for fix in fixes if fix) or f"Check that `{self._engine.name} run` can start the image."
