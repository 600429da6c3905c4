"""Write the manifest of a pod whose container idles in the image, so that the agent can be started in it by exec."""

from dataclasses import dataclass
from typing import Literal

from ortwatch.targets.container import portable
from ortwatch.targets.container.launch import LABEL, SCRATCH
from ortwatch.targets.kubernetes.gpus import GPU, VISIBLE, GpuRequest, without_gpus
from ortwatch.targets.kubernetes.image_command import held_containers
from ortwatch.targets.kubernetes.kubectl import Json
from ortwatch.targets.kubernetes.template import PodTemplate, node_affinity

PullPolicy = Literal["Always", "IfNotPresent", "Never"]
HELPER = "ortwatch-helper"
PYTHON_IS_COPIED = f"{portable.FOLDER}/.copied"
_VOLUMES = {"ortwatch-scratch": SCRATCH, "ortwatch-python": portable.FOLDER}
_MOUNTS = [{"name": name, "mountPath": path} for name, path in _VOLUMES.items()]
_LITTLE = {"cpu": "100m", "memory": "64Mi"}
_NOBODY = 65534
_LEFT_ALONE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "linkerd.io/inject": "disabled",
}


@dataclass(frozen=True)
class PodRequest:
    template: PodTemplate
    image: str
    pull: PullPolicy
    gpus: GpuRequest
    variables: dict[str, str]
    idle: list[str]
    """A command that only waits."""
    helper_image: str | None = None
    """An image with a shell and tar, whose container receives a Python before the image's own starts."""


def pod_manifest(request: PodRequest, run: str, node: str | None) -> Json:
    """Return a pod of the run with this name. It has none of the template's labels, so nothing selects or adopts it."""
    template, spec = request.template, request.template.spec
    affinity = spec.get("affinity", {}) | ({"nodeAffinity": node_affinity(node)} if node else {})
    own = {
        "containers": [_measured(request), *(_held(request, held) for held in held_containers(template))],
        "initContainers": [_helper(request)] if request.helper_image else [],
        "volumes": [*spec.get("volumes", []), *({"name": name, "emptyDir": {}} for name in _VOLUMES)],
        "affinity": affinity | {"podAntiAffinity": _apart_from_other_runs(run)},
        "restartPolicy": "Never",
        "shareProcessNamespace": True,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
    }
    if not request.gpus.no_gpu_reason:
        own["tolerations"] = [*spec.get("tolerations", []), {"key": GPU, "operator": "Exists"}]
    if request.gpus.visible:
        own["resourceClaims"] = []
    metadata = {
        "generateName": f"{run}-",
        "labels": {LABEL: run, "sidecar.istio.io/inject": "false"},
        "annotations": template.annotations | _LEFT_ALONE,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"automountServiceAccountToken": False} | spec | own,
    }


def _apart_from_other_runs(run: str) -> Json:
    """Have the scheduler keep a node for one run at a time, whatever their namespaces."""
    others = [{"key": LABEL, "operator": "Exists"}, {"key": LABEL, "operator": "NotIn", "values": [run]}]
    term = {
        "labelSelector": {"matchExpressions": others},
        "namespaceSelector": {},
        "topologyKey": "kubernetes.io/hostname",
    }
    return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}


def _measured(request: PodRequest) -> Json:
    given, visible = request.template.container, request.gpus.visible
    variables = request.variables | {"ORTWATCH_SCRATCH": SCRATCH}
    if visible:
        variables[VISIBLE] = visible
    kept = [entry for entry in given.get("env", []) if entry.get("name") not in variables]
    return given | {
        "image": request.image,
        "imagePullPolicy": request.pull,
        "command": request.idle,
        "stdin": True,
        "env": [*kept, *({"name": name, "value": value} for name, value in variables.items())],
        "resources": request.gpus.resources(request.template),
        "volumeMounts": [*given.get("volumeMounts", []), *_MOUNTS],
    }


def _held(request: PodRequest, container: Json) -> Json:
    """A held container has resources only where the measured one has, so that quotas and its class of service hold."""
    given = request.template.container
    named = {name for amounts in without_gpus(given.get("resources", {})).values() for name in amounts}
    little = {name: amount for name, amount in _LITTLE.items() if name in named}
    inherited = {key: value for key, value in given.items() if key in ("securityContext", "workingDir")}
    return {
        **container,
        **inherited,
        "image": request.image,
        "imagePullPolicy": "Never" if request.pull == "Never" else "IfNotPresent",
        "resources": {"limits": little},
    }


def _helper(request: PodRequest) -> Json:
    given = request.template.container
    security = given.get("securityContext", {})
    applied = request.template.spec.get("securityContext", {}) | security
    return {
        "name": HELPER,
        "image": request.helper_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", f"until [ -e {PYTHON_IS_COPIED} ]; do sleep 1; done"],
        "resources": without_gpus(given.get("resources", {})),
        "securityContext": ({"runAsUser": applied.get("runAsUser", _NOBODY)} if applied.get("runAsNonRoot") else {})
        | security,
        "volumeMounts": _MOUNTS,
    }
