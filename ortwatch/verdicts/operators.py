"""Which operators account for a slowdown."""

from collections import defaultdict
from collections.abc import Sequence

from ortwatch.records.measurement import Node
from ortwatch.records.run import OperatorChange


def blame_operators(before: Sequence[Node], after: Sequence[Node], slowdown_ms: float) -> tuple[OperatorChange, ...]:
    """The largest change first; none when under half of the slowdown is inside operators."""
    deltas: dict[str, float] = defaultdict(float)
    for sign, nodes in ((-1, before), (1, after)):
        for node in nodes:
            deltas[node.op] += sign * node.ms
    if sum(deltas.values()) < slowdown_ms / 2:
        return ()
    largest = sorted(deltas.items(), key=lambda item: -abs(item[1]))[:5]
    return tuple(OperatorChange(op, round(ms, 4)) for op, ms in largest if abs(ms) >= slowdown_ms / 10)
