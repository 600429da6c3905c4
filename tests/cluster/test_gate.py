"""Whole commands on images in a cluster. Slowdowns here are large, so that no load on the machine can hide them."""

import re

import pytest

from tests.flows.test_regressions import suite_in
from tests.support.builds import slower_by, wrong_by
from tests.support.cluster import NODE, REGISTRY
from tests.support.command import ortwatch, run
from tests.support.images import derived_image, patched_image
from tests.support.models import write_model, write_suite

pytestmark = pytest.mark.cluster


def test_rebuilds_under_one_tag_are_compared_with_the_baselines_digest_on_a_node_with_one_gpu(
    cluster, namespace, ort_image, one_gpu, tmp_path
):
    def night(code, settings=""):
        suite = suite_in(tmp_path, settings=f"causes = {{ budget = 0 }}\n{settings}")
        image = cluster.push(patched_image(ort_image, code), "rebuilt:latest")
        return run(suite, f"--target=k8s:{image}", namespace.flag)

    first = night("# The baseline.")
    assert (first.code, first.json["host"], first.json["track"]) == (0, NODE, f"{REGISTRY}/rebuilt"), first.findings()
    assert first.json["build"]["image"]["digest"] == f"{REGISTRY}/rebuilt@{first.json['build']['id']}"

    slower = night(slower_by(1))
    (result,) = slower.results
    assert (slower.code, result["speed"], result["compared_by"]) == (1, "slower", "pairs"), slower.findings()

    wrong = night(wrong_by(0.1), "speed = { budget = 1 }\n")
    assert wrong.code == 1 and "outputs-differ" in wrong.codes("error")

    again = night("# The baseline.")
    assert (again.code, again.results[0]["compared_by"], again.json["build"]) == (0, "identity", first.json["build"])
    namespace.wait_until_empty()


def test_an_image_with_no_python_gives_the_published_scores(cluster, namespace, library_image, portable, ztf, tmp_path):
    text = re.sub(r'"(models|alerts)/', rf'"{ztf}/\1/', (ztf / "alerts.toml").read_text())
    image = cluster.push(library_image, "library:1")
    outcome = run(write_suite(tmp_path / "alerts.toml", text), f"--target=k8s:{image}", namespace.flag)
    assert (outcome.code, outcome.json["environment"]["python"]) == (0, None), outcome.findings()
    assert [(result["status"], result["outputs"]) for result in outcome.results] == [("ok", "match")] * 18
    assert max(result["max_abs_error"] for result in outcome.results) < 1e-5


def test_bisect_finds_the_image_with_other_numbers(cluster, namespace, ort_image, good, suite):
    wrong = cluster.push(patched_image(ort_image, wrong_by(0.1)), "app:wrong")
    suite.write_text(f"causes = {{ budget = 0 }}\n{suite.read_text()}")
    outcome = ortwatch("bisect", suite, "--direct", f"--target=k8s:{good}", f"--target=k8s:{wrong}", namespace.flag)
    assert outcome.code == 1 and f"First bad: k8s:{wrong}" in outcome.stdout, outcome.stdout


def test_a_matrix_tells_the_image_with_other_numbers_from_the_first(cluster, namespace, ort_image, good, suite):
    wrong = cluster.push(patched_image(ort_image, wrong_by(0.1)), "app:wrong")
    targets = f"--target=k8s:{good}", f"--target=k8s:{wrong}"
    outcome = ortwatch("matrix", suite, "--direct", *targets, namespace.flag)
    assert outcome.code == 1 and "outputs-differ" in outcome.stdout, outcome.stdout + outcome.stderr
    namespace.wait_until_empty()


def test_doctor_says_that_a_template_has_no_gpu_limit(namespace, good):
    template = namespace.template(resources={"limits": {"memory": "1Gi"}})
    flags = f"--target=k8s:{good}", namespace.flag, f"--pod-template={template}"
    outcome = ortwatch("doctor", *flags, "--provider=cuda", "--json")
    finding = outcome.findings("error")[0]
    assert outcome.code == 1
    assert f"the container app in {template} has no nvidia.com/gpu limit" in finding["message"]
    assert "resources: {limits: {nvidia.com/gpu: 1}}" in finding["fix"]


def test_an_application_is_recorded_in_both_pods_of_a_comparison(cluster, namespace, ort_image, tmp_path):
    service = (
        "import numpy, onnxruntime\n"
        'onnxruntime.InferenceSession("/scorer.onnx").run(None, dict(x=numpy.ones((2, 4), "f")))'
    )
    files = {"scorer.onnx": write_model(tmp_path / "scorer.onnx").read_bytes(), "service.py": service}
    base = derived_image("service", f"FROM {ort_image}\nCOPY scorer.onnx service.py /", files)
    old, new = (cluster.push(patched_image(base, wrong_by(share)), f"service:{share}") for share in (0, 0.1))
    suite = write_suite(tmp_path / "app.toml", "causes = { budget = 0 }\nspeed = { budget = 1 }")
    outcome = run(suite, "--app=python3 /service.py", f"--target=k8s:{new}", f"--against=k8s:{old}", namespace.flag)
    assert (outcome.code, [(each["model"], each["outputs"]) for each in outcome.results]) == (1, [("scorer", "differ")])
