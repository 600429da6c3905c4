"""Against a stand-in driver. tests/gpu/test_probe.py asks the same of a real one."""

from pathlib import Path
from typing import Any

import pytest

from ortwatch.records.environment import Gpu, GpuState
from tests.support.driver import StandInGpu, answer, build_driver, build_library

SMALL = StandInGpu("Stand-in small", (7, 5), 15360)
LARGE = StandInGpu("Stand-in large", (9, 0), 81559, exclusive=True)
SLICED = StandInGpu("Stand-in sliced", (8, 0), 4864, mig=True)

DESCRIBE = "from ortwatch.agent import nvidia\nresult = nvidia.describe()"
WATCH = """
import ctypes, os
from ortwatch.agent.nvidia import GpuMemory
use, me = ctypes.CDLL("libnvidia-ml.so.1").stand_in_use, os.getpid()
use(0, 500, 0, 0)
memory = GpuMemory({device})
{then}
result = memory.used_mb()
"""
STATE = """
import ctypes
from ortwatch.agent.nvidia import state_reader
ctypes.CDLL("libnvidia-ml.so.1").stand_in_throttle(0, {reasons}, 1200)
result = state_reader(0)()
"""


def gpus(seen: dict[str, Any]) -> list[Gpu]:
    return [Gpu(**gpu) for gpu in seen["gpus"]]


def used_mb(driver: Path, then: str, device: int = 0, **variables: str) -> float | None:
    return answer(WATCH.format(device=device, then=then), driver, **variables)


@pytest.fixture(scope="module")
def two_gpus(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_driver(tmp_path_factory.mktemp("driver"), [SMALL, LARGE], "550.54.15")


def test_the_driver_and_every_gpu_are_described(two_gpus):
    seen = answer(DESCRIBE, two_gpus)
    assert (seen["driver"], seen["no_gpu_reason"]) == ("550.54.15", None)
    assert gpus(seen) == [
        Gpu("Stand-in small", SMALL.uuid, "7.5", 15360, exclusive=False),
        Gpu("Stand-in large", LARGE.uuid, "9.0", 81559, exclusive=True),
    ]


@pytest.mark.parametrize(("visible", "expected"), [("1", [LARGE]), ("1,0", [LARGE, SMALL])])
def test_gpus_are_those_cuda_can_use_in_its_order(two_gpus, visible, expected):
    seen = answer(DESCRIBE, two_gpus, CUDA_VISIBLE_DEVICES=visible)
    assert [gpu.uuid for gpu in gpus(seen)] == [gpu.uuid for gpu in expected]


@pytest.mark.parametrize(("visible", "reason"), [("", "is empty"), ("-1", "is -1"), ("7", "matches no GPU")])
def test_hidden_gpus_are_blamed_on_the_variable(two_gpus, visible, reason):
    seen = answer(DESCRIBE, two_gpus, CUDA_VISIBLE_DEVICES=visible)
    assert seen == {"driver": "550.54.15", "gpus": [], "no_gpu_reason": f"CUDA_VISIBLE_DEVICES {reason}"}


def test_a_missing_driver_is_the_reason_for_no_gpu():
    # Other names are asked for, so that the loader's own error is seen even on a machine with a driver.
    hide = (
        "import ctypes\nreal = ctypes.CDLL\n"
        "ctypes.CDLL = lambda name, *rest: real('/nowhere/' + name if name else name, *rest)\n"
    )
    seen = answer(hide + DESCRIBE)
    assert (seen["gpus"], seen["no_gpu_reason"]) == ([], "there is no NVIDIA driver (libcuda.so.1 wasn't found)")


@pytest.mark.parametrize(("present", "error"), [([SMALL], 100), ([], 100), ([], 803)])
def test_with_nothing_to_try_the_reason_is_cudas_error(tmp_path, present, error):
    seen = answer(DESCRIBE, build_driver(tmp_path, present, error=error))
    assert (seen["gpus"], seen["no_gpu_reason"]) == ([], f"cuInit gave error {error}")


def test_a_gpu_that_cuda_fails_on_is_listed_so_that_it_is_tried(tmp_path):
    seen = answer(DESCRIBE, build_driver(tmp_path, [LARGE], error=803))
    assert (gpus(seen), seen["no_gpu_reason"]) == ([Gpu("Stand-in large", LARGE.uuid, "9.0", 81559, True)], None)


def test_a_gpu_whose_libcuda_cannot_load_is_listed_unless_it_was_hidden(tmp_path):
    (build_driver(tmp_path, [SMALL]) / "libcuda.so.1").write_bytes(b"")
    assert [gpu.name for gpu in gpus(answer(DESCRIBE, tmp_path))] == [SMALL.name]
    assert answer(DESCRIBE, tmp_path, CUDA_VISIBLE_DEVICES="")["no_gpu_reason"] == "CUDA_VISIBLE_DEVICES is empty"


def test_a_damaged_libcuda_is_not_called_a_missing_driver(tmp_path):
    (build_driver(tmp_path, []) / "libcuda.so.1").write_bytes(b"")
    assert answer(DESCRIBE, tmp_path)["no_gpu_reason"].startswith("the NVIDIA driver can't be loaded (")


def test_libcuda_alone_describes_a_gpu_whose_memory_use_is_then_unknown(tmp_path):
    build_driver(tmp_path, [SMALL])
    build_library(tmp_path / "libnvidia-ml.so.1", "int nvmlInit_v2(void) { return 9; }")
    assert gpus(answer(DESCRIBE, tmp_path)) == [Gpu("Stand-in small", SMALL.uuid, "7.5", 15360)]
    assert answer("from ortwatch.agent import nvidia\nresult = nvidia.GpuMemory(0).used_mb()", tmp_path) is None


def test_a_mig_instance_is_described_and_measured_though_its_gpu_refuses_questions(tmp_path):
    build_driver(tmp_path, [SLICED])
    assert gpus(answer(DESCRIBE, tmp_path)) == [Gpu("Stand-in sliced", SLICED.uuid, "8.0", 4864)]
    assert used_mb(tmp_path, "use(0, 620, 0, 0)") == 120


@pytest.mark.parametrize("version", [1, 2, 3])
def test_memory_is_this_processs_own_with_every_version_of_nvml(tmp_path, version):
    assert used_mb(build_driver(tmp_path, process_call=version), "use(0, 9000, me, 5000)") == 5000


@pytest.mark.parametrize("process", ["0, 0", "me + 1, 77", "me, -1"], ids=["none", "host's pid", "no size"])
def test_memory_is_the_devices_growth_where_nvml_cannot_tell_this_process(two_gpus, process):
    assert used_mb(two_gpus, f"use(0, 800, {process})") == 300


def test_memory_is_read_from_the_gpu_that_cuda_means(two_gpus):
    assert used_mb(two_gpus, "use(0, 510, 0, 0); use(1, 64, 0, 0)", CUDA_VISIBLE_DEVICES="1,0") == 64


def test_memory_is_summed_over_the_gpus_that_have_sessions(two_gpus):
    assert used_mb(two_gpus, "memory.device_ids.add(1); use(0, 510, 0, 0); use(1, 900, me, 64)") == 74


@pytest.mark.parametrize(("version", "used"), [(1, 1200), (2, 300)], ids=["old NVML", "new NVML"])
def test_the_drivers_reserve_is_not_in_use_where_nvml_tells_it_apart(tmp_path, version, used):
    build_driver(tmp_path, [StandInGpu(used_mb=300, reserved_mb=900)], process_call=version)
    assert answer("from ortwatch.agent import nvidia\nresult = nvidia.use()", tmp_path)[0]["used_mb"] == used


def state(driver: Path, reasons: int = 0, **variables: str) -> GpuState:
    return GpuState(**answer(STATE.format(reasons=reasons), driver, **variables))


@pytest.mark.parametrize("version", [1, 2])
def test_the_state_is_that_of_the_gpu_that_cuda_means(tmp_path, version):
    driver = build_driver(tmp_path, [SMALL, LARGE], process_call=version)
    assert state(driver, 0x4 | 0x40) == GpuState(["power cap", "heat"], 1200, 1980, 70.25, 83)
    assert state(driver, 0x4, CUDA_VISIBLE_DEVICES="1,0") == GpuState([], 1980, 1980, 70.25, 83)


def test_an_idle_gpu_or_a_locked_clock_is_not_throttled(two_gpus):
    assert not state(two_gpus, 0x1 | 0x2).throttled_by


def test_a_gpu_that_refuses_to_give_its_state_is_not_throttled(tmp_path):
    assert state(build_driver(tmp_path, [SLICED]), 0x4) == GpuState([])


def test_memory_is_unknown_when_the_device_emptied_or_does_not_exist(two_gpus):
    assert used_mb(two_gpus, "use(0, 100, 0, 0)") is None
    assert used_mb(two_gpus, "", device=5) is None


def test_watching_memory_leaves_starting_cuda_to_the_first_session(two_gpus):
    code = "from ortwatch.agent import libraries, nvidia\nnvidia.GpuMemory(0)\nresult = libraries.loaded()"
    assert answer(code, two_gpus)["libraries"] == {}
