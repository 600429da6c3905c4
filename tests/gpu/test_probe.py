"""The probe against a real driver, with nvidia-smi as the reference."""

import os
import subprocess

import pytest

from ortwatch.agent.libraries import pip_folders
from ortwatch.records.environment import Gpu
from tests.support.driver import answer

pytestmark = pytest.mark.gpu

DESCRIBE = "from ortwatch.agent import nvidia\nresult = nvidia.describe()"
ALLOCATE = """
import ctypes, os
from ortwatch.agent.nvidia import GpuMemory
{first}
memory = GpuMemory(0)
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
before = memory.used_mb()
assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(512 * 2**20)) == 0
result = memory.used_mb() - before
"""


def smi(*fields: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.mark.driver
def test_the_driver_is_the_one_that_nvidia_smi_reports():
    assert answer(DESCRIBE)["driver"] == smi("driver_version")[0][0]


@pytest.mark.driver
def test_each_gpu_is_one_that_nvidia_smi_lists():
    gpus = [Gpu(**gpu) for gpu in answer(DESCRIBE)["gpus"]]
    listing = subprocess.check_output(["nvidia-smi", "-L"], text=True)  # the one form that has MIG instances
    rows = {uuid: rest for uuid, *rest in smi("uuid", "name", "compute_cap", "compute_mode", "memory.total")}
    assert gpus
    for gpu in gpus:
        assert f"(UUID: {gpu.uuid})" in listing
        if gpu.uuid in rows:
            name, capability, mode, memory = rows[gpu.uuid]
            assert (gpu.name, gpu.capability, gpu.exclusive) == (name, capability, mode == "Exclusive_Process")
            # CUDA leaves out what the driver reserves, and a GPU that shares the host's memory has no figure.
            assert not memory.isdecimal() or gpu.memory_mb == pytest.approx(int(memory), rel=0.1)


@pytest.mark.driver
def test_cuda_visible_devices_chooses_and_hides_gpus():
    last = answer(DESCRIBE)["gpus"][-1]
    assert answer(DESCRIBE, CUDA_VISIBLE_DEVICES=last["uuid"])["gpus"] == [last]
    hidden = answer(DESCRIBE, CUDA_VISIBLE_DEVICES="")
    assert (hidden["gpus"], hidden["no_gpu_reason"]) == ([], "CUDA_VISIBLE_DEVICES is empty")


@pytest.mark.driver
def test_nvml_alone_describes_the_gpus_as_nvidia_smi_does():
    code = "from ortwatch.agent.nvml import Nvml\nnvml = Nvml()\nresult = [nvml.describe(gpu) for gpu in nvml.gpus()]"
    assert [[gpu["uuid"], gpu["name"], gpu["capability"]] for gpu in answer(code)] == smi("uuid", "name", "compute_cap")


@pytest.mark.driver
@pytest.mark.parametrize("first", ["", "os.getpid = lambda: -1"], ids=["as it is", "pid not listed"])
def test_an_allocation_shows_in_this_processs_gpu_memory(first):
    assert answer(ALLOCATE.format(first=first)) == pytest.approx(512, abs=32)


@pytest.mark.driver
def test_reading_gpu_memory_makes_no_cuda_context():
    code = """
import ctypes
from ortwatch.agent.nvidia import GpuMemory
GpuMemory(0).used_mb()
flags, active = ctypes.c_uint(), ctypes.c_int(-1)
status = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
result = [status, active.value]
"""
    assert answer(code) == [0, 0]


def test_a_convolution_on_cuda_shows_the_cuda_and_cudnn_that_ran_it():
    code = """
import numpy, onnx.parser, onnxruntime
from ortwatch.agent import libraries
model = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 15]> conv (float[1,1,4,4] x) => (float[1,1,1,1] y) { y = Conv(x, x) }'
)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CUDAExecutionProvider"])
session.run(None, {"x": numpy.ones((1, 1, 4, 4), "float32")})
assert "CUDAExecutionProvider" in session.get_providers()
result = libraries.loaded()
"""
    seen = answer(code, LD_LIBRARY_PATH=":".join(filter(None, [*pip_folders(), os.environ.get("LD_LIBRARY_PATH")])))
    for component, library, parts in [("cuda", "libcudart", 2), ("cudnn", "libcudnn", 3)]:
        version = seen[component].split(".")
        assert len(version) == parts
        assert f".so.{version[0]}" in seen["libraries"][library]
    assert "libcuda" in seen["libraries"]
