"""ortwatch says whether a rebuilt image still runs its ONNX models on the GPU, with the same answers, as fast."""

from typing import TYPE_CHECKING

__all__ = ["BuildFailed", "check_build"]

if TYPE_CHECKING:
    from ortwatch.flows.run import BuildFailed, check_build
else:

    def __getattr__(name: str) -> object:
        """Import Prefect, which takes seconds, only for those who ask for the flow."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ortwatch.flows import run

        return getattr(run, name)
