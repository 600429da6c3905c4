"""A rebuild is judged with the runtime that its start script chooses."""

import uuid

import pytest

from tests.support.builds import wrong_by
from tests.support.cache import output_of
from tests.support.command import ortwatch, run
from tests.support.images import derived_image
from tests.support.models import write_model, write_suite

pytestmark = pytest.mark.slow

PACKAGE = "/opt/venv/lib/python3.11/site-packages/onnxruntime"
WAITS = 'until getent hosts database; do sleep 1; done\n[ "$1" = serve ] || exit 2'


@pytest.fixture
def image_with(ort_image):
    """Makes an image that has a second, wrong runtime in /opt/ort, and these lines in its start script."""
    dockerfile = f"""
        FROM {ort_image}
        COPY wrong.py /
        RUN mkdir -p /opt/ort/onnxruntime && ln -s {PACKAGE}/capi /opt/ort/onnxruntime/ \
            && cat {PACKAGE}/__init__.py /wrong.py > /opt/ort/onnxruntime/__init__.py
        ENTRYPOINT ["sh", "/start.sh"]
        CMD ["serve"]
    """
    base = derived_image("two-runtimes", dockerfile, {"wrong.py": wrong_by(0.5)})

    def image_with(lines):
        script = f"set -eu\n{lines}\nexec python3 /app.py\n"
        return "podman:" + derived_image("started", f"FROM {base}\nCOPY start.sh /", {"start.sh": script})

    return image_with


@pytest.fixture
def suite(tmp_path):
    write_model(tmp_path / "double.onnx")
    return write_suite(tmp_path / "double.toml", 'batches = [1]\n[[models]]\npath = "double.onnx"')


def test_a_start_script_that_exports_a_wrong_runtime_fails_and_a_harmless_one_does_not(image_with, suite, podman):
    track = f"--track={uuid.uuid4().hex}"
    baseline = image_with(f"# {track}")
    try:
        assert run(suite, track, "--target", baseline).code == 0
        wrong = run(suite, track, "--target", image_with("export PYTHONPATH=/opt/ort"))
        assert (wrong.code, "outputs-differ" in wrong.codes("error")) == (1, True)
        assert any("PYTHONPATH" in change["component"] for change in wrong.json["changes"])
        harmless = run(suite, track, "--target", image_with(WAITS))
        assert set(harmless.codes("error")) <= {"speed-inconclusive"}
    finally:
        image = output_of(podman, "image", "inspect", "--format={{.Id}}", baseline.removeprefix("podman:"))
        output_of(podman, "rmi", "--force", image)


def test_a_choice_that_cannot_be_followed_exits_3_until_the_python_is_named(image_with, suite):
    target = image_with("export OMP_NUM_THREADS=2\nif getent hosts gpu; then export PYTHONPATH=/opt/ort; fi")
    refused = run(suite, "--target", target)
    assert (refused.code, refused.codes()) == (3, ["ort-ambiguous"])
    assert "--python" in refused.findings()[0]["fix"]
    assert ortwatch("doctor", "--target", target).code == 3
    named = ortwatch("doctor", "--json", "--target", target, "--python", "/opt/venv/bin/python3")
    assert (named.code, named.json["environment"]["variables"]) == (0, {"OMP_NUM_THREADS": "2"})
