"""Where a model's files really are, and the symbolic links that lead to them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """All paths are relative to the nearest folder that holds every file and link."""

    model: str
    """The path to open, which may be a link."""
    files: dict[str, str]
    """The real file behind each name in the model's folder."""
    links: dict[str, str]
    """Each link, and what it points to as seen from the link's own folder."""


def layout_of(files: Mapping[str, str]) -> Layout:
    """Follow a model's files, given by their name in its folder and their path, with the model first.

    ONNX Runtime decides whether weights may be read by where their links end. So a chain of links counts as one, and
    links above the model's folder don't count.
    """
    model, path = next(iter(files.items()))
    folder = os.path.realpath(os.path.dirname(path))
    real, links = {}, {}
    for name in files:
        reached = folder
        for part in name.split("/"):
            step = os.path.join(reached, part)
            parent, reached = reached, os.path.realpath(step)
            if reached != step:
                links[step] = os.path.relpath(reached, parent)
        real[name] = reached
    root = os.path.commonpath([folder, *map(os.path.dirname, [*real.values(), *links])])
    return Layout(
        model=os.path.relpath(os.path.join(folder, model), root),
        files={name: os.path.relpath(path, root) for name, path in real.items()},
        links={os.path.relpath(link, root): destination for link, destination in links.items()},
    )
