"""The host's command, in a small bundle whose checks are written here. It borrows pytest from this environment."""

import io
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tarfile
import zipapp

import pytest

from gpu_bundle.packages import ROOT
from gpu_bundle.parts import split
from tests.support.runtimes import require_linux_x86

CHECKS = """
import os, signal, time, pytest

def test_passes(record_property):
    import carried_by_the_driver
    record_property("answer", 42)

def test_fails(): assert 1 + 1 == 3
def test_skips(): pytest.skip("no GPU")
def test_crashes(): os.kill(os.getpid(), signal.SIGKILL)

@pytest.fixture
def bad_end():
    yield
    raise OSError("in the teardown")

def test_ends_badly(bad_end): pass

def test_sees_only_the_bundle():
    import carried_by_the_runtime
    pytest.raises(ImportError, __import__, "onnxruntime")

def test_hangs():
    with open(os.environ["HANGING"], "w") as pipe:
        print(os.getpid(), file=pipe)
    time.sleep(600)
"""
FILE = "tests/gpu/test_it.py"


def archive_of(module, folder, name, borrowed):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo(f"{module}.py"))
    return {"pins": [module], "borrowed": borrowed, "parts": split(io.BytesIO(content.getvalue()), folder, name, 60)}


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    """Returns the command for a bundle with these checks, each given with its markers."""
    require_linux_x86()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def make(checks, python=None, borrowed=()):
        source = tmp_path / "source"
        shutil.copytree(ROOT / "gpu_bundle", source / "gpu_bundle")
        (source / FILE).parent.mkdir(parents=True)
        (source / FILE).write_text(CHECKS)
        (source / "pytest.ini").touch()
        of_pytest = ["iniconfig", "packaging", "pluggy", "pygments", "pytest"]
        manifest = {
            "commit": None,
            "python": python or platform.python_version().rpartition(".")[0],
            "checks": {f"{FILE}::test_{name}": markers.split() for name, markers in checks.items()},
            "archives": {
                "driver": archive_of("carried_by_the_driver", tmp_path, "driver", [*of_pytest, *borrowed]),
                "runtime": archive_of("carried_by_the_runtime", tmp_path, "runtime", []),
            },
        }
        (source / "manifest.json").write_text(json.dumps(manifest))
        zipapp.create_archive(source, "check.pyz", main="gpu_bundle.host:main")
        return [sys.executable, "check.pyz", f"--only={FILE}"]

    return make


def saved():
    with open("gpu-check.json") as file:
        document = json.load(file)
    return document, {name.rpartition("::test_")[2]: check for name, check in document["checks"].items()}


def test_each_check_runs_whatever_became_of_the_one_before(bundle):
    bad = dict.fromkeys(["fails", "skips", "crashes", "ends_badly"], "")
    done = subprocess.run(bundle({**bad, "sees_only_the_bundle": "", "passes": "", "hangs": "downloads"}))
    document, checks = saved()
    assert (done.returncode, document["verdict"]) == (1, "fail")
    assert document["counts"] == {"passed": 3, "failed": 4, "not run": 4}
    for name, reason in zip(bad, ["1 + 1", "no GPU", "ended without a result", "in the teardown"], strict=True):
        assert checks[name]["status"] == "failed" and reason in checks[name]["reason"]
    assert checks["passes"]["figures"] == {"answer": 42}
    assert document["left_out"] == [f"{FILE}::test_hangs"]


def test_the_first_part_runs_the_drivers_checks_alone_and_that_is_no_pass(bundle, tmp_path):
    command = bundle({"sees_only_the_bundle": "", "passes": "driver"})
    (tmp_path / "runtime-1.part").unlink()
    (tmp_path / "runtime-2.part").write_bytes(b"cut short")
    assert subprocess.run(command).returncode == 3
    document, checks = saved()
    assert (document["verdict"], checks["passes"]["status"]) == ("incomplete", "passed")
    for name in ("install", "sees_only_the_bundle"):
        assert checks[name]["status"] == "not run"
        assert "runtime-1.part is missing, runtime-2.part is damaged" in checks[name]["reason"]


@pytest.mark.parametrize(
    ("wrong", "reason"), [({"python": "3.4"}, "is for Python 3.4"), ({"borrowed": ["absent"]}, "leaves out absent")]
)
def test_a_host_that_the_bundle_doesnt_fit_replaces_an_earlier_pass(bundle, tmp_path, wrong, reason):
    (tmp_path / "gpu-check.json").write_text('{"verdict": "pass"}')
    assert subprocess.run(bundle({"passes": "driver"}, **wrong)).returncode == 3
    document, checks = saved()
    assert list(document["counts"]) == ["not run"] and reason in checks["passes"]["reason"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 3), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_run_that_is_cut_off_keeps_its_results_and_is_no_pass(bundle, tmp_path, monkeypatch, number, code):
    monkeypatch.setenv("HANGING", str(tmp_path / "hanging"))
    os.mkfifo("hanging")
    command = bundle({"passes": "", "hangs": "", "fails": ""})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        worker = int((tmp_path / "hanging").read_text())
        next(line for line in host.stdout if "test_passes" in line)
        host.send_signal(number)
        host.communicate()
    if number == signal.SIGKILL:
        os.kill(worker, signal.SIGKILL)
    else:
        assert not os.path.exists(f"/proc/{worker}") and not list(tmp_path.glob("ortwatch-gpu-*"))
    document, checks = saved()
    assert (host.returncode, document["verdict"]) == (code, "incomplete")
    assert (checks["passes"]["status"], checks["fails"]["status"]) == ("passed", "not run")
    assert checks["hangs"]["status"] in ("unfinished", "not run")
