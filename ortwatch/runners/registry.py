"""Choose the runner for a target."""

from ortwatch.runners.onnxruntime.runner import OnnxRuntimeRunner
from ortwatch.runners.protocol import Runner
from ortwatch.runners.trtexec.runner import TrtexecRunner
from ortwatch.targets.kinds import runner_name

_RUNNERS: dict[str, type[Runner]] = {"onnxruntime": OnnxRuntimeRunner, "trtexec": TrtexecRunner}


def runner_for(target: str) -> type[Runner]:
    """Return the runner for a target as it was typed."""
    return _RUNNERS[runner_name(target)]
