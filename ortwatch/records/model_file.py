"""Define what the agent reads from a model's file."""

from dataclasses import dataclass

LAYOUT = " (layout)"
"""The agent returns a sequence, map or optional as its values, and its keys and shapes under its name with this."""


def output_of(part: str) -> str:
    """Return the name of the model's output that an array from the agent belongs to."""
    return part.removesuffix(LAYOUT)


@dataclass(frozen=True)
class Value:
    """An input or an output."""

    name: str
    kind: str
    element: int
    """The type of its values, also when they are inside a sequence, map or optional. It is 0 when unknown."""
    shape: tuple[int | str, ...] | None
    """A free dimension is its name, which may be empty. None when even the rank is unknown."""

    def dim_name(self, axis: int) -> str:
        """Return the name of a free dimension in `dims`. One that the model leaves unnamed is `INPUT[AXIS]`."""
        return str((self.shape or ())[axis]) or f"{self.name}[{axis}]"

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
    random_outputs: tuple[str, ...] = ()
    """The outputs that depend on a random operator, and so may vary from call to call."""

    @property
    def path(self) -> str:
        return next(iter(self.files.values()))
