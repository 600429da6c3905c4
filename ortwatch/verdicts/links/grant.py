"""Was the target granted a GPU, and can it see it?"""

from ortwatch.records.evidence import Evidence, Link
from ortwatch.records.finding import Finding
from ortwatch.verdicts.links.subject import Subject, link

NAME = "GPU granted"
NO_DEVICE = 100
_GRANTS = {
    "docker": "docker run --gpus all …",
    "podman": "podman run --device nvidia.com/gpu=all …",
    "pod": "Give the pod's container this, on a node that has NVIDIA's device plugin:\n"
    "resources: {limits: {nvidia.com/gpu: 1}}",
}


def grant_advice(evidence: Evidence) -> str | None:
    """None on a host, where there is nothing to grant."""
    if evidence.tegra and evidence.place == "docker":
        return "docker run --runtime=nvidia …"
    return _GRANTS.get(evidence.place)


def judge_grant(subject: Subject) -> Link:
    evidence, gpus = subject.evidence, subject.environment.gpus
    if gpus and not evidence.cuda_failure:
        return link(NAME, ", ".join(gpu.name for gpu in gpus))
    if evidence.denied:
        message = f"This user can't open {', '.join(evidence.denied)}."
        fix = (
            f"Add the user to the files' group (`ls -l {evidence.denied[0]}` shows it): docker run --group-add video …"
        )
        return link(
            NAME, "the device files are closed to this user", [Finding("gpu-permission-denied", "error", message, fix)]
        )
    if evidence.cuda_error == NO_DEVICE:
        return link(NAME, "CUDA sees no GPU", [_why_unseen(subject)])
    if evidence.devices:
        return link(NAME, ", ".join(evidence.devices))
    # The container toolkit brings the device files and the driver together, so the driver's link has the one finding.
    return Link(NAME, "broken", "there is no NVIDIA device file")


def _why_unseen(subject: Subject) -> Finding:
    evidence, variables = subject.evidence, subject.environment.variables
    chosen, offered = variables.get("CUDA_VISIBLE_DEVICES"), variables.get("NVIDIA_VISIBLE_DEVICES")
    if chosen in ("", "-1", "none", "NoDevFiles") or (chosen and evidence.nvml_gpus):
        hides = (
            "which hides every GPU"
            if not chosen[:1].isdigit()
            else f"and the GPUs here are 0 to {evidence.nvml_gpus - 1}"
        )
        cause, fix = f"CUDA_VISIBLE_DEVICES is {chosen or 'empty'}, {hides}", "unset CUDA_VISIBLE_DEVICES"
        if evidence.place != "host":
            fix += "\nIt may come from the image's ENV, from -e, or from the pod's env."
    elif evidence.devices:
        cause = "the device files are there, so the driver has lost the GPU, or MIG is on with no instance"
        fix = "Run `nvidia-smi` on the host. If it works there, restart the container; if not, reboot."
    elif advice := grant_advice(evidence):
        # With CDI a container that has its GPU sees "void" too, so this matters only once the device files are missing.
        said = f", and NVIDIA_VISIBLE_DEVICES is {offered or 'empty'}" if offered in ("", "void", "none") else ""
        cause, fix = f"this {'pod' if evidence.place == 'pod' else 'container'} has no NVIDIA device file{said}", advice
    elif evidence.cards:
        cause, fix = "the card is on the bus, but its kernel module isn't loaded", "sudo modprobe nvidia nvidia_uvm"
    else:
        cause, fix = "this machine has no NVIDIA card", "Measure on a machine that has one, or use --provider cpu."
    return Finding("no-device-visible", "error", f"The driver loads, but CUDA sees no GPU (error 100): {cause}.", fix)
