"""Drive ONNX Runtime through its Python package. This is the only module of the agent that may use NumPy."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
from functools import partial
from typing import Any, Callable

import numpy as np
import onnxruntime as ort

from .backend import CPU, CUDA, LOG_INFO, PLUGINS, TENSORRT, WEBGPU, Call, Settings, logging_to, usual_name
from .frames import Message
from .tensors import (
    ELEMENTS,
    FLOAT,
    FOUR_BITS,
    NOT_IN_NUMPY,
    STRING,
    Map,
    Tensor,
    Tensors,
    byte_size,
    flatten,
    of_array,
)

_DEVICES = {CUDA: "cuda", TENSORRT: "cuda", WEBGPU: "webgpu"}


class PythonBackend:
    def __init__(self, preload_dlls: bool) -> None:
        if not hasattr(ort, "InferenceSession"):
            raise ImportError("module 'onnxruntime' has no attribute 'InferenceSession'")
        if preload_dlls:
            ort.preload_dlls()
        self._built_in = ort.get_available_providers()
        self._plugins = [
            name for name, module in PLUGINS.items() if name not in self._built_in and importlib.util.find_spec(module)
        ]
        self._registered: set[str] = set()

    def describe(self) -> Message:
        return {
            "onnxruntime": ort.__version__,
            "onnxruntime_build": ort.get_build_info() if hasattr(ort, "get_build_info") else None,
            "onnxruntime_path": os.path.dirname(ort.__file__),
            "providers": self._plugins + self._built_in,
        }

    def open(self, settings: Settings) -> PythonSession:
        with logging_to(settings.log):
            return self._open(settings)

    def _open(self, settings: Settings) -> PythonSession:
        options = _session_options(settings)
        open_session = partial(
            ort.InferenceSession, settings.path, options, disabled_optimizers=set(settings.disabled_optimizers)
        )
        if settings.provider in self._plugins:
            options.add_provider_for_devices([self._plugin_device(settings)], settings.options)
            return PythonSession(open_session(), settings)
        providers = [(settings.provider, settings.options)]
        if settings.provider == TENSORRT:
            providers.append((CUDA, {"device_id": settings.options.get("device_id", "0")}))
        return PythonSession(open_session(providers=providers), settings)

    def _plugin_device(self, settings: Settings) -> Any:
        """Return the device that `device_id` names: by the plugin's own numbers if it has any, or else by order."""
        provider = settings.provider
        if provider not in self._registered:
            plugin = importlib.import_module(PLUGINS[provider])
            ort.register_execution_provider_library(provider, plugin.get_library_path())
            self._registered.add(provider)
        devices = [device for device in ort.get_ep_devices() if usual_name(device.ep_name) == provider]
        if not devices:
            raise RuntimeError(f"the plugin for {provider} found no device")
        by_id = {int(device.ep_options.get("device_id", at)): device for at, device in enumerate(devices)}
        if settings.device_id not in by_id:
            has = ", ".join(map(str, sorted(by_id)))
            raise ValueError(f"the plugin for {provider} has no device_id {settings.device_id}, only {has}")
        return by_id[settings.device_id]


def _session_options(settings: Settings) -> Any:
    if settings.optimisation not in map(int, ort.GraphOptimizationLevel.__members__.values()):
        raise ValueError(f'`optimisation = "layout"` needs ONNX Runtime 1.23 or newer, and this is {ort.__version__}')
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel(settings.optimisation)
    options.intra_op_num_threads = settings.threads or 0
    options.inter_op_num_threads = settings.inter_op_threads or 0
    options.execution_mode = ort.ExecutionMode(int(settings.execution_mode == "parallel"))
    options.enable_cpu_mem_arena, options.enable_mem_pattern = settings.cpu_mem_arena, settings.mem_pattern
    for key, value in settings.config.items():
        options.add_session_config_entry(key, value)
    for library in settings.custom_ops:
        options.register_custom_ops_library(library)
    for dim, size in settings.free_dims.items():
        options.add_free_dimension_override_by_name(dim, size)
    for attribute, chosen in settings.attributes.items():
        setattr(options, attribute, chosen)
    options.profile_file_prefix = os.path.join(os.path.dirname(__file__), "unread")
    if settings.log:
        options.log_severity_level = LOG_INFO
    if settings.profile:
        options.enable_profiling = True
        options.profile_file_prefix = settings.profile
    return options


class PythonSession:
    def __init__(self, session: Any, settings: Settings) -> None:
        session.disable_fallback()
        self._session, self._settings = session, settings
        self._names = list(settings.outputs)
        self._device = _DEVICES.get(settings.provider, "cpu")
        self._device_id = settings.device_id if self._device == "cuda" else 0
        self._captured: tuple[Call, dict[str, Any]] | None = None
        self._run_options = [ort.RunOptions()] if settings.run_config else []
        for key, value in settings.run_config.items():
            self._run_options[0].add_run_config_entry(key, value)

    def providers(self) -> list[str]:
        return [usual_name(provider) for provider in self._session.get_providers()]

    def end_profile(self) -> str:
        return str(self._session.end_profiling())

    def close(self) -> None:
        self._session = self._captured = None

    def prepare(self, feed: Tensors) -> Call:
        if self._settings.mode == "cuda-graph":
            return self._prepare_graph(feed)
        if self._settings.mode == "device":
            binding = self._session.io_binding()
            values = {name: _to_value(tensor) for name, tensor in feed.items()}
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)  # This copies it to the device, now.
            return self._bound_call(binding, values)
        elements = [tensor.element for tensor in feed.values()] + list(self._settings.outputs.values())
        if any(element in NOT_IN_NUMPY for element in elements):
            values = {name: _to_value(tensor) for name, tensor in feed.items()}
            run = partial(self._session.run_with_ort_values, self._names, values, *self._run_options)
            return Call(run, partial(self._from_values, values))
        arrays = {name: _to_array(tensor) for name, tensor in feed.items()}
        return Call(partial(self._session.run, None, arrays, *self._run_options), self._from_arrays)

    def _prepare_graph(self, feed: Tensors) -> Call:
        """Prepare a CUDA graph's call. The graph reads the buffers of its capture, so each feed is copied there."""
        arrays = {name: _to_array(tensor) for name, tensor in feed.items()}
        if self._captured is None:
            binding = self._session.io_binding()
            values = {
                name: ort.OrtValue.ortvalue_from_numpy(array, self._device, self._device_id)
                for name, array in arrays.items()
            }
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            self._captured = self._bound_call(binding, values), values
        call, values = self._captured
        for name, array in arrays.items():
            values[name].update_inplace(array)
        return call

    def _bound_call(self, binding: Any, inputs: dict[str, Any]) -> Call:
        containers = self._settings.containers
        for name in self._names:
            binding.bind_output(name, *(("cpu", 0) if name in containers else (self._device, self._device_id)))
        binding.synchronize_inputs()
        # A plugin provider needn't implement a sync, and WebGPU's returns at once. Only a copy back waits for the work.
        has_sync = self._settings.provider in (CPU, CUDA, TENSORRT)
        finish: Callable[[], object] = binding.synchronize_outputs if has_sync else binding.copy_outputs_to_cpu
        run_with_binding = partial(self._session.run_with_iobinding, binding, *self._run_options)

        def run() -> object:
            for name in containers:  # A bound sequence would keep the last run's items, and grow.
                binding.bind_output(name)
            run_with_binding()
            finish()
            return inputs  # The binding doesn't keep their memory alive; this does.

        return Call(run, partial(self._from_binding, binding))

    def _from_binding(self, binding: Any, inputs: dict[str, Any]) -> Tensors:
        if self._settings.has_optional:
            # The package crashes on a bound optional that holds nothing, so a plain run fetches the outputs.
            return self._read(dict(zip(self._names, self._session.run(self._names, inputs))))
        return self._read(dict(zip(self._names, binding.copy_outputs_to_cpu())))

    def _from_arrays(self, arrays: list[Any]) -> Tensors:
        by_name = dict(zip((output.name for output in self._session.get_outputs()), arrays))
        return self._read({name: by_name[name] for name in self._names})

    def _from_values(self, inputs: dict[str, Any], values: list[Any]) -> Tensors:
        """Convert OrtValues to tensors. The package can't read a container's, so a plain run fetches those."""
        containers = list(self._settings.containers)
        tensors = {name: _from_value(value) for name, value in zip(self._names, values) if name not in containers}
        fetched = self._session.run(containers, inputs) if containers else []
        return {**tensors, **self._read(dict(zip(containers, fetched)))}

    def _read(self, results: dict[str, Any]) -> Tensors:
        tensors = {}
        for name, result in results.items():
            if name in self._settings.containers:
                element = self._settings.outputs[name]
                tensors.update(flatten(name, _from_container(result, element), element))
            else:
                tensors[name] = of_array(result)
        return tensors


def _to_array(tensor: Tensor) -> Any:
    if tensor.element == STRING:
        return np.array(tensor.strings(), dtype=object).reshape(tensor.shape)
    name, size = ELEMENTS[tensor.element]
    dtype = f"u{size}" if tensor.element in NOT_IN_NUMPY else name
    return np.frombuffer(tensor.data, dtype).reshape(tensor.shape).copy()


def _to_value(tensor: Tensor) -> Any:
    if tensor.element == STRING:
        raise TypeError("ONNX Runtime's Python package can't take strings beside a type that NumPy lacks")
    if tensor.element not in NOT_IN_NUMPY:
        return ort.OrtValue.ortvalue_from_numpy(_to_array(tensor))
    if tensor.element in FOUR_BITS:
        value = ort.OrtValue.ortvalue_from_shape_and_type(list(tensor.shape), tensor.element)
        if size := byte_size(tensor.element, tensor.shape):
            ctypes.memmove(value.data_ptr(), bytes(tensor.data), size)
        return value
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(_to_array(tensor), tensor.element)


def _from_container(result: Any, element: int) -> Tensor | Map | list[Any] | None:
    if isinstance(result, list):
        return [_from_container(item, element) for item in result]
    if isinstance(result, dict):  # The package made its values Python numbers, so restore their type.
        keys = sorted(result)
        return Map(keys, of_array(np.array([result[key] for key in keys], ELEMENTS[element or FLOAT][0])))
    return None if result is None else of_array(result)


def _from_value(value: Any) -> Tensor:
    element = value.element_type()
    if element not in NOT_IN_NUMPY:
        return of_array(value.numpy())
    size = byte_size(element, value.shape())
    return Tensor(element, value.shape(), ctypes.string_at(value.data_ptr(), size))
