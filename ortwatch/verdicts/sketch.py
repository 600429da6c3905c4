"""Summarise a case's outputs in a bounded size, to compare with a later run's.

Outputs of up to `MAX_VALUES` values in all are kept whole. Past that, one that is over its equal share is kept as the
statistics of `Blocks`. Every output also has a SHA-256 digest, which is all that is kept of strings and of
integers that are too large for float64. Of a random or unreadable output, only that fact is kept.

Histories store these bytes: zlib over a line of JSON, then the arrays that it lists. Sketches of ortwatch 0.1 have no
`size`, no digest beside an array, and no entry for an output that isn't a tensor.

A sketch of private outputs may be followed by a generated part: the SHA-256 of some generated inputs, and then the
sketch of the model's outputs on them.
"""

import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ortwatch.records.measurement import Allowance, Check
from ortwatch.records.model_file import LAYOUT, output_of
from ortwatch.verdicts.outputs import (
    Array,
    Scale,
    allowed_errors,
    compare_randomness,
    errors_between,
    other_outputs,
    pieces,
    scale_of,
    share_used,
    worst,
)

STATISTICS = ("first value", "least value", "greatest value", "mean", "greatest magnitude", *["weighted mean"] * 4)
"""Sketches of ortwatch 0.1 have the first four. The rest leave out NaN and infinity."""
FIRST, LEAST, GREATEST, MEAN, MAGNITUDE, WEIGHTED = range(6)
_SIGMAS = 7
_HASH_BYTES = 32
MAX_VALUES = 1 << 16
"""For all of a case's tensors together, and once more for its sequences and maps."""


class Blocks:
    """Gathers statistics of `size` values in `count` blocks, a piece at a time.

    No statistic can move further than the worst value of its block, so one that moves too far proves a wrong value.
    Each weighted mean gives every position a fixed pseudo-random weight from -1 to 1, so it changes when values swap.
    """

    def __init__(self, size: int, count: int) -> None:
        self._edges = np.linspace(0, size, count + 1).astype(np.int64)
        self._rows = np.zeros((len(STATISTICS), count))
        self._rows[:MEAN] = np.nan
        self._seen = 0
        self._weights = np.random.RandomState(0)  # Only this generator gives the same numbers in every NumPy.

    def add(self, values: Array) -> None:
        """Take the next values, of which there must be at least one."""
        start, self._seen = self._seen, self._seen + values.size
        first, last = np.searchsorted(self._edges, [start, self._seen - 1], "right") - 1
        rows, offsets = self._rows[:, first : last + 1], self._edges[first : last + 1] - start
        begun, starts = offsets >= 0, np.maximum(offsets, 0)
        weights = self._weights.randint(0, 1 << 32, values.size, np.uint32).astype("<u4").view(np.int8).reshape(-1, 4)
        finite = np.where(np.isfinite(values), values, 0).astype(np.float64)
        rows[FIRST, begun] = values[starts[begun]]
        with np.errstate(invalid="ignore", over="ignore"):
            # fmin and fmax step over NaN, which shows in the mean, and would otherwise hide the rest of its block.
            rows[LEAST] = np.fmin(rows[LEAST], np.fmin.reduceat(values, starts))
            rows[GREATEST] = np.fmax(rows[GREATEST], np.fmax.reduceat(values, starts))
            rows[MEAN] += np.add.reduceat(values, starts, dtype=np.float64)
            rows[MAGNITUDE] = np.maximum(rows[MAGNITUDE], np.maximum.reduceat(np.abs(finite), starts))
            for row, column in enumerate(weights.T, WEIGHTED):
                rows[row] += np.add.reduceat(finite * ((column + 0.5) / 128), starts)

    def rows(self) -> Array:
        """Return a row for each of `STATISTICS`, with a column for each block."""
        rows = self._rows.copy()
        rows[MEAN] /= np.diff(self._edges)
        rows[WEIGHTED:] /= np.diff(self._edges)
        return rows


def weighted_share(length: int) -> float:
    """Return how far a weighted mean of `length` values may move, as a share of how far each value may.

    Errors don't follow the weights, so they mostly cancel. By Hoeffding's inequality, errors that are all at their
    limit pass this share in under one block of 10 billion.
    """
    return min(1, _SIGMAS / float(np.sqrt(3 * length)))


def make_sketch(
    inferences: Iterable[Mapping[str, Array]],
    random: Collection[str] = (),
    unread: Collection[str] = (),
    private: bool = False,
    most: int = MAX_VALUES,
) -> bytes:
    """Summarise the outputs of `inferences`, which is read twice. The same outputs always give the same bytes.

    Outputs can give their inputs away, so of those for `private` inputs only the digests are kept.
    """
    sizes: dict[str, int] = {}
    dtypes: dict[str, str] = {}
    for outputs in inferences:
        for name, values in outputs.items():
            if not sizes.get(name):
                dtypes[name] = values.dtype.name
            sizes[name] = sizes.get(name, 0) + (0 if output_of(name) in random else values.size)
    writers = {
        name: _Writer(dtypes[name], sizes[name], share, private)
        for name, share in _shares(sizes, most).items()
        if output_of(name) not in random
    }
    for outputs in inferences:
        for name, writer in writers.items():
            writer.add(outputs[name])
    index, arrays = {}, []
    for name in sizes:
        index[name], rows = writers[name].finish() if name in writers else ({"skipped": "random"}, b"")
        arrays.append(rows)
    index |= {name: {"skipped": "unread"} for name in unread}
    return zlib.compress(b"".join([json.dumps(index).encode(), b"\n", *arrays]), 1)


def _is_container(name: str, names: Collection[str]) -> bool:
    return output_of(name) + LAYOUT in names


def _shares(sizes: Mapping[str, int], most: int) -> dict[str, int]:
    """Return how many values each output may keep. Tensors share by themselves, so their blocks are those of 0.1."""
    shares: dict[str, int] = {}
    for containers in (False, True):
        names = [name for name in sizes if _is_container(name, sizes) == containers]
        fits = sum(sizes[name] for name in names) <= most
        shares |= dict.fromkeys(names, most if fits else max(most // len(names), 64))
    return shares


class _Writer:
    """Sketches one output, an inference at a time."""

    def __init__(self, dtype: str, size: int, most: int, private: bool) -> None:
        self._dtype, self._size, self._seen = dtype, size, 0
        self._stored = "<f4" if "float" in dtype and dtype != "float64" else "<f8"
        self._blocks = Blocks(size, most // 4) if size > most and not private else None
        self._sample = [np.zeros(0, self._stored)]
        self._shapes: set[tuple[int, ...]] = set()
        self._digest_only = private or dtype == "object"
        self._digest = hashlib.sha256(b"[" if dtype == "object" else b"")  # Strings are hashed as one JSON list.
        self._not_finite, self._not_finite_places = 0, hashlib.sha256()

    def add(self, values: Array) -> None:
        self._shapes.add(values.shape)
        for piece in pieces(values):
            if self._dtype == "object":
                self._digest.update((", " * bool(self._seen) + json.dumps(piece.tolist())[1:-1]).encode())
            else:
                self._add_numbers(piece)
            self._seen += piece.size

    def _add_numbers(self, piece: Array) -> None:
        self._digest.update(piece.tobytes())
        if self._dtype in ("int64", "uint64"):
            self._digest_only |= max(-int(piece.min()), int(piece.max())) > 1 << 53
        piece = piece.astype(self._stored, copy=False)
        places = self._seen + np.flatnonzero(~np.isfinite(piece))
        self._not_finite += places.size
        self._not_finite_places.update(places.astype("<i8").tobytes())
        stride = self._size // MAX_VALUES | 1  # It is odd so as not to keep to one column, and 1 for a small output.
        if (sample := piece[-self._seen % stride :: stride]).size:
            self._sample.append(sample.copy())
        if self._blocks:
            self._blocks.add(piece)

    def finish(self) -> tuple[dict[str, Any], bytes]:
        """Return the output's entry in the index, and its array."""
        if self._dtype == "object":
            self._digest.update(b"]")
        sample = np.concatenate(self._sample[:1] if self._digest_only else self._sample)
        rows = self._blocks.rows() if self._blocks and not self._digest_only else sample[np.newaxis]
        entry = {
            "dtype": self._dtype,
            "shapes": sorted(self._shapes),
            "scale": scale_of(sample),
            "digest": self._digest.hexdigest(),
            "stored": self._stored,
            "rows": rows.shape,
            "size": self._size,
            "not_finite": [self._not_finite, self._not_finite_places.hexdigest()] if self._not_finite else [0, ""],
        }
        return entry, rows.astype(self._stored).tobytes()


@dataclass(frozen=True)
class _Output:
    dtype: str
    shapes: list[list[int]]
    scale: Scale
    rows: Array
    """One row of values, or one row for each statistic of the blocks."""
    digest: str | None
    size: int | None
    not_finite: tuple[int, str]
    """How many values are NaN or infinite, and a digest of their places."""

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == 1

    @property
    def is_digest_only(self) -> bool:
        return self.dtype == "object" or (bool(self.digest) and self.size != 0 and not self.rows.size)


@dataclass(frozen=True)
class _Sketch:
    names: list[str]
    outputs: dict[str, _Output] = field(default_factory=dict)
    random: set[str] = field(default_factory=set)
    unread: set[str] = field(default_factory=set)

    @property
    def is_old(self) -> bool:
        """Return whether ortwatch 0.1 wrote it."""
        return any(output.size is None for output in self.outputs.values())


def _read(stored: bytes) -> _Sketch:
    header, _, data = zlib.decompress(stored).partition(b"\n")
    index, offset = json.loads(header), 0
    sketch = _Sketch(list(index))
    for name, entry in index.items():
        if "skipped" in entry:
            {"random": sketch.random, "unread": sketch.unread}[entry["skipped"]].add(output_of(name))
            continue
        height, width = entry["rows"]
        rows = np.frombuffer(data, entry["stored"], height * width, offset).reshape(height, width)
        offset += rows.nbytes
        count, places = entry.get("not_finite", (0, ""))
        sketch.outputs[name] = _Output(
            dtype=entry["dtype"],
            shapes=entry["shapes"],
            scale=Scale(*entry["scale"]),
            rows=rows.astype(float),
            digest=entry["digest"],
            size=entry.get("size"),
            not_finite=(int(count), places),
        )
    return sketch


def compare_sketches(sketch: bytes, baseline: bytes, allowance: Allowance) -> Check:
    """Compare two sketches. The check is incomplete if they match but could hide a value that differs."""
    now, before = _read(sketch), _read(baseline)
    names, old_names = _known_to(before, now), _known_to(now, before)
    if difference := other_outputs(names, old_names):
        return Check("baseline", None, difference)
    # A sketch of 0.1 doesn't say what was random, so the other one decides.
    random, was_random = (before if now.is_old else now).random, (now if before.is_old else before).random
    checks = [
        compare_randomness(random, was_random, "baseline"),
        Check("baseline", None, unchecked=tuple(sorted(now.unread | before.unread))),
        Check("baseline", None, complete=now.outputs.keys() | before.outputs.keys() <= set(names)),
    ]
    shared = [name for name in before.outputs if name in now.outputs]
    return worst(checks + [_compare(name, now.outputs[name], before.outputs[name], allowance) for name in shared])


def has_private_floats(sketch: bytes) -> bool:
    return any("float" in output.dtype and output.is_digest_only for output in _read(sketch).outputs.values())


def generated_part(inputs_hash: str, sketch: bytes) -> bytes:
    return bytes.fromhex(inputs_hash) + sketch


def read_generated_part(sketch: bytes) -> tuple[str, bytes]:
    """Return the hash of its inputs and its sketch, which are empty if there is no such part."""
    (first := zlib.decompressobj()).decompress(sketch)
    return first.unused_data[:_HASH_BYTES].hex(), first.unused_data[_HASH_BYTES:]


def compare_generated_parts(sketch: bytes, baseline: bytes, allowance: Allowance) -> Check | None:
    """Check what stands in for private outputs. A difference there is one, but a match doesn't vouch for them."""
    (inputs, now), (old_inputs, before) = read_generated_part(sketch), read_generated_part(baseline)
    if not inputs or inputs != old_inputs:
        return None
    if (check := compare_sketches(now, before, replace(allowance, generated=True))).difference:
        return replace(check, difference=f"{check.difference}, on generated inputs")
    return Check("baseline", None, complete=False)


def _known_to(other: _Sketch, sketch: _Sketch) -> list[str]:
    """Return the names in `sketch`, without those that the release which wrote `other` didn't read."""
    unknown = {name for name in sketch.names if name in sketch.unread or _is_container(name, sketch.names)}
    return [name for name in sketch.names if not (other.is_old and name in unknown)]


def _compare(name: str, now: _Output, before: _Output, allowance: Allowance) -> Check:
    if (now.dtype, now.shapes) != (before.dtype, before.shapes):
        forms = [
            f"{output.dtype} {' or '.join(str(tuple(shape)) for shape in output.shapes[:3])}"
            for output in (now, before)
        ]
        return Check("baseline", None, f"{name} is {forms[0]}, and was {forms[1]}")
    identical = bool(now.digest) and now.digest == before.digest
    other_values = f"{name} holds other {'strings' if now.dtype == 'object' else 'integers'}"
    if name.endswith(LAYOUT):
        other_values = f"{output_of(name)} has other keys or shapes inside"
    if now.is_digest_only or before.is_digest_only:
        may_be_close = "float" in now.dtype or (now.dtype != "object" and (allowance.tolerance.atol or 0) >= 1)
        if may_be_close and not identical:
            return Check("baseline", None, complete=False)
        return Check("baseline", None, None if identical else other_values)
    now, before = _in_blocks_of(before, now), _in_blocks_of(now, before)
    if now.rows.shape[1] != before.rows.shape[1] or (now.size and before.size and now.size != before.size):
        return Check("baseline", None, f"{name} has another number of values")
    check = _compare_rows(name, now, before, allowance)
    if check.difference or now.is_whole or identical:
        return check
    if now.size and before.size:
        if "float" not in now.dtype and (allowance.tolerance.atol or 0) < 1:
            return Check("baseline", None, other_values)
        if now.not_finite[0] > before.not_finite[0]:
            counts = f"{now.not_finite[0]:,} values that are NaN or infinite, and had {before.not_finite[0]:,}"
            return Check("baseline", None, f"{name} has {counts}")
    return replace(check, max_abs_error=None, complete=False)


def _in_blocks_of(other: _Output, output: _Output) -> _Output:
    """Cut a whole output into the other's blocks. Its share of a sketch depends on which outputs are random."""
    if other.is_whole or not output.is_whole or output.rows.size < other.rows.shape[1]:
        return output
    summary = Blocks(output.rows.size, other.rows.shape[1])
    summary.add(output.rows[0])
    return replace(output, rows=summary.rows())


def _compare_rows(name: str, now: _Output, before: _Output, allowance: Allowance) -> Check:
    height = min(len(now.rows), len(before.rows))
    rows, wanted = now.rows[:height], before.rows[:height]
    errors = errors_between(rows, wanted)
    excused = ~np.isfinite(wanted) & allowance.generated
    if not before.is_whole:
        # Where such a value has become a number, it may move any statistic of its block but the first value.
        same_places = bool(now.size and before.size) and now.not_finite == before.not_finite
        excused[LEAST : MAGNITUDE if same_places else None] |= excused[MEAN]
    errors[excused] = 0
    limits = _limits(wanted, before, allowance)
    wrong = errors > limits
    largest, difference = float(errors.max(initial=0)), None
    if wrong.any():
        row, column = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), errors.shape)
        what = f"the {STATISTICS[row]} of a block of {name}" if row else name
        difference = f"{what} is {rows[row, column]:.6g} where it was {wanted[row, column]:.6g}"
    unchecked = (name,) if excused.any() else ()
    error = largest if np.isfinite(largest) else None
    return Check("baseline", error, difference, unchecked=unchecked, share=share_used(errors, limits))


def _limits(wanted: Array, before: _Output, allowance: Allowance) -> Array:
    """Return how far each stored value or statistic may move."""
    sizes = np.abs(np.nan_to_num(wanted, posinf=0, neginf=0))
    sizes[MEAN:] = sizes.max(axis=0)  # Any value of a block may be the one that moved a mean.
    limits = allowed_errors(allowance, before.dtype, before.scale, sizes)
    if len(wanted) > WEIGHTED and before.size:
        limits[WEIGHTED:] *= weighted_share(before.size // wanted.shape[1])
    # The means are rounded too, which matters when the tolerance is zero.
    limits[MEAN:] += sizes[MEAN:] * (1e-12 if "int" in before.dtype or "64" in before.dtype else 2e-7)
    return limits
