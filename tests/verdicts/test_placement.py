import pytest

from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.measurement import Node
from ortwatch.records.run import Result
from ortwatch.verdicts.cases import place, placement_findings

CASE = Case("suite", "model", "tensorrt", 1)


def placed(model_nodes, *nodes):
    return place(CASE, [Node(op, PROVIDERS[provider], compute, 1) for op, provider, compute in nodes], model_nodes)


@pytest.mark.parametrize(
    ("nodes", "share"),
    [
        ([("Fused", "tensorrt", True), ("Shape", "cpu", False)], 1),
        ([("Fused", "tensorrt", True), ("Det", "cpu", True)], 0.9),
        ([("Fused", "tensorrt", True), ("Conv", "cuda", True)], 0.9),
        ([("MemcpyToHost", "tensorrt", False), ("Det", "cpu", True)], 0),
        ([("Conv", "cuda", True)], 0),
        ([], 0),
    ],
)
def test_the_share_counts_the_compute_that_the_provider_left(nodes, share):
    assert placed(10, *nodes).device_share == share


def test_a_model_with_any_compute_on_the_cpu_is_never_said_to_be_wholly_taken():
    placement = placed(1000, ("Fused", "tensorrt", True), ("Det", "cpu", True), ("Det", "cpu", True))
    (finding,) = placement_findings(
        Result(CASE, "ok", device_share=placement.device_share, cpu_operators=placement.cpu_operators)
    )
    assert finding.message == "tensorrt took 99% of the compute nodes of model. Left on the CPU: Det (2)."


def test_what_tensorrt_left_to_cuda_is_said():
    (finding,) = placement_findings(Result(CASE, "ok", device_share=0.29))
    assert (finding.severity, finding.message.split()[2]) == ("info", "29%")
    assert not placement_findings(Result(CASE, "ok", device_share=1))
