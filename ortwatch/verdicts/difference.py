"""Two saved runs side by side."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from ortwatch.records.environment import Change
from ortwatch.records.run import Result, Run, Speed
from ortwatch.records.suite import Tolerance
from ortwatch.verdicts.changes import changes_between_runs
from ortwatch.verdicts.outputs import allowance_for
from ortwatch.verdicts.sketch import compare_sketches


@dataclass(frozen=True)
class Difference:
    before: Run
    after: Run
    changes: tuple[Change, ...]
    results: tuple[tuple[Result, Result], ...]
    """The cases that both have. The second of each is judged against the first, and not against its baseline."""


def difference(before: Run, after: Run, same_build: Collection[int]) -> Difference:
    """`same_build` are the runs of the build of `before`."""
    # The same case if there is one, else the one that differs only in its suite or settings.
    earlier = {key: result for result in before.results for key in (result.case.title, result.case.key)}
    found = [(earlier.get(each.case.key) or earlier.get(each.case.title), each) for each in after.results]
    pairs = [(old, new) for old, new in found if old]
    named = (after.settings.get("against") or {}).get("build", False) == before.build.id
    results = tuple((old, _against(new, old, named or new.baseline_run in same_build)) for old, new in pairs)
    return Difference(before, after, changes_between_runs(before, after, pairs), results)


def _against(new: Result, old: Result, was_reference: bool) -> Result:
    """Only pairs give a verdict on speed. Two runs that were timed apart give a bare ratio."""
    # Both builds of a pair run the new files, so its ratio says nothing of a run that had others.
    was_reference &= (new.model_hash, new.inputs_hash) == (old.model_hash, old.inputs_hash)
    if not (was_reference and new.compared_by == "pairs"):
        ratio = new.p50_ms / old.p50_ms if new.p50_ms and old.p50_ms else None
        speed: Speed | None = "inconclusive" if ratio else None
        new = replace(new, speed=speed, ratio=ratio, ratio_interval=None, compared_by=None, operators=())
    if was_reference:
        return new  # Its own verdict on the outputs knew the suite's tolerance.
    new = replace(new, outputs="unchecked", max_abs_error=None)
    if new.sketch and old.sketch and new.inputs_hash == old.inputs_hash:
        check = compare_sketches(new.sketch, old.sketch, allowance_for(new.case, Tolerance(), half_weights=False))
        new = replace(new, outputs="differ" if check.difference else "match", max_abs_error=check.max_abs_error)
    return new
