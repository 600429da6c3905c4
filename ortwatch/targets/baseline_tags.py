"""Tags that keep the images of baselines from `image prune`."""

import re
from collections.abc import Collection

from ortwatch.records.environment import Build
from ortwatch.targets.engine import ENGINES, Engine
from ortwatch.targets.stored_image import StoredImage, inspect

REPOSITORY = "localhost/ortwatch-baseline"
_TAG = re.compile(rf"{REPOSITORY}:[0-9a-f]+-[0-9a-f]{{64}}")
_HASH = re.compile(r"sha256:[0-9a-f]{64}")


def keep_images(engine_name: str, scope: str, builds: Collection[Build], untag: bool = True) -> list[Build]:
    """Tag these builds' images for `scope`, and with `untag` no others. Returns those that it couldn't tag."""
    if engine_name not in ENGINES or not re.fullmatch(r"[0-9a-f]{1,63}", scope):
        raise ValueError(f"{engine_name!r} must be an engine, and {scope!r} a short hex string")
    engine, prefix = Engine(engine_name), f"{REPOSITORY}:{scope}-"
    present = our_tags(engine)
    wanted = {prefix + build.id.removeprefix("sha256:"): build for build in builds if build.id}
    untagged = [
        build
        for tag, build in wanted.items()
        if tag not in present
        and not ((image := held_image(engine, build, present)) and engine.ask("tag", image.id, tag).ok)
    ]
    for tag in present:
        if untag and tag.startswith(prefix) and tag not in wanted:
            # By name and without --force, this deletes an image only if it has no other name and no container.
            engine.ask("rmi", tag)
    return untagged


def our_tags(engine: Engine) -> list[str]:
    names = engine.lines("images", "--format={{.Repository}}:{{.Tag}}", REPOSITORY)
    return list(dict.fromkeys(filter(_TAG.fullmatch, names)))


def held_image(engine: Engine, build: Build, tags: Collection[str]) -> StoredImage | None:
    """The image that really is this build. A build comes from the history, so only a well-formed id is passed on."""
    if not build.image or not build.id or not _HASH.fullmatch(build.id):
        return None
    ids = [build.image.id] if _HASH.fullmatch(build.image.id) else []
    for name in [*ids, *(tag for tag in tags if tag.endswith(build.id.removeprefix("sha256:")))]:
        if (image := inspect(engine, name)) and image.build_id == build.id:
            return image
    return None
