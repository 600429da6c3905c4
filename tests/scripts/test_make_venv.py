import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_missing_python_is_named_with_the_fix(tmp_path):
    command = [ROOT / "scripts/make_venv.sh", "no-such-python", tmp_path / "venv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "'no-such-python' isn't one" in done.stderr
    assert "PYTHON=python3.11" in done.stderr


def test_debian_without_its_venv_package_is_told_what_to_install(podman, python_base_image):
    without_venv = "dpkg --purge python3-venv python3.11-venv >/dev/null"
    mounts = [f"--volume={ROOT / name}:/src/{name}:ro" for name in ("scripts", "constraints.txt")]
    script = f"{without_venv} && /src/scripts/make_venv.sh python3 /venv"
    command = [podman, "run", "--rm", "--network=none", *mounts, python_base_image, "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "apt install python3-venv" in done.stderr
