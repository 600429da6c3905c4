"""Choose sizes that fit one another for a decoder with past keys, whose mask covers its past and its new tokens."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ortwatch.records.model_file import Value

_PAST_TOKENS = 128
_OF_THE_ENCODER = re.compile(r"encoder|cross", re.IGNORECASE)


@dataclass(frozen=True)
class Decoder:
    """The names of a decoder's dimensions."""

    past: tuple[str, ...]
    step: str | int
    """The number of new tokens, which may be fixed."""
    total: str

    def sizes(self, known: Mapping[str, int]) -> dict[str, int]:
        """Return all the sizes, given some. By default they are those of decoding one more token."""
        if self.total == self.step:  # A mask that is only as long as the new tokens leaves no room for a past.
            return dict.fromkeys(self.past, 0) | dict(known)
        step = self.step if isinstance(self.step, int) else known.get(self.step, 1)
        usual = max(known[self.total] - step, 0) if self.total in known else _PAST_TOKENS
        past = next((known[name] for name in self.past if name in known), usual)
        steps = {self.step: step} if isinstance(self.step, str) else {}
        return dict.fromkeys(self.past, past) | steps | {self.total: past + step} | dict(known)


def decoder_of(inputs: Sequence[Value]) -> Decoder | None:
    """Recognise a decoder by the names that exporters give to its inputs."""

    def named(pattern: str, least_rank: int) -> list[Value]:
        found = [value for value in inputs if re.search(pattern, value.name, re.IGNORECASE)]
        return [v for v in found if len(v.shape or ()) >= least_rank and not _OF_THE_ENCODER.search(v.name)]

    masks, tokens = named("mask", 2), named("input_ids|inputs_embeds|tokens", 2)
    past = tuple(dict.fromkeys(name for value in named("past|cache", 3) for name in _lengths(value)))
    if not (masks and tokens and past and (totals := _lengths(masks[0]))):
        return None
    if totals[0] in past or _OF_THE_ENCODER.search(totals[0]):
        return None
    step = (tokens[0].shape or ())[1]
    return Decoder(past, step if isinstance(step, int) else tokens[0].dim_name(1), totals[0])


def _lengths(value: Value) -> list[str]:
    """Return the name of an input's last free dimension, unless that is its batch."""
    free = [value.dim_name(axis) for axis, dim in enumerate(value.shape or ()) if axis and isinstance(dim, str)]
    return [name for name in free if "batch" not in name.lower()][-1:]
