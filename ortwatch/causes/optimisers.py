"""Find the optimisers that cause a fault, by turning them off. Their names come from the runtime itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import get_args
from uuid import uuid4

from ortwatch.causes.contrasts import Contrast
from ortwatch.causes.minimise import smallest
from ortwatch.causes.sides import Side
from ortwatch.causes.symptoms import Differs
from ortwatch.records.case import Optimisation
from ortwatch.records.finding import MeasureError

Names = tuple[str, ...]
_APPLIED = re.compile(rb"GraphTransformer (\w+) modified: ([01])")
_RULES = re.compile(r"Level\d_RuleBasedTransformer")
"""A transformer that applies rewrite rules, which the log doesn't name."""
_LONGEST_ENTRY = 900
"""The C API takes the names as one config entry, whose length is limited."""


@dataclass(frozen=True)
class Cure:
    """Optimisers to turn off, or else a lower level of optimisation."""

    optimisers: Names = ()
    level: Optimisation | None = None

    def all_disabled(self, side: Side) -> list[str]:
        return list(dict.fromkeys([*side.job.settings.session.get("disabled_optimizers", ()), *self.optimisers]))

    def applied_to(self, side: Side) -> Side:
        if self.level:
            return side.with_settings(optimisation=self.level)
        return side.with_settings(session=side.job.settings.session | {"disabled_optimizers": self.all_disabled(side)})


class OptimiserSearch:
    def __init__(self, contrast: Contrast) -> None:
        self._contrast = contrast
        self._is_cured = cache(self._try)
        self._library_names = cache(self._read_library)

    def optimisers(self, known: Iterable[Names]) -> Names:
        """Return the fewest optimisers that must be off, or none. `known` are those of other models, to try first."""
        contrast = self._contrast
        if contrast.bad.job.settings.optimisation == "none" or self.is_ruled_out:
            return ()
        if found := next(filter(self._cures, known), None):
            return found
        applied = self._read_log()
        # The last to change the graph is nearest to the fault, and those before it may only have prepared the ground.
        changed = tuple(dict.fromkeys(name for name, modified in reversed(applied) if modified))
        found = self._among([changed]) if self._off_cures else ()
        # With several off, the outputs or the speed may differ for that reason alone.
        found = found or next(((name,) for name in changed if self._cures((name,))), ())
        logged = {name for name, _ in applied}
        if not found and self._off_cures:  # One that raises or crashes is missing from the log.
            return self._among(_in_entries(name for name in self._library_names() if name not in logged))
        for rules in list(filter(_RULES.fullmatch, found)):
            others = tuple(name for name in found if name != rules)
            entries = _in_entries(name for name in self._library_names() if name not in logged)
            found = others + (self._among(entries, others) or (rules,))
        return found

    def level(self) -> Optimisation | None:
        """Return the highest level of optimisation that is rid of the fault."""
        levels: Sequence[Optimisation] = get_args(Optimisation)
        lower = levels[: levels.index(self._contrast.bad.job.settings.optimisation)]
        if not (lower and self._off_cures):
            return None
        tried = (level for level in lower[:0:-1] if level != "layout")  # Releases before 1.23 lack it.
        return next((level for level in tried if self._is_cured(Cure(level=level))), "none")

    @property
    def is_ruled_out(self) -> bool:
        """Whether the fault stays as it is with optimisation off."""
        contrast = self._contrast
        if self._off_cures or contrast.symptom.timed:  # An unoptimised graph may well be slow for its own reasons.
            return False
        symptom = contrast.symptom
        return not isinstance(symptom, Differs) or symptom.is_cured(contrast.unoptimised, contrast.shown)

    @property
    def _off_cures(self) -> bool:
        return self._contrast.symptom.is_cured(self._contrast.unoptimised, self._contrast.wanted)

    def _among(self, groups: Iterable[Names], others: Names = ()) -> Names:
        """Return the fewest names, from the first group that has any, that cure the fault together with `others`."""
        group = next((group for group in groups if group and self._cures(others + group)), ())
        return smallest(group, lambda names: self._cures(others + names))

    def _cures(self, names: Names) -> bool:
        return self._is_cured(Cure(tuple(sorted(names))))

    def _try(self, cure: Cure) -> bool:
        contrast = self._contrast
        outcome = cure.applied_to(contrast.bad).run(contrast.inputs, contrast.symptom.timed)
        return contrast.symptom.is_cured(outcome, contrast.wanted)

    def _read_log(self) -> list[tuple[str, bool]]:
        """Return each transformer that a load applies, in order, with whether it changed the graph."""
        side = self._contrast.bad
        path = side.agent.write(f"causes/{uuid4().hex}.log", ())
        side.run(self._contrast.inputs, log=path)
        log = b"".join(side.agent.download(path))
        return [(name.decode(), modified == b"1") for name, modified in _APPLIED.findall(log)]

    def _read_library(self) -> list[str]:
        side = self._contrast.bad
        with suppress(MeasureError):
            if path := side.probed.environment.onnxruntime_path:
                return side.agent.optimiser_names(path)
        return []


def _in_entries(names: Iterable[str]) -> Iterator[Names]:
    entry: Names = ()
    for name in names:
        if len(";".join((*entry, name))) > _LONGEST_ENTRY:
            yield entry
            entry = ()
        entry += (name,)
    yield entry
