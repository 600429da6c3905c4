"""Call Docker or Podman, with the user's flags and the GPUs that are asked for."""

import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import sleep
from typing import IO

from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_incrementing
from tenacity.wait import wait_base

from ortwatch.data.tables import load_signatures
from ortwatch.records.finding import InputError, MeasureError, TargetError
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.programs import run_program
from ortwatch.verdicts.logs import named_errors

ENGINES = ("docker", "podman")
PULL_SECONDS = 7200
_TAKEN = ("--name", "--detach", "-d", "--tty", "-t", "-it", "-ti", "-dit", "-itd", "--")
_CHOICE = re.compile(r"all|none|(\d+(:\d+)?|(GPU|MIG)-[\w/-]+)(,(\d+(:\d+)?|(GPU|MIG)-[\w/-]+))*")
_HAS_NONE = re.compile(
    r"could not select device driver|unresolvable CDI devices|stat nvidia\.com/gpu|no known GPU vendor"
    r"|driver not loaded|no adapters were found|libnvidia-ml\.so\.1: cannot open|nvidia-container-runtime-hook.*found"
    r"|NVML: ERROR_(LIBRARY_NOT_FOUND|DRIVER_NOT_LOADED)",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"nvidia-(container|ctk|cdi-hook)|CDI (device|spec|modifier)|NVIDIA Container Runtime"
    r"|(mount request|error mounting|cannot stat).{0,200}(nvidia|libcuda|libnv)"
)
_WITHOUT_GPU = "To measure without a GPU, pass --gpus none."
_TOOLKIT = {
    "docker": "install the NVIDIA Container Toolkit and restart Docker",
    "podman": "run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`",
}


@dataclass(frozen=True)
class Answer:
    ok: bool
    text: str
    complaint: str


@dataclass(frozen=True)
class Engine:
    name: str

    def ask(self, *arguments: str, seconds: float = 120, stdin: IO[bytes] | None = None) -> Answer:
        if not shutil.which(self.name):
            other = next(engine for engine in ENGINES if engine != self.name)
            message = f"{self.name} isn't installed, or isn't on the PATH."
            raise MeasureError("engine-missing", message, f"Install it, or use {other}:IMAGE.")
        try:
            done = run_program([self.name, *arguments], stdin, seconds)
        except subprocess.TimeoutExpired:
            raise self._unreachable(f"`{self.name} {arguments[0]}` gave no answer in {seconds:.0f} s") from None
        except OSError as error:
            raise self._unreachable(str(error)) from None
        complaint = hidden_output(done.stderr.decode(errors="replace").strip())[-1500:]
        return Answer(done.returncode == 0, done.stdout.decode(errors="replace"), complaint)

    def lines(self, *arguments: str) -> list[str]:
        """Return the output of a command that only a broken engine refuses."""
        # Podman's listings fail for a moment while an image is being removed.
        retrying = retrying_while(lambda answer: not answer.ok, attempts=3, wait=wait_incrementing(0.2, 0.3))
        if not (answer := retrying(self.ask, *arguments)).ok:
            raise self._unreachable(answer.complaint)
        return answer.text.splitlines()

    def _unreachable(self, evidence: str) -> MeasureError:
        fix = f"Check that `{self.name} ps` works for this user."
        return MeasureError("engine-unreachable", f"The {self.name} engine can't be reached.", fix, evidence)


def retrying_while(failed: Callable[[Answer], bool], attempts: int, wait: wait_base) -> Retrying:
    """Return a policy that repeats an engine's command while it fails, and then gives its last answer."""
    return Retrying(
        retry=retry_if_result(failed),
        stop=stop_after_attempt(attempts),
        wait=wait,
        sleep=sleep,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )


def read_engine_args(given: Sequence[str]) -> list[str]:
    """Split and check the user's flags for the engine. They may hold secrets, so no message shows them.

    A flag and its value may come as one argument, with a space between them.
    """
    flags = [
        word
        for argument in given
        for word in (argument.split(None, 1) if re.match(r"-[\w-]+\s", argument) else [argument])
    ]
    for before, word in zip(["", *flags], flags, strict=False):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            fix = "Give each flag its own, as in --engine-arg=--memory=2g."
            raise InputError("bad-target", "An --engine-arg is neither a flag nor a flag's value.", fix)
        if (flag := word.partition("=")[0]) in _TAKEN:
            message = f"--engine-arg can't be {flag}: ortwatch names the container, and talks to it over a pipe."
            raise InputError("bad-target", message, "Leave it out.")
    return flags


def value_of(flags: Sequence[str], *names: str) -> str | None:
    """Return the last value given to the flag with one of these names."""
    found = None
    for word, following in zip(flags, [*flags[1:], ""], strict=False):
        flag, equals, value = word.partition("=")
        if flag in names:
            found = value if equals else following
    return found


class Grant:
    """The flags that ask an engine for GPUs, which change as the engine refuses them.

    A remote engine's host can't be examined from here, so ortwatch always asks, and goes on without a GPU only when the
    engine answers that it has none to give.
    """

    def __init__(self, engine: str, choice: str | None, engine_args: Sequence[str]) -> None:
        if choice is not None and not _CHOICE.fullmatch(choice):
            fix = "Use all, none, or indexes or UUIDs such as 0,1."
            raise InputError("bad-target", f"--gpus {choice} names no GPUs.", fix)
        self._engine, self._choice = engine, choice
        own = value_of(engine_args, "--gpus") or any("nvidia.com/gpu" in word for word in engine_args)
        self.flags = [] if own and choice is None else _flags(engine, choice or "all")
        self.no_gpu_reason = "--gpus none withheld every GPU" if choice == "none" else None

    def retreat(self, printed: str) -> bool:
        """After a failed start, return whether there are other flags to try. Raise if the GPUs can't be granted."""
        none = _HAS_NONE.search(printed)
        if not none and not _REFUSED.search(printed):
            return False
        causes = named_errors(printed, load_signatures())
        lacks_driver = any(cause.code == "driver-absent" for cause in causes)
        advice = f"If its host has one, {'install its driver' if lacks_driver else _TOOLKIT[self._engine]}"
        by_gpus_flag = any(flag.startswith("--gpus") for flag in self.flags)
        if by_gpus_flag and "AMD CDI spec not found" in printed:  # Docker has no NVIDIA hook, and may have a CDI spec.
            self.flags = _cdi_flags(self._choice or "all")
            return True
        if by_gpus_flag and "--runtime=nvidia" in printed:  # A Jetson
            self.flags = ["--runtime=nvidia", f"--env=NVIDIA_VISIBLE_DEVICES={self._choice or 'all'}"]
            return True
        if "unsatisfied condition" in printed:
            fix = f"Upgrade the host's driver, or build the image on an older CUDA.\n{_WITHOUT_GPU}"
            raise TargetError("driver-too-old", "The image asks for a newer driver than the host has.", fix, printed)
        if self._choice is None and self.flags and none:
            self.flags = []
            self.no_gpu_reason = f"{self._engine} has no GPU to grant ({none[0]}). {advice}"
            return True
        message, fix = f"{self._engine} couldn't grant a GPU.", f"{advice}."
        if causes and not none:
            message, fix = f"{message} {causes[0].message}", causes[0].fix or fix
        raise MeasureError("gpu-not-granted", message, f"{fix}\n{_WITHOUT_GPU}", printed)


def _flags(engine: str, choice: str) -> list[str]:
    if choice == "none":
        # Where NVIDIA's runtime is the default, the image's own variable would grant them all.
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    if engine == "podman":
        return [*_cdi_flags(choice), "--security-opt=label=disable"]
    # Docker reads the value as CSV, and a bare number as a count.
    return ["--gpus=all" if choice == "all" else f'--gpus="device={choice}"']


def _cdi_flags(choice: str) -> list[str]:
    return [f"--device=nvidia.com/gpu={gpu}" for gpu in choice.split(",")]
