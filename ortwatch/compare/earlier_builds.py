"""Find a baseline's build again, and check that what was started is that build.

The history may be shared, so nothing in it is ever executed. An image is found by its id or digest. An environment is
found in a note or a copy that this host made for itself, of which the history holds only the name.
"""

from collections.abc import Mapping
from dataclasses import replace

from ortwatch.compare.keeping import contents_of
from ortwatch.compare.kept_store import Store
from ortwatch.compare.kept_target import KeptTarget
from ortwatch.records.baseline import Baseline
from ortwatch.records.case import PROVIDERS
from ortwatch.records.finding import MeasureError
from ortwatch.records.measurement import Measurement
from ortwatch.runners.protocol import Job
from ortwatch.targets.kinds import target_at
from ortwatch.targets.target import Target
from ortwatch.verdicts.builds import Side, is_late_module, is_same_build


def find_earlier(target: Target, ours: Side, baseline: Baseline) -> list[Target]:
    """Return the targets that may start a baseline's build, best first. Raise if there is none."""
    build = baseline.build
    if target.node and not build.image:
        raise _unavailable("It is no image, so it can't be started on this run's node.")
    # Where only the application's settings have changed, this very runtime can be given the old ones.
    is_ours = is_same_build((build, replace(baseline.environment, sessions={})), ours)
    if build.image and build.id == ours[0].id and not is_ours:
        raise _unavailable("It is this image, started with other variables or another Python.")
    in_place = build.place and build.place == ours[0].place and not is_ours
    found = [target.earlier(build) if build.image else target_at(build.place) if build.place and not in_place else None]
    copies = Store().copies_of(contents_of(build, baseline.environment))
    found += [KeptTarget(copy, ours[1].variables) for copy in copies[:1]]
    if targets := [earlier for earlier in found if earlier]:
        return targets
    if in_place:
        raise _unavailable("Its environment was changed in place, and this host has no copy of it.")
    raise _unavailable("This host has neither its image nor its environment.")


def require_same_build(earlier: Target, theirs: Side, baseline: Baseline, ours: Side) -> None:
    """Raise unless what was started is the baseline's build.

    Call this again after measuring, since libraries such as cuDNN are loaded only on use.
    """
    if baseline.build.image:
        return  # An image gets this run's flags, which may give it other variables than it had.
    if not isinstance(earlier, KeptTarget):
        if not is_same_build((baseline.build, baseline.environment), theirs):
            raise _unavailable(f"{earlier.name} is no longer that build.")
        return
    (build, environment), known = theirs, earlier.copy.contents.files | baseline.environment.files
    # A file that the baseline never loaded comes from outside the copy, and so may have changed for both builds.
    # A late module comes from its package's folder, which is in the copy.
    loaded = {name: digest for name, digest in environment.files.items() if name in known or not is_late_module(name)}
    if others := sorted(name for name, digest in loaded.items() if known.get(name) != digest):
        raise _unavailable(f"Its kept copy lacks the baseline's own {', '.join(others)}, and would use today's.")
    if build.id != baseline.build.id:
        raise _unavailable("Its kept copy doesn't load as the baseline did.")
    limits = [(each.cpus, each.cpu_quota) for each in (environment, ours[1], baseline.environment)]
    if limits[0] not in limits[1:]:
        raise _unavailable("Its kept copy doesn't get the CPUs that the target's own command gives.")


def require_providers(earlier: Target, baseline: Baseline, compared: Mapping[Job, Measurement]) -> None:
    """Raise if a copy may have failed a case only for want of a library that the baseline's run didn't load.

    Otherwise a new case would pass as one that the baseline's build can't run.
    """
    for job, measurement in compared.items() if isinstance(earlier, KeptTarget) else ():
        provider, other = job.case.provider, measurement.comparison and measurement.comparison.other
        had_it = provider != "cpu" and PROVIDERS.get(provider, provider) in baseline.environment.providers
        if had_it and other and other.status != "ok" and measurement.result.status == "ok":
            raise _unavailable(
                f"Its kept copy can't run {job.case.title}, and has only the libraries that it had used."
            )


def _unavailable(message: str) -> MeasureError:
    return MeasureError("baseline-unavailable", message)
