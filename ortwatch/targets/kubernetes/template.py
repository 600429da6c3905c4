"""Read `--pod-template`, and keep of the user's workload only what decides how its container runs."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ortwatch.data.text_files import decode
from ortwatch.records.finding import InputError
from ortwatch.secrets.known import learn_arguments, learn_variables
from ortwatch.targets.container import stored_image
from ortwatch.targets.container.stored_image import Reference
from ortwatch.targets.kubernetes.kubectl import Json

GPU_PREFIX = "nvidia.com/"
# What would start other programs, take the application's traffic, preempt other pods, or end ours early.
_NOT_OF_THE_POD = {
    *("containers", "initContainers", "ephemeralContainers", "activeDeadlineSeconds", "readinessGates"),
    *("hostname", "hostnameOverride", "subdomain", "setHostnameAsFQDN", "hostNetwork", "hostPID"),
    *("priority", "priorityClassName", "preemptionPolicy", "overhead"),
    *("nodeName", "affinity", "topologySpreadConstraints", "schedulingGates"),
}
_NOT_OF_THE_CONTAINER = {
    *("command", "args", "ports", "lifecycle", "livenessProbe", "readinessProbe", "startupProbe"),
    *("tty", "stdinOnce", "restartPolicy", "restartPolicyRules"),
}
# Those of other tools, and those that ask a webhook for a sidecar or a second network.
_OTHERS_ANNOTATION = re.compile(
    r"(kubectl\.kubernetes\.io|prometheus\.io|container\.apparmor\.[\w.]+|k8s\.v1\.cni\.cncf\.io"
    r"|(vault|consul)\.hashicorp\.com|dapr\.io|kuma\.io|sidecar\.(opentelemetry|jaegertracing)\.io)/.*"
)
_read_once = cache(Path.read_bytes)  # A command reads its target several times.
_EXPORT_FIX = "Give it a Pod or a Deployment, as `kubectl get deployment NAME -o yaml` prints one."


@dataclass(frozen=True)
class PodTemplate:
    path: str | None = None
    """None stands for the empty template of a run that was given none."""
    namespace: str | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    spec: Json = field(default_factory=dict)
    """The pod's, without its containers."""
    container: Json = field(default_factory=lambda: {"name": "image"})
    command: list[str] | None = None
    args: list[str] | None = None

    @property
    def has_gpu(self) -> bool:
        return _has_gpu(self.container)


def read_template(path: str, image: Reference) -> PodTemplate:
    """Return the container of a manifest that runs the image, with its pod's settings."""
    try:
        pods = list(_pods_in(_documents(path), {}))
        pods = [pod for pod in pods if not pod["workload"].get("ownerReferences")] or pods  # as in `kubectl get all`
        found = [(pod, container) for pod in pods for container in pod["spec"]["containers"]]
        for _, container in found:
            learn_variables(_variables(container).items())
            learn_arguments([str(word) for key in ("command", "args") for word in container.get(key) or []])
        return _template(path, *_chosen(path, found, image))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        fix = f"Check its indentation with `kubectl apply --dry-run=server -f {path}`."
        raise InputError("bad-pod-template", f"A pod in {path} has a field of the wrong shape.", fix) from None


def node_affinity(node: str) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}


def _documents(path: str) -> list[Any]:
    import yaml

    try:
        file = Path(os.path.expanduser(path))
        return list(yaml.safe_load_all(text := decode(_read_once(file) if file.is_fifo() else file.read_bytes())))
    except OSError as error:
        message = f"Can't read the pod template {path}: {error.strerror}."
        raise InputError("bad-pod-template", message, _EXPORT_FIX) from None
    except yaml.YAMLError as error:  # Its own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        message = f"{path} isn't valid YAML" + (f", at line {mark.line + 1}." if mark else ".")
        fix = "If it is a chart's template, render it first with `helm template`." if "{{" in text else _EXPORT_FIX
        raise InputError("bad-pod-template", message, fix) from None


def _pods_in(documents: Iterable[Any], outer: Json) -> Iterator[Json]:
    """Yield the pods and pod templates of any kinds of workload, each with its workload's metadata."""
    for document in filter(lambda document: isinstance(document, dict), documents):
        spec, own = document.get("spec") or {}, (document.get("metadata") or {}) | outer
        if isinstance(spec, dict) and "containers" in spec:
            yield document | {"workload": own}
        elif isinstance(spec, dict):
            yield from _pods_in([*(document.get("items") or []), spec.get("template"), spec.get("jobTemplate")], own)


def _chosen(path: str, found: list[tuple[Json, Json]], image: Reference) -> tuple[Json, Json]:
    """Choose a container by its repository, else by that name's last part, else by its GPU."""
    if not found:
        raise InputError("bad-pod-template", f"{path} holds no pod with a container.", _EXPORT_FIX)
    wanted = image.short_repository or image.text
    same = [pair for pair in found if _repository(pair[1]) == wanted]
    alike = [pair for pair in found if _repository(pair[1]).rpartition("/")[2] == wanted.rpartition("/")[2]]
    candidates = same or alike or found
    candidates = [pair for pair in candidates if _has_gpu(pair[1]) and not (same or alike)] or candidates
    if candidates[1:]:
        names = ", ".join(str(container.get("name")) for _, container in candidates)
        message = f"{path} has several containers that might run {wanted}: {names}."
        raise InputError("bad-pod-template", message, f"Leave only one in it whose image is {wanted}.")
    return candidates[0]


def _repository(container: Json) -> str:
    name = stored_image.parse(str(container.get("image")))
    return (name and name.short_repository) or ""


def _has_gpu(container: Json) -> bool:
    resources = container.get("resources") or {}
    limits = (resources.get("limits") or {}).items()
    return bool(resources.get("claims")) or any(key.startswith(GPU_PREFIX) and str(n) != "0" for key, n in limits)


def _variables(container: Json) -> dict[str, str]:
    return {str(entry["name"]): str(entry["value"]) for entry in container.get("env") or [] if entry.get("value")}


def _template(path: str, pod: Json, given: Json) -> PodTemplate:
    is_live = bool((pod.get("status") or {}).get("phase"))  # Its node and annotations are the cluster's doing.
    spec, container = _without(pod["spec"], _NOT_OF_THE_POD), _without(given, _NOT_OF_THE_CONTAINER)
    node = None if is_live else pod["spec"].get("nodeName")
    if affinity := node_affinity(node) if node else (pod["spec"].get("affinity") or {}).get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": affinity}
    mounts = [mount for mount in container.get("volumeMounts", []) if not mount["name"].startswith("kube-api-access-")]
    volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
    used = dict.fromkeys(mount["name"] for mount in [*mounts, *container.get("volumeDevices", [])])
    # A StatefulSet's claims are no volumes of its template.
    spec["volumes"] = [volumes.get(name, {"name": name, "emptyDir": {}}) for name in used]
    spec["tolerations"] = list(spec.get("tolerations", []))
    resources = {key: value for key, value in container.get("resources", {}).items() if value}
    resources |= {key: dict(resources[key]) for key in ("limits", "requests") if key in resources}
    container |= {"name": str(given.get("name") or "image"), "volumeMounts": mounts, "resources": resources}
    annotations = {} if is_live else (pod.get("metadata") or {}).get("annotations") or {}
    return PodTemplate(
        path=path,
        namespace=str(pod["workload"].get("namespace") or "") or None,
        annotations={key: value for key, value in annotations.items() if not _OTHERS_ANNOTATION.fullmatch(key)},
        spec=spec,
        container=container,
        command=_expanded(given, "command"),
        args=_expanded(given, "args"),
    )


def _without(fields: Json, names: set[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names and value is not None}


def _expanded(container: Json, key: str) -> list[str] | None:
    """Return a container's command or args, with `$(NAME)` and `$$` replaced as the kubelet does."""
    if not (words := container.get(key)):
        return None
    if not isinstance(words, list):
        raise TypeError(key)
    values = _variables(container) | {None: "$"}
    return [re.sub(r"\$\$|\$\(([^)]+)\)", lambda match: values.get(match[1], match[0]), str(word)) for word in words]
