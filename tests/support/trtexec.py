"""Images with a stand-in for trtexec. They have NVIDIA's tags under localhost/, which is never pulled."""

import os
import subprocess
from pathlib import Path

from ortwatch.data.tables import numbers
from ortwatch.targets.container.trtexec import Trial, load_releases
from tests.support.cache import key, locked
from tests.support.images import bare_image, build_image, podman

STAND_IN = Path(__file__).with_name("stand_in_trtexec.sh")
ROUND = "g (float[N, 4] x) => (float[N, 4] y) { y = Round(x) }"
EINSTEIN = "g (float[N, 4] x) => (float[N, 4] y) { y = custom.Einstein(x) }"

_FILES = {
    "trtexec": STAND_IN.read_text(),
    "nvidia-smi": '#!/bin/sh\n[ "$NVIDIA_VISIBLE_DEVICES" != void ] && echo "550.54.15, Stand-in GPU"',
    "nvidia_entrypoint.sh": '#!/bin/sh\nprintf "== A stand-in for TensorRT ==\\n"\nexec "$@"',
}


def _number(release: str) -> int:
    major, minor = numbers(release)
    return major * 100 + minor


def use_stand_ins(monkeypatch, *releases: str) -> str:
    """Makes `trtexec:RELEASE` a stand-in for each of these, and returns their repository."""
    repository = f"localhost/ortwatch-tests/stand-in-tensorrt-{key((_FILES, bare_image()))}"
    for release in releases:
        tag = f"{repository}:{load_releases().releases[release].tag}"
        # Off the PATH, where NVIDIA's images have kept it.
        folder = "/usr/src/tensorrt/bin" if _number(release) < 700 else "/opt/tensorrt/bin"
        dockerfile = f"""
            FROM {bare_image()}
            COPY --chmod=755 nvidia-smi nvidia_entrypoint.sh /usr/local/bin/
            COPY --chmod=755 trtexec {folder}/
            ENTRYPOINT ["/usr/local/bin/nvidia_entrypoint.sh"]
            ENV STAND_IN_RELEASE={_number(release)}
        """
        with locked("image-stand-in-tensorrt"):
            if subprocess.run([podman(), "image", "exists", tag]).returncode:
                build_image(tag, dockerfile, _FILES)
    monkeypatch.setenv("ORTWATCH_TRTEXEC_REPOSITORY", repository)
    monkeypatch.setenv("ORTWATCH_TRTEXEC_ENGINE", "podman")
    return repository


def stand_in_trial(release: str, arguments: list[str], times: Path, **variables: str) -> Trial:
    """With no container, which is quicker."""
    done = subprocess.run(
        ["sh", "-c", 'sh "$@"; exit', "sh", STAND_IN, *arguments],
        env={"PATH": os.environ["PATH"], "STAND_IN_RELEASE": str(_number(release)), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return Trial(done.stdout, done.returncode, times.read_text() if times.exists() else "")
