"""An image's wrappers run, and its application doesn't."""

from pathlib import Path

import pytest

from ortwatch.records.finding import MeasureError
from ortwatch.targets.container.entry_point import decide
from tests.support.cache import program
from tests.support.images import derived_image

SCRIPTS = {
    "/setup.sh": '#!/bin/sh\nset -e\nexport OMP_NUM_THREADS=7\nexec "$@"\n\n# the end\n',
    "/one-line.sh": '#!/bin/bash\n. /opt/env && exec "${@}"',
    "/cudnn.sh": '#!/bin/sh\nexport LD_LIBRARY_PATH=$(python3 -c "print(1)")\nexec "$@"',
    "/waits.sh": '#!/bin/sh\nuntil nc -z db 5432; do sleep 1; done\nexec "$@"',
    "/migrates.sh": '#!/bin/sh\nmigrate() { python manage.py migrate; }\nmigrate\nexec "$@"',
    "/fetches.sh": '#!/bin/sh\nexport KEY="${KEY:-$(fetch key)}"\nexec "$@"',
    "/serve.sh": '#!/bin/sh\nexec python app.py "$@"',
    "/maybe.sh": '#!/bin/sh\nif [ "$1" ]; then\n  exec "$@"\nfi\nserve',
}


@pytest.mark.parametrize(
    ("entry_point", "kept"),
    [
        ("", ""),
        ("/app/server --port 80", ""),
        ("python -m app", ""),
        ("/serve.sh", ""),
        ("/maybe.sh", ""),
        ("/cudnn.sh", "/cudnn.sh"),
        ("tini -- /waits.sh", "tini --"),
        ("/migrates.sh", ""),
        ("/fetches.sh", ""),
        ("env -i /app/server", ""),
        ("/bin/sh -c /setup.sh", ""),
        ("/bin/bash", ""),
        ("/opt/nvidia/nvidia_entrypoint.sh", "/opt/nvidia/nvidia_entrypoint.sh"),
        ("/usr/bin/tini -g -- /app/server", "/usr/bin/tini -g --"),
        ("tini -p SIGTERM /app/server", "tini -p SIGTERM --"),
        ("dumb-init -- /setup.sh python app.py", "dumb-init -- /setup.sh"),
        ("conda run -n serve python app.py", "conda run -n serve --no-capture-output"),
        ("micromamba run -p /env app", "micromamba run -p /env"),
        ("env A=1 /app/server", "env A=1"),
        ("bash -e /one-line.sh", "bash -e /one-line.sh"),
    ],
)
def test_only_wrappers_are_kept(entry_point, kept):
    assert decide(entry_point.split(), lambda path: SCRIPTS.get(path, "\x7fELF")).kept == kept.split()


@pytest.fixture
def wrapped(ort_image):
    dockerfile = f"""
        FROM {ort_image}
        COPY --chmod=755 tini setup.sh /usr/local/bin/
        ENTRYPOINT ["tini", "--", "setup.sh", "touch", "/started"]
    """
    return derived_image("wrapped", dockerfile, {"tini": Path(program("tini")), "setup.sh": SCRIPTS["/setup.sh"]})


@pytest.fixture
def unknown(ort_image):
    dockerfile = f'FROM {ort_image}\nCOPY --chmod=755 start /start\nENTRYPOINT ["/start"]\nCMD ["python3"]'
    marking = "touch /ran; [ -e /ran ] && OMP_NUM_THREADS=8"
    return derived_image("unknown", dockerfile, {"start": f'#!/bin/sh\nexport OMP_NUM_THREADS=7\n{marking}\n"$@"'})


def test_wrappers_set_up_the_environment_and_the_application_is_not_started(start, real_engine, wrapped):
    started = start(real_engine.target(wrapped))
    assert started.environment.variables["OMP_NUM_THREADS"] == "7"
    assert started.read("/proc/1/comm") == "tini\n"
    assert started.target.image.entry_point == (
        'kept: tini is a known wrapper, setup.sh ends in exec "$@"; overridden: touch may be the application'
    )
    with pytest.raises(MeasureError, match="No such file"):
        started.read("/started")


@pytest.mark.parametrize(("keep", "threads", "record"), [(False, "7", "overridden"), (True, "8", "kept")])
def test_an_unknown_entry_point_runs_only_when_asked_for(start, unknown, keep, threads, record):
    started = start(f"podman:{unknown}", keep_entry_point=keep)
    assert started.environment.variables.get("OMP_NUM_THREADS") == threads
    assert started.target.image.entry_point.startswith(record)


def test_a_wrapper_that_fails_is_quoted_and_can_be_left_out(start, real_engine, ort_image):
    dockerfile = f'FROM {ort_image}\nCOPY --chmod=755 start /start\nENTRYPOINT ["/start"]'
    image = derived_image("needy", dockerfile, {"start": '#!/bin/sh\necho "database not found"; exit 1\nexec "$@"'})
    with pytest.raises(MeasureError, match="--engine-arg=--entrypoint=") as raised:
        start(real_engine.target(image))
    assert raised.value.finding.evidence == "database not found"
    assert start(real_engine.target(image), engine_args=("--entrypoint=",)).environment.onnxruntime
