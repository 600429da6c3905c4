"""A model's file, as the agent read it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Value:
    """An input or an output."""

    name: str
    kind: str
    element: int
    shape: tuple[int | str, ...] | None
    """A free dimension is its name, which may be empty. None when even the rank is unknown."""

    @property
    def shape_text(self) -> str:
        return "unknown" if self.shape is None else f"({', '.join(str(dim) or '?' for dim in self.shape)})"


@dataclass(frozen=True)
class ModelFile:
    hash: str
    files: dict[str, str]
    """The model, then its external data: the name in its folder, and the path in the target."""
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    half: bool = False
    """Whether it computes in 16-bit floating point."""
    random: bool = False
    """Whether it draws random numbers, so that no two runs agree."""
    training_modes: tuple[str, ...] = ()
    """The values that make a Dropout draw them too, unless they are false."""

    @property
    def path(self) -> str:
        return next(iter(self.files.values()))
