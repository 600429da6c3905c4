"""What differs between two builds, the likeliest cause of a regression first."""

import re
from collections.abc import Iterable, Mapping

from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Build, Change, Environment
from ortwatch.records.run import Result, Run
from ortwatch.verdicts.builds import LOADED_ON_USE, Side

_TOLD_BY_THE_RUNTIME = ("onnxruntime", "onnxruntime build", "providers")
_NOT_SOFTWARE = ("revision", "version", "build", "gpu", "cpu", "cpu quota", "kernel", "driver")
_NEAR_THE_RUNTIME = re.compile(r"onnx|nvidia|cuda|tensorrt|openvino|numpy|torch")


def changes_between(before: Side, after: Side, both_asked_for_cuda: bool) -> tuple[Change, ...]:
    """A CUDA library that only one side loaded is a change only if both sides asked for CUDA."""
    runtime = before[1].onnxruntime, after[1].onnxruntime
    unloaded = _has_runtime_that_will_not_load(before[1]) or _has_runtime_that_will_not_load(after[1])
    changes = []
    for old, new in zip(_components(*before), _components(*after), strict=True):
        for name in {**old, **new}:
            values = old.get(name), new.get(name)
            unused = name in LOADED_ON_USE and None in values and not both_asked_for_cuda
            follows_the_version = name == "onnxruntime build" and runtime[0] != runtime[1]
            repeats_the_version = name.startswith("package onnxruntime") and values == runtime
            unknown = unloaded and name in _TOLD_BY_THE_RUNTIME
            if values[0] != values[1] and not (unused or unknown or follows_the_version or repeats_the_version):
                changes.append(Change(name, *values))
    if all(change.component in _NOT_SOFTWARE for change in changes):
        return (*_edited_files(before[1], after[1]), *changes)
    return tuple(changes)


def _edited_files(before: Environment, after: Environment) -> list[Change]:
    """List the loaded files that differ. They tell something only when no version has changed."""
    names = sorted(before.files.keys() & after.files.keys())
    changes = [Change(f"file {name}", f"sha256:{before.files[name]}", f"sha256:{after.files[name]}") for name in names]
    return [change for change in changes if change.before != change.after]


def changes_between_runs(before: Run, after: Run, pairs: Iterable[tuple[Result, Result]]) -> tuple[Change, ...]:
    """In the build, and then in the files of the cases in `pairs`."""
    on_cuda = asks_for_cuda(before.results) and asks_for_cuda(after.results)
    software = changes_between((before.build, before.environment), (after.build, after.environment), on_cuda)
    return software + changed_files(pairs)


def _has_runtime_that_will_not_load(environment: Environment) -> bool:
    return environment.onnxruntime is None and any(name.startswith("onnxruntime") for name in environment.packages)


def _components(build: Build, environment: Environment) -> list[Mapping[str, str | None]]:
    packages = {f"package {name}": version for name, version in sorted(environment.packages.items())}
    image = build.image
    return [
        {name: getattr(environment, name) for name in ("onnxruntime", *LOADED_ON_USE, "driver")},
        {"onnxruntime build": environment.onnxruntime_build, "providers": ", ".join(environment.providers) or None},
        {name: version for name, version in packages.items() if _NEAR_THE_RUNTIME.search(name)},
        {name: version for name, version in packages.items() if not _NEAR_THE_RUNTIME.search(name)},
        {f"variable {name}": value for name, value in sorted(environment.variables.items())},
        {name: getattr(environment, name) for name in ("python", "os", "libc", "machine")},
        {"revision": image and image.revision, "version": image and image.version, "build": build.id},
        {
            "gpu": ", ".join(gpu.name for gpu in environment.gpus) or None,
            "cpu": environment.cpu,
            "cpu quota": f"{environment.cpu_quota:g}" if environment.cpu_quota else None,
            "kernel": environment.kernel,
        },
    ]


def asks_for_cuda(results: Iterable[Result]) -> bool:
    return any(result.case.provider in NVIDIA_PROVIDERS for result in results)


def changed_files(pairs: Iterable[tuple[Result, Result]]) -> tuple[Change, ...]:
    """For cases before and after, each model whose file or inputs differ."""
    changes: dict[str, Change] = {}
    for before, after in pairs:
        for kind, old, new in (
            ("model", before.model_hash, after.model_hash),
            ("inputs of", before.inputs_hash, after.inputs_hash),
        ):
            if old and new and old != new:
                name = f"{kind} {after.case.model}"
                changes.setdefault(name, Change(name, f"sha256:{old}", f"sha256:{new}"))
    return tuple(changes.values())
