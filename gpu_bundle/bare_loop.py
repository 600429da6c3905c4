"""Time `session.run` as a user would, with none of ortwatch's code: `python bare_loop.py PROVIDER CPU`.

Each line on stdin is a JSON list of a model's path, a batch size and a number of calls. Each answer is their median,
in milliseconds.
"""

import json
import os
import statistics
import sys
import time
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import onnxruntime as ort


@cache
def load(provider: str, path: str, batch: int) -> tuple[Any, dict[str, Any]]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if provider == "WebGpuExecutionProvider":
        options.add_provider_for_devices([webgpu_device(provider)], {})
        session = ort.InferenceSession(path, options)
    else:
        session = ort.InferenceSession(path, options, providers=[provider])
    session.disable_fallback()
    if provider not in session.get_providers():
        sys.exit(f"The bare loop was asked for {provider}, and got {session.get_providers()}.")
    return session, {each.name: np.random.rand(batch, *each.shape[1:]).astype("f") for each in session.get_inputs()}


@cache
def webgpu_device(provider: str) -> Any:
    ort.register_execution_provider_library(provider, import_module("onnxruntime_ep_webgpu").get_library_path())
    return next(device for device in ort.get_ep_devices() if device.ep_name == provider)


def main() -> None:
    provider, cpu = sys.argv[1:]
    os.sched_setaffinity(0, [int(cpu)])
    for path, batch, calls in map(json.loads, sys.stdin):
        (session, feed), times = load(provider, path, batch), []
        for _ in range(calls):
            started = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - started)
        print(statistics.median(times) * 1000, flush=True)


if __name__ == "__main__":
    main()
