"""`docker:IMAGE` and `podman:IMAGE`: an image, as it is."""

from ortwatch.records.environment import Build
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.progress import Progress
from ortwatch.records.request import TargetOptions
from ortwatch.records.secrets import redact
from ortwatch.targets import engine_args, reference
from ortwatch.targets.agent import Agent
from ortwatch.targets.baseline_tags import held_image, our_tags
from ortwatch.targets.connection import Stopped, Unreachable
from ortwatch.targets.container import sweep
from ortwatch.targets.engine import Engine
from ortwatch.targets.entry_point import EntryPoint
from ortwatch.targets.gpus import Grant
from ortwatch.targets.launch import Launch
from ortwatch.targets.pull import Puller, Resolved
from ortwatch.targets.search import agent_for
from ortwatch.targets.stored_image import StoredImage, inspect
from ortwatch.targets.target import Target


class ImageTarget(Target):
    def __init__(self, engine: str, name: str, options: TargetOptions) -> None:
        super().__init__(f"{engine}:{name}")
        if not (parsed := reference.parse(name)):
            fix = "Write it as [REGISTRY/]NAME[:TAG][@DIGEST], with the name in lower case, or give its id."
            raise InputError("bad-target", f"{redact(name)!r} is not the name of an image.", fix)
        self.track = parsed.short_repository or name
        self._engine, self._reference, self._options = Engine(engine), parsed, options
        self._flags = engine_args.read(options.engine_args)
        self._grant = Grant(engine, options.gpus, self._flags)
        self._puller = Puller(self._engine, options.pull, engine_args.value_of(self._flags, "--platform"))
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
        name = reference.parse(build.image.digest or "") if build.image else None
        if not name or not name.digest or not name.has_registry or self._options.pull == "never":
            return None
        own = [self._reference, self._resolved and reference.parse(self._resolved.digest or "")]
        if name.short_repository not in [each.short_repository for each in own if each and each.has_registry]:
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
