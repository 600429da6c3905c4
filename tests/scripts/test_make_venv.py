import ssl
import subprocess
from pathlib import Path

import pytest

from tests.support.cache import output_of

ROOT = Path(__file__).parents[2]


def test_a_missing_python_is_named_with_the_fix(tmp_path):
    command = [ROOT / "scripts/make_venv.sh", "no-such-python", tmp_path / "venv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "'no-such-python' isn't one" in done.stderr
    assert "PYTHON=python3.11" in done.stderr


def test_debian_with_no_installer_and_no_network_is_told_what_to_install(podman, python_base_image):
    without_venv = "dpkg --purge python3-venv python3.11-venv >/dev/null"
    mounts = [f"--volume={ROOT / name}:/src/{name}:ro" for name in ("scripts", "constraints.txt")]
    script = f"{without_venv} && /src/scripts/make_venv.sh python3 /venv"
    command = [podman, "run", "--rm", "--network=none", *mounts, python_base_image, "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "apt install python3-venv" in done.stderr


@pytest.mark.full
def test_debian_with_only_python_borrows_its_own_pip_and_installs_nothing(podman, python_base_image):
    unwanted = "python3-venv python3.11-venv python3-pip-whl python3-setuptools-whl ca-certificates"
    files = {f"/src/{name}": ROOT / name for name in ("scripts", "constraints.txt")}
    # A machine may reach its package index only with certificates of its own.
    files["/ca.pem"] = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    mounts = [f"--volume={path}:{inside}:ro" for inside, path in files.items()]
    bare = f"dpkg --purge {unwanted} >/dev/null && apt-get update -qq"
    make = "PIP_CERT=/ca.pem /src/scripts/make_venv.sh python3 /venv"
    script = f"{bare} && {make} && /venv/bin/uv --version && ls -A /tmp /usr/share"
    printed = output_of(podman, "run", "--rm", "--network=host", *mounts, python_base_image, "sh", "-c", script)
    assert printed.startswith("uv ") and "python-wheels" not in printed and "/tmp:\n\n" in printed
