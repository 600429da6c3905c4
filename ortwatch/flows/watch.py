"""Announces the images that appear in an engine. It polls, since Docker forgets events while a watcher is down."""

import json
from collections.abc import Iterator

from prefect.client.orchestration import SyncPrefectClient

from ortwatch.flows.announce import announce, listeners
from ortwatch.records.finding import MeasureError
from ortwatch.records.home import home
from ortwatch.records.rebuild import Rebuild
from ortwatch.targets.baseline_tags import REPOSITORY
from ortwatch.targets.engine import Engine
from ortwatch.targets.stored_image import inspect


def look_once(client: SyncPrefectClient) -> Iterator[str]:
    """Yields a line for each thing that it does."""
    allow_lists = [each.allowed for each in listeners(client)]
    for engine in dict.fromkeys(each.engine for each in allow_lists):
        images, seen = _images(Engine(engine)), _read_seen(engine)
        if seen is None:
            _write_seen(engine, seen := set(images))
            yield f"The images that {engine} has now are left alone. `ortwatch trigger IMAGE` measures one."
        for key, (name, image_id) in images.items():
            wanted = key not in seen and any(each.engine == engine and each.admit(name) for each in allow_lists)
            if wanted and (image := inspect(Engine(engine), image_id)):
                announced = announce(client, Rebuild(name, image.id), image.build_id)
                _write_seen(engine, seen := {*(seen & images.keys()), key})
                runs = ", ".join(each.name for each in announced.flow_runs)
                yield f"{name}: {'flow run' if announced.is_new else 'the same build as in flow run'} {runs}"


def _images(engine: Engine) -> dict[str, tuple[str, str]]:
    """Oldest first: for each repository and image, one of its names and its id."""
    rows = [line.split() for line in engine.lines("images", "--no-trunc", "--format={{.Repository}} {{.Tag}} {{.ID}}")]
    return {
        f"{repository} {image_id}": (f"{repository}:{tag}", image_id)
        for repository, tag, image_id in reversed(rows)
        if "<none>" not in (repository, tag) and repository != REPOSITORY
    }


def _read_seen(engine: str) -> set[str] | None:
    try:
        return set(json.loads((home() / f"watched-{engine}.json").read_text()))
    except (OSError, ValueError):
        return None


def _write_seen(engine: str, seen: set[str]) -> None:
    partial = home() / f"watched-{engine}.partial"
    try:
        home().mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(sorted(seen)))
        partial.replace(partial.with_suffix(".json"))
    except OSError as error:
        message = f"Can't note in {home()} which images were announced: {error.strerror}."
        raise MeasureError("home-unwritable", message, "Set ORTWATCH_HOME to a folder that you can write to.") from None
