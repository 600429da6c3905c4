"""Real regressions between releases, by a plain command, and one of them deep in a real network in two images."""

import subprocess
from pathlib import Path

import onnx
import pytest

from tests.causes.checks import exit_codes, suite_for
from tests.causes.networks import BAD, GOOD, release, write_inception
from tests.support.command import run
from tests.support.images import DEBIAN_PYTHON, bare_image, derived_image, podman, python_base_image
from tests.support.runtimes import portable_python

LAYER_NORM = ["SimplifiedLayerNormFusion", "ConstantSharing", "FuseFp16InitializerToFp32NodeTransformer"]
REGRESSIONS = [
    ("pad-avgpool", "1.19.2", "1.20.1", ["Pad_Fusion"], {"border", "smooth"}),
    ("qdq-float-bias", "1.20.1", "1.21.0", ["WeightBiasQuantization"], {"conv"}),
    ("if-inlined-weights", "1.23.2", "1.26.0", ["ConstantFolding"], {"choose"}),
    ("fp16-layernorm-load", "1.22.1", "1.26.0", LAYER_NORM, {"l0_s_node"}),
    ("fp16-skip-layernorm", "1.19.2", "1.20.0", [], {"norm"}),
    ("fp16-gemm", "1.28.0", "1.29.0", [], {"up", "down"}),
    ("forest-zipmap", "1.25.1", "1.26.0", [], {"forest"}),
    ("tree-categories", "1.20.1", "1.21.1", [], {"trees"}),
    ("tree-slow-load", "1.20.1", "1.21.1", [], {"trees"}),
]


@pytest.mark.full
@pytest.mark.parametrize(("name", "good", "bad", "cures", "guilty"), REGRESSIONS, ids=[row[0] for row in REGRESSIONS])
def test_a_plain_run_names_the_optimiser_and_the_nodes(test_data, tmp_path, name, good, bad, cures, guilty):
    builds = f"--target=python:{release(bad)}", f"--against=python:{release(good)}"
    outcome = run(test_data / "regressions" / f"{name}.onnx", *builds, f"--reproduce={tmp_path}")
    (cause, *others) = [result["cause"] for result in outcome.results if result["cause"]]
    assert outcome.code == 1 and "cause-search-cut" not in outcome.codes() and all(other == cause for other in others)
    assert cause["optimisers"] in ([[cure] for cure in cures] or [[]]) and bool(cause["workaround"]) == bool(cures)
    assert guilty <= set(cause["nodes"]) and len(cause["nodes"]) <= 4
    assert exit_codes(cause["reproducer"], release(good), release(bad)) == [0, 1]


def packages_of(version):
    return release(version).parents[1] / f"lib/python{DEBIAN_PYTHON}/site-packages"


@pytest.mark.slow
def test_a_fault_in_a_real_network_is_found_through_two_images_of_which_one_has_no_python(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTWATCH_PORTABLE_PYTHON", str(portable_python()))
    dockerfile = f"FROM {python_base_image()}\nCOPY packages /usr/local/lib/python{DEBIAN_PYTHON}/dist-packages"
    good = derived_image("before-the-fault", dockerfile, {"packages": packages_of(GOOD)})
    dockerfile = f"FROM {bare_image()}\nCOPY library /opt/libonnxruntime.so\nENV ORT_DYLIB_PATH=/opt/libonnxruntime.so"
    library = packages_of(BAD) / f"onnxruntime/capi/libonnxruntime.so.{BAD}"
    bad = derived_image("with-the-fault", dockerfile, {"library": library})
    model = write_inception(tmp_path / "inception.onnx")
    assert len(onnx.load(model).graph.node) > 500

    outcome = run(suite_for(model), f"--target=podman:{bad}", f"--against=podman:{good}", f"--reproduce={tmp_path}/out")
    cause = outcome.results[0]["cause"]
    assert (outcome.code, cause["optimisers"], cause["nodes"]) == (1, ["Pad_Fusion"], ["border", "smooth"])
    assert len(onnx.load(Path(cause["reproducer"], "model.onnx")).graph.node) == 2
    assert "through the C API" in outcome.said("reproducer")
    in_the_image = [podman(), "run", "--rm", "--network=none", f"--volume={cause['reproducer']}:/repro:ro", good]
    assert subprocess.run([*in_the_image, "python3", "/repro/repro.py"]).returncode == 0
    assert exit_codes(cause["reproducer"], release(BAD)) == [1]
