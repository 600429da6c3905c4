"""Sorts results into one group for each track, case and kind of hardware. A group holds a series and its failures."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.overview import Overview
from ortwatch.verdicts.builds import hardware

_ON_A_CPU = Case("", "", "cpu", 1)


@dataclass(frozen=True)
class Group:
    track: str
    case: Case
    hardware: str | None
    size: int


def grouped(overview: Overview) -> tuple[list[Group], NDArray[np.intp], NDArray[np.int64]]:
    """The groups; the table's rows, group by group and oldest first; and the place of each one's run."""
    table, runs = overview.results, overview.runs
    numbers = np.array([run.head.number for run in runs], np.int64)
    by_number = np.argsort(numbers)
    place = by_number[np.searchsorted(numbers, table.run, sorter=by_number)]
    tracks: dict[str, int] = {}
    track = np.array([tracks.setdefault(run.head.track, len(tracks)) for run in runs], np.int64)[place]
    kinds, kind = _hardware(overview, place)
    order = np.lexsort((place, table.case, kind, track))
    keys = np.array([track, kind, table.case])[:, order]
    starts = np.flatnonzero(np.diff(keys, axis=1, prepend=-1).any(axis=0))
    groups = [
        Group(runs[place[row]].head.track, table.cases[table.case[row]], kinds[kind[row]], int(size))
        for row, size in zip(order[starts], np.diff(starts, append=len(order)), strict=True)
    ]
    return groups, order, place[order]


def _hardware(overview: Overview, place: NDArray[np.int64]) -> tuple[list[str | None], NDArray[np.int64]]:
    """A case that didn't run may name no hardware, or the CPU for a lost GPU. It gets the kind it was meant for."""
    table = overview.results
    kinds = {name: code for code, name in enumerate(table.kinds_of_hardware)}
    usual = {number: standing.gpu for standing in overview.standings for number in standing.runs}
    gpus, cpus = [], []
    for run in overview.runs:
        seen = run.environment
        gpus.append(kinds.setdefault(seen.gpus[0].name if seen.gpus else usual.get(run.head.number), len(kinds)))
        cpus.append(kinds.setdefault(hardware(_ON_A_CPU, seen) if seen.cpu else None, len(kinds)))
    gpu, cpu = np.array([gpus, cpus], np.int64)[:, place]
    on_gpu = np.isin(table.case, [code for code, case in table.cases.items() if case.provider in NVIDIA_PROVIDERS])
    ran = np.array([outcome.status == "ok" for outcome in table.outcomes], bool)[table.outcome]
    unnamed = (table.hardware == kinds.get(None, -1)) | (table.hardware == cpu)
    return list(kinds), np.where(~ran & unnamed, np.where(on_gpu, gpu, cpu), table.hardware)
