"""A stand-in for the CUDA and TensorRT providers: the real package, which computes on the CPU and claims to be them.

`with_stand_in_providers` puts it in a build. It takes TensorRT's settings from options or else from variables, and
names a cached engine by the model's file name alone, as ONNX Runtime does. Only the mode `host` runs.
"""

import _ctypes
import ctypes
import importlib.util
import json
import os
import uuid
from pathlib import Path
from types import SimpleNamespace

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
PLUGIN = "CudaPluginExecutionProvider"


def with_stand_in_providers(notes, name, after_each_call="pass"):
    """Code for `patched_python`. The statement can change `outputs`, and use the `session` and the stand-in `nvml`."""
    return f"""
def _after(session, outputs, nvml):
    import time
    {after_each_call}
_install = __import__("runpy").run_path({__file__!r})["install"]
_install(__import__("sys").modules[__name__], {str(notes)!r}, {name!r}, _after)
"""


def as_plugin(folder):
    """Make the CUDA of the stand-in build in this folder a plugin, whose devices are listed with the last first."""
    module = folder / "onnxruntime_ep_cuda"
    module.mkdir()
    (module / "__init__.py").write_text("def get_library_path():\n    return __file__\n")
    (module / "libonnxruntime_providers_cuda_plugin.so").symlink_to(_ctypes.__file__)


def noted(notes):
    """What each session noted at its first call."""
    return [json.loads(line) for line in Path(notes).read_text().splitlines()]


def engine_cache(options):
    if options:
        return options.get("trt_engine_cache_enable") == "True" and options.get("trt_engine_cache_path")
    return os.environ.get("ORT_TENSORRT_ENGINE_CACHE_ENABLE") == "1" and os.environ.get("ORT_TENSORRT_CACHE_PATH")


def install(ort, notes, build, after_each_call):
    available, nvml = ort.get_available_providers(), ctypes.CDLL("libnvidia-ml.so.1")

    class Session(ort.InferenceSession):
        def __init__(self, path, options, providers=None, **keywords):
            super().__init__(path, options, [CPU], **keywords)
            providers = providers or [(PLUGIN, chosen.pop().ep_options)]
            self.asked, (self.provider, own) = [name for name, _ in providers], providers[0]
            self.name, self.profiled, self.calls = Path(path).stem, options.enable_profiling, 0
            self.cache, self.engine = self.provider == TENSORRT and engine_cache(own), None
            self.device_id = int(own.get("device_id", 0))

        def get_providers(self):
            return list(dict.fromkeys([*self.asked, CPU]))

        def end_profiling(self):
            path = Path(super().end_profiling())
            path.write_text(path.read_text().replace(CPU, self.provider))
            return str(path)

        def run(self, names, feed, *arguments):
            outputs = super().run(names, feed, *arguments)
            if self.provider != CPU:
                if not self.calls:
                    self.note_first_call(len(next(iter(feed.values()))))
                self.calls += 1
                after_each_call(self, outputs, nvml)
            return outputs

        def note_first_call(self, batch):
            note = {"build": build, "model": self.name, "batch": batch}
            if self.provider == TENSORRT:
                self.engine = self.load_engine({**note, "id": uuid.uuid4().hex})
            note.update(pid=os.getpid(), profiled=self.profiled, engine=self.engine)
            with open(notes, "a") as file:
                file.write(json.dumps({**note, "blocking": os.environ.get("CUDA_LAUNCH_BLOCKING")}) + "\n")

        def load_engine(self, new):
            if not self.cache:
                return new
            if not (file := Path(self.cache, f"{self.name}.engine")).exists():
                file.write_text(json.dumps(new))
            return json.loads(file.read_text())

    ort.InferenceSession, devices, chosen = Session, [], []
    if not importlib.util.find_spec("onnxruntime_ep_cuda"):
        ort.get_available_providers = lambda: [TENSORRT, CUDA, *available]
        return
    of_plugin = [SimpleNamespace(ep_name=PLUGIN, ep_options={"device_id": number}) for number in "10"]
    ort.register_execution_provider_library = lambda name, path: devices.extend(of_plugin)
    ort.get_ep_devices = lambda: devices
    ort.SessionOptions.add_provider_for_devices = lambda options, devices, own: chosen.extend(devices)
