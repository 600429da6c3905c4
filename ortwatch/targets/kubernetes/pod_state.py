"""Read a pod's status and events, and say why it doesn't run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ortwatch.records.finding import MeasureError
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.kubernetes.kubectl import Json
from ortwatch.targets.kubernetes.manifest import HELPER

HELPER_VARIABLE = "ORTWATCH_HELPER_IMAGE"
TIMEOUT_VARIABLE = "ORTWATCH_POD_TIMEOUT"
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_STILL_STARTING = (None, "ContainerCreating", "PodInitializing")
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
"""The events of the cluster autoscaler and of Karpenter."""
_NO_GPU = re.compile(r"(Insufficient |OutOf|devices? .{0,80})nvidia\.com/")
_NODE_IS_BUSY = re.compile(r"timed out|deadline exceeded|is reserved")
_WAIT_LONGER = f"To wait longer, set {TIMEOUT_VARIABLE} in seconds."
_GPU_FIX = "See who has the GPUs with `kubectl describe nodes`, and check the device plugin. Or pass --gpus none."


class PullFailed(MeasureError):
    """The node couldn't get the image that is to be measured."""


@dataclass(frozen=True)
class PodState:
    subject: str
    """What messages call the pod."""
    container: str
    """The name of the container that is measured."""
    document: Json | None
    """None if the pod is gone."""
    events: Sequence[Json] = ()

    @property
    def node(self) -> str | None:
        return str(node) if (node := self._part("spec").get("nodeName")) else None

    @property
    def image_id(self) -> str:
        """Return the digest that runs, or the image's id if it has never been in a registry."""
        return str(self._status_of(self.container).get("imageID", "")).rpartition("://")[2]

    @property
    def running(self) -> set[str]:
        return {status["name"] for status in self._statuses if "running" in status.get("state", {})}

    @property
    def has_started(self) -> bool:
        """Say whether the measured container runs, and every other one has been tried."""
        waiting = [status["state"]["waiting"] for status in self._statuses if "waiting" in status.get("state", {})]
        return self.container in self.running and not any(state.get("reason") in _STILL_STARTING for state in waiting)

    @property
    def unschedulable(self) -> str:
        """Return why no node takes the pod, or an empty string."""
        condition = self._condition("PodScheduled")
        return str(condition.get("message", "")) if condition.get("status") == "False" else ""

    @property
    def is_stuck(self) -> bool:
        """Say whether the cluster complains of the pod, and isn't pulling its image or adding a node for it."""
        if self.unschedulable:
            return not any(event.get("reason") in _NODE_IS_COMING for event in self.events)
        return bool(self.events) and self.events[-1].get("type") == "Warning"

    def complaint(self, container: str) -> str:
        """Return the kubelet's reason and message for a container that has ended or can't start, or an empty string."""
        state = self._status_of(container).get("state", {})
        detail = state.get("terminated") or state.get("waiting") or {}
        return "" if detail.get("reason") in _STILL_STARTING else _said(detail)

    def failure(self) -> MeasureError | None:
        """Return the error of a pod that waiting won't help."""
        status, own = self._part("status"), self.complaint(self.container)
        disruption = self._condition("DisruptionTarget")
        is_leaving = disruption.get("status") == "True" or self._part("metadata").get("deletionTimestamp")
        if self.document is None or is_leaving:
            return self._evicted(_said(disruption))
        if status.get("reason") == "Evicted":
            return self._evicted(_said(status))
        if re.search(r"OOM-?killed", own, re.IGNORECASE):
            return self.out_of_memory("was killed for memory")
        if status.get("phase") == "Failed" and status.get("reason"):
            return self._unscheduled("was turned away by its node", _said(status), "")
        if own.startswith(_PULL_FAILED):
            fix = "Check the name, and the template's imagePullSecrets. With --pull missing, a node's copy is used."
            return PullFailed("image-missing", f"{self.subject} can't pull its image.", fix, self._evidence(own))
        if helper := self.complaint(HELPER).removeprefix("Completed"):
            message = f"{self.subject} has no shell or no tar, and the helper that brings it a Python can't start."
            fix = f"Set {HELPER_VARIABLE} to an image with sh and tar that the cluster can pull."
            return MeasureError("pod-not-started", message, fix, self._evidence(helper))
        if own and not (own.startswith("CreateContainer") and _NODE_IS_BUSY.search(own)):
            fix = "Mend what the kubelet names, in the image or in --pod-template."
            return MeasureError("pod-not-started", f"{self.subject} doesn't run.", fix, self._evidence(own))
        return None

    def timed_out(self, seconds: float) -> MeasureError:
        if self.unschedulable:
            return self._unscheduled(f"found no node in {seconds:g} s", self.unschedulable, f" {_WAIT_LONGER}")
        message, fix = f"{self.subject} didn't start in {seconds:g} s.", f"Mend what its events name. {_WAIT_LONGER}"
        return MeasureError("pod-not-started", message, fix, self._evidence(""))

    @property
    def memory_limit(self) -> str | None:
        containers = [each for each in self._part("spec").get("containers", []) if each["name"] == self.container]
        return next((each.get("resources", {}).get("limits", {}).get("memory") for each in containers), None)

    def out_of_memory(self, what: str) -> MeasureError:
        limit = f", at its limit of {self.memory_limit}" if self.memory_limit else ""
        fix = "Raise the memory limit in --pod-template, or lower the batch. The agent itself needs some 30 MB."
        return MeasureError("pod-out-of-memory", f"{self.subject} {what}{limit}.", fix, self._evidence(""))

    def _evicted(self, cause: str) -> MeasureError:
        fix = "Run again. If it recurs, see what drains the node or deletes pods, or what the node is short of."
        return MeasureError("pod-evicted", f"{self.subject} was evicted or deleted.", fix, self._evidence(cause))

    def _unscheduled(self, what: str, cause: str, more: str) -> MeasureError:
        if _NO_GPU.search(cause):
            message = f"{self.subject} {what}, for want of a free GPU."
            return MeasureError("gpu-not-schedulable", message, _GPU_FIX + more, self._evidence(cause))
        fix = "Check the resources, node selector and tolerations in --pod-template. A comparison needs room for two."
        return MeasureError("pod-not-schedulable", f"{self.subject} {what}.", fix + more, self._evidence(cause))

    def _evidence(self, cause: str) -> str | None:
        warnings = [event for event in self.events if event.get("type") == "Warning"] or self.events[-1:]
        lines = [line for line in map(_said, warnings[-3:]) if line.partition(": ")[2] not in cause]
        return hidden_output("\n".join(dict.fromkeys(filter(None, [cause, *lines]))))[:1500] or None

    def _part(self, name: str) -> Json:
        return (self.document or {}).get(name) or {}

    @property
    def _statuses(self) -> list[Json]:
        status = self._part("status")
        return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]

    def _status_of(self, container: str) -> Json:
        return next((status for status in self._statuses if status["name"] == container), {})

    def _condition(self, kind: str) -> Json:
        return next((each for each in self._part("status").get("conditions", []) if each["type"] == kind), {})


def _said(detail: Json) -> str:
    return ": ".join(str(detail[key]) for key in ("reason", "message") if detail.get(key))
