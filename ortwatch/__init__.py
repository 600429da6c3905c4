"""ortwatch says whether a rebuilt image still runs its ONNX models on the GPU, with the same answers, as fast."""

from importlib import import_module

__all__ = [
    "BuildFailed",
    "Check",
    "ExecutionContext",
    "Graph",
    "GraphError",
    "History",
    "OrtwatchError",
    "check_build",
    "compare_builds",
    "judge",
    "load_graph",
    "load_sessions",
    "persist_results",
    "plan",
    "probe_environment",
    "publish",
    "run_inference",
]

TYPE_CHECKING = False  # Importing `typing` would double the time before the command can take Ctrl-C.
if TYPE_CHECKING:
    from ortwatch.flows.run import check_build
    from ortwatch.flows.tasks import (
        BuildFailed,
        Check,
        compare_builds,
        judge,
        load_sessions,
        persist_results,
        plan,
        probe_environment,
        publish,
        run_inference,
    )
    from ortwatch.graph import ExecutionContext, Graph, GraphError, load_graph
    from ortwatch.records.finding import OrtwatchError
    from ortwatch.trends.frames import History
else:
    _MODULES = {
        **dict.fromkeys(["ExecutionContext", "Graph", "GraphError", "load_graph"], "graph"),
        "check_build": "flows.run",
        "History": "trends.frames",
        "OrtwatchError": "records.finding",
    }

    def __getattr__(name: str) -> object:
        """Import Prefect, which takes seconds, only when the flow or a task is asked for."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"ortwatch.{_MODULES.get(name, 'flows.tasks')}"), name)
