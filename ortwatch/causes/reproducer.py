"""Make a culprit into a folder that shows the fault without ortwatch, and try it in both builds."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import count, product
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from onnx import ModelProto, helper

from ortwatch.causes.contrasts import Contrast
from ortwatch.causes.nodes import Culprit
from ortwatch.causes.random_values import has_weights, has_weights_in_attributes, random_inputs, with_random_weights
from ortwatch.causes.sides import Inputs, Outcome, Side
from ortwatch.causes.symptoms import Differs, Slower, Symptom
from ortwatch.causes.weights import Weights, nodes_in, subgraphs_of, tensors_in
from ortwatch.causes.workarounds import LEVELS
from ortwatch.data.arrays import Array, element_of
from ortwatch.records.case import Case
from ortwatch.records.model_file import output_of
from ortwatch.runners.onnxruntime.session import session_fields
from ortwatch.secrets.forms import is_secret_name, redact_credentials
from ortwatch.verdicts.outputs import errors_between

_TIMED_MS, _MOST_CALLS = 500, 100


@dataclass(frozen=True)
class Reproducer:
    files: dict[str, bytes]
    operators: tuple[str, ...]
    shown: Outcome
    own_weights: bool
    own_inputs: bool
    """Whether these are the user's, or were computed from them."""
    by_c_api: bool
    """Whether a build has no Python package, so that its model and inputs were run there without the script."""


def make_reproducer(contrast: Contrast, culprit: Culprit, weights: Weights) -> Reproducer | None:
    """Return the most private form of the culprit that passes on the good side and fails on the bad one."""
    for model, inputs, own_weights, own_inputs in _forms(contrast, culprit, weights):
        sides, symptom = (contrast.bad, _good_side(contrast)), culprit.symptom
        shown, wanted = (weights.place(side, model).run(inputs, symptom.timed) for side in sides)
        if not symptom.score(shown, lambda: wanted):  # noqa: B023
            continue
        check, expected = _check(symptom, shown, wanted)
        shared = {
            "model.onnx": _tidied(model, wanted).SerializeToString(),
            "inputs.npz": _archive(*inputs.values()),
            **({} if expected is None else {"expected.npz": _archive(expected)}),
            "repro.py": files("ortwatch.causes").joinpath("repro.py.txt").read_bytes(),
        }
        bad, good = (shared | {"case.json": _case(side, inputs, check)} for side in sides)
        if _exits_with(1, sides[0], bad) and _exits_with(0, sides[1], good):
            operators = tuple(node.op_type for node in nodes_in(model))
            by_c_api = any(side.agent.runtime.library for side in sides)
            return Reproducer(bad, operators, shown, own_weights, own_inputs, by_c_api)
    return None


def write_folder(parent: Path, case: Case, contents: dict[str, bytes]) -> Path:
    """Write the files in a new folder that is named for the case. Nothing that is there is touched."""
    name = re.sub(r"[^\w-]+", "_", f"{case.model}-{case.provider}", flags=re.ASCII).strip("_-")[-80:]
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    for file, data in contents.items():
        (folder / file).write_bytes(data)
    return folder


def _good_side(contrast: Contrast) -> Side:
    """Another build gets the bad side's settings, as it would from whoever runs the script there."""
    return (
        Side(contrast.good.probed, contrast.bad.job, contrast.good.deadline) if contrast.two_builds else contrast.good
    )


def _forms(contrast: Contrast, culprit: Culprit, weights: Weights) -> Iterator[tuple[ModelProto, Inputs, bool, bool]]:
    """Yield the model and inputs, random ones first, each with whether it has the user's weights, and inputs."""
    model, inputs = weights.inlined(culprit.piece.model), culprit.piece.inputs
    in_attributes = has_weights_in_attributes(model)
    models = [(with_random_weights(model), in_attributes), (model, True)] if has_weights(model) else []
    random = random_inputs(inputs, contrast.inputs)
    feeds = [(random, any(random[name] is inputs[name] for name in inputs)), (inputs, True)]
    for (form, own_weights), (feed, own_inputs) in product(models or [(model, in_attributes)], feeds):
        yield form, feed, own_weights, own_inputs


def _check(symptom: Symptom, shown: Outcome, wanted: Outcome) -> tuple[dict[str, Any], Array | None]:
    """Return what the script checks besides that the model runs, and the values that it expects."""
    if isinstance(symptom, Slower):
        calls = min(round(_TIMED_MS / shown.call_ms) + 3, _MOST_CALLS) if symptom.timed else 1
        return {"figure": symptom.figure, "limit_ms": symptom.limit_ms(shown, wanted), "calls": calls}, None
    if not isinstance(symptom, Differs):
        return {}, None
    errors = symptom.errors(shown, wanted)
    name = output_of(max(errors, key=errors.__getitem__))
    values, expected, tolerance = shown.outputs[name], wanted.outputs[name], 0.0
    if values.shape == expected.shape and expected.dtype.kind != "O":
        exact = expected.astype(np.float64)
        tolerance = float(errors_between(values.astype(np.float64), exact).max(initial=0)) / 2
        if not np.isfinite(tolerance):  # A NaN or an infinity is the fault, so the numbers get room.
            tolerance = float(np.abs(exact[np.isfinite(exact)]).max(initial=0)) / 2
    return {"output": name, "tolerance": tolerance}, expected


def _case(side: Side, inputs: Inputs, check: dict[str, Any]) -> bytes:
    case = side.job.settings
    settings = {
        "provider": case.ort_provider,
        "provider_options": case.options,
        "threads": case.threads,
        "optimisation": LEVELS[case.optimisation],
        "session": {key: value for key, value in session_fields(case).items() if key in case.session},
        "preload": side.agent.preload,
    }
    return json.dumps(_without_secrets(settings) | {"inputs": list(inputs)} | check, indent=2).encode() + b"\n"


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items() if not is_secret_name(key)}
    return redact_credentials(value) if isinstance(value, str) else value


def _tidied(model: ModelProto, wanted: Outcome) -> ModelProto:
    """Give every output a type, and drop the notes of exporters, which hold paths and source code."""
    for output in model.graph.output:
        if not output.HasField("type") and (values := wanted.outputs.get(output.name)) is not None:
            output.type.CopyFrom(helper.make_tensor_type_proto(element_of(values) or 0, [None] * values.ndim))
    nodes = nodes_in(model)
    graphs = [model.graph, *(graph for node in nodes for graph in subgraphs_of(node))]
    values_of_graphs = [value for graph in graphs for value in (*graph.input, *graph.output, *graph.value_info)]
    parts: list[Any] = [*nodes, *graphs, *values_of_graphs, *model.functions, *tensors_in(model)]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    return model


def _archive(*arrays: Array) -> bytes:
    file = io.BytesIO()
    np.savez(file, *(array.astype(str) if array.dtype.kind == "O" else array for array in arrays))
    return file.getvalue()


def _exits_with(status: int, side: Side, contents: dict[str, bytes]) -> bool:
    agent, folder = side.agent, f"causes/{uuid4().hex}"
    if agent.runtime.library:
        return True
    agent.end_child()  # It may hold the GPU.
    paths = {name: agent.write(f"{folder}/{name}", [data]) for name, data in contents.items()}
    given = agent.run_script(paths["repro.py"], side.deadline.left())
    side.deadline.left()
    return given == status
