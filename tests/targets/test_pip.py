"""A `pip:` target is resolved again on each run, and no environment changes once it is made."""

import os
import subprocess
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ortwatch.records.finding import MeasureError
from ortwatch.records.request import TargetOptions
from ortwatch.targets.kinds import parse_target


def publish(folder, name, version, requires=None, value=None):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print({value or version!r})")
        needs = f"Requires-Dist: {requires}\n" if requires else ""
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def prepared(requirements):
    """The target as a new run would prepare it, and whether anything had to be installed."""
    target, said = parse_target(f"pip:{requirements} --no-config", TargetOptions()), []
    target.prepare(lambda text, *_: said.append(text))
    return target, bool(said)


def version_in(target, module):
    python = target.restart_as.removeprefix("venv:")
    return subprocess.run([python, "-c", f"import {module}"], capture_output=True, text=True).stdout.strip()


class Cacheable(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=600")
        super().end_headers()


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTWATCH_HOME", str(tmp_path / "a home"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def index(tmp_path):
    publish(tmp_path / "index/runtime", "runtime", "1.0")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Cacheable, directory=tmp_path / "index")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.flag = f"--index-url http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


@pytest.mark.parametrize("requirements", ["runtime", "'runtime>=1,<3'", "-r requirements.txt", "app==1.0"])
def test_a_newer_release_gets_a_new_environment_and_the_earlier_one_stays(tmp_path, index, requirements):
    publish(tmp_path / "index/app", "app", "1.0", requires="runtime")
    (tmp_path / "requirements.txt").write_text("runtime")
    first, _ = prepared(f"{requirements} {index.flag}")
    same, installed = prepared(f"{requirements} {index.flag}")
    assert (same.restart_as, installed) == (first.restart_as, False)
    publish(tmp_path / "index/runtime", "runtime", "2.0")
    second, _ = prepared(f"{requirements} {index.flag}")
    assert (version_in(first, "runtime"), version_in(second, "runtime")) == ("1.0", "2.0")


def test_a_wheel_that_is_rebuilt_under_its_version_gets_a_new_environment(tmp_path):
    publish(tmp_path / "wheels", "runtime", "1.0")
    first, _ = prepared("runtime --no-index --find-links wheels")
    publish(tmp_path / "wheels", "unrelated", "1.0")
    assert prepared("runtime --no-index --find-links wheels")[0].restart_as == first.restart_as
    publish(tmp_path / "wheels", "runtime", "1.0", value="rebuilt")
    second, _ = prepared("runtime --no-index --find-links wheels")
    assert (version_in(first, "runtime"), version_in(second, "runtime")) == ("1.0", "rebuilt")


def test_a_wheel_that_is_replaced_at_its_address_gets_a_new_environment(tmp_path, index):
    address = f"{index.flag.split()[1]}/runtime/runtime-1.0-py3-none-any.whl"
    first, _ = prepared(address)
    publish(tmp_path / "index/runtime", "runtime", "1.0", value="replaced")
    os.utime(next((tmp_path / "index/runtime").iterdir()), (2**32, 2**32))  # The server's dates are whole seconds.
    assert (version_in(first, "runtime"), version_in(prepared(address)[0], "runtime")) == ("1.0", "replaced")


def test_a_local_wheel_that_is_unchanged_keeps_its_environment(tmp_path):
    publish(tmp_path, "runtime", "1.0")
    assert [prepared("./runtime-1.0-py3-none-any.whl")[1] for _ in range(2)] == [True, False]


@pytest.mark.parametrize("changing", ["requirements.txt", "base.txt"])
def test_a_change_to_a_requirements_file_or_an_included_one_is_followed(tmp_path, index, changing):
    publish(tmp_path / "index/runtime", "runtime", "2.0")
    (tmp_path / "requirements.txt").write_text("-r base.txt")
    for version in ("2.0", "1.0"):
        (tmp_path / changing).write_text(f"runtime=={version}")
        assert version_in(prepared(f"-r requirements.txt {index.flag}")[0], "runtime") == version


def test_without_its_index_only_a_pinned_target_reuses_its_environment(tmp_path, index):
    (tmp_path / "pinned.txt").write_text("# the runtime\nruntime==1.0 ; python_version > '3'")
    (tmp_path / "loose.txt").write_text("runtime==1.*")
    pinned, loose = ["runtime==1.0", "-r pinned.txt"], ["runtime", "-r loose.txt"]
    before = {text: prepared(f"{text} {index.flag}")[0].restart_as for text in [*pinned, *loose]}
    index.shutdown()
    index.server_close()
    for text in loose:
        with pytest.raises(MeasureError, match="Check that the index can be reached"):
            prepared(f"{text} {index.flag}")
    for text in pinned:
        target, _ = prepared(f"{text} {index.flag}")
        agent = target.start(lambda *_: None)
        agent.close()
        assert (target.restart_as, [note.code for note in agent.notes]) == (before[text], ["pip-not-resolved"])


def test_an_environment_that_was_left_half_made_is_made_again(tmp_path, index):
    prepared(f"runtime {index.flag}")
    (finished,) = {path.resolve() for path in tmp_path.glob("a home/environments/*/.finished")}
    finished.unlink()
    next(finished.parent.glob("lib/*/site-packages/runtime.py")).unlink()
    assert version_in(prepared(f"runtime {index.flag}")[0], "runtime") == "1.0"
