"""Asks an engine for GPUs in the way that it wants, and reads its refusals.

A remote engine's host can't be examined from here, so ortwatch always asks, and goes on without a GPU only when the
engine answers that it has none to give.
"""

import re
from collections.abc import Sequence

from ortwatch.records.finding import InputError, MeasureError, TargetError
from ortwatch.targets.engine_args import value_of

_CHOICE = re.compile(r"all|none|(\d+(:\d+)?|(GPU|MIG)-[\w/-]+)(,(\d+(:\d+)?|(GPU|MIG)-[\w/-]+))*")
_HAS_NONE = re.compile(
    r"could not select device driver|unresolvable CDI devices|stat nvidia\.com/gpu|no known GPU vendor"
    r"|driver not loaded|no adapters were found|libnvidia-ml\.so\.1: cannot open|nvidia-container-runtime-hook.*found",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"nvidia-container|CDI device|NVIDIA Container Runtime")
_TOOLKIT = {
    "docker": "install the NVIDIA Container Toolkit and restart Docker",
    "podman": "run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`",
}


class Grant:
    """The flags to try, which change as the engine refuses them."""

    def __init__(self, engine: str, choice: str | None, engine_args: Sequence[str]) -> None:
        if choice is not None and not _CHOICE.fullmatch(choice):
            fix = "Use all, none, or indexes or UUIDs such as 0,1."
            raise InputError("bad-target", f"--gpus {choice} names no GPUs.", fix)
        self._engine, self._choice = engine, choice
        own = value_of(engine_args, "--gpus") or any("nvidia.com/gpu" in word for word in engine_args)
        self.flags = [] if own and choice is None else _flags(engine, choice or "all")
        self.no_gpu_reason = "--gpus none withheld every GPU" if choice == "none" else None

    def retreat(self, printed: str) -> bool:
        """After a failed start: whether there are other flags to try. Raises if the GPUs were the trouble."""
        none = _HAS_NONE.search(printed)
        if not none and not _REFUSED.search(printed):
            return False
        advice = f"If its host has one, {_TOOLKIT[self._engine]}"
        if "--runtime=nvidia" in printed and any(flag.startswith("--gpus") for flag in self.flags):  # A Jetson
            self.flags = ["--runtime=nvidia", f"--env=NVIDIA_VISIBLE_DEVICES={self._choice or 'all'}"]
            return True
        if "unsatisfied condition" in printed:
            fix = "Upgrade the host's driver, or build the image on an older CUDA."
            raise TargetError("driver-too-old", "The image asks for a newer driver than the host has.", fix, printed)
        if self._choice is None and self.flags and none:
            self.flags = []
            self.no_gpu_reason = f"{self._engine} has no GPU to grant ({none[0]}). {advice}"
            return True
        fix = f"{advice}.\nTo measure without one, pass --gpus none."
        raise MeasureError("gpu-not-granted", f"{self._engine} couldn't grant a GPU.", fix, printed)


def _flags(engine: str, choice: str) -> list[str]:
    if choice == "none":
        # Where NVIDIA's runtime is the default, the image's own variable would grant them all.
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    if engine == "podman":
        return [*(f"--device=nvidia.com/gpu={each}" for each in choice.split(",")), "--security-opt=label=disable"]
    # Docker reads the value as CSV, and a bare number as a count.
    return ["--gpus=all" if choice == "all" else f'--gpus="device={choice}"']
