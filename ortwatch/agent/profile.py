"""Summarise ONNX Runtime's profile as one entry for each node."""

from __future__ import annotations

import json
import re
from typing import Any

from .backend import usual_name
from .frames import Message
from .graph import SHAPE_READERS, Graph

_SUFFIX = "_kernel_time"
_NAME = re.compile(r'(?<="name" :)"(.*?)"(?=,"args" :)', re.DOTALL)
_COPIES = ("MemcpyFromHost", "MemcpyToHost")


def summarise(path: str, graph: Graph, runs: int) -> list[Message]:
    """Return each node's operator, provider and milliseconds per run, and whether it computes on data."""
    with open(path, errors="replace") as file:
        text = file.read()
    try:
        events = json.loads(text, strict=False)
    except ValueError:  # Older releases write a node's name without escaping it.
        events = json.loads(_NAME.sub(lambda name: json.dumps(name[1]), text), strict=False)
    calls: dict[tuple[str, str], list[Message]] = {}
    for event in events:
        if event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
            calls.setdefault((event["name"][: -len(_SUFFIX)], event["args"]["op_name"]), []).append(event)
    computes = dict(graph.nodes)
    nodes = []
    for (name, op), seen in calls.items():
        args = seen[0]["args"]
        median_us = sorted(event["dur"] for event in seen)[len(seen) // 2]
        compute = op not in _COPIES and (computes[name] if name in computes else not _handles_shapes(op, args))
        ms = median_us * len(seen) / runs / 1000
        nodes.append({"op": op, "provider": usual_name(args.get("provider", "")), "compute": compute, "ms": ms})
    return nodes


def _handles_shapes(op: str, args: Message) -> bool:
    """Guess whether a node that an optimiser added only handles shapes: its tensors are all short integer vectors."""
    tensors: list[dict[str, Any]] = args.get("input_type_shape", []) + args.get("output_type_shape", [])
    return op in SHAPE_READERS or (
        bool(tensors)
        and all(
            kind in ("int64", "int32", "bool") and len(shape) <= 1 and sum(shape) <= 16
            for tensor in tensors
            for kind, shape in tensor.items()
        )
    )
