"""Keep a run's pods together on one node, and have the cluster remove them if the controller dies.

A Job that starts nothing owns the pods. The controller keeps moving its deadline. Once that passes, the cluster deletes
the Job and so its pods, also those that are still pending.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ortwatch.records.finding import InputError
from ortwatch.targets.container.launch import Watcher, new_name
from ortwatch.targets.kubernetes.gpus import GpuRequest
from ortwatch.targets.kubernetes.kubectl import Json, Kubectl
from ortwatch.targets.kubernetes.manifest import PodRequest, pod_manifest
from ortwatch.targets.kubernetes.pod import Pod

LEASE_SECONDS = 45
RENEWAL_SECONDS = 10
_open: dict[int, "Reservation"] = {}
"""By thread, since each thread's targets are one run's."""


class Reservation:
    def __init__(self, kubectl: Kubectl) -> None:
        self.node: str | None = None
        """Like `gpus`, it is set once the first pod has started. That pod stays to the end, and so keeps the GPU."""
        self.gpus: GpuRequest | None = None
        self.users = 0
        self.kubectl, self._name = kubectl, new_name()
        self._owner: Json | None = None
        self._closed = threading.Event()
        self._watcher = Watcher(kubectl.command("delete", "job", self._name, "--wait=false", "--ignore-not-found"))

    def create(self, target: str, request: PodRequest) -> Pod:
        manifest = pod_manifest(request, self._name, self.node)
        self._owner = self._owner or self._create_job(manifest)
        manifest["metadata"]["ownerReferences"] = [self._owner]
        container = request.template.container["name"]
        return Pod(self.kubectl, target, container, self.kubectl.create(manifest), may_queue=not self.node)

    def close(self) -> None:
        self._closed.set()
        self._watcher.close()

    def _create_job(self, pod: Json) -> Json:
        """Create the Job, and return a reference to it. Its template is the pod, which the same policies admit."""
        labels = {"labels": pod["metadata"]["labels"]}
        spec = {
            "parallelism": 0,
            "activeDeadlineSeconds": LEASE_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "template": {"metadata": labels, "spec": pod["spec"]},
        }
        kind = {"apiVersion": "batch/v1", "kind": "Job"}
        job = self.kubectl.create(kind | {"metadata": {"name": self._name, **labels}, "spec": spec})
        threading.Thread(target=self._renew, args=[time.time()], daemon=True).start()
        return kind | {"name": self._name, "uid": job["metadata"]["uid"]}

    def _renew(self, created: float) -> None:
        while not self._closed.wait(RENEWAL_SECONDS):
            patch = {"spec": {"activeDeadlineSeconds": round(time.time() - created) + LEASE_SECONDS}}
            self.kubectl.ask("patch", "job", self._name, "--type=merge", f"--patch={json.dumps(patch)}", seconds=15)


@contextmanager
def reserve(kubectl: Kubectl) -> Iterator[Reservation]:
    """Join this thread's reservation, or make one. It ends when the last of its targets is closed."""
    key = threading.get_ident()
    reservation = _open[key] = _open.get(key) or Reservation(kubectl)
    if reservation.kubectl != kubectl:
        message = "The targets' workloads are in different namespaces, so their pods couldn't share a node."
        raise InputError("bad-flag", message, "Name one for them all with --namespace.")
    reservation.users += 1
    try:
        yield reservation
    finally:
        reservation.users -= 1
        if not reservation.users:
            _open.pop(key).close()
