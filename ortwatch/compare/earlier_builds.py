"""Keep baselines' images from being pruned, and find a baseline's build again.

The history may be shared, so nothing in it is ever executed. An image is found by its id or digest. An environment is
found in a note that this host wrote for itself, of which the history holds only the name.
"""

import hashlib

from ortwatch.db.baselines import baseline_builds
from ortwatch.db.database import Database
from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.targets.container.stored_image import keep_images
from ortwatch.targets.kinds import engine_of, target_at
from ortwatch.targets.target import Target


def find_earlier(target: Target, build: Build) -> Target | None:
    """Return a target for an earlier build of the track. The caller must check what it turns out to be."""
    if build.image:
        return target.earlier(build)
    return target_at(build.place) if build.place else None


def tag_baselines(database: Database, track: str, target: str, untag: bool) -> tuple[Finding, ...]:
    """Tag the images of a track's baselines, so that a prune leaves them.

    Removing a tag may delete its image. So only a run does `untag`, and a decision can be undone until then.
    """
    if (engine := engine_of(target)) is None:
        return ()
    try:
        untagged = keep_images(engine, _digest(f"{database.name} {track}")[:8], baseline_builds(database, track), untag)
    except MeasureError as error:
        message = f"The baseline's image wasn't tagged, so a prune may remove it. {error.finding.message}"
        return (Finding("baseline-untagged", "warning", message, "The next run on the engine's host tags it."),)
    if untag or not any(build.image and not build.image.digest for build in untagged):
        return ()  # A run says for itself when it misses its baseline's image.
    message = (
        "A baseline's image isn't on this host and has no digest to pull, so no build can be timed beside it here."
    )
    return (Finding("baseline-untagged", "warning", message, "Accept a run whose image still exists."),)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
