"""A call of a flow, written down before Prefect is imported."""

from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

from ortwatch.records.request import Request
from ortwatch.records.run import Run
from ortwatch.records.sweep import Bisection, Matrix

Outcome = TypeVar("Outcome", Run, Matrix, Bisection)


@dataclass(frozen=True)
class Call(Generic[Outcome]):
    flow: str
    """As `module:name`."""
    parameters: dict[str, Any]
    gives: type[Outcome]


def parameters_of(request: Request) -> dict[str, Any]:
    """As `check_build` takes them, with the target's options among the rest."""
    parameters = asdict(request)
    options: dict[str, Any] = parameters.pop("options")
    return parameters | options
