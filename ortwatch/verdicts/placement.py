"""Where a model's compute ran."""

from collections import Counter
from collections.abc import Sequence

from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Node, Placement
from ortwatch.records.run import Result


def place(case: Case, nodes: Sequence[Node], model_nodes: int) -> Placement:
    """A provider may fuse its nodes into one, so the share comes from counting those that it didn't take."""
    if case.provider == "cpu":
        return Placement(1.0)
    left = [node for node in nodes if node.compute and node.provider != case.ort_provider]
    on_cpu = Counter(node.op for node in left if node.provider == PROVIDERS["cpu"])
    taken = any(node.provider == case.ort_provider and (node.compute or not left) for node in nodes)
    share = 1 - len(left) / max(model_nodes, len(left) + 1) if taken else 0.0
    return Placement(round(share, 4), dict(on_cpu.most_common()))


def operator_list(counts: dict[str, int]) -> str:
    return ", ".join(op if count == 1 else f"{op} ({count})" for op, count in counts.items())


def placement_findings(result: Result) -> list[Finding]:
    if result.device_share is None or (result.device_share == 1 and not result.cpu_operators):
        return []
    # Rounded down, since "100%" beside a list of what was left would read as a mistake.
    percent = min(int(result.device_share * 100 + 1e-6), 99)
    message = f"{result.case.provider} took {percent}% of the compute nodes of {result.case.model}."
    if not result.cpu_operators:  # Only TensorRT has another provider between it and the CPU.
        return [Finding("cuda-node-fallback", "info", f"{message} CUDA ran the rest.")]
    message += f" Left on the CPU: {operator_list(result.cpu_operators)}."
    fix = "Each crossing costs a copy. Export the model with operators, types and an opset that the provider has."
    return [Finding("cpu-node-fallback", "warning", message, fix)]
