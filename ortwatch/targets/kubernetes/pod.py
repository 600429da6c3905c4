"""Wait for a pod to start, run programs in it, and learn from it why an agent was lost."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ortwatch.records.finding import MeasureError, OrtwatchError
from ortwatch.records.request import Progress
from ortwatch.targets.container import portable
from ortwatch.targets.container.image import NETWORK_FAULT
from ortwatch.targets.container.launch import LABEL
from ortwatch.targets.kubernetes.kubectl import Json, Kubectl, missing_right
from ortwatch.targets.kubernetes.manifest import PYTHON_IS_COPIED
from ortwatch.targets.kubernetes.pod_state import TIMEOUT_VARIABLE, PodState, PullFailed
from ortwatch.targets.timeouts import lock_timeout, seconds_in
from ortwatch.targets.transport.connection import Connection, Stopped, Unreachable

STUCK_SECONDS = 60
STARTING_SECONDS = 1800
"""For a pod that nothing is wrong with: a new node and a large image take minutes."""
_USUAL_SECONDS = 3
"""How long a pod may take before its events are read."""
_SECOND_PULL_SECONDS = 30
"""The kubelet tries a failed pull again after 10 s, at its next look at the pod."""
_STATUS_LAG_SECONDS = 6
_KILLED = 137


class Pod:
    def __init__(self, kubectl: Kubectl, target: str, container: str, created: Json, may_queue: bool) -> None:
        """`may_queue` is false where the run has its node already."""
        self._may_queue = may_queue
        self.kubectl, self.target, self.container = kubectl, target, container
        self.name: str = created["metadata"]["name"]
        self._run: str = created["metadata"]["labels"][LABEL]
        self.state = PodState(f"The pod of {target}", container, created)
        """As it was last seen."""

    def refresh(self) -> PodState:
        self.state = replace(self.state, document=self.kubectl.get("pod", self.name))
        return self.state

    def with_events(self) -> PodState:
        chosen = f"--field-selector=involvedObject.name={self.name}"
        events = self.kubectl.items("events", chosen) or []
        in_order = sorted(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
        self.state = replace(self.state, events=in_order)
        return self.state

    def wait_until(self, is_ready: Callable[[PodState], bool], progress: Progress) -> None:
        """Wait for the pod, and raise if it fails or takes too long. Each reason for waiting has its own time limit."""
        stuck = seconds_in(TIMEOUT_VARIABLE, STUCK_SECONDS)
        limits = {"queued": lock_timeout(), "stuck": stuck, "starting": max(stuck, STARTING_SECONDS)}
        spent, shown = dict.fromkeys(limits, 0.0), ""
        started = last = time.monotonic()
        while not is_ready(self.refresh()):
            if self.state.failure() and (error := self.with_events().failure()):
                is_passing = isinstance(error, PullFailed) and NETWORK_FAULT.search(error.finding.evidence or "")
                if not is_passing or last - started > min(stuck, _SECOND_PULL_SECONDS):
                    raise error
            reason = "starting" if last - started < _USUAL_SECONDS else self._reason_to_wait()
            before, last = last, time.monotonic()
            spent[reason] += last - before
            if spent[reason] > limits[reason]:
                raise _still_queued(limits[reason]) if reason == "queued" else self.state.timed_out(limits[reason])
            if last - started > _USUAL_SECONDS and shown != (shown := self._describe(reason)):
                progress(shown, 0, 0)
            time.sleep(min(0.2 + (last - started) / 20, 5))

    def _reason_to_wait(self) -> str:
        why = self.with_events().unschedulable
        # The scheduler gives only a node's first objection, and tries resources before affinity.
        if "anti-affinity" in why or ("Insufficient" in why and self._may_queue and self._is_behind_another_run()):
            return "queued"
        return "stuck" if self.state.is_stuck else "starting"

    def _is_behind_another_run(self) -> bool:
        others = f"--selector={LABEL},{LABEL}!={self._run}", "--field-selector=spec.nodeName!="
        return bool(self.kubectl.items("pods", "--all-namespaces", *others) or self.kubectl.items("pods", *others))

    def _describe(self, reason: str) -> str:
        if reason == "queued":
            return "Waiting for another run to leave the node"
        latest = self.state.events[-1].get("reason") if self.state.events else None
        return f"Waiting for the pod of {self.target}" + (f" ({latest})" if latest else "")

    def exec_arguments(self, container: str, words: Sequence[str]) -> list[str]:
        """Unlike an attached stream, that of an exec isn't written to the container's log."""
        return ["exec", "--stdin", self.name, f"--container={container}", "--", *words]

    def receive_python(self, container: str, progress: Progress) -> str | None:
        """Copy a portable Python in through a container, and return its architecture. None means no shell or no tar."""
        machine = self.kubectl.ask(*self.exec_arguments(container, ["sh", "-c", "command -v tar >&2 && uname -m"]))
        if not machine.ok:
            return None
        python = portable.portable_python(machine.text.strip(), progress)
        progress(f"Copying a Python into {self.target}", 0, 0)
        unpack = ["sh", "-c", f"tar -xf - -C {portable.FOLDER} && : > {PYTHON_IS_COPIED}"]
        with tempfile.TemporaryFile() as tar:
            python.write_tar(tar)
            tar.seek(0)
            answer = self.kubectl.ask(*self.exec_arguments(container, unpack), stdin=tar, seconds=STARTING_SECONDS)
        if not answer.ok:
            message, fix = f"A Python couldn't be copied into {self.target}.", "Check the node's disk, and run again."
            raise self.refresh().failure() or MeasureError("target-unreachable", message, fix, answer.complaint)
        return machine.text.strip()

    def delete(self) -> None:
        self.kubectl.ask("delete", "pod", self.name, "--wait=false", "--ignore-not-found")


def _still_queued(seconds: float) -> MeasureError:
    fix = f"Find it with `kubectl get pods -A -l {LABEL}`. Let it finish, or raise ORTWATCH_LOCK_TIMEOUT."
    return MeasureError("lock-timed-out", f"After {seconds:g} s, another run still has the node.", fix)


class PodExec(Connection):
    """A connection to an agent in a pod."""

    engine_name = "kubernetes"
    setting_a_variable = "{} in the env of --pod-template"

    def __init__(self, pod: Pod, words: Sequence[str]) -> None:
        self.pod, self.words = pod, list(words)
        super().__init__(pod.target, pod.kubectl.command(*pod.exec_arguments(pod.container, words)))

    @contextlib.contextmanager
    def _as_unreachable(self, started: bool) -> Iterator[None]:
        try:
            with super()._as_unreachable(started):
                yield
        except Unreachable as error:
            cause = missing_right(error.printed) or self._why_lost(started or isinstance(error, Stopped))
            if cause is None:
                raise
            raise Stopped(
                cause.finding.code, cause.finding.message, cause.finding.fix, cause.finding.evidence
            ) from None

    def _why_lost(self, was_stopped: bool) -> MeasureError | None:
        """Ask the pod, whose status follows what happens to it by a few seconds."""
        deadline = time.monotonic() + _STATUS_LAG_SECONDS * was_stopped
        with contextlib.suppress(OrtwatchError):
            while not self.pod.refresh().failure():
                if time.monotonic() > deadline:
                    # Under cgroups version 1 the kernel kills one process, and the container goes on.
                    was_killed = self._process.poll() == _KILLED and self.pod.state.memory_limit
                    return self.pod.state.out_of_memory("lost its agent, probably for memory") if was_killed else None
                time.sleep(0.5)
            return self.pod.with_events().failure()
        return None
