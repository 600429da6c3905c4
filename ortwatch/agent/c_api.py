"""Drive libonnxruntime.so through its C API, for targets that have no Python package."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cached_property, partial
from typing import Callable

from .backend import CPU, CUDA, DISABLING_OPTIMISERS, LOG_INFO, TENSORRT, WEBGPU, Call, Settings, logging_to
from .c_api_table import Api, Handle, string_array
from .c_api_values import Copy, allocate, fill, read_outputs, to_value
from .frames import Message
from .libcuda import CudaMemory
from .tensors import STRING, Tensors

_LOG_WARNINGS, _ARENA_ALLOCATOR, _DEFAULT_MEMORY = 2, 1, 0
_NVIDIA = {CUDA: "CUDA", TENSORRT: "TensorRT"}
# Older releases take only a short name, which for the rest is the full one without "ExecutionProvider".
_SHORT_NAMES = {WEBGPU: "WebGPU", "XnnpackExecutionProvider": "XNNPACK", "AzureExecutionProvider": "AZURE"}


class CBackend:
    def __init__(self, library: str) -> None:
        self._library = library
        self._api = Api(library)
        self._environment = self._api.create("Env", _LOG_WARNINGS, b"ortwatch")
        self._api.call("DisableTelemetryEvents", self._environment)

    def describe(self) -> Message:
        names, count = POINTER(c_char_p)(), c_int()
        self._api.call("GetAvailableProviders", byref(names), byref(count))
        providers = [name.decode() for name in names[: count.value]]
        self._api.call("ReleaseAvailableProviders", names, count.value)
        return {
            "onnxruntime": self._api.version,
            "onnxruntime_build": self._api.functions["GetBuildInfoString"]().decode(errors="replace"),
            "onnxruntime_path": self._library,
            "providers": providers,
        }

    def open(self, settings: Settings) -> CSession:
        api, options = self._api, self._session_options(settings)
        providers = {} if settings.provider == CPU else {settings.provider: settings.options}
        if settings.provider == TENSORRT:
            providers[CUDA] = {"device_id": settings.options.get("device_id", "0")}
        for provider, chosen in providers.items():
            self._append(options, provider, chosen)
        with logging_to(settings.log):
            session = api.create("Session", self._environment, os.fsencode(settings.path), options)
        return CSession(api, session, settings, [*providers, CPU])

    def _session_options(self, settings: Settings) -> Handle:
        api = self._api
        options = api.create("SessionOptions")
        api.call("SetSessionGraphOptimizationLevel", options, settings.optimisation)
        api.call("SetIntraOpNumThreads", options, settings.threads or 0)
        api.call("SetInterOpNumThreads", options, settings.inter_op_threads or 0)
        api.call("SetSessionExecutionMode", options, int(settings.execution_mode == "parallel"))
        if not settings.cpu_mem_arena:
            api.call("DisableCpuMemArena", options)
        if not settings.mem_pattern:
            api.call("DisableMemPattern", options)
        config = dict(settings.config)
        if settings.disabled_optimizers:
            names = [*settings.disabled_optimizers, config.get(DISABLING_OPTIMISERS)]
            config[DISABLING_OPTIMISERS] = ";".join(filter(None, names))
        for key, value in config.items():
            api.call("AddSessionConfigEntry", options, key.encode(), value.encode())
        for library in settings.custom_ops:
            api.call("RegisterCustomOpsLibrary_V2", options, os.fsencode(library))
        if settings.log:
            api.call("SetSessionLogSeverityLevel", options, LOG_INFO)
        if settings.profile:
            api.call("EnableProfiling", options, os.fsencode(settings.profile))
        return options

    def _append(self, options: Handle, provider: str, chosen: dict[str, str]) -> None:
        pairs = string_array(chosen), string_array(chosen.values()), len(chosen)
        if provider not in _NVIDIA:
            name = _SHORT_NAMES.get(provider, provider.replace("ExecutionProvider", ""))
            self._api.call("SessionOptionsAppendExecutionProvider", options, name.encode(), *pairs)
            return
        name = _NVIDIA[provider]
        own_options = self._api.create(f"{name}ProviderOptions")
        if chosen:  # All in one call, as each call resets the keys that it leaves out.
            self._api.call(f"Update{name}ProviderOptions", own_options, *pairs)
        self._api.call(f"SessionOptionsAppendExecutionProvider_{name}_V2", options, own_options)


class CSession:
    def __init__(self, api: Api, session: Handle, settings: Settings, providers: list[str]) -> None:
        self._api, self._session, self._settings, self._providers = api, session, settings, providers
        count = api.get("SessionGetOutputCount", session)
        self._all_outputs = [api.text("SessionGetOutputName", session, index).decode() for index in range(count)]
        self._gpu = settings.device_id if settings.provider in _NVIDIA else None
        self._captured: tuple[Call, dict[str, Handle], object] | None = None
        self._run_options = api.create("RunOptions") if settings.run_config else None
        for key, value in settings.run_config.items():
            api.call("AddRunConfigEntry", self._run_options, key.encode(), value.encode())

    def providers(self) -> list[str]:
        """Return the providers that were asked for. The C API can't list them, but it never falls back silently."""
        return list(self._providers)

    def end_profile(self) -> str:
        return os.fsdecode(self._api.text("SessionEndProfiling", self._session))

    def close(self) -> None:
        del self._captured, self._session

    def prepare(self, feed: Tensors) -> Call:
        if self._settings.mode == "cuda-graph":
            return self._prepare_graph(feed)
        values = {name: to_value(self._api, tensor) for name, tensor in feed.items()}
        if self._settings.mode == "device":
            return self._bound_call(values)
        call = _HostCall(self._api, self._session, self._run_options, values, self._all_outputs)
        return Call(call.run, lambda _: call.outputs(self._settings))

    def _prepare_graph(self, feed: Tensors) -> Call:
        """Prepare a CUDA graph's call. The graph reads the buffers of its capture, so each feed is copied there."""
        api = self._api
        layout = {name: (tensor.element, list(tensor.shape)) for name, tensor in feed.items()}
        if any(tensor.element == STRING for tensor in feed.values()):
            raise TypeError("a CUDA graph can't take a string input; use the mode `host`")
        if self._captured is None:
            allocator = api.create("Allocator", self._session, self._memory(self._gpu))
            values = {name: allocate(api, tensor, allocator) for name, tensor in feed.items()}
            self._captured = self._bound_call(values), values, layout
        call, values, captured_layout = self._captured
        if layout != captured_layout:
            raise ValueError("a CUDA graph needs the same shapes in every run; use the mode `device`")
        for name, tensor in feed.items():
            fill(api, values[name], tensor, self._copy)
        return call

    def _bound_call(self, inputs: dict[str, Handle]) -> Call:
        api, session = self._api, self._session
        binding = api.own("IoBinding", api.get("CreateIoBinding", session), needs=(session, inputs))
        for name, value in inputs.items():
            api.call("BindInput", binding, name.encode(), value)  # This copies it to the device, now.
        # Other providers needn't implement a sync. Their outputs come back to the host, which does wait for the work.
        host, containers = self._memory(None), [name.encode() for name in self._settings.containers]
        for name, element in self._settings.outputs.items():
            on_host = element == STRING or name in self._settings.containers
            api.call("BindOutputToDevice", binding, name.encode(), host if on_host else self._memory(self._gpu))
        api.call("SynchronizeBoundInputs", binding)
        run_with_binding = partial(api.functions["RunWithBinding"], session, self._run_options, binding)
        synchronise = partial(api.functions["SynchronizeBoundOutputs"], binding)

        def run() -> None:
            for container in containers:  # A bound sequence would keep the last run's items, and grow.
                api.call("BindOutputToDevice", binding, container, host)
            status = run_with_binding() or synchronise()
            if status:
                raise api.error(status)

        return Call(run, _bound_outputs(api, binding, self._settings, self._copy))

    def _memory(self, gpu: int | None) -> Handle:
        name = b"Cpu" if gpu is None else b"Cuda"
        return self._api.create("MemoryInfo", name, _ARENA_ALLOCATOR, gpu or 0, _DEFAULT_MEMORY)

    @cached_property
    def _copy(self) -> Copy:
        return ctypes.memmove if self._gpu is None else CudaMemory(self._gpu).copy


def _bound_outputs(api: Api, binding: Handle, settings: Settings, copy: Copy) -> Callable[[object], Tensors]:
    def outputs(_: object) -> Tensors:
        addresses, count = POINTER(c_size_t)(), c_size_t()
        api.call("GetBoundOutputValues", binding, api.allocator, byref(addresses), byref(count))
        values = [api.own("Value", address) for address in addresses[: count.value]]
        api.call("AllocatorFree", api.allocator, addresses)
        return read_outputs(api, dict(zip(settings.outputs, values)), settings, copy)

    return outputs


class _HostCall:
    """A plain `Run` with tensors on the host. It frees each run's outputs before the next, as an application would."""

    def __init__(
        self, api: Api, session: Handle, options: Handle | None, inputs: dict[str, Handle], names: list[str]
    ) -> None:
        self._api, self._names, self._inputs = api, names, inputs
        self._release = api.functions["ReleaseValue"]
        self._results = (c_size_t * len(names))()
        self._places = range(len(names))
        values = (c_void_p * len(inputs))(*(value._as_parameter_ for value in inputs.values()))
        arguments = string_array(inputs), values, len(inputs), string_array(names), len(names), self._results
        self._run = partial(api.functions["Run"], session, options, *arguments)

    def run(self) -> None:
        self._release_results()
        status = self._run()
        if status:
            raise self._api.error(status)

    def outputs(self, settings: Settings) -> Tensors:
        return read_outputs(self._api, dict(zip(self._names, self._results)), settings)

    def _release_results(self) -> None:
        results = self._results
        for place in self._places:
            self._release(results[place])
            results[place] = 0

    __del__ = _release_results
