"""Explain why trtexec didn't pass, and whether the model, the flags or the host is at fault."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ortwatch.data.tables import numbers
from ortwatch.records.finding import Finding
from ortwatch.runners.trtexec.flags import flag_values
from ortwatch.runners.trtexec.log import Log
from ortwatch.targets.container.trtexec import FlagSpan, Survey, Trial, Version
from ortwatch.verdicts.log_search import Signature
from ortwatch.verdicts.logs import explain

_NO_GPU = ("no-device-visible", "driver-absent")
_HOST_FAULTS = (
    *_NO_GPU,
    *("driver-too-old", "driver-library-mismatch", "forward-compat-unsupported", "fabric-not-ready", "device-busy"),
    *("gpu-hardware-fault", "gpu-access-lost", "gpu-permission-denied", "cuda-unknown-error", "cuda-init-failed"),
    *("invalid-device-ordinal", "gpu-operation-unsupported", "unsupported-ptx"),
)
_UNKNOWN_FLAG = re.compile(r"Unknown (?:option|argument): ([^\s=]+)")
_USAGE = re.compile(r"^\s+--onnx=<file>")
# https://github.com/NVIDIA/TensorRT/issues/2332, 2727 and 3826
_WRONG_GPU = re.compile(r"Unsupported SM|GPU SM \d+ is not supported|no kernel image is available")
_NO_DEVICE = re.compile(r"Cannot find device ID|CUDA initialization failure")
_NO_MEMORY = re.compile(r"out of memory|OutOfMemory")
# The parser names a node after it has failed. For an operator in a subgraph that is the If or Loop around it, so the
# plugin that it looked for is more reliable: https://github.com/NVIDIA/TensorRT/issues/1775
_NO_OPERATOR = re.compile(r"(?:could not find plugin:?|Cannot find plugin:|No importer registered for op:) (\w+)")
# From 10 on, the parser has a check that always fails for each standard operator that it lacks: onnxOpCheckers.cpp.
_ALWAYS_REFUSED = re.compile(r"In function check(\w+):\s+\[\d+\] false$", re.MULTILINE)
_NODE = re.compile(r"While parsing node number \d+ \[(\w+)")
_NO_PLUGIN = "Plugin not found"
_ECHOES = re.compile(r"--- (Begin|End) node ---|: (input|output): \"|^Engine set up failed|^Parsing model failed")
_ASSERTION = re.compile(r"\[\d+\] \S")


def has_passed(trial: Trial, log: Log) -> bool:
    """Return whether trtexec passed. Before 5.1 it prints no PASSED line, so its averages show that the model ran."""
    return trial.status == 0 and (log.closing == "PASSED" or (not log.opened and not log.closing and log.has_averages))


def refused_flag(log: Log, version: Version, flags: Sequence[str], spans: Sequence[FlagSpan]) -> Finding | None:
    """Return a finding if trtexec refused a flag. It prints its usage for an unknown flag or an unreadable value."""
    unknown = {match[1]: line for line in log.complaints if (match := _UNKNOWN_FLAG.search(line))}
    if not unknown and not any(map(_USAGE.match, log.complaints)):
        return None
    from_user = [name for name in unknown if name in flag_values(flags)]
    evidence = "\n".join(unknown.values() or log.errors[:3]) or None
    if not from_user and (unknown or not flags):
        message = "This trtexec refused the flags that ortwatch gives to such a release."
        return Finding("trtexec-unusable", "error", message, "Name a release, as in trtexec:10.3.", evidence=evidence)
    release = f"TensorRT {log.version or '.'.join(map(str, version))}"
    message = f"The trtexec of {release} refused {', '.join(from_user) or 'the flags after --'}. No model was tried."
    fixes = [_flag_advice(name, version, flags, spans) for name in from_user] or ["Check their values."]
    return Finding("trtexec-flag-refused", "error", message, "\n".join(fixes), evidence=evidence)


def _flag_advice(name: str, version: Version, flags: Sequence[str], spans: Sequence[FlagSpan]) -> str:
    for span in (span for span in spans if name in span.names):
        instead = span.instead.format(value=flag_values(flags)[name] or "N")
        if span.gone and version >= numbers(span.gone):
            return f"{name} was removed in {span.gone}. {instead}"
        if span.first and version < numbers(span.first):
            return f"{name} came in {span.first}. {instead}"
    if sum(flag.partition("=")[0] == name for flag in flags) > 1:
        return f"Give {name} once."
    return f"Look for {name} in this release's `trtexec --help`."


def host_fault(log: Log, survey: Survey, signatures: Sequence[Signature]) -> Finding | None:
    """Return a finding if the GPU or the driver would stop any model."""
    if line := _first(_WRONG_GPU, log):
        message = f"This TensorRT has no code for {log.gpu.name if log.gpu else 'this GPU'}, whatever the model."
        fix = "Run it on a GPU that this release supports."
        return Finding("tensorrt-unsupported-gpu", "error", message, fix, evidence=line)
    named = explain(["\n".join(log.complaints)], signatures)
    cause = next((finding for finding in named if finding.code in _HOST_FAULTS), None)
    # CUDA calls a driver that isn't there too old.
    has_none = cause and (cause.code in _NO_GPU or (cause.code == "driver-too-old" and not survey.gpus))
    if has_none or (not cause and not survey.gpus and _first(_NO_DEVICE, log)):
        message = f"trtexec needs an NVIDIA GPU: {survey.no_gpu_reason or 'its container sees none'}."
        fix = "Run it on a host with one, where `nvidia-smi` works, and grant it with --gpus all."
        return Finding("no-gpu", "error", message, fix, evidence=cause.evidence if cause else _first(_NO_DEVICE, log))
    if cause and cause.code == "driver-too-old":
        message = f"The driver, {survey.driver}, is too old for this release's CUDA."
        return replace(cause, message=message, fix="Upgrade the host's driver, or name an older release.")
    return cause


def unusable(trial: Trial, log: Log) -> Finding | None:
    """Return a finding if trtexec couldn't start, or exited 0 without saying that it passed."""
    if trial.status in (126, 127) and not log.opened:
        message, fix = "trtexec is in the image, and can't start.", "Repair the image, or name a release."
    elif trial.status == 0 and not log.closing:
        message, fix = "trtexec ended without saying PASSED or FAILED.", "Read its log, and check what wraps it."
    else:
        return None
    return Finding("trtexec-unusable", "error", message, fix, evidence=last_lines(trial.log, 8))


def model_failure(model: str, trial: Trial, log: Log, seconds: float) -> Finding:
    if trial.status is None:
        message = f"trtexec hadn't finished with {model} after {seconds:g} s, and was ended."
        fix = "A large engine can take longer to build. Raise `timeout` (seconds) in the suite."
        return Finding("hung", "error", message, fix, evidence=last_lines(trial.log, 8))
    if operators := _missing_operators(log):
        message = f"This TensorRT doesn't support the operator {', '.join(operators)} in {model}."
        fix = "Use a later release, export the model without it, or give trtexec a plugin for it."
        return Finding("operator-not-implemented", "error", message, fix, evidence=_reasons(log))
    if line := _first(_NO_MEMORY, log):
        message, fix = f"The GPU ran out of memory with {model}.", "Lower the batch or the workspace, or free the GPU."
        return Finding("gpu-out-of-memory", "error", message, fix, evidence=line)
    if trial.status > 128 or (log.closing != "FAILED" and log.opened):
        message, fix = f"trtexec {_ending(trial.status)} with {model}.", "Try another release."
        if trial.status == 128 + signal.SIGKILL:
            fix = "That is usually the kernel, out of memory. Give the container more, or lower the batch."
        return Finding("crashed", "error", message, fix, evidence=last_lines(trial.log, 8))
    if log.build_ms:
        message = f"TensorRT built an engine for {model}, and couldn't run it."
        fix = "trtexec feeds random values, which some models can't take. Try another release or a smaller batch."
        return Finding("inference-failed", "error", message, fix, evidence=_reasons(log))
    nodes = [match[1] for line in log.complaints if (match := _NODE.search(line))]
    message = f"TensorRT can't parse a {nodes[0]} node of {model}." if nodes else f"TensorRT can't build {model}."
    fix = "Try a later release, or fold the model's constants: polygraphy surgeon sanitize --fold-constants"
    return Finding("tensorrt-build-failed", "error", message, fix, evidence=_reasons(log))


def last_lines(text: str, count: int) -> str | None:
    return "\n".join(line[:300] for line in text.strip().split("\n")[-count:]) or None


def _missing_operators(log: Log) -> list[str]:
    looked_for = [match[1] for line in log.complaints if (match := _NO_OPERATOR.search(line))]
    at_nodes, node = [], None
    for line in log.complaints:
        node = match[1] if (match := _NODE.search(line)) else node
        at_nodes += [node] if node and _NO_PLUGIN in line else []
    refused = _ALWAYS_REFUSED.findall("\n".join(log.complaints))
    return list(dict.fromkeys([*refused, *(looked_for or at_nodes)]))[:10]


def _reasons(log: Log) -> str | None:
    """Return the log's first errors, which are the causes, without the dump of the node."""
    errors = set(log.errors)
    lines = [line for line in log.complaints if (line in errors or _ASSERTION.match(line)) and not _ECHOES.search(line)]
    return last_lines("\n".join(lines[:4] or log.complaints), 4)


def _first(pattern: re.Pattern[str], log: Log) -> str | None:
    return next((line[:300] for line in log.complaints if pattern.search(line)), None)


def _ending(status: int) -> str:
    with suppress(ValueError):
        return f"died of {signal.Signals(status - 128).name}"
    return f"ended with status {status}"
