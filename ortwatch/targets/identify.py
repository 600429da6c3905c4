"""What the sender of an announcement knows of an image."""

from contextlib import suppress
from dataclasses import replace

from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.rebuild import Rebuild
from ortwatch.records.secrets import redact
from ortwatch.targets import reference
from ortwatch.targets.engine import ENGINES, Engine
from ortwatch.targets.stored_image import inspect


def identify(rebuild: Rebuild) -> tuple[Rebuild, str | None]:
    """With its digest or id where that is known, and what to know this build by.

    An engine here is believed only about an image that no registry has. Its copy of any other may be an old one, and
    measuring that would pass a build that nobody looked at.
    """
    name = reference.parse(rebuild.image)
    if not name or not name.repository:
        fix = "Write it as [REGISTRY/]NAME[:TAG][@DIGEST]."
        raise InputError("bad-target", f"{redact(rebuild.image)!r} is not the name of an image.", fix)
    if name.digest:
        return replace(rebuild, digest=name.digest), name.digest
    for engine in ENGINES:
        with suppress(MeasureError):
            image = inspect(Engine(engine), name.text)
            tags = [tag for tag in image.tags if tag.short_repository == name.short_repository] if image else []
            on_no_host = "." not in name.repository.rpartition("/")[0] and ":" not in name.repository
            if image and (any(not tag.has_registry for tag in tags) or (on_no_host and image.in_a_registry is False)):
                return replace(rebuild, id=image.id), image.build_id
    return rebuild, None
