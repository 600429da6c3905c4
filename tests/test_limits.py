"""The limits in the manual are those in the code, and input that is past one is refused before anything starts."""

import re
import tracemalloc
from pathlib import Path

import pytest

from ortwatch.agent import frames
from ortwatch.data import arrays, suite_file, suites, toml_file
from ortwatch.records.finding import InputError
from ortwatch.sweeps import matrix_file
from ortwatch.targets.container import trtexec
from ortwatch.targets.transport import connection
from ortwatch.verdicts import sketch
from tests.support.chain import measure
from tests.support.models import write_model

LIMITS = {
    "A suite's or a matrix's file": [toml_file.MAX_BYTES],
    "Cases in a run": [suites.MAX_CASES],
    "A batch": [suites.MAX_BATCH],
    "`threads`, `concurrency`": [suite_file.MAX_THREADS],
    "`samples`": [suite_file.MAX_SAMPLES],
    "`seconds`, `soak`, `timeout`, `budget`": [suite_file.MAX_SECONDS],
    "Characters in a `name`": [suite_file.MAX_NAME],
    "Combinations in a matrix's file": [matrix_file.MOST_COMBINATIONS],
    "One inference's inputs; a `.pb` file; an array in an `.npz`": [arrays.MAX_BYTES],
    "One inference's outputs": [frames.MAX_BLOB],
    "The JSON of a target's reply": [frames.MAX_MESSAGE],
    "What a target prints before its Python starts": [connection.MAX_BANNER],
    "What a runtime prints in one step": [frames.HEAD, frames.TAIL],
    "trtexec's log of one case": [trtexec.HEAD_BYTES, trtexec.TAIL_BYTES],
    "Output values that the history keeps of a case": [sketch.MAX_VALUES],
}
UNITS = {"": 1, "kB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
MODEL = '[[models]]\npath = "m.onnx"\n'


def test_the_manual_states_each_limit_as_it_is():
    text = (Path(__file__).parents[1] / "docs" / "suites.md").read_text(encoding="utf-8").partition("## Limits")[2]
    stated = {
        what: [int(number.replace(",", "")) * UNITS[unit] for number, unit in re.findall(r"(\d[\d,]*) ?(.B)?", limit)]
        for what, limit in re.findall(r"(?m)^\| (.+?) \| (.+?) \|", text)[1:]
    }
    assert stated == LIMITS


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        (MODEL + "#" * toml_file.MAX_BYTES, {}, "over the limit of 4 MB"),
        (f"batches = {list(range(1, 10_000))}\n" + MODEL * 1000, {}, "over 20,000 cases"),
        (MODEL, {"batches": tuple(range(1, 20_002))}, "over 20,000 cases"),
        ("batches = 1_000_000_000\n" + MODEL, {}, "batch of 1,000,000,000"),
        ('[[models]]\npath = "target:/m.onnx"', {"batches": (10**10,)}, "batch of 10,000,000,000"),
        ("dims.length = 1_000_000_000\n" + MODEL, {}, "takes 29.8 GB"),
        (MODEL + 'inputs.x = "large.pb"', {}, "large.pb is over the limit of 2 GB"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_what_is_past_a_limit_starts_no_target_and_allocates_nothing(tmp_path, text, flags, said):
    write_model(tmp_path / "m.onnx", "g (uint8[N, length] x) => (uint8[N, length] y) { y = Identity(x) }")
    (tmp_path / "suite.toml").write_text(text)
    with (tmp_path / "large.pb").open("wb") as sparse:
        sparse.truncate(arrays.MAX_BYTES + 1)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=said):
            measure(tmp_path / "suite.toml", python="/no/such/python", **flags)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
