"""An image is measured as it is."""

import os

import pytest

from ortwatch.records.finding import MeasureError
from tests.support.cache import output_of
from tests.support.command import run
from tests.support.images import build_image, derived_image
from tests.support.models import write_model, write_suite
from tests.support.runtimes import NEWEST

SITE = "/opt/venv/lib/python3.11/site-packages"
CONFIGURED = """
    ENV OMP_NUM_THREADS=3
    USER 1234
    WORKDIR /srv
    EXPOSE 80
    LABEL org.opencontainers.image.revision=abc123 org.opencontainers.image.version=2.1 \
        org.opencontainers.image.source=https://me:hunter2@example.org/app
    CMD ["python", "-m", "app"]
"""


@pytest.fixture
def configured(ort_image):
    return derived_image("configured", f"FROM {ort_image}{CONFIGURED}")


def test_the_image_keeps_its_user_and_variables_and_has_no_network(start, configured):
    started = start(f"podman:{configured}")
    assert "Uid:\t1234\t" in started.read("/proc/self/status")
    assert started.environment.variables == {"OMP_NUM_THREADS": "3"}
    assert [line.split()[0] for line in started.read("/proc/net/dev").splitlines()[2:]] == ["lo:"]


def test_the_id_time_and_labels_are_recorded(start, configured, podman):
    image = start(f"podman:{configured}").target.image
    assert image.id == "sha256:" + output_of(podman, "image", "inspect", "--format={{.Id}}", configured)
    assert (image.revision, image.version, image.source) == ("abc123", "2.1", "https://me:***@example.org/app")
    assert image.created.startswith("20")
    assert image.digest is None


def test_a_build_is_the_same_through_both_engines_and_after_a_cached_rebuild(start, ort_image, podman, docker_client):
    name = f"localhost/ortwatch-tests/rebuilt:{os.getpid()}"
    first = start(f"podman:{build_image(name, f'FROM {ort_image}{CONFIGURED}')}").target
    # A rebuild under a new id, as containerd's store makes one: the history gains a step and nothing else changes.
    second = start(f"docker:{build_image(name, f'FROM {ort_image}{CONFIGURED}USER 1234')}").target
    output_of(podman, "untag", name, name)
    assert first.image.id != second.image.id
    assert first.build_id == second.build_id != start(f"podman:{ort_image}").target.build_id


def test_a_tag_that_moves_during_a_run_is_not_followed(start, new_image, ort_image):
    name = f"localhost/ortwatch-tests/moving:{os.getpid()}"
    new_image(name, ort_image)
    first = start(f"podman:{name}")
    new_image(name, ort_image)
    assert start(first.target).read("/nonce") == first.read("/nonce")


def test_engine_flags_are_passed_on(start, ort_image):
    started = start(f"podman:{ort_image}", engine_args=("-e OMP_NUM_THREADS=5", "--network", "host"))
    assert started.environment.variables["OMP_NUM_THREADS"] == "5"


def test_a_model_in_the_image_is_measured_in_place(ort_image, tmp_path):
    files = {"model": write_model(tmp_path / "x.onnx").read_bytes()}
    image = derived_image("baked", f"FROM {ort_image}\nCOPY model /app/models/x.onnx", files)
    suite = write_suite(tmp_path / "s.toml", 'batches = [1]\n[[models]]\npath = "target:/app/models/x.onnx"')
    outcome = run(suite, "--target", f"podman:{image}")
    assert (outcome.code, [result["status"] for result in outcome.results]) == (0, ["ok"])


def test_the_libraries_that_pip_installed_stay_off_the_loaders_path(start, ort_image):
    image = derived_image("wheels", f"FROM {ort_image}\nCOPY x {SITE}/nvidia/cudnn/lib/libcudnn.so.9", {"x": ""})
    assert "LD_LIBRARY_PATH" not in start(f"podman:{image}").environment.variables


def test_an_image_with_no_shell_is_measured_with_its_python(start, ort_image):
    image = derived_image("no-shell", f'FROM {ort_image}\nRUN rm /bin/sh\nENTRYPOINT ["/app/serve"]')
    assert start(f"podman:{image}").environment.onnxruntime == NEWEST


def test_a_runtime_that_will_not_import_exits_1(suite, ort_image):
    image = derived_image("broken", f"FROM {ort_image}\nRUN rm {SITE}/onnxruntime/capi/onnxruntime_pybind11_state*")
    outcome = run(suite, "--target", f"podman:{image}")
    assert (outcome.code, [result["status"] for result in outcome.results]) == (1, ["failed"])


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_a_missing_image_exits_3_and_is_named(suite, engine, docker_client):
    outcome = run(suite, "--target", f"{engine}:localhost/no-such-image:1")
    assert (outcome.code, outcome.codes()) == (3, ["image-missing"])
    assert "localhost/no-such-image:1" in outcome.findings()[0]["message"]


def test_a_missing_engine_exits_3_and_is_named(suite, tmp_path):
    outcome = run(suite, "--target", "docker:localhost/app", PATH=tmp_path)
    assert (outcome.code, outcome.codes()) == (3, ["engine-missing"])
    assert "docker isn't installed" in outcome.findings()[0]["message"]


def test_an_engine_that_is_down_is_not_taken_for_a_missing_image(start, docker_client, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"{os.environ['DOCKER_HOST']}.gone")
    with pytest.raises(MeasureError, match="The docker engine can't be reached"):
        start("docker:localhost/app")


def test_a_secret_in_an_engine_flag_is_neither_shown_nor_stored(suite, ort_image, tmp_path):
    flags = ["--engine-arg=--env=API_TOKEN=hunter2", "--engine-arg=--memory=PASSWORD=hunter2"]
    outcome = run(suite, "--target", f"podman:{ort_image}", *flags, "--db", tmp_path / "history.db")
    assert outcome.code == 3
    assert "memory" in outcome.findings()[0]["evidence"]
    assert "hunter2" not in outcome.stdout + outcome.stderr
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("history.db*"))
