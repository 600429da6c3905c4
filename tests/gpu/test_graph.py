"""The Python API on a real GPU."""

import numpy as np
import pytest

from ortwatch import load_graph
from tests.support.models import write_model

pytestmark = pytest.mark.gpu


def test_a_graph_for_the_gpu_loads_and_computes(tmp_path):
    with load_graph(write_model(tmp_path / "m.onnx"), "gpu") as graph:
        context = graph.init_execution_context()
        context.set_input(0, np.ones((1, 4), np.float32))
        context.compute()
        assert context.get_output(0).tolist() == [[2, 2, 2, 2]]
