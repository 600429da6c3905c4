"""The sizes that a decoder with past keys gets."""

import pytest

from ortwatch.data.decoders import decoder_of
from ortwatch.records.model_file import Value
from tests.support.chain import measure
from tests.support.real_models import write_decoder


def inputs(total, step="step", past=("batch", 12, "past", 64)):
    shapes = {"input_ids": ("batch", step), "attention_mask": ("batch", total), "past_key_values.0.key": past}
    return [Value(name, "tensor", 7, shape) for name, shape in shapes.items()]


@pytest.mark.parametrize(
    ("values", "known", "sizes"),
    [
        (inputs("past + 1"), {}, {"past": 128, "step": 1, "past + 1": 129}),
        (inputs("total"), {"step": 16, "past": 0}, {"past": 0, "step": 16, "total": 16}),
        (inputs("total", step=4), {"total": 20}, {"past": 16, "total": 20}),
        (inputs("total", past=(2, "batch", 12, "past", 64)), {}, {"past": 128, "step": 1, "total": 129}),
        (
            inputs("", "", ("", 12, "", 64)),
            {},
            {"past_key_values.0.key[2]": 128, "input_ids[1]": 1, "attention_mask[1]": 129},
        ),
        (inputs("step"), {}, {"past": 0}),
    ],
)
def test_the_mask_covers_the_past_and_the_new_tokens(values, known, sizes):
    assert decoder_of(values).sizes(known) == sizes


@pytest.mark.parametrize("values", [inputs("past"), inputs("encoder_length"), inputs(512), inputs("total")[:2]])
def test_a_mask_of_a_fixed_cache_or_of_an_encoder_links_no_sizes(values):
    assert decoder_of(values) is None


def test_a_decoder_runs_with_no_suite(tmp_path):
    run = measure(write_decoder(tmp_path / "decoder.onnx"), batches=(2,), providers=("cpu",))
    assert (run.verdict, [finding.code for finding in run.findings]) == ("pass", ["dims-guessed"])
