"""Decide whether a run's first pod asks for a GPU, and let its later pods use that same GPU.

Kubernetes gives a GPU to one container. The others ask for none, and name it in NVIDIA_VISIBLE_DEVICES.
"""

from dataclasses import dataclass, replace
from typing import Self

from ortwatch.records.finding import MeasureError
from ortwatch.targets.kubernetes.kubectl import Json, Kubectl
from ortwatch.targets.kubernetes.template import GPU_PREFIX, PodTemplate
from ortwatch.targets.transport.agent import Agent
from ortwatch.targets.transport.probe import gpu_use

GPU = f"{GPU_PREFIX}gpu"
VISIBLE = "NVIDIA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class GpuRequest:
    no_gpu_reason: str | None = None
    """None if the run has asked for a GPU."""
    visible: str | None = None
    """The value of NVIDIA_VISIBLE_DEVICES, for a pod that asks for no GPU of its own."""
    uuids: tuple[str, ...] = ()
    """The GPUs that the run's first pod saw."""

    def resources(self, template: PodTemplate) -> Json:
        """Return the resources of the container that is measured."""
        given: Json = template.container.get("resources", {})
        if self.visible:
            return without_gpus(given)
        if self.no_gpu_reason or template.has_gpu:
            return given
        return given | {"limits": given.get("limits", {}) | {GPU: 1}}

    def shared(self, agent: Agent, variables: dict[str, str]) -> Self:
        """Return the request of the later pods, given the first one's agent and variables."""
        if self.no_gpu_reason:
            return self
        uuids, given = _uuids(agent), variables.get(VISIBLE, "")
        # Only the device plugin's own value names a MIG instance.
        visible = given if given.startswith(("GPU-", "MIG-")) else ",".join(uuids) or "void"
        return replace(self, visible=visible, uuids=uuids)

    def require_same(self, agent: Agent) -> None:
        """Raise unless a later pod sees the GPUs of the first."""
        if not self.no_gpu_reason and (seen := _uuids(agent)) != self.uuids:
            message = (
                f"{agent.name} can't share the run's GPU: its pod sees {', '.join(seen) or 'none'}, and the first pod "
                f"{', '.join(self.uuids) or 'none'}. Two GPUs are never compared as one."
            )
            fix = (
                f"Sharing needs NVIDIA's container runtime, set to honour {VISIBLE}. Where that isn't the default, "
                "give --pod-template `runtimeClassName: nvidia`. See docs/kubernetes.md."
            )
            raise MeasureError("gpu-not-shared", message, fix)
        if not self.no_gpu_reason and self.visible == "void":
            message = f"The run's first pod can't see the GPU that it was given, so {agent.name} can't share it."
            fix = "Run `ortwatch doctor` on the first target, or pass --gpus none to compare on the CPU alone."
            agent.if_it_has_cuda = MeasureError("gpu-not-shared", message, fix)


def request_gpu(kubectl: Kubectl, template: PodTemplate, choice: str | None, is_needed: bool) -> GpuRequest:
    """A template is left as production has it. Where a pod gets no GPU, its image's own variable would grant all."""
    if choice == "none":
        return GpuRequest("--gpus none withheld every GPU", "void")
    if choice or template.has_gpu:
        return GpuRequest()
    if template.path:
        return GpuRequest(f"the container {template.container['name']} in {template.path} has no {GPU} limit")
    if is_needed:
        return GpuRequest()
    if (nodes := kubectl.items("nodes")) is None:
        return GpuRequest("this user can't list the nodes, so no GPU was asked for; --gpus all asks for one", "void")
    if any(node.get("status", {}).get("allocatable", {}).get(GPU, "0") != "0" for node in nodes):
        return GpuRequest()
    return GpuRequest(f"no node of the cluster offers {GPU}", "void")


def without_gpus(resources: Json) -> Json:
    return {
        kind: {name: amount for name, amount in resources[kind].items() if not name.startswith(GPU_PREFIX)}
        for kind in ("limits", "requests")
        if kind in resources
    }


def _uuids(agent: Agent) -> tuple[str, ...]:
    return tuple(sorted(use.uuid for use in gpu_use(agent)))
