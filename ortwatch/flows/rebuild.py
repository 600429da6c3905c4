"""Turns an untrusted event into a request. All that it can choose is which allowed image, a label and two switches."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.rebuild import Rebuild
from ortwatch.records.request import Request
from ortwatch.targets.allow_list import AllowList
from ortwatch.targets.baseline_tags import REPOSITORY
from ortwatch.targets.engine import Engine
from ortwatch.targets.reference import Reference
from ortwatch.targets.stored_image import StoredImage, inspect

MAX_LABEL = 200
_HASH = re.compile(r"sha256:[0-9a-f]{64}")


def apply_event(request: Request, event: str, allow: Sequence[str]) -> Request:
    rebuild, allowed = _read(event), AllowList.of(request.target, allow)
    if not (name := allowed.admit(rebuild.image)):
        raise allowed.refusal(rebuild.image)
    return replace(
        request,
        target=f"{allowed.engine}:{_pinned(allowed, name, rebuild)}",
        track=request.track or name.short_repository,
        label=rebuild.label or request.label,
        candidate=request.candidate or rebuild.candidate,
        strict=request.strict or rebuild.strict,
    )


def _read(event: str) -> Rebuild:
    fix = 'Send it with `ortwatch trigger`, or with a payload like {"image": "team/app:1.2"}.'
    try:
        rebuild = TypeAdapter(Rebuild).validate_json(event.partition(" ")[2], strict=True)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(
            "bad-event", f"The event's {next(iter(detail['loc']), 'payload')}: {detail['msg']}.", fix
        ) from None
    if not all(_HASH.fullmatch(each) for each in (rebuild.id, rebuild.digest) if each is not None):
        raise InputError("bad-event", "The event's id and digest must each be sha256: and 64 hex digits.", fix)
    if len(rebuild.label or "") > MAX_LABEL:
        raise InputError("bad-event", f"The event's label is over {MAX_LABEL} characters.", fix)
    return rebuild


def _pinned(allowed: AllowList, name: Reference, rebuild: Rebuild) -> str:
    """Return the very build that was announced, though its tag may have moved on."""
    if rebuild.id and (image := inspect(Engine(allowed.engine), rebuild.id)):
        _require_name(image, name, allowed.engine)
        return rebuild.id
    if digest := rebuild.digest or name.digest:
        return f"{name.repository}@{digest}"
    if rebuild.id:
        message = f"The worker's {allowed.engine} doesn't have {name.text} with the id {rebuild.id}."
        raise MeasureError("image-missing", message, "Push the image, and announce it as NAME@DIGEST.")
    return name.text


def _require_name(image: StoredImage, name: Reference, engine: str) -> None:
    """Refuse an image that neither has nor had a name in the announced repository, whose track it would be saved on."""
    names = [each.text for each in (*image.tags, *image.digests, *image.former_tags) if each.repository != REPOSITORY]
    if any(map(AllowList(engine, (name.repository or "",)).admit, names)):
        return
    why = "it belongs to another repository" if names else f"{engine} has no name for it, as when its tag has moved on"
    message = f"The id {image.id} is not an image that may be measured as {name.repository}: {why}."
    tag = f"{name.repository}:{image.id.removeprefix('sha256:')[:12]}"
    fix = (
        "Give each build a tag of its own, so that it keeps a name. "
        f"If this image is yours: {engine} tag {image.id} {tag} && ortwatch trigger {tag}"
    )
    raise InputError("image-not-allowed", message, fix)
