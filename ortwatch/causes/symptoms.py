"""Say how strongly a trial shows a fault, and whether another is rid of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from ortwatch.causes.sides import Outcome
from ortwatch.data.arrays import Array
from ortwatch.records.measurement import Allowance, Check, Failure
from ortwatch.records.suite import Tolerance
from ortwatch.runners.protocol import Job
from ortwatch.verdicts.outputs import FLOAT32, allowance_for, between_builds, compare_runs, errors_between

Good = Callable[[], Outcome]
"""Runs the good side, which a trial may turn out not to need."""
FAR = 0.02
"""Outputs this far apart, as a share of their size, differ by more than an optimiser's rounding."""
_CLEAR_RATIO = 2
_SLACK_MS = {"call_ms": 0.005, "first_ms": 25, "load_ms": 25}


class Symptom(ABC):
    @abstractmethod
    def score(self, bad: Outcome, good: Good) -> float:
        """Return how strongly the bad side shows the fault, or 0 if it doesn't."""

    def is_cured(self, outcome: Outcome, good: Outcome) -> bool:
        return not (outcome.failure or good.failure or self.score(outcome, lambda: good))

    @property
    def timed(self) -> bool:
        """Whether the calls of a trial must be timed."""
        return False

    @property
    def is_clear(self) -> bool:
        """Whether a single trial can show it."""
        return True

    @property
    def sharper(self) -> "Symptom":
        """The same fault where it begins, before later nodes have enlarged it."""
        return self


@dataclass(frozen=True)
class Fails(Symptom):
    failure: Failure

    def score(self, bad: Outcome, good: Good) -> float:
        alike = bad.failure and (bad.failure.kind, bad.failure.stage) == (self.failure.kind, self.failure.stage)
        return math.inf if alike and not good().failure else 0


@dataclass(frozen=True)
class Differs(Symptom):
    allowance: Allowance
    least: float = 0
    """The least `relative_error` that counts."""

    @classmethod
    def in_job(cls, job: Job, least: float = 0, rounding: Collection[Check] = ()) -> "Differs":
        """Return the difference that the gate refuses in a job's outputs. `rounding` narrows it between two builds."""
        allowance = between_builds(allowance_for(job.settings, job.model.tolerance, job.file.half), rounding)
        return cls(replace(allowance, generated=job.feeds.generated, private=job.model.recorded), least)

    def score(self, bad: Outcome, good: Good) -> float:
        return 0 if bad.failure or (wanted := good()).failure else max(self.errors(bad, wanted).values(), default=0)

    def errors(self, bad: Outcome, good: Outcome) -> dict[str, float]:
        """Return the relative error of each output that differs."""
        ours, errors = bad.steady, {}
        for name, wanted in good.steady.items():
            if name in ours and compare_runs({name: ours[name]}, {name: wanted}, self.allowance, "baseline").difference:
                errors[name] = relative_error(ours[name], wanted)
        return {name: error for name, error in errors.items() if error > self.least}

    @property
    def sharper(self) -> "Differs":
        relative = self.allowance.relative  # These shares of it leave room for the rounding of a few nodes.
        relative *= 0.02 if relative <= FLOAT32[0] else 0.2
        return Differs(replace(self.allowance, tolerance=Tolerance(), relative=relative, floor=0))


def relative_error(values: Array, wanted: Array) -> float:
    """Return the size of two tensors' difference over the size of the second. It is never 0, and may be infinite."""
    if values.shape != wanted.shape or values.dtype != wanted.dtype or wanted.dtype.kind == "O":
        return math.inf
    exact = wanted.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        error = np.linalg.norm(errors_between(values.astype(np.float64).ravel(), exact))
        share = float(error / np.linalg.norm(exact[np.isfinite(exact)]))
    return share if share > 0 else math.ulp(1)


@dataclass(frozen=True)
class NotFinite(Symptom):
    """NaN or infinity comes out where only numbers went in."""

    def score(self, bad: Outcome, good: Good) -> float:
        is_new = all(map(_is_finite, bad.inputs.values())) and not all(map(_is_finite, bad.outputs.values()))
        return math.inf if is_new else 0

    def is_cured(self, outcome: Outcome, good: Outcome) -> bool:
        return not outcome.failure and all(map(_is_finite, outcome.outputs.values()))


def _is_finite(values: Array) -> bool:
    return "float" not in values.dtype.name or bool(np.isfinite(values).all())


@dataclass(frozen=True)
class Slower(Symptom):
    figure: str
    """A field of `Outcome`."""
    ratio: float

    @property
    def timed(self) -> bool:
        return self.figure == "call_ms"

    @property
    def is_clear(self) -> bool:
        return self.ratio >= _CLEAR_RATIO

    def score(self, bad: Outcome, good: Good) -> float:
        if bad.failure or (wanted := good()).failure:
            return 0
        added = self.ms(bad) - self.ms(wanted)
        return added if self.ms(bad) > self._usual(wanted) * min(max(math.sqrt(self.ratio), 1.5), 3) else 0

    def is_cured(self, outcome: Outcome, good: Outcome) -> bool:
        return not outcome.failure and self.ms(outcome) < self._usual(good) * 1.3

    def ms(self, outcome: Outcome) -> float:
        return float(getattr(outcome, self.figure))

    def limit_ms(self, bad: Outcome, good: Outcome) -> float:
        """Return a time that lies as far from the one as from the other."""
        return math.sqrt(self.ms(bad) * self._usual(good))

    def _usual(self, good: Outcome) -> float:
        return self.ms(good) + _SLACK_MS[self.figure]
