"""The name of an image. The grammar is that of the distribution project's `reference` package."""

import re
from dataclasses import dataclass

_HOST = r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"((?:{_HOST}/)?{_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII
)
_ID = re.compile(r"(sha256:)?[0-9a-f]{12,64}")
_IMPLIED = re.compile(r"^(?:localhost/|(?:(?:index\.|registry-1\.)?docker\.io/)?(?:library/(?=[^/]+$))?)")


@dataclass(frozen=True)
class Reference:
    text: str
    repository: str | None = None
    """None for an image's id."""
    tag: str | None = None
    digest: str | None = None

    @property
    def short_repository(self) -> str | None:
        """Without what one engine adds and the other leaves out."""
        return self.repository and _IMPLIED.sub("", self.repository)

    @property
    def has_registry(self) -> bool:
        return self.repository is not None and not self.repository.startswith("localhost/")


def parse(text: str) -> Reference | None:
    """None unless it is well formed, and so safe to hand to an engine."""
    if _ID.fullmatch(text):
        return Reference(text)
    if len(text) > 500 or not (match := _NAME.fullmatch(text)):
        return None
    repository, tag, digest = match.groups()
    return Reference(text, repository, tag or (None if digest else "latest"), digest)
