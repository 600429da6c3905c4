"""The ZTF alerts suite gives the published scores on every kind of target."""

import re

import pytest

from tests.support.command import run
from tests.support.images import derived_image
from tests.support.models import write_suite
from tests.support.runtimes import NEWEST, OLDEST_LIBRARY

BANNER = '#!/bin/sh\nprintf "==========\\n== CUDA ==\\n==========\\n"\nexec "$@"\n'


@pytest.fixture
def check(ztf, tmp_path):
    text = re.sub(r'"(models|alerts)/', rf'"{ztf}/\1/', (ztf / "alerts.toml").read_text())
    suite = write_suite(tmp_path / "alerts.toml", text)

    def check(target, *flags, version=NEWEST):
        outcome = run(suite, "--target", target, *flags)
        assert outcome.code == 0, outcome.findings()
        assert [(result["status"], result["outputs"]) for result in outcome.results] == [("ok", "match")] * 18
        assert max(result["max_abs_error"] for result in outcome.results) < 1e-5
        assert outcome.json["environment"]["onnxruntime"] == version
        return outcome.json

    return check


def test_in_a_python_image(check, real_engine, ort_image):
    assert check(real_engine.target(ort_image))["track"] == "ortwatch-tests/ort"


def test_in_an_image_with_no_python(check, real_engine, library_image, portable):
    environment = check(real_engine.target(library_image))["environment"]
    assert (environment["python"], environment["packages"]) == (None, {})


@pytest.mark.slow
def test_in_a_read_only_image_with_a_banner_and_no_root(check, ort_image):
    dockerfile = f"""
        FROM {ort_image}
        COPY --chmod=755 banner /opt/nvidia/nvidia_entrypoint.sh
        USER 1234
        ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh"]
    """
    image = derived_image("banner", dockerfile, {"banner": BANNER})
    flags = ["--engine-arg=--read-only", "--engine-arg=--read-only-tmpfs=false", "--engine-arg=--ipc=none"]
    assert check(f"podman:{image}", *flags)["build"]["image"]["entry_point"].startswith("kept")


@pytest.mark.parametrize(("version", "more"), [("1.16.3", "numpy<2 --python=3.11"), (NEWEST, "")])
@pytest.mark.slow
def test_in_an_environment_made_with_pip(check, version, more):
    check(f"pip:onnxruntime=={version} {more}", version=version)


@pytest.mark.slow
def test_on_an_old_library(check, old_library):
    check(f"lib:{old_library}", version=OLDEST_LIBRARY)


def test_on_the_newest_library(check, new_library):
    check(f"lib:{new_library}")


@pytest.mark.slow
def test_through_a_shell(check, cpu_python):
    check(f"exec:sh -c 'echo; exec {cpu_python}'")
