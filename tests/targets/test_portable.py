"""An image with no Python gets one that changes nothing else."""

import os
import re

import pytest

from ortwatch.records.finding import MeasureError
from ortwatch.targets.container.portable import FOLDER
from tests.support.images import derived_image
from tests.support.runtimes import NEWEST

HOSTILE = ("--env=PYTHONHOME=/nowhere", "--env=PYTHONPATH=/nowhere", "--user=1234", "--read-only")


def mount_options(started):
    rows = (line.split() for line in started.read("/proc/self/mounts").splitlines())
    return {row[1]: row[3].split(",") for row in rows if row[1].startswith(FOLDER)}


def test_it_is_mounted_read_only_and_ignores_the_images_python_variables(start, library_image, portable):
    started = start(f"podman:{library_image}", engine_args=HOSTILE)
    assert (started.environment.onnxruntime, started.environment.python) == (NEWEST, None)
    assert started.environment.variables == {"ORT_DYLIB_PATH": "/opt/ort/libonnxruntime.so"}
    assert {options[0] for options in mount_options(started).values()} == {"ro"}


@pytest.mark.parametrize("engine", ["docker", "podman"])
@pytest.mark.slow
def test_it_is_copied_to_a_remote_engine(start, engine, library_image, portable, remote_docker_client, monkeypatch):
    monkeypatch.setenv("CONTAINER_HOST", os.environ["DOCKER_HOST"])
    started = start(f"{engine}:{library_image}", engine_args=HOSTILE)
    assert started.environment.onnxruntime == NEWEST
    assert list(mount_options(started)) == [FOLDER]


def test_none_of_its_libraries_but_libffi_is_loaded_beside_the_runtime(start, library_image, portable):
    started = start(f"podman:{library_image}")
    started.agent.fresh_child()
    maps = started.read(f"/proc/{started.read('/proc/1/task/1/children').strip()}/maps")
    assert "/opt/ort/libonnxruntime.so" in maps
    assert set(re.findall(rf"{FOLDER}/lib/(lib\w+)", maps)) == {"libffi"}


def test_it_does_not_supply_a_library_that_the_image_lacks(start, library_image, portable):
    assert (portable / "lib" / "libgcc_s.so.1").exists()
    image = derived_image("no-libgcc", f"FROM {library_image}\nRUN rm /usr/lib/*/libgcc_s.so.1 /bin/sh")
    assert "libgcc_s.so.1" in start(f"podman:{image}").failure.message


def test_a_folder_that_holds_no_python_is_named(start, library_image, tmp_path, monkeypatch):
    monkeypatch.setenv("ORTWATCH_PORTABLE_PYTHON", str(tmp_path))
    with pytest.raises(MeasureError, match=f"{tmp_path} is no portable Python"):
        start(f"podman:{library_image}")


@pytest.mark.slow
def test_one_that_cannot_run_in_the_image_says_what_must_fit(start, new_image, portable):
    name = f"localhost/ortwatch-tests/empty:{os.getpid()}"
    new_image(name)
    with pytest.raises(MeasureError, match=r"the one that ortwatch brought doesn't run in it.* C library"):
        start(f"podman:{name}")


def test_a_download_that_fails_says_how_to_do_without(start, library_image, tmp_path, monkeypatch):
    monkeypatch.delenv("ORTWATCH_PORTABLE_PYTHON", raising=False)
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", tmp_path.as_uri())
    with pytest.raises(MeasureError, match=r"uv couldn't fetch one.*Set ORTWATCH_PORTABLE_PYTHON") as raised:
        start(f"podman:{library_image}")
    assert "cpython-3.12" in raised.value.finding.evidence
