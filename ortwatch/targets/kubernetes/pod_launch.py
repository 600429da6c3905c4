"""Start a pod and a supervisor in it, whether its image has a shell, a Python, both or neither."""

import os
from dataclasses import dataclass, replace
from functools import partial

from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Progress
from ortwatch.targets.container import portable
from ortwatch.targets.container.pythons import lacks, with_own_python
from ortwatch.targets.kubernetes.manifest import HELPER, PodRequest
from ortwatch.targets.kubernetes.pod import Pod, PodExec
from ortwatch.targets.kubernetes.pod_state import HELPER_VARIABLE
from ortwatch.targets.kubernetes.reservation import Reservation
from ortwatch.targets.transport.connection import Stopped, Unreachable

IDLE_SHELL = ["sh", "-c", "read -r _"]
_IDLE_PYTHON = ["-I", "-S", "-c", "import signal; signal.pause()"]
_HELPER_IMAGE = "docker.io/library/busybox:1.37"


@dataclass(frozen=True)
class PodLaunch:
    target: str
    reservation: Reservation
    pythons: list[str]
    """The Pythons that the user has named, which are tried first."""
    progress: Progress

    def connect(self, request: PodRequest) -> PodExec:
        """Try a pod that idles in the image's shell, then in its Python, and last in one that a helper brings."""
        helper = os.environ.get(HELPER_VARIABLE) or _HELPER_IMAGE
        in_python = replace(request, idle=[*(self.pythons or ["python3"])[:1], *_IDLE_PYTHON])
        with_helper = replace(request, idle=[portable.EXECUTABLE, *_IDLE_PYTHON], helper_image=helper)
        for attempt in (request, in_python, with_helper):
            if connection := self._attempt(attempt):
                return connection
        message = f"{self.target} has no Python, and the helper {helper} has no tar to bring one in with."
        raise MeasureError("pod-not-started", message, f"Set {HELPER_VARIABLE} to an image with sh and tar.")

    def _attempt(self, request: PodRequest) -> PodExec | None:
        pod, connection = self.reservation.create(self.target, request), None
        try:
            connection = self._connect_to(pod, request)
        finally:
            if not connection:
                pod.delete()
        return connection

    def _connect_to(self, pod: Pod, request: PodRequest) -> PodExec | None:
        architecture = None
        if request.helper_image:
            pod.wait_until(lambda state: HELPER in state.running, self.progress)
            if not (architecture := pod.receive_python(HELPER, self.progress)):
                return None
        try:
            pod.wait_until(lambda state: state.has_started, self.progress)
        except MeasureError:
            complaint = pod.state.complaint(pod.container)
            if architecture and complaint.startswith(("StartError", "Error")):
                raise portable.does_not_run(self.target, architecture, complaint) from None
            if lacks(request.idle[0], complaint):
                return None
            raise
        if not architecture:
            if connection := with_own_python(partial(PodExec, pod), self.pythons):
                return connection
            if not (architecture := pod.receive_python(pod.container, self.progress)):
                return None
        try:
            return PodExec(pod, portable.COMMAND)
        except Stopped:
            raise
        except Unreachable as error:
            raise portable.does_not_run(self.target, architecture, error.printed) from None
