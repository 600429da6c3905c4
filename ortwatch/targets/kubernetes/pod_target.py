"""Provide `k8s:IMAGE` targets."""

import copy
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from ortwatch.agent.discovery import PYTHON_IS_NAMED
from ortwatch.records.environment import Build, Image
from ortwatch.records.finding import Finding, InputError, MeasureError, OrtwatchError
from ortwatch.records.request import KUBERNETES, Progress, TargetOptions
from ortwatch.secrets.known import learn_variables
from ortwatch.targets.container import stored_image
from ortwatch.targets.container.entry_point import EntryPoint, decide
from ortwatch.targets.container.stored_image import HASH
from ortwatch.targets.kubernetes.gpus import request_gpu
from ortwatch.targets.kubernetes.image_command import COMMAND, ImageCommand, read_command, read_script, variables_of
from ortwatch.targets.kubernetes.kubectl import Kubectl
from ortwatch.targets.kubernetes.manifest import PodRequest, PullPolicy
from ortwatch.targets.kubernetes.pod import PodExec
from ortwatch.targets.kubernetes.pod_launch import IDLE_SHELL, PodLaunch
from ortwatch.targets.kubernetes.pod_state import PodState, PullFailed
from ortwatch.targets.kubernetes.reservation import Reservation, reserve
from ortwatch.targets.kubernetes.template import PodTemplate, read_template
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent, Runtime
from ortwatch.targets.transport.connection import ARGUMENTS, Stopped, Unreachable
from ortwatch.targets.transport.probe import agent_for

_LOADED = re.compile(r"[^@]+|.*/import-\d{4}-\d\d-\d\d@.*")
"""An image that came from no registry has no digest, or one under a name that containerd's import made up."""
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class PodTarget(Target):
    asks_for_gpu = True

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(f"{KUBERNETES}:{name}")
        self._reference, self._options = stored_image.reference(name), options
        self.track = self._reference.short_repository or name
        path = options.pod_template
        self._template = PodTemplate() if path is None else read_template(path, self._reference)
        self._kubectl = Kubectl(options.namespace or self._template.namespace)
        if self._kubectl.namespace and not _NAMESPACE.fullmatch(self._kubectl.namespace):
            message = f"{self._kubectl.namespace!r} is not the name of a namespace."
            raise InputError("bad-flag", message, "Give --namespace lower-case letters, digits and hyphens.")
        if options.gpus not in (None, "all", "none"):
            fix = "Use all or none. For more than one GPU, give --pod-template an nvidia.com/gpu limit."
            raise InputError("bad-target", f"--gpus {options.gpus}: Kubernetes chooses a pod's GPUs itself.", fix)
        self._exact: tuple[str, PullPolicy] | None = None
        """Once the build is known, its digest or id and how to get it, so that a tag that moves changes nothing."""
        self._first: Agent | OrtwatchError | None = None

    @contextmanager
    def queued(self, progress: Progress) -> Iterator[None]:
        """Start the first pod, since it is the scheduler that queues runs. `start` then gives its agent or error."""
        with ExitStack() as stack:
            try:
                self._first = stack.enter_context(closing(self.start(progress)))
            except OrtwatchError as error:
                self._first = error
            yield

    def start(self, progress: Progress) -> Agent:
        first, self._first = self._first, None
        if isinstance(first, OrtwatchError):
            raise first
        if first:
            return first
        progress(f"Starting the pod of {self.name}", 0, 0)
        with ExitStack() as stack:
            reservation = stack.enter_context(reserve(self._kubectl))
            gpus = reservation.gpus or request_gpu(self._kubectl, self._template, self._options.gpus, self.needs_gpu)
            variables = {PYTHON_IS_NAMED: "1"} if self._options.python else {}
            image, pull = self._exact or (self._reference.text, self._pull_policy())
            request = PodRequest(self._template, image, pull, gpus, variables, IDLE_SHELL)
            connection, notes = self._connect(reservation, request, progress)
            if reservation.node:
                stack.callback(connection.pod.delete)
            with ExitStack() as until_ready:
                until_ready.callback(lambda: connection.close())
                self._record(connection.pod.state)
                seen = variables_of(Agent(connection, Runtime()))
                learn_variables(seen.items())  # The values of Secrets are known only here.
                connection, command = self._through_entry_point(connection, notes)
                agent = agent_for(connection, command)
                if reservation.node:
                    gpus.require_same(agent)
                else:
                    reservation.node, reservation.gpus = self.node, gpus.shared(agent, seen)
                until_ready.pop_all()
            connection.on_close.push(stack.pop_all())
        agent.notes += notes
        agent.no_gpu_reason = gpus.no_gpu_reason
        return agent

    def earlier(self, build: Build) -> Target | None:
        """The pod gets production's Secrets, so the history may choose only among the target's own builds."""
        stored = (build.image.digest or build.image.id) if build.image else ""
        if not (self._exact and _LOADED.fullmatch(self._exact[0]) and _LOADED.fullmatch(stored)):
            stored = f"{self._reference.repository}@{stored.partition('@')[2]}" if self._reference.repository else ""
        if not (exact := self._exactly(stored)):
            return None
        target = copy.copy(self)
        target.name, target._exact, target._first = f"{KUBERNETES}:{exact[0]}", exact, None
        return target

    def _pull_policy(self) -> PullPolicy:
        if self._options.pull == "never" or not self._reference.has_registry:
            return "Never"
        return "IfNotPresent" if self._options.pull == "missing" or self._reference.digest else "Always"

    def _exactly(self, text: str) -> tuple[str, PullPolicy] | None:
        """Return how to start a digest or an id. Only the target's own repository is ever pulled from."""
        name = stored_image.parse(text)
        if not name or not (name.digest or HASH.fullmatch(text)):
            return None
        is_ours = name.digest and name.short_repository == self._reference.short_repository
        return text, "IfNotPresent" if is_ours and self._pull_policy() != "Never" else "Never"

    def _connect(
        self, reservation: Reservation, request: PodRequest, progress: Progress
    ) -> tuple[PodExec, list[Finding]]:
        """Start the pod. An image that can't be pulled is still used if it was loaded into the node, and not pulled."""
        launch = PodLaunch(self.name, reservation, list(filter(None, [self._options.python])), progress)
        try:
            return launch.connect(request), []
        except PullFailed as error:
            # A node that has an image from two repositories reports either, and may have dropped it since.
            if request.pull == "Never" != self._pull_policy() and (digest := request.image.partition("@")[2]):
                ours = f"{self._reference.repository}@{digest}"
                return launch.connect(replace(request, image=ours, pull="IfNotPresent")), []
            if request.pull != "Always" or self._options.pull:
                raise
            failure = error
        try:
            connection = launch.connect(replace(request, pull="Never"))
        except PullFailed:
            raise failure from None
        if not _LOADED.fullmatch(connection.pod.state.image_id):  # Its tag may have moved since it was pulled.
            connection.close()
            connection.pod.delete()
            raise failure
        message = f"{self._reference.text} was loaded into its node, and its registry didn't offer it."
        fix = "Pass --pull always to measure the registry's image, or --pull never to skip the question."
        return connection, [Finding("image-not-pulled", "info", message, fix, evidence=failure.finding.evidence)]

    def _record(self, state: PodState) -> None:
        """Note the build that runs. A node may know it by several digests, so one that was asked for comes first."""
        asked = stored_image.parse(self._exact[0]) if self._exact else self._reference
        ran = f"{asked.repository}@{asked.digest}" if asked and asked.digest else state.image_id
        ran = f"sha256:{ran}" if re.fullmatch(r"[0-9a-f]{64}", ran) else ran
        if not (exact := self._exactly(ran)):
            message = f"The node doesn't say which build of {self.name} it runs."
            raise MeasureError("pod-not-started", message, "Name the image by its digest.", ran or None)
        self._exact, self.node, self.build_id = exact, state.node, ran.rpartition("@")[2]
        self.image = Image(self._reference.text, self.build_id, ran if "@" in ran else None)

    def _through_entry_point(self, plain: PodExec, notes: list[Finding]) -> tuple[PodExec, list[str]]:
        """Start the supervisor again behind the entry point's wrappers, and return it and the application's command."""
        agent, state, python = Agent(plain, Runtime()), plain.pod.state, self._options.python
        found = read_command(agent, self._template, state.running)
        if not found and "no command specified" not in state.complaint(COMMAND).lower():
            notes.append(_command_unknown(self.name, state.complaint(COMMAND)))
        found = found or ImageCommand([], [])
        entry = decide(found.entry_point, partial(read_script, agent), self._options.keep_entry_point)
        self.image = self.image and replace(self.image, entry_point=entry.decision)
        command = [*entry.dropped, *found.command]
        if not (entry.kept or python):
            return plain, command
        plain.close()
        try:
            return PodExec(plain.pod, [*entry.kept, *([python, *ARGUMENTS] if python else plain.words)]), command
        except Stopped:
            raise
        except Unreachable as error:
            raise Unreachable(error.finding.code, error.finding.message, self._fix(entry), error.printed) from None

    def _fix(self, entry: EntryPoint) -> str:
        fixes = [
            self._options.python and f"Check that {self._options.python} is a Python 3.8 or newer in the image.",
            entry.kept
            and f"{entry.kept[0]} ran first; to leave it out, give the container a command in --pod-template.",
        ]
        return "\n".join(fix for fix in fixes if fix)


def _command_unknown(target: str, complaint: str) -> Finding:
    message = f"The command of {target} couldn't be read, so any variables that its start script sets weren't applied."
    fix = "Give the container its command in --pod-template."
    return Finding("command-unknown", "warning", message, fix, evidence=complaint or None)
