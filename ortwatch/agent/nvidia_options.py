"""Ask NVIDIA's providers for a CUDA graph and an engine cache, without losing the target's own settings.

TensorRT's provider reads the ORT_TENSORRT_* variables only when the Python package gives it no option at all. So
for a session without options, these two are asked for by variables as well. The C API always gives it options, so
there the variables are turned into those.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
from functools import partial
from typing import Iterator, Mapping, NamedTuple

from .backend import CUDA, TENSORRT, Settings


class _Names(NamedTuple):
    """How TensorRT's settings are spelt, either as options or as variables."""

    on: str
    graph: str
    cache: str
    cache_paths: tuple[str, ...]
    """The first that is set counts."""
    timing_path: str
    calibration_table: str


_OPTIONS = _Names(
    "True",
    "trt_cuda_graph_enable",
    "trt_engine_cache_enable",
    ("trt_engine_cache_path",),
    "trt_timing_cache_path",
    "trt_int8_calibration_table_name",
)
_VARIABLES = _Names(
    "1",
    "ORT_TENSORRT_CUDA_GRAPH_ENABLE",
    "ORT_TENSORRT_ENGINE_CACHE_ENABLE",
    ("ORT_TENSORRT_CACHE_PATH", "ORT_TENSORRT_ENGINE_CACHE_PATH"),
    "ORT_TENSORRT_GLOBAL_CACHE_PATH",
    "ORT_TENSORRT_INT8_CALIBRATION_TABLE_NAME",
)


_PREFIX = "ORT_TENSORRT_"
# From tensorrt_execution_provider.h and tensorrt_execution_provider_info.cc, without the prefixes.
_SWITCHES = (
    *("FP16_ENABLE", "BF16_ENABLE", "INT8_ENABLE", "INT8_USE_NATIVE_CALIBRATION_TABLE", "LAYER_NORM_FP32_FALLBACK"),
    *("DLA_ENABLE", "SPARSITY_ENABLE", "BUILD_HEURISTICS_ENABLE", "CONTEXT_MEMORY_SHARING_ENABLE", "CUDA_GRAPH_ENABLE"),
    *("TIMING_CACHE_ENABLE", "FORCE_TIMING_CACHE_ENABLE", "WEIGHT_STRIPPED_ENGINE_ENABLE", "ENGINE_DECRYPTION_ENABLE"),
    *("ENGINE_CACHE_ENABLE", "FORCE_SEQUENTIAL_ENGINE_BUILD", "DETAILED_BUILD_LOG_ENABLE", "DUMP_SUBGRAPHS"),
)
_VALUES = (
    *("MAX_PARTITION_ITERATIONS", "MIN_SUBGRAPH_SIZE", "MAX_WORKSPACE_SIZE", "OP_TYPES_TO_EXCLUDE", "DLA_CORE"),
    *("BUILDER_OPTIMIZATION_LEVEL", "AUXILIARY_STREAMS", "TACTIC_SOURCES", "EXTRA_PLUGIN_LIB_PATHS"),
    *("PROFILE_MIN_SHAPES", "PROFILE_MAX_SHAPES", "PROFILE_OPT_SHAPES", "INT8_CALIBRATION_TABLE_NAME"),
    *("ONNX_MODEL_FOLDER_PATH", "ENGINE_DECRYPTION_LIB_PATH", "GLOBAL_CACHE_PATH", "CACHE_PREFIX"),
    *("ENGINE_CACHE_PATH", "CACHE_PATH"),  # The later one wins.
)
_OTHER_NAMES = {
    "FORCE_TIMING_CACHE_ENABLE": "force_timing_cache",
    "DETAILED_BUILD_LOG_ENABLE": "detailed_build_log",
    "GLOBAL_CACHE_PATH": "timing_cache_path",
    "CACHE_PREFIX": "engine_cache_prefix",
    "CACHE_PATH": "engine_cache_path",
}


def options_from(variables: Mapping[str, str]) -> dict[str, str]:
    """Return TensorRT's options that mean what its variables do. A switch is on if it is a number other than 0."""
    options = {}
    for name in (*_SWITCHES, *_VALUES):
        if value := variables.get(_PREFIX + name):
            is_on = re.match(r"\s*[-+]?0*[1-9]", value) is not None
            options[f"trt_{_OTHER_NAMES.get(name, name.lower())}"] = str(is_on) if name in _SWITCHES else value
    return options


@contextlib.contextmanager
def configured(settings: Settings, through_c_api: bool) -> Iterator[Settings]:
    """Yield the settings to open a session with. Any variables that it needs are set until the block ends."""
    if settings.engines:
        os.makedirs(settings.engines, exist_ok=True)
        # Importing shutil would load compression libraries, which would then count among the build's files.
        for name in os.listdir(settings.engines) if settings.rebuild else ():
            os.unlink(os.path.join(settings.engines, name))
    options, variables = dict(settings.options), {}
    if settings.provider == CUDA and settings.mode == "cuda-graph":
        options["enable_cuda_graph"] = "1"
    elif settings.provider == TENSORRT and (options or through_c_api):
        options = options or options_from(os.environ)
        options.update(_added(settings, _OPTIONS, options))
    elif settings.provider == TENSORRT:
        variables = _added(settings, _VARIABLES, os.environ)
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield settings._replace(options=options)
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def has_shipped_engines(settings: Settings) -> bool:
    """Say whether `configured` found engines in the target's own cache. Ask before TensorRT has built any."""
    folder = settings.engines if settings.shipped else None
    return bool(folder and any(name.endswith(".engine") for name in os.listdir(folder)))


def _added(settings: Settings, names: _Names, own: Mapping[str, str]) -> dict[str, str]:
    added = {names.graph: names.on} if settings.mode == "cuda-graph" else {}
    if settings.engines:
        # This replaces the target's own cache, which names an engine by neither the weights nor the batch size.
        added.update({names.cache: names.on, names.cache_paths[0]: settings.engines})
        folder = next(filter(None, map(own.get, names.cache_paths)), "")
        if table := own.get(names.calibration_table):  # It is looked for in the cache's folder.
            added[names.calibration_table] = os.path.abspath(os.path.join(folder, table))
        if own.get(names.timing_path):
            added[names.timing_path] = settings.engines
        _copy_missing(own.get(names.timing_path) or folder, "*.timing", settings.engines)
        if settings.shipped and own.get(names.cache, "0").lower() not in ("", "0", "false"):
            for pattern in ("*.engine", "*.profile"):
                _copy_missing(folder, pattern, settings.engines)
    return added


def _copy_missing(source: str, pattern: str, folder: str) -> None:
    """Start a private cache with files of the target's own, which TensorRT would otherwise write to."""
    for path in glob.glob(os.path.join(glob.escape(source), pattern)):
        if not os.path.exists(copy := os.path.join(folder, os.path.basename(path))):
            with open(path, "rb") as original, open(copy, "wb") as file:
                file.writelines(iter(partial(original.read, 1 << 20), b""))
