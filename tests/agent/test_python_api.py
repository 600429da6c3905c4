"""What the timed call of the Python backend covers."""

import json
import os
import subprocess

from tests.support.driver import REPOSITORY
from tests.support.models import write_model

CHAIN = "g (float[256, 256] x) => (float[256, 256] y) { a = MatMul(x, x) b = MatMul(a, x) y = MatMul(b, x) }"
# Lavapipe computes in this process's threads, so its work is processor time, which no other load can stretch.
SCRIPT = """
import json, sys, time
from ortwatch.agent.backend import WEBGPU, Settings
from ortwatch.agent.python_api import PythonBackend
from ortwatch.agent.tensors import Tensor

session = PythonBackend(False).open(Settings(sys.argv[1], WEBGPU, {}, 1, 99, "device", {"y": 1}, None))
call = session.prepare({"x": Tensor(1, [256, 256], bytes(4 * 256 * 256))})
call.outputs(call.run())
started = time.process_time()
result = call.run()
returned = time.process_time()
call.outputs(result)
print(json.dumps([returned - started, time.process_time() - returned]))
"""


def test_a_device_mode_call_returns_only_when_the_work_is_done(webgpu_python, tmp_path):
    command = [webgpu_python, "-c", SCRIPT, write_model(tmp_path / "chain.onnx", CHAIN)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}, text=True)
    in_the_call, after_it = json.loads(printed.splitlines()[-1])
    assert in_the_call > after_it
