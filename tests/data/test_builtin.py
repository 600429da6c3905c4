import hashlib
import subprocess
import sys
import threading
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from ortwatch.data import ztf as boom
from ortwatch.data.builtin import boom_suite, demo_suite, ztf_suite
from ortwatch.records.finding import Finding, MeasureError
from tests.support.command import run
from tests.support.runtimes import cpu_python

FIRST, LAST = boom.MODELS[0].file, boom.MODELS[-1].file


class Mirror(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), MirrorHandler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files = {model.file: model.file.encode() * 10 for model in boom.MODELS}
        self.asked: list[str] = []


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = self.path.rpartition("/")[2]
        if self.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", f"/{name}")
            self.end_headers()
        elif name in self.server.files:
            self.server.asked.append(name)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.files[name])
        else:
            self.send_error(404)

    def log_message(self, *arguments: object) -> None:
        pass


def pin(files: dict[str, bytes], monkeypatch: pytest.MonkeyPatch) -> None:
    pinned = [
        replace(model, size=len(files[model.file]), sha256=hashlib.sha256(files[model.file]).hexdigest())
        for model in boom.MODELS
    ]
    monkeypatch.setattr(boom, "MODELS", tuple(pinned))


@pytest.fixture(autouse=True)
def mirror(monkeypatch: pytest.MonkeyPatch) -> Iterator[Mirror]:
    """Stands in for boom's address in every test here, with the pins changed to match what it serves."""
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(boom, "ADDRESS", server.address)
        monkeypatch.delenv("ORTWATCH_ZTF_URL", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        pin(server.files, monkeypatch)
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def demo(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return demo_suite(tmp_path_factory.mktemp("cache"))


def models(suite: Path) -> list[Path]:
    return [suite.parent / entry["path"] for entry in tomllib.loads(suite.read_text())["models"]]


def contents(suite: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in [suite, *models(suite)]}


def session(path: Path) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def failure(cache: Path) -> Finding:
    with pytest.raises(MeasureError) as raised:
        ztf_suite(cache)
    return raised.value.finding


def test_the_demo_is_six_models_loaded_together_and_says_they_are_stand_ins(demo):
    suite = tomllib.loads(demo.read_text())
    assert (demo.name, suite["threads"], suite["together"]) == ("demo.toml", 1, True)
    assert "untrained stand-ins" in suite["note"]
    names = ["acai_h", "acai_n", "acai_v", "acai_o", "acai_b", "btsbot"]
    assert suite["models"] == [{"path": f"demo_{name}.onnx"} for name in names]


def test_demo_models_are_valid_and_old_enough_for_onnxruntime_1_16(demo):
    for model in map(onnx.load, models(demo)):
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version <= 9
        assert max(opset.version for opset in model.opset_import) <= 19


def test_demo_scores_are_unsaturated_and_depend_on_each_input(demo):
    random = np.random.default_rng(0)
    for model in map(session, models(demo)):
        inputs = {tensor.name: random.random([32, *tensor.shape[1:]], np.float32) for tensor in model.get_inputs()}
        [scores] = model.run(None, inputs)
        assert 0.1 < scores.min() < scores.max() < 0.9
        assert scores.std() > 0.01
        for name, values in inputs.items():
            assert np.abs(model.run(None, inputs | {name: values[::-1].copy()})[0] - scores).max() > 1e-3


def test_demo_models_have_the_real_models_signatures(demo, ztf):
    def signature(path: Path) -> list[tuple[str, str, list[int]]]:
        model = session(path)
        return [(tensor.name, tensor.type, tensor.shape[1:]) for tensor in model.get_inputs() + model.get_outputs()]

    assert [signature(path) for path in models(demo)] == [signature(path) for path in models(ztf / "constant.toml")]


def test_demo_models_differ_from_each_other_and_not_between_caches(demo, tmp_path):
    assert contents(demo_suite(tmp_path)) == contents(demo)
    assert len({onnx.load(path).graph.initializer[0].raw_data for path in models(demo)}) == 6


def test_a_cached_demo_is_not_rewritten_and_imports_no_onnx(demo):
    before = [path.stat().st_mtime_ns for path in [demo, *models(demo)]]
    code = (
        "import pathlib, sys; from ortwatch.data.builtin import demo_suite\n"
        "print(demo_suite(pathlib.Path(sys.argv[1])), 'onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, demo.parents[1]], text=True) == f"{demo} False\n"
    assert [path.stat().st_mtime_ns for path in [demo, *models(demo)]] == before


@pytest.mark.parametrize("make", [demo_suite, ztf_suite])
def test_a_damaged_cache_is_mended(tmp_path, make):
    suite = make(tmp_path)
    sound = contents(suite)
    missing, emptied, changed, *_ = models(suite)
    missing.unlink()
    emptied.write_bytes(b"")
    changed.write_bytes(changed.read_bytes()[::-1])
    suite.write_bytes(b"\xff[[")
    assert contents(make(tmp_path)) == sound


@pytest.mark.parametrize(("make", "downloads"), [(demo_suite, 0), (ztf_suite, 6)])
def test_concurrent_runs_all_get_a_whole_suite_that_is_fetched_once(tmp_path, mirror, make, downloads):
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda cache: contents(make(cache)), [tmp_path / "new"] * 4))
    assert seen == [contents(make(tmp_path / "new"))] * 4
    assert len(mirror.asked) == downloads


def test_a_cache_that_cannot_be_written_is_named_with_a_fix(tmp_path):
    (tmp_path / "file").touch()
    finding = failure(tmp_path / "file")
    assert finding.code == "cache-unwritable"
    assert str(tmp_path / "file") in finding.message
    assert "ORTWATCH_HOME" in finding.fix


def test_the_ztf_suite_expects_the_scores_that_the_real_models_give(tmp_path, mirror, ztf, monkeypatch):
    mirror.files = {path.name: path.read_bytes() for path in models(ztf / "constant.toml")}
    pin(mirror.files, monkeypatch)
    path = ztf_suite(tmp_path)
    suite = tomllib.loads(path.read_text())
    assert (path.name, suite["threads"], suite["together"], len(suite["models"])) == ("ztf.toml", 1, True, 6)
    for entry, model in zip(suite["models"], map(session, models(path)), strict=True):
        inputs = {
            tensor.name: np.full([1, *tensor.shape[1:]], entry["inputs"][tensor.name], np.float32)
            for tensor in model.get_inputs()
        }
        [(output, score)] = entry["expected"].items()
        assert model.run([output], inputs)[0].item() == pytest.approx(score, rel=1e-5, abs=1e-6)


@pytest.mark.slow
def test_the_boom_suite_runs_on_a_cpu_with_that_services_batch_and_settings(tmp_path, mirror, ztf, monkeypatch):
    monkeypatch.setattr(boom, "MODELS", boom.MODELS[:1])  # BTSbot takes seconds a call at this batch.
    mirror.files = {FIRST: (ztf / "models" / FIRST).read_bytes()}
    pin(mirror.files, monkeypatch)
    outcome = run(boom_suite(tmp_path), f"--target=python:{cpu_python()}", "--provider=cpu")
    (result,) = outcome.results
    assert (outcome.code, result["batch"], result["threads"], result["outputs"]) == (0, 750, 1, "match")
    assert result["session"] == {"config": {"session.disable_cpu_ep_fallback": "1"}}


def test_a_mirror_replaces_the_pinned_address_and_may_redirect(tmp_path, mirror, monkeypatch):
    monkeypatch.setattr(boom, "ADDRESS", "not an address")
    monkeypatch.setenv("ORTWATCH_ZTF_URL", f"{mirror.address}/moved/")
    assert {path.name: path.read_bytes() for path in models(ztf_suite(tmp_path))} == mirror.files


@pytest.mark.parametrize(
    ("served", "cause"),
    [
        (None, "the server answered 404 Not Found"),
        (b"x" * 180, "its SHA-256 is "),
        (b"x" * 9, "it has 9 bytes, not the pinned 180"),
        (b"x" * 999, "it is longer than the pinned 180 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"),
    ],
    ids=["missing", "other bytes", "short", "long", "pointer"],
)
def test_a_bad_download_is_explained_and_never_kept(tmp_path, mirror, served, cause):
    del mirror.files[LAST]
    mirror.files |= {LAST: served} if served else {}
    finding = failure(tmp_path)
    assert finding.code == "download-failed"
    assert finding.message.startswith(f"Couldn't download {mirror.address}/{LAST}: {cause}")
    assert "ORTWATCH_ZTF_URL" in finding.fix
    assert [*tmp_path.rglob(LAST), *tmp_path.rglob("*.toml")] == []


def test_a_second_try_fetches_only_what_is_missing(tmp_path, mirror):
    last = mirror.files.pop(LAST)
    failure(tmp_path)
    mirror.files = {LAST: last}
    assert len(contents(ztf_suite(tmp_path))) == 7


def test_an_unreachable_mirror_is_named_without_its_password(tmp_path, mirror, monkeypatch):
    mirror.shutdown()
    mirror.server_close()
    monkeypatch.setenv("ORTWATCH_ZTF_URL", mirror.address.replace("//", "//me:hunter2@"))
    message = failure(tmp_path).message
    assert message.startswith(f"Couldn't download {mirror.address}/{FIRST}: ")
    assert "refused" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("address", ["models", "http://127.0.0.1:port"])
def test_a_malformed_mirror_address_is_a_failed_download(tmp_path, monkeypatch, address):
    monkeypatch.setenv("ORTWATCH_ZTF_URL", address)
    assert failure(tmp_path).message.startswith(f"Couldn't download {address}/{FIRST}: ")
