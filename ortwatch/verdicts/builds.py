"""Tell builds apart, and list what differs between two builds or two saved runs."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Build, Change, Environment
from ortwatch.records.run import Outputs, Result, Run, Speed
from ortwatch.records.suite import Tolerance
from ortwatch.verdicts.outputs import allowance_for
from ortwatch.verdicts.sketch import compare_generated_parts, compare_sketches

Side = tuple[Build, Environment]
LOADED_ON_USE = ("cuda", "cudnn", "tensorrt")
HOST_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
"""They differ between a shell and a scheduler. In one environment, the loaded files show whether that matters."""
_RUNTIME_PACKAGE = re.compile(r"onnxruntime|nvidia|cuda|tensorrt|openvino|numpy|torch")
_REPORTED_BY_THE_RUNTIME = ("onnxruntime", "onnxruntime build", "providers")
_NOT_SOFTWARE = ("revision", "version", "build", "gpu", "cpu", "cpu quota", "kernel", "driver")
_NEAR_THE_RUNTIME = re.compile(r"onnx|nvidia|cuda|tensorrt|openvino|numpy|torch")


def fingerprint(environment: Environment) -> str:
    """Return the id of a build that is no image: its variables, and the files that loading ONNX Runtime loads.

    A runtime that won't load is identified by the installed packages.
    """
    parts = [environment.files or environment.packages, _variables(environment, *_SEARCH_PATHS)]
    return "sha256:" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def is_same_build(earlier: Side, now: Side) -> bool:
    """Say whether two runs measured the same software.

    Equal ids aren't enough: they leave out the libraries that are loaded on use, and the flags that start an image.
    """
    (old_build, old), (new_build, new) = earlier, now
    on_both = [(getattr(old, name), getattr(new, name)) for name in LOADED_ON_USE]
    on_both += [(digest, new.files.get(name)) for name, digest in old.files.items()]
    on_both += [(settings, new.sessions.get(model)) for model, settings in old.sessions.items()]
    in_one_place = old_build.place and old_build.place == new_build.place
    ignored = _SEARCH_PATHS if in_one_place and old.files and _names(old) == _names(new) else ()
    if _variables(old, *ignored) != _variables(new, *ignored):
        return False
    if any(one and other and one != other for one, other in on_both):
        return False
    if old.files:
        return old_build.id == new_build.id
    # A history of release 0.1 has no files, and other ids for environments. Its versions are all that it knows.
    on_disk = not (old_build.image or new_build.image) and old_build.place == new_build.place
    return (on_disk or old_build.id == new_build.id) and _versions(old) == _versions(new)


def loads_the_same(one: Environment, other: Environment) -> bool:
    """Say whether two builds that have both run their cases did so with the same files, settings and CPU limits."""
    facts = [(_names(side), _variables(side, *_SEARCH_PATHS), len(side.cpus), side.cpu_quota) for side in (one, other)]
    return bool(one.files) and facts[0] == facts[1] and one.sessions == other.sessions and not _edited_files(one, other)


def is_late_module(name: str) -> bool:
    """Say whether a name in `Environment.files` is a module that its package imported on use.

    Which ones are imported depends on the cases, so a module counts only where both runs have it.
    """
    return "/" in name


def _names(environment: Environment) -> set[str]:
    return {name for name in environment.files if not is_late_module(name)}


def _variables(environment: Environment, *ignored: str) -> dict[str, str]:
    return {name: value for name, value in environment.variables.items() if name not in (*HOST_VARIABLES, *ignored)}


def _versions(environment: Environment) -> list[object]:
    packages = {name: version for name, version in environment.packages.items() if _RUNTIME_PACKAGE.search(name)}
    system = environment.python, environment.os, environment.libc, environment.machine
    return [environment.onnxruntime, environment.onnxruntime_build, system, packages]


def hardware(case: Case, environment: Environment) -> str:
    """Return the kind of hardware whose timings form one series."""
    device = case.options.get("device_id", "0")
    if case.provider in NVIDIA_PROVIDERS and device.isdigit() and int(device) < len(environment.gpus):
        return environment.gpus[int(device)].name
    cpus = min(environment.cpu_quota or len(environment.cpus), len(environment.cpus)) or None
    parts = [environment.cpu or "unknown CPU", cpus and f"{cpus:g} CPUs", environment.emulated and "emulated"]
    return ", ".join(part for part in parts if part)


def changes_between(before: Side, after: Side, both_asked_for_cuda: bool) -> tuple[Change, ...]:
    """List what differs between two builds, the likeliest cause of a regression first.

    A CUDA library that only one side loaded is a change only if both sides asked for CUDA.
    """
    runtime = before[1].onnxruntime, after[1].onnxruntime
    unloaded = _has_runtime_that_will_not_load(before[1]) or _has_runtime_that_will_not_load(after[1])
    changes = _session_changes(before[1].sessions, after[1].sessions)
    for old, new in zip(_components(*before), _components(*after), strict=True):
        for name in {**old, **new}:
            values = old.get(name), new.get(name)
            unused = name in LOADED_ON_USE and None in values and not both_asked_for_cuda
            follows_the_version = name == "onnxruntime build" and runtime[0] != runtime[1]
            repeats_the_version = name.startswith("package onnxruntime") and values == runtime
            unknown = unloaded and name in _REPORTED_BY_THE_RUNTIME
            if values[0] != values[1] and not (unused or unknown or follows_the_version or repeats_the_version):
                changes.append(Change(name, *values))
    if all(change.component in _NOT_SOFTWARE for change in changes):
        return (*_edited_files(before[1], after[1]), *changes)
    return tuple(changes)


def _session_changes(before: Mapping[str, Mapping[str, str]], after: Mapping[str, Mapping[str, str]]) -> list[Change]:
    both = [(model, before[model], new) for model, new in after.items() if model in before]
    return [
        Change(f"{name} of {model}", old.get(name), new.get(name))
        for model, old, new in both
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def _edited_files(before: Environment, after: Environment) -> list[Change]:
    """List the loaded files that differ. They tell something only when no version has changed."""
    names = sorted(before.files.keys() & after.files.keys())
    changes = [Change(f"file {name}", f"sha256:{before.files[name]}", f"sha256:{after.files[name]}") for name in names]
    return [change for change in changes if change.before != change.after]


def changes_between_runs(before: Run, after: Run, pairs: Iterable[tuple[Result, Result]]) -> tuple[Change, ...]:
    """List the changes in the build, and then in the files of the cases in `pairs`."""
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
    """List each model whose file or inputs differ between the two results of a pair."""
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


@dataclass(frozen=True)
class Difference:
    before: Run
    after: Run
    changes: tuple[Change, ...]
    results: tuple[tuple[Result, Result], ...]
    """The cases that both have. The second of each is judged against the first, and not against its baseline."""


def difference(before: Run, after: Run, same_build: Collection[int]) -> Difference:
    """Compare two saved runs. `same_build` are the runs of the build of `before`."""
    # The same case if there is one, else the one that differs only in its suite or settings.
    earlier = {key: result for result in before.results for key in (result.case.title, result.case.key)}
    found = [(earlier.get(result.case.key) or earlier.get(result.case.title), result) for result in after.results]
    pairs = [(old, new) for old, new in found if old]
    named = (after.settings.get("against") or {}).get("build", False) == before.build.id
    results = tuple((old, _against(new, old, named or new.baseline_run in same_build)) for old, new in pairs)
    return Difference(before, after, changes_between_runs(before, after, pairs), results)


def _against(new: Result, old: Result, was_reference: bool) -> Result:
    """Judge a result against an older one. Only pairs give a verdict on speed; other runs give a bare ratio."""
    # Both builds of a pair run the new files, so its ratio says nothing of a run that had others.
    was_reference &= (new.model_hash, new.inputs_hash) == (old.model_hash, old.inputs_hash)
    if not (was_reference and new.ratio and new.compared_by in ("pairs", "identity")):
        ratio = new.p50_ms / old.p50_ms if new.p50_ms and old.p50_ms else None
        speed: Speed | None = "inconclusive" if ratio else None
        new = replace(new, speed=speed, ratio=ratio, ratio_interval=None, compared_by=None, operators=())
    if was_reference:
        return new  # Its own verdict on the outputs knew the suite's tolerance.
    new = replace(new, outputs="unchecked", max_abs_error=None)
    if new.sketch and old.sketch:
        compared = new.sketch, old.sketch, allowance_for(new.case, Tolerance(), half_weights=False)
        check = compare_sketches(*compared) if new.inputs_hash == old.inputs_hash else None
        if not (check := check if check and check.complete else compare_generated_parts(*compared)):
            return new
        agreed: Outputs = "match" if check.complete else "unchecked"
        new = replace(new, outputs="differ" if check.difference else agreed, max_abs_error=check.max_abs_error)
    return new
