"""Refuses wrong input before a wait for the host's lock. Nothing is started, and no baseline is read."""

from collections.abc import Sequence

from ortwatch.data.model_files import read_models
from ortwatch.db.database import url_of
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request
from ortwatch.sweeps.records import Entry, Sweep
from ortwatch.sweeps.targets import list_targets
from ortwatch.targets.container.trtexec import is_trtexec
from ortwatch.targets.kinds import refuse_what_trtexec_ignores, targets_of


def check_run(request: Request) -> tuple[str, str]:
    """Return the names of the run's track and suite."""
    target, *_ = targets_of(request)
    refuse_what_trtexec_ignores(request)
    url_of(request.db)
    suite, _ = read_models(request, skipping=True)
    return request.track or target.track, suite.name


def check_sweep(sweep: Sweep) -> list[Entry]:
    """Return the sweep's targets."""
    url_of(sweep.each.db)
    read_models(sweep.each)
    return list_targets(sweep)


def check_bisection(sweep: Sweep) -> None:
    require_bisectable(check_sweep(sweep))


def require_bisectable(entries: Sequence[Entry]) -> None:
    """Refuse targets that can't be bisected."""
    if len(entries) < 2:
        fix = "Repeat --target, the good one first, or give a range: --target pip:onnxruntime==1.16..1.22"
        raise InputError("bad-flag", "A bisection needs at least two targets.", fix)
    if len({is_trtexec(entry.given) for entry in entries}) > 1:
        message = "trtexec: targets and others have no case in common."
        raise InputError("bad-target", message, "Name targets of one of the two kinds.")
