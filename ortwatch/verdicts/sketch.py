"""Outputs in a bounded size, to compare with a later run's.

Outputs of up to `MAX_VALUES` values in all are kept whole. Past that, one that is over its equal share is cut into
blocks, of which the first value, the least, the greatest and the mean are kept. None of the four can move further than
the block's worst value does, so a sketch raises no alarm that the whole output wouldn't. Strings are kept as a hash,
and so are integers that are too large for float64.

Histories store these bytes: zlib over a line of JSON, then the arrays that it lists.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ortwatch.records.measurement import Allowance, Check
from ortwatch.verdicts.outputs import Array, Scale, allowed_errors, errors_between, scale_of, worst

MAX_VALUES = 1 << 16
"""For all of a case's outputs together."""
_STATISTICS = ("first value", "least value", "greatest value", "mean")


@dataclass(frozen=True)
class _Output:
    dtype: str
    shapes: list[list[int]]
    scale: Scale
    rows: Array
    """One row of values, or one row for each of `_STATISTICS`."""
    digest: str | None


def make_sketch(inferences: Sequence[Mapping[str, Array]]) -> bytes:
    names = list(inferences[0])
    total = sum(values.size for outputs in inferences for values in outputs.values())
    most = MAX_VALUES if total <= MAX_VALUES else max(MAX_VALUES // len(names), 64)
    index, arrays = {}, []
    for name in names:
        parts = [outputs[name].ravel() for outputs in inferences]
        values = np.concatenate(parts) if len(parts) > 1 else parts[0]
        shapes = sorted({outputs[name].shape for outputs in inferences})
        dtype, digest = values.dtype.name, None
        if dtype == "object":
            digest, values = hashlib.sha256(json.dumps(values.tolist()).encode()).hexdigest(), np.zeros(0)
        elif dtype in ("int64", "uint64") and max(-int(values.min(initial=0)), int(values.max(initial=0))) > 1 << 53:
            digest, values = hashlib.sha256(values.tobytes()).hexdigest(), np.zeros(0)
        values = values.astype("<f4" if "float" in dtype and dtype != "float64" else "<f8", copy=False)
        rows = _reduce(values, most)
        layout = {"stored": rows.dtype.str, "rows": rows.shape}
        index[name] = {"dtype": dtype, "shapes": shapes, "scale": scale_of(values), "digest": digest, **layout}
        arrays.append(rows.tobytes())
    return zlib.compress(b"".join([json.dumps(index).encode(), b"\n", *arrays]), 1)


def _reduce(values: Array, most: int) -> Array:
    if values.size <= most:
        return values[np.newaxis]
    edges = np.linspace(0, values.size, most // len(_STATISTICS) + 1).astype(np.int64)
    starts = edges[:-1]
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.add.reduceat(values, starts, dtype=np.float64) / np.diff(edges)
    # fmin and fmax step over NaN, which shows in the mean, and would otherwise hide the rest of its block.
    rows = [values[starts], np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts), means]
    return np.stack(rows).astype(values.dtype)


def _read(sketch: bytes) -> dict[str, _Output]:
    header, _, data = zlib.decompress(sketch).partition(b"\n")
    outputs, offset = {}, 0
    for name, entry in json.loads(header).items():
        height, width = entry["rows"]
        rows = np.frombuffer(data, entry["stored"], height * width, offset).reshape(height, width)
        offset += rows.nbytes
        scale = Scale(*entry["scale"])
        outputs[name] = _Output(entry["dtype"], entry["shapes"], scale, rows.astype(float), entry["digest"])
    return outputs


def compare_sketches(sketch: bytes, baseline: bytes, allowance: Allowance) -> Check:
    now, before = _read(sketch), _read(baseline)
    if now.keys() != before.keys():
        return Check("baseline", None, f"the outputs are {', '.join(now)}, and were {', '.join(before)}")
    return worst([_compare(name, now[name], before[name], allowance) for name in before])


def _compare(name: str, now: _Output, before: _Output, allowance: Allowance) -> Check:
    hashed = before.digest or now.digest
    if (now.dtype, now.shapes) != (before.dtype, before.shapes) or not (hashed or now.rows.shape == before.rows.shape):
        forms = [
            f"{each.dtype} {' or '.join(str(tuple(shape)) for shape in each.shapes[:3])}" for each in (now, before)
        ]
        return Check("baseline", None, f"{name} is {forms[0]}, and was {forms[1]}")
    if hashed:
        kind = "strings" if now.dtype == "object" else "integers"
        return Check("baseline", None, None if now.digest == before.digest else f"{name} holds other {kind}")
    errors = errors_between(now.rows, before.rows)
    sizes = np.abs(np.nan_to_num(before.rows, posinf=0, neginf=0))
    sizes[3:] = sizes.max(axis=0)  # Any value of a block may be the one that moved its mean.
    wrong = errors > allowed_errors(allowance, before.dtype, before.scale, sizes)
    largest = float(errors.max(initial=0))
    difference = None
    if wrong.any():
        row, column = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), errors.shape)
        what = f"the {_STATISTICS[row]} of a block of {name}" if row else name
        difference = f"{what} is {now.rows[row, column]:.6g} where it was {before.rows[row, column]:.6g}"
    return Check("baseline", largest if np.isfinite(largest) else None, difference)
