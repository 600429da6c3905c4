"""What a run of trtexec shows besides its results."""

from rich.console import Console

from ortwatch.data.trtexec_logs import logs_of
from ortwatch.records.run import Run
from ortwatch.report.console import VERDICT_STYLES, say
from ortwatch.targets.trtexec import is_trtexec, load_releases, release_named

LOG_LINES = 20


def trtexec_heading(run: Run) -> str:
    """As in `TensorRT 8.6.1 (JetPack 6.0)`. The version that trtexec gave counts, and else the target's name."""
    version = run.environment.tensorrt or release_named(run.target)
    if not version:
        return "TensorRT of an unknown version"
    release = load_releases().releases.get(".".join(version.split(".")[:2]))
    return f"TensorRT {version}" + (f" (JetPack {', '.join(release.jetpack)})" if release and release.jetpack else "")


def show_outcome(console: Console, run: Run) -> None:
    """trtexec's own word. A run that it passed may still fail, for being slower."""
    if not is_trtexec(run.target):
        return
    statuses = {result.status for result in run.results}
    if "failed" in statuses:
        word, style = "FAILED", VERDICT_STYLES["fail"]
    elif statuses == {"ok"}:
        word, style = "PASSED", VERDICT_STYLES["pass"]
    else:
        word, style = "not checked", VERDICT_STYLES["error"]
    say(console, f"{trtexec_heading(run)}: {word}", style)


def show_logs(console: Console, run: Run) -> None:
    """The end of each. A run of another kind has none."""
    for path in logs_of(run.uuid):
        say(console, f"{run.target}: {path}", "bold")
        for line in path.read_text(encoding="utf-8", errors="replace").rstrip().split("\n")[-LOG_LINES:]:
            say(console, f"  | {line[:2000]}", "dim")
        console.print()
