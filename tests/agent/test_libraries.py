"""Against stand-in libraries that only know their versions."""

import sys
from pathlib import Path
from typing import Any

import pytest

from ortwatch.agent import libraries
from tests.support.driver import answer, build_library

CUDART = "int cudaRuntimeGetVersion(int *version) { *version = NUMBER; return NUMBER ? 0 : 35; }"
CUDNN = "unsigned long cudnnGetVersion(void) { return NUMBER; }"
CUDNN_FRONT = "#include <stdlib.h>\nunsigned long cudnnGetVersion(void) { abort(); }"
TENSORRT = "int getInferLibVersion(void) { return NUMBER; }"


def loaded(folder: Path, *names: str) -> dict[str, Any]:
    load = "".join(f"ctypes.CDLL({name!r})\n" for name in names)
    return answer(f"import ctypes\nfrom ortwatch.agent import libraries\n{load}result = libraries.loaded()", folder)


def test_a_library_that_is_only_installed_is_not_reported(tmp_path):
    build_library(tmp_path / "libcudart.so.12", CUDART, NUMBER=12080)
    assert loaded(tmp_path) == {"cuda": None, "cudnn": None, "tensorrt": None, "libraries": {}}


@pytest.mark.parametrize(
    ("name", "source", "number", "component", "version"),
    [
        ("libcudart.so.11.0", CUDART, 11080, "cuda", "11.8"),
        ("libcudart.so.12", CUDART, 12080, "cuda", "12.8"),
        ("libcudart-0a1b2c3d.so.13", CUDART, 13000, "cuda", "13.0"),
        ("libnvinfer.so.8", TENSORRT, 8601, "tensorrt", "8.6.1"),
        ("libnvinfer.so.10", TENSORRT, 100300, "tensorrt", "10.3.0"),
        ("libnvinfer.so.10", TENSORRT, 101302, "tensorrt", "10.13.2"),
    ],
)
def test_a_loaded_library_is_asked_its_version(tmp_path, name, source, number, component, version):
    build_library(tmp_path / name, source, NUMBER=number)
    assert loaded(tmp_path, name)[component] == version


@pytest.mark.parametrize(
    ("front", "core", "number", "version"),
    [
        ("libcudnn.so.8", "libcudnn_ops_infer.so.8", 8907, "8.9.7"),
        ("libcudnn.so.9", "libcudnn_graph.so.9", 92000, "9.20.0"),
    ],
)
def test_cudnn_has_the_same_version_before_and_after_its_first_use(tmp_path, front, core, number, version):
    build_library(tmp_path / front, CUDNN_FRONT)
    build_library(tmp_path / core, CUDNN, NUMBER=number)
    assert loaded(tmp_path, front)["cudnn"] == loaded(tmp_path, front, core)["cudnn"] == version


@pytest.mark.parametrize(
    ("name", "source", "component", "version"),
    [
        ("libcudart.so.12.8.90", CUDART, "cuda", "12.8"),
        ("libcudart.so.11.0", CUDART, "cuda", "11"),
        ("libcudart.so", CUDART, "cuda", None),
        ("libcudnn.so.8", CUDNN_FRONT, "cudnn", "8"),
        ("libcudnn.so.9.1.0", CUDNN_FRONT, "cudnn", "9.1.0"),
        ("libnvinfer.so.10.3.0", "", "tensorrt", "10.3.0"),
    ],
)
def test_a_library_that_cannot_answer_is_known_by_its_files_name(tmp_path, name, source, component, version):
    build_library(tmp_path / name, source, NUMBER=0)
    assert loaded(tmp_path, name)[component] == version


def test_only_nvidias_libraries_are_listed_and_by_their_real_paths(tmp_path):
    real = build_library(tmp_path / "with space" / "libcublasLt.so.12.8.4.1", "")
    (tmp_path / "libcublasLt.so.12").symlink_to(real)
    build_library(tmp_path / "libcurl.so.4", "")
    assert loaded(tmp_path, "libcublasLt.so.12", "libcurl.so.4")["libraries"] == {"libcublasLt": str(real)}


def test_pips_library_folders_are_found_in_the_order_of_the_path(tmp_path, monkeypatch):
    wanted = ["b[1]/nvidia/cu13/lib", "b[1]/nvidia/cudnn/lib", "b[1]/tensorrt_libs", "a/nvidia/cublas/lib"]
    for folder in wanted:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "libstandin.so.1").touch()
    (tmp_path / "a/nvidia/uninstalled/lib").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(tmp_path / name) for name in ("b[1]", "missing", "a", "b[1]")])
    assert libraries.pip_folders() == [str(tmp_path / folder) for folder in wanted]
