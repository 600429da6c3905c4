"""The announcement that an image was rebuilt."""

import json
from dataclasses import dataclass
from uuid import NAMESPACE_URL, UUID, uuid5

EVENT = "ortwatch.image.rebuilt"
EVENT_TEMPLATE = "{{ event.id }} {{ event.payload | tojson }}"
"""How a deployment's trigger hands the event to the flow. It is one string, because Prefect silently makes no run when
a value is missing or of the wrong type, and a string is neither."""


@dataclass(frozen=True)
class Rebuild:
    """The event's payload. Anyone who can reach the server can send one, so it is never trusted."""

    image: str
    id: str | None = None
    digest: str | None = None
    label: str | None = None
    candidate: bool = False
    strict: bool = False

    def key(self, repository: str, build: str) -> UUID:
        """Return what every announcement of a build shares. A pull request's image is measured again at its release."""
        return uuid5(NAMESPACE_URL, json.dumps([EVENT, repository, build, self.candidate, self.strict]))
