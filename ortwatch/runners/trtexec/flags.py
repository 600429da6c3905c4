"""Choose the flags that make every release of trtexec measure the same thing, and check those that a user adds."""

import shlex
from collections.abc import Mapping, Sequence

from ortwatch.records.finding import InputError
from ortwatch.secrets.forms import redact_credentials
from ortwatch.targets.container.trtexec import Version

FIRST_TIMED = (7, 1)
"""Before 7.0 no times are exported, and in 7.0 `--exportTimes` also turns the profiler on, which slows each call."""
WARM_UP_MS = 200

_BATCHES = "Give batches with ortwatch's own --batch, before the --, and other sizes with `dims` in a suite."
_RESERVED = {
    "--onnx": "Name the model before the --.",
    "--loadEngine": "Name the ONNX model before the --.",
    "--exportTimes": "Leave it out. The times are in the history.",
    "--shapes": _BATCHES,
    "--batch": _BATCHES,
    "--help": "Run it yourself, in the release's image.",
}
# The flags that make TensorRT 11 time as earlier releases do, each with the flag that asks for the opposite.
_OLDER_DEFAULTS = {
    "--includeDataTransfers": "--noDataTransfers",
    "--noCudaGraph": "--useCudaGraph",
    "--noSpinWait": "--useSpinWait",
}
_ONLY_REPORT = ("--verbose", "--avgRuns", "--percentile", "--dumpOutput", "--dumpLayerInfo", "--saveEngine")
_NO_TIMES = ("--skipInference", "--buildOnly", "--dumpProfile", "--exportProfile", "--timeDeserialize")


def flag_values(flags: Sequence[str]) -> dict[str, str]:
    return {name: value for name, _, value in (flag.partition("=") for flag in flags)}


def check_flags(flags: Sequence[str]) -> None:
    for flag in flags:
        name = flag.partition("=")[0]
        if not flag.startswith("-") or not flag.isprintable():
            fix = "Name models before the --, and join a flag to its value, as in --workspace=2000."
            raise InputError("bad-flag", f"{flag!r} follows --, and is no flag for trtexec.", fix)
        if name in _RESERVED:
            raise InputError("bad-flag", f"{name} can't follow --: ortwatch decides that itself.", _RESERVED[name])


def identity(flags: Sequence[str]) -> str:
    """Return the flags as they appear in a case's key. Any flag may change the times, unless it is known not to."""
    return redact_credentials(shlex.join(sorted(flag for flag in flags if flag.partition("=")[0] not in _ONLY_REPORT)))


def shapes_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """Return the value of `--shapes`."""
    for name in shapes:
        if "," in name or "'" in name or not name.isprintable():
            message = f"trtexec can't be told the shape of the input {name!r}, for the characters in its name."
            raise InputError("unsupported", message, "Rename the input, or export the model with fixed shapes.")
    quoted = {name: f"'{name}'" if ":" in name else name for name in shapes}
    return ",".join(f"{quoted[name]}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())


def arguments_for(version: Version, model: str, batch: int, shapes: str, times: str, flags: Sequence[str]) -> list[str]:
    """Return trtexec's arguments. `shapes` is empty if the model's shapes are all fixed. `flags` are the user's."""
    given = flag_values(flags)
    ours = [f"--onnx={model}"]
    if version < (7, 0):  # The batch is no dimension of the network yet.
        ours.append(f"--batch={batch}")
    elif shapes:
        ours.append(f"--shapes={shapes}")
    if version[:2] == (7, 0):
        ours.append("--explicitBatch")
    if version >= FIRST_TIMED:
        ours.append(f"--exportTimes={times}")
    if version >= (11, 0):
        ours += [flag for flag, opposite in _OLDER_DEFAULTS.items() if opposite not in given]
    return [*(flag for flag in ours if flag not in given), *flags]  # trtexec refuses a flag that it gets twice.


def why_untimed(version: Version, flags: Sequence[str]) -> str | None:
    """Return why this run of trtexec gives no times, or None if it should give some."""
    if version < FIRST_TIMED:
        return "before 7.1, trtexec gives no times that can be compared with later ones"
    return next((f"with {name}, trtexec gives no times" for name in flag_values(flags) if name in _NO_TIMES), None)


def warm_up_ms(version: Version, flags: Sequence[str]) -> float:
    """Return how many milliseconds at the start of the exported times are warm-up."""
    if version >= (8, 5):
        return 0
    try:
        return float(flag_values(flags).get("--warmUp", WARM_UP_MS))
    except ValueError:
        return WARM_UP_MS
