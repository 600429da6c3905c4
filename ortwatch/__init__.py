"""ortwatch says whether a rebuilt image still runs its ONNX models on the GPU, with the same answers, as fast."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would double the time before the command can take Ctrl-C.
if TYPE_CHECKING:
    from ortwatch.flows.run import check_build as check_build
    from ortwatch.flows.tasks import BuildFailed as BuildFailed
    from ortwatch.flows.tasks import Check as Check
    from ortwatch.flows.tasks import compare_builds as compare_builds
    from ortwatch.flows.tasks import judge as judge
    from ortwatch.flows.tasks import load_sessions as load_sessions
    from ortwatch.flows.tasks import persist_results as persist_results
    from ortwatch.flows.tasks import plan as plan
    from ortwatch.flows.tasks import probe_environment as probe_environment
    from ortwatch.flows.tasks import publish as publish
    from ortwatch.flows.tasks import run_inference as run_inference
    from ortwatch.graph import ExecutionContext as ExecutionContext
    from ortwatch.graph import Graph as Graph
    from ortwatch.graph import GraphError as GraphError
    from ortwatch.graph import load_graph as load_graph
    from ortwatch.records.finding import OrtwatchError as OrtwatchError
    from ortwatch.trends.frames import History as History
else:
    _MODULES = {
        "check_build": "flows.run",
        **dict.fromkeys(["BuildFailed", "Check", "plan", "probe_environment", "load_sessions"], "flows.tasks"),
        **dict.fromkeys(["run_inference", "compare_builds", "judge", "persist_results", "publish"], "flows.tasks"),
        **dict.fromkeys(["ExecutionContext", "Graph", "GraphError", "load_graph"], "graph"),
        "History": "trends.frames",
        "OrtwatchError": "records.finding",
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        """Import Prefect, which takes seconds, only when the flow or a task is asked for."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"ortwatch.{_MODULES[name]}"), name)
