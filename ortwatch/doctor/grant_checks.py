"""Check that the target was granted a GPU, and can see it."""

from dataclasses import replace

from ortwatch.doctor.records import CheckResult
from ortwatch.doctor.subject import NO_DEVICE, Subject
from ortwatch.records.finding import Finding
from ortwatch.verdicts.logs import named_errors

NO_CARD_FIX = "Measure on a machine that has one, or use --provider cpu."
_NVML_UNKNOWN = 999
_GRANTS = {
    "docker": "docker run --gpus all …",
    "podman": "podman run --device nvidia.com/gpu=all …",
    "pod": "resources: {limits: {nvidia.com/gpu: 1}}\n"
    "# That goes in the pod's container. Its node needs NVIDIA's device plugin.",
}
_UNEXPLAINED = (
    "one was granted, so the driver has lost it, or MIG is on with no instance",
    "Run `nvidia-smi -L` on the host. If it lists the GPU or an instance, restart the container; if it fails, reboot.",
)
_GROUPS = {
    "host": 'sudo usermod -aG "$(stat -c %G {device})" "$USER"\n# Then log in again.',
    "docker": 'docker run --group-add "$(stat -c %g {device})" …',
    "podman": "podman run --group-add keep-groups --security-opt label=disable …",
    "pod": "Add the group that `stat -c %g {device}` prints to the pod's securityContext.supplementalGroups.",
}


def grant_advice(subject: Subject) -> str | None:
    """Return how to grant a GPU to this container, or None if it has one or the target is no container."""
    evidence = subject.evidence
    if evidence.devices or evidence.nvml_gpus or evidence.place == "host":
        return None
    return "docker run --runtime=nvidia …" if evidence.tegra and evidence.place == "docker" else _GRANTS[evidence.place]


def not_granted(subject: Subject) -> str:
    if subject.refusal:
        return subject.refusal
    # With CDI a container that has its GPU sees "void" too, so this matters only once the device files are missing.
    offered = subject.environment.variables.get("NVIDIA_VISIBLE_DEVICES")
    setting = f", and NVIDIA_VISIBLE_DEVICES is {offered or 'empty'}" if offered in ("", "void", "none") else ""
    return f"this {'pod' if subject.evidence.place == 'pod' else 'container'} has no NVIDIA device file{setting}"


def has_gpu(subject: Subject) -> bool:
    """Return whether a GPU was granted, working or not. Hiding them all counts as granting none."""
    evidence = subject.evidence
    return bool(subject.environment.gpus or evidence.devices or evidence.nvml_gpus) and not _hides_all(subject)


def judge_grant(subject: Subject) -> CheckResult:
    evidence, gpus = subject.evidence, subject.environment.gpus
    if gpus and not evidence.cuda_failure:
        return CheckResult.of(", ".join(gpu.name for gpu in gpus))
    # A cgroup that has lost its rule for the devices also denies access, and joining a group wouldn't help.
    if evidence.devices and evidence.nvml_error == _NVML_UNKNOWN and evidence.place != "host":
        lost = named_errors("Failed to initialize NVML: Unknown Error", subject.signatures)
        return CheckResult.of("the device files no longer open", lost)
    if evidence.denied and evidence.denied == evidence.devices:
        message = f"This user can't open {', '.join(evidence.denied)}."
        denied = Finding(
            "gpu-permission-denied", "error", message, _GROUPS[evidence.place].format(device=evidence.denied[0])
        )
        return CheckResult.of("the device files are closed to this user", [denied])
    if evidence.cuda_error == NO_DEVICE:
        return CheckResult.of(
            "CUDA sees no GPU", [_no_device_finding([*_hidden(subject), *_missing(subject)] or [_UNEXPLAINED])]
        )
    later = [
        replace(_no_device_finding([cause]), severity="warning", message=f"Even with a working driver, {cause[0]}.")
        for cause in _hidden(subject)
    ]
    if seen := evidence.devices or [gpu.name for gpu in gpus]:
        return CheckResult.of(", ".join(seen), later)
    # The container toolkit brings the device files and the driver together, so the driver's check has the one error.
    return CheckResult("broken", "there is no NVIDIA device file", tuple(later))


def _no_device_finding(causes: list[tuple[str, str]]) -> Finding:
    why, fixes = zip(*causes, strict=True)
    message = f"The driver loads, but CUDA sees no GPU (error 100): {'. Besides, '.join(why)}."
    return Finding("no-device-visible", "error", message, "\n".join(fixes))


def _hides_all(subject: Subject) -> bool:
    """Return whether CUDA_VISIBLE_DEVICES hides every GPU. CUDA stops at its first entry that is no index or UUID."""
    chosen = subject.environment.variables.get("CUDA_VISIBLE_DEVICES", "0").lstrip()
    return not chosen[:1].isdigit() and not chosen.startswith(("GPU-", "MIG-"))


def _hidden(subject: Subject) -> list[tuple[str, str]]:
    """Return the cause and the fix if CUDA_VISIBLE_DEVICES hides the GPU."""
    evidence, chosen = subject.evidence, subject.environment.variables.get("CUDA_VISIBLE_DEVICES")
    first, count = (chosen or "").partition(",")[0].strip(), evidence.nvml_gpus
    if _hides_all(subject):
        effect = "which hides every GPU"
    elif first and count and evidence.cuda_error == NO_DEVICE and not (first.isdecimal() and int(first) < count):
        effect = f"which names no GPU here; there {'is 1' if count == 1 else f'are {count}'}, numbered from 0"
    else:
        return []
    origin = "" if evidence.place == "host" else "\n# It may come from the image's ENV, from -e, or from the pod's env."
    return [(f"CUDA_VISIBLE_DEVICES is {chosen or 'empty'}, {effect}", f"unset CUDA_VISIBLE_DEVICES{origin}")]


def _missing(subject: Subject) -> list[tuple[str, str]]:
    """Return the cause and the fix if there is no GPU to see."""
    evidence = subject.evidence
    if evidence.devices or evidence.nvml_gpus:
        return []
    if advice := grant_advice(subject):
        return [(not_granted(subject), advice)]
    if evidence.cards:
        fix = "sudo modprobe -a nvidia nvidia_uvm && nvidia-smi"
        return [("the card is on the bus, but its kernel module isn't loaded", fix)]
    return [("this machine has no NVIDIA card", f"# {NO_CARD_FIX}" if _hidden(subject) else NO_CARD_FIX)]
