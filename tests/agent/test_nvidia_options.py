"""What NVIDIA's providers are given. ONNX Runtime reads ORT_TENSORRT_* only when TensorRT gets no option."""

import os
import re

import pytest

from ortwatch.agent.backend import CUDA, TENSORRT, Settings
from ortwatch.agent.nvidia_options import configured, options_from
from ortwatch.agent.vocabulary import unknown_to
from tests.support.worker import library_beside


def given(provider=TENSORRT, options=None, mode="host", c_api=False, **more):
    """The options, and TensorRT's variables without their prefix."""
    with configured(Settings("m.onnx", provider, options or {}, None, 99, mode, {}, None, **more), c_api) as settings:
        names = [name for name in os.environ if name.startswith("ORT_TENSORRT_")]
        return settings.options, {name.removeprefix("ORT_TENSORRT_"): os.environ[name] for name in names}


@pytest.fixture(autouse=True)
def an_image_for_fp16(monkeypatch):
    monkeypatch.setenv("ORT_TENSORRT_FP16_ENABLE", "1")
    monkeypatch.setenv("ORT_TENSORRT_CACHE_PATH", "/cache")


def test_a_cuda_graph_and_a_cache_leave_the_images_variables_in_force(tmp_path):
    before = dict(os.environ)
    variables = {"FP16_ENABLE": "1", "CUDA_GRAPH_ENABLE": "1", "ENGINE_CACHE_ENABLE": "1", "CACHE_PATH": str(tmp_path)}
    assert given(mode="cuda-graph", engines=str(tmp_path)) == ({}, variables)
    assert os.environ == before


def test_a_session_with_options_gets_both_as_options(tmp_path):
    options, _ = given(options={"trt_engine_cache_path": "/shared"}, mode="cuda-graph", engines=str(tmp_path))
    switches = dict.fromkeys(["trt_cuda_graph_enable", "trt_engine_cache_enable"], "True")
    assert options == {"trt_engine_cache_path": str(tmp_path), **switches}
    assert given(CUDA, {"use_tf32": "0"}, "cuda-graph")[0] == {"use_tf32": "0", "enable_cuda_graph": "1"}


def test_the_c_api_gets_the_images_variables_as_options_unless_it_has_its_own(monkeypatch):
    monkeypatch.setenv("ORT_TENSORRT_INT8_ENABLE", "0")
    wanted = {"trt_fp16_enable": "True", "trt_int8_enable": "False", "trt_engine_cache_path": "/cache"}
    assert given(c_api=True)[0] == wanted
    assert given(options={"device_id": "1"}, c_api=True)[0] == {"device_id": "1"}


def test_each_variable_of_the_real_provider_becomes_an_option_that_it_has(gpu122_python):
    provider = library_beside(gpu122_python).with_name("libonnxruntime_providers_tensorrt.so")
    variables = {name.decode() for name in re.findall(rb"ORT_TENSORRT_\w+(?=\0)", provider.read_bytes())}
    assert len(variables) > 30
    assert [variable for variable in variables if not options_from({variable: "1"})] == []
    assert unknown_to(str(provider), options_from(dict.fromkeys(variables, "1"))) == []


def test_a_calibration_table_is_still_found_in_the_targets_own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_TENSORRT_INT8_CALIBRATION_TABLE_NAME", "table")
    assert given(engines=str(tmp_path))[1]["INT8_CALIBRATION_TABLE_NAME"] == "/cache/table"
    options, _ = given(options={"trt_int8_calibration_table_name": "table"}, engines=str(tmp_path))
    assert options["trt_int8_calibration_table_name"] == os.path.abspath("table")


@pytest.mark.parametrize("rebuild", [False, True])
def test_only_a_rebuild_removes_a_cached_engine(tmp_path, rebuild):
    (tmp_path / "m.engine").touch()
    given(engines=str(tmp_path), rebuild=rebuild)
    assert os.listdir(tmp_path) == ([] if rebuild else ["m.engine"])
