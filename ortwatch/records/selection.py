"""Which part of the history someone asks about."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Selection:
    """What is empty or None selects everything. Several values of one field are alternatives."""

    models: tuple[str, ...] = ()
    """Whole names, or else parts of names in any letter case. `hardware` is always matched by part."""
    providers: tuple[str, ...] = ()
    batches: tuple[int, ...] = ()
    hardware: tuple[str, ...] = ()
    tracks: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    builds: tuple[str, ...] = ()
    """Labels, or the starts of ids."""
    since: datetime | None = None
    until: datetime | None = None

    @property
    def narrows_results(self) -> bool:
        return bool(self.models or self.providers or self.batches or self.hardware)


EVERYTHING = Selection()
