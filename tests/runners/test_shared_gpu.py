"""Against a stand-in driver, on which CUDA's cases fail. tests/gpu/test_sharing.py asks the same of a real one."""

from ortwatch.records.case import Case
from ortwatch.records.environment import Gpu, GpuUse
from ortwatch.verdicts.providers import shared_gpus
from tests.support.chain import measure, suite_of
from tests.support.driver import StandInGpu, build_driver
from tests.support.models import DOUBLE


def test_only_the_cases_on_a_gpu_that_another_process_uses_get_the_warning(cpu_python, tmp_path, monkeypatch):
    gpus = [StandInGpu("Stand-in busy", used_mb=1500, pid=4242), StandInGpu("Stand-in idle", used_mb=600)]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_driver(tmp_path / "driver", gpus)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    run = measure(
        suite_of(tmp_path, "batches = 1", a=DOUBLE, b=(DOUBLE, "options.cuda.device_id = 1")), python=cpu_python
    )
    (warning,) = [finding for finding in run.findings if finding.code == "gpu-shared"]
    assert (warning.severity, warning.cases) == ("warning", ("cuda b batch 1",))
    assert "GPU 1, Stand-in busy (process 4242, " in warning.message
    assert [result.status for result in run.results if result.case.provider == "cpu"] == ["ok", "ok"]


def test_memory_gives_away_a_process_that_a_container_cannot_list():
    (warning,) = shared_gpus([Case("suite", "m", "cuda", 1)], [Gpu("T4", "GPU-1")], [GpuUse("GPU-1", (), 9000)])
    assert "(9,000 MB in use)" in warning.message
