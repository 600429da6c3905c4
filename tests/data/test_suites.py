"""Suites as people type them."""

from pathlib import Path

import pytest

from ortwatch.data.model_files import read_models
from ortwatch.data.suites import read_suites
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request
from ortwatch.records.suite import Tolerance
from tests.support.models import write_model

MODEL = '[[models]]\npath = "sub/a.onnx"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    write_model(tmp_path / "sub" / "a.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def read(text, encoding="utf-8", **flags):
    Path("suite.toml").write_bytes(text.encode(encoding))
    return read_suites(Request(("suite.toml",), **flags))


def names(*arguments):
    return [(model.suite, model.name) for model in read_suites(Request(arguments)).models]


def test_a_bare_model_gets_the_defaults():
    (model,) = read_suites(Request(("sub/a.onnx",))).models
    assert (model.batches, model.modes, model.optimisation, model.threads) == ((1, 8, 32), ("host",), "all", None)


def test_models_are_named_by_their_stem_or_their_folder():
    write_model(Path("sub/b/model.onnx"))
    Path("sub/._a.onnx").write_text("attributes")
    assert names("sub") == [("sub", "a"), ("sub", "b")]
    assert names("sub/b/model.onnx", "~/sub/a.onnx", "target:/opt/c.onnx") == [("b", "b"), ("a", "a"), ("c", "c")]


def test_with_no_argument_the_drop_folder_is_run():
    write_model(Path("data/models/mine.onnx"))
    assert names() == [("models", "mine")]


def test_a_model_overrides_its_suite_key_by_key_and_a_flag_overrides_both():
    top = "threads = 2\nbatches = 4\ntolerance.atol = 1\ndims = { a = 1, b = 2 }\noptions.cuda.device_id = 1\n"
    own = "threads = 3\ntolerance.rtol = 2\ndims.b = 3\noptions.CUDA.use_tf32 = false"
    (model,) = read(top + MODEL + own).models
    assert (model.threads, model.batches, model.tolerance, model.dims) == (3, (4,), Tolerance(1, 2), {"a": 1, "b": 3})
    assert model.options == {"cuda": {"device_id": "1", "use_tf32": "0"}}
    (model,) = read(top + MODEL + own, threads=5, batches=(6, 6), providers=("CUDAExecutionProvider,cpu",)).models
    assert (model.threads, model.batches, model.providers) == (5, (6,), ("cuda", "cpu"))


def test_tensorrt_gets_its_own_spelling_of_booleans():
    (model,) = read("options.tensorrt.trt_fp16_enable = true\n" + MODEL).models
    assert model.options == {"tensorrt": {"trt_fp16_enable": "True"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_from_windows_reads_the_same(encoding):
    typed = "batches = 8\r\nproviders = 'CUDA'\r\nmodes = 'Device'\r\n[[models]]\r\npath = 'sub\\a.onnx'\r\n"
    assert read(typed, encoding) == read(f'batches = [8]\nproviders = ["cuda"]\nmodes = ["device"]\n{MODEL}')


@pytest.mark.parametrize(("saved", "typed"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_an_accent_in_a_path_may_be_encoded_either_way(saved, typed):
    path = write_model(Path("sub", f"{saved} b.onnx"))
    (model,) = read(f"[[models]]\npath = '~\\sub\\{typed} b.onnx'").models
    assert path.samefile(model.path)


def test_names_with_dots_need_no_quotes():
    (model,) = read(MODEL + 'inputs = { input.1 = 0.5, input.2 = "x.npy" }\ndims.p2o.Dynamic.0 = 7').models
    assert (model.inputs, model.dims) == ({"input.1": 0.5, "input.2": Path("x.npy")}, {"p2o.Dynamic.0": 7})


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("\nbatchs = 8\n" + MODEL, "line 2: unknown key 'batchs'", "Did you mean 'batches'?"),
        (MODEL + MODEL + "optimization = 'all'", "line 5: unknown key", "'optimisation'"),
        ('[[models]]\npth = "a"', "line 2: unknown key 'pth'", "'path'"),
        (MODEL + "together = true", "line 3: unknown key 'together'", "Move it to the top"),
        (MODEL + "tolerance = { abs = 1 }", "line 3: unknown key 'abs'", "atol, rtol"),
        (MODEL + "tolerance = 0.1", "line 3: 'tolerance' can't be 0.1", "tolerance = { atol"),
        (MODEL + "options = { device_id = 1 }", "line 3: 'device_id' can't be 1", "options = { cuda"),
        (MODEL + "inputs = { x = [1] }", "line 3: 'x' can't be [1]", "a number or a text"),
        (MODEL + f"inputs = {{ x = {10**400} }}", "line 3: 'x' can't be 1000", "64 bits"),
        ("batches = [1, 0]\n" + MODEL, "line 1: 'batches' can't be 0", "greater than 0"),
        ("modes = 'gpu'\n" + MODEL, "line 1: 'modes' can't be 'gpu'", "'device'"),
        ("providers = 'cdua'\n" + MODEL, "line 1: unknown provider 'cdua'", "Did you mean 'cuda'?"),
        ("providers = 'cpu'\n" + MODEL + "providers = 'gpu'", "line 4: unknown provider 'gpu'", "mean 'cuda'"),
        (MODEL + "[speed]\ngate = 'cdua'", "line 4: unknown provider 'cdua'", "'cuda'"),
        (MODEL + "[models.options.cdua]\ndevice_id = 1", "line 3: unknown provider 'cdua'", "'cuda'"),
        (MODEL + '[[models]]\npath = "https://me:pw@example.org/a.onnx"', "line 4: https://me:***@", "Download"),
        ("options.cpu.threads = 2\n" + MODEL, "line 1: the provider cpu takes no options", "`threads`"),
        ("options.cuda.enable_cuda_graph = true\n" + MODEL, "replay its first input", '"cuda-graph"'),
        ('[[models]]\npath = "sub\\new.onnx"', "line 2: 'path' can't be", "'single quotes'"),
        ('[[models]]\npath = "sub\\model.onnx"', "line 2", "'single quotes'"),
        ('[[models]]\npath = "b.onnx"', "line 2: there is nothing at b.onnx", "relative to the suite"),
        ('[models]\npath = "b.onnx"', "list of tables", "[[models]]"),
        ("threads =\u00a01\n" + MODEL, "line 1", "no-break space"),
        ("threads = '1'\n" + MODEL, "line 1: 'threads' can't be '1'", "without quotes"),
        ("", "'models' is missing", "[[models]]"),
        ("a = " + "[" * 5000, "not valid TOML", "Mend"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_suite_gets_its_file_the_cause_and_the_fix(text, message, fix):
    with pytest.raises(InputError) as raised:
        read(text)
    assert raised.value.finding.message.startswith("suite.toml")
    assert message in raised.value.finding.message
    assert fix in raised.value.finding.fix


def test_the_models_of_two_hugging_face_repositories_are_refused_until_they_are_named():
    paths = [str(write_model(Path(repository, "onnx/model.onnx"))) for repository in ("one", "two")]
    with pytest.raises(InputError, match=f"called 'onnx': {paths[0]} and {paths[1]}. In a TOML suite.* name = "):
        names(*paths)
    suite = read("".join(f"[[models]]\npath = '{path}'\nname = '{path[:3]}'\n" for path in paths))
    assert [model.name for model in suite.models] == ["one", "two"]


@pytest.mark.parametrize("argument", ["", "absent", "absent.toml", "~nobody-here/a", "x" * 300 + ".toml", "\udcff"])
def test_an_argument_that_names_nothing_is_wrong_input(argument):
    with pytest.raises(InputError):
        names(argument)


def test_a_truncated_model_is_refused_before_anything_starts():
    Path("cut.onnx").write_bytes(Path("sub/a.onnx").read_bytes()[:40])
    with pytest.raises(InputError, match=r"cut\.onnx is truncated.*download the file again"):
        read_models(Request(("cut.onnx",)))
