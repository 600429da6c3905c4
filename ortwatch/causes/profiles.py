"""Compare the profiles of a slowdown: what differs in the optimised graphs, and which nodes take the added time."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

from ortwatch.causes.network import Network, Nodes
from ortwatch.causes.sides import Inputs, Side
from ortwatch.runners.onnxruntime.session import blocking_launches
from ortwatch.verdicts.cases import operator_list

_SUFFIX = "_kernel_time"
_SECONDS, _MOST_CALLS = 0.1, 8
_MOST_OPERATORS = 6
_LEAST_SHARE = 0.2
"""A node is named if it adds this much of what the worst one adds."""


@dataclass(frozen=True)
class Kernel:
    """A node of the optimised graph."""

    name: str
    op: str
    ms: float


def profile(side: Side, inputs: Inputs) -> list[Kernel]:
    """Profile a few calls. It may raise `ChildFailed`."""
    with blocking_launches(side.agent, side.job), side.session(inputs, profile=True) as session:
        session.prepare()
        runs = len(session.time(_SECONDS, _MOST_CALLS, skip=1)) + 1
    agent = side.agent
    durations: dict[tuple[str, str], list[float]] = {}
    with agent.checking_reply():
        path = agent.list_files(f"{agent.scratch}/profile")[-1]  # Closing wrote it, with the time in its name.
        for event in json.loads(b"".join(agent.download(path)).decode(errors="replace"), strict=False):
            if event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
                key = event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]
                durations.setdefault(key, []).append(event["dur"] / 1000)
    return [Kernel(name, op, median(ms) * len(ms) / runs) for (name, op), ms in durations.items()]


def graph_changes(before: Sequence[Kernel], after: Sequence[Kernel]) -> str | None:
    """Say which operators the optimised graph has lost and gained, such as a fusion, casts or copies."""
    old, new = (Counter(kernel.op for kernel in kernels) for kernels in (before, after))
    changes = {"lost": old - new, "gained": new - old}
    parts = [f"{verb} {operator_list(dict(ops.most_common(_MOST_OPERATORS)))}" for verb, ops in changes.items() if ops]
    return f"The optimised graph has {', and '.join(parts)}." if parts else None


def slower_nodes(network: Network, before: Sequence[Kernel], after: Sequence[Kernel], ops: Collection[str]) -> Nodes:
    """Return the model's nodes that add the most time, worst first. Only kernels of these operators count."""
    earlier = {(kernel.name, kernel.op): kernel.ms for kernel in before}
    added: Counter[int] = Counter()
    for kernel in after:
        if kernel.op in ops and (place := _origin(network, kernel.name)) is not None:
            added[place] += round(1e6 * (kernel.ms - earlier.get((kernel.name, kernel.op), 0)))
    worst = (+added).most_common()
    return tuple(place for place, amount in worst if amount >= _LEAST_SHARE * worst[0][1])


def _origin(network: Network, kernel: str) -> int | None:
    """Find the node that a kernel came from. An optimiser names a new node after an old one, or after its output."""
    lengths = {}
    for place, node in enumerate(network.nodes):
        if network.profile_name(place) == kernel:
            return place
        for name in (name for name in (node.name, *node.output) if name and name in kernel):
            if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", kernel):
                lengths[len(name), name == node.name] = place
    return lengths[max(lengths)] if lengths else None
