"""A call of a flow, written down before Prefect is imported."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ortwatch.records.run import Run
from ortwatch.records.sweep import Bisection, Matrix

Outcome = TypeVar("Outcome", Run, Matrix, Bisection)


@dataclass(frozen=True)
class Call(Generic[Outcome]):
    flow: str
    """As `module:name`."""
    parameters: dict[str, Any]
    gives: type[Outcome]
