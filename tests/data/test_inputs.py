"""Fitting a suite's inputs to a model."""

import io
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.numpy_helper import from_array

from ortwatch.data.arrays import read_array
from ortwatch.data.inputs import fit_inputs
from ortwatch.records.finding import InputError
from ortwatch.records.model_file import ModelFile, Value
from ortwatch.records.suite import Model

ROWS = np.arange(20, dtype=np.float32).reshape(5, 4)


def value(name, *shape, element=1, kind="tensor"):
    return Value(name, kind, element, shape)


X, Y = value("x", "N", 4), value("y", "N", 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(array, name="data.npy"):
    np.save(name, array)
    return Path(name)


def fit(*values, outputs=(Y,), **settings):
    return fit_inputs(Model("s", "suite.toml", "m", "m.onnx", **settings), ModelFile("", {}, values or (X,), outputs))


def shapes_at(feeds, batch):
    return [array.shape for array in feeds.first(batch).inputs.values()]


def write_set(**tensors):
    Path("test_data_set_0").mkdir()
    for name, tensor in tensors.items():
        onnx.save_tensor(tensor, f"test_data_set_0/{name}.pb")


@pytest.mark.parametrize(
    ("shape", "batches", "last"),
    [
        (("N", 4), (1, 8, 32), (32, 4)),
        (("", 3, "", ""), (1, 8, 32), (32, 3, 32, 32)),
        (("batch", 3, "height", "width"), (1, 8, 32), (32, 3, 224, 224)),
        (("sequence", "batch_size", 6), (1, 8, 32), (128, 32, 6)),
        ((2, "tokens"), (2,), (2, 128)),
        (("n", "n"), (1,), (32, 32)),
        ((7,), (1,), (7,)),
        ((), (1,), ()),
    ],
)
def test_the_batch_is_found_and_other_free_dimensions_are_guessed(shape, batches, last):
    feeds = fit(value("x", *shape))
    assert (feeds.batches, shapes_at(feeds, batches[-1])) == (batches, [last])


def test_dims_and_files_settle_free_dimensions_for_every_input():
    inputs = value("x", "N", "length"), value("mask", "N", "length", ""), value("z", "N", "depth")
    feeds = fit(*inputs, inputs={"x": saved(ROWS)}, dims={"mask[2]": 6})
    assert (shapes_at(feeds, 8), feeds.guessed_dims) == ([(8, 4), (8, 4, 6), (8, 32)], {"depth": 32})


def test_generated_inputs_never_change_since_baselines_depend_on_them():
    first = fit(X, value("ids", "N", 6, element=7), value("s", "N", element=8)).first(1).inputs
    assert (first["x"].tobytes().hex(), first["ids"].tolist(), first["s"].tolist()) == (
        "2452093f93c8c93ede27633f3097803e",
        [[0, 1, 1, 0, 0, 0]],
        ["word23"],
    )


def test_generated_masks_hide_nothing():
    assert fit(value("attention_mask", "N", 50, element=7)).first(8).inputs["attention_mask"].all()


@pytest.mark.parametrize("batch", [1, 2, 5, 8])
def test_every_sample_is_fed_beside_its_own_answer(batch):
    feeds = list(fit(inputs={"x": saved(ROWS)}, expected={"y": saved(-ROWS, "y.npy")}).all(batch))
    assert {row[0] for feed in feeds for row in feed.inputs["x"]} == set(ROWS[:, 0])
    assert all(len(feed.inputs["x"]) == batch and (feed.expected["y"] == -feed.inputs["x"]).all() for feed in feeds)


def test_zoo_files_are_matched_by_their_own_names_before_their_order():
    write_set(input_0=from_array(ROWS, "z"), input_1=from_array(-ROWS, "x"))
    assert (fit(X, value("z", "N", 4)).first(5).inputs["z"] == ROWS).all()


def test_a_zoo_output_that_cannot_be_read_is_left_out():
    write_set(input_0=from_array(ROWS), output_0=from_array(ROWS), output_1=from_array(ROWS.astype(np.complex64)))
    assert list(fit(outputs=(Y, value("c", "N", 4, element=14))).first(1).expected) == ["y"]


def test_bfloat16_that_an_older_onnx_saved_as_uint16_is_read_as_bfloat16():
    write_set(input_0=from_array(np.uint16([0x3FC0])))
    assert fit(value("x", 1, element=16)).first(1).inputs["x"].tolist() == [1.5]


def uneven():
    np.savez("both.npz", x=ROWS, z=ROWS[:3])
    return fit(X, value("z", "N", 4), inputs={"x": Path("both.npz"), "z": Path("both.npz")})


def pointer():
    Path("data.npy").write_text("version https://git-lfs.github.com/spec/v1\n")
    return fit(inputs={"x": Path("data.npy")})


@pytest.mark.parametrize(
    ("attempt", "said"),
    [
        (lambda: fit(inputs={"X": 1}), "suite.toml: m has no input 'X'. Did you mean 'x'?"),
        (lambda: fit(expected={"out": 1}), "suite.toml: m has no output 'out'. Use one of: y."),
        (
            lambda: fit(inputs={"x": saved(ROWS.T)}),
            "data.npy has the shape (4, 5), and the input 'x' of m takes (N, 4)",
        ),
        (lambda: fit(inputs={"x": saved(ROWS[:0])}), "data.npy has the shape (0, 4)"),
        (lambda: fit(inputs={"x": saved(ROWS.astype(float))}), "is float32. Save it as array.astype('float32')."),
        (
            lambda: fit(
                inputs={
                    "x": saved(ROWS),
                },
                expected={"y": saved(ROWS[:4], "y.npy")},
            ),
            "have 5 samples",
        ),
        (lambda: fit(inputs={"x": saved(np.array([{}]))}), "never unpickled"),
        (lambda: fit(inputs={"x": Path("absent.npy")}), "absent.npy can't be read"),
        (uneven, "'x' has 5 in both.npz, 'z' has 3 in both.npz"),
        (pointer, "data.npy is a Git LFS pointer"),
        (lambda: fit(value("x", 4, element=7), inputs={"x": 0.5}), "is int64, which can't hold 0.5"),
        (lambda: fit(value("x", 4, element=10), inputs={"x": 1e6}), "is float16, which can't hold"),
        (lambda: fit(value("x", kind="sequence")), "the input 'x' has the type sequence, which is unsupported"),
        (lambda: fit(outputs=(value("y", kind="sparse tensor"),)), "the output 'y' has the type sparse tensor, which"),
        (lambda: fit(outputs=()), "m.onnx has no outputs"),
        (lambda: fit(value("x", 4, element=8), modes=("device",)), "string, which is unsupported in the mode device"),
        (lambda: fit(batches=(10**9,)), "a batch of 1,000,000,000 for m takes 14.9 GB"),
    ],
)
def test_inputs_that_do_not_fit_get_the_file_the_cause_and_the_fix(attempt, said):
    with pytest.raises(InputError) as raised:
        attempt()
    assert said in str(raised.value)
    assert raised.value.finding.fix


def test_an_archive_of_python_objects_is_never_unpickled():
    np.savez("data.npz", x=np.array([{}]))
    with pytest.raises(InputError, match="never unpickled"):
        fit(inputs={"x": Path("data.npz")})


def test_the_files_of_many_models_are_not_all_kept_open():
    path, before = saved(ROWS), len(os.listdir("/dev/fd"))
    feeds = [fit(inputs={"x": path}) for _ in range(30)]
    assert all((each.first(5).inputs["x"] == ROWS).all() for each in feeds)
    assert len(os.listdir("/dev/fd")) <= before + 1


@pytest.mark.parametrize("suffix", ["npy", "npz", "pb"])
@given(data=st.data())
def test_a_truncated_tensor_file_is_refused(tmp_path_factory, suffix, data):
    buffer = io.BytesIO()
    {"npy": np.save, "npz": np.savez_compressed, "pb": lambda to, rows: onnx.save_tensor(from_array(rows), to)}[suffix](
        buffer, ROWS
    )
    path = tmp_path_factory.getbasetemp() / f"cut.{suffix}"
    path.write_bytes(buffer.getvalue()[: data.draw(st.integers(0, buffer.tell() - 1))])
    with pytest.raises(InputError, match=path.name):
        read_array(path, "x")
