"""Serve Prefect's API. `server.py` starts this process in the server's folder, with a listening socket."""

import asyncio
import ctypes
import gc
import os
import signal
import socket
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    def exit_when_stdin_closes() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=exit_when_stdin_closes, daemon=True).start()
    # A paused process reads nothing. Elsewhere it gets SIGHUP, as a stopped member of an orphaned process group.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


async def _migrate(folder: Path) -> None:
    """Migrate the database. SQLite's migrations aren't atomic, so an interrupted first start begins again."""
    from prefect.server.database import provide_database_interface

    unfinished = folder / "creating"
    if unfinished.exists() or not (folder / "prefect.db").exists():
        unfinished.touch()
        for part in folder.glob("prefect.db*"):
            part.unlink()
    await provide_database_interface().create_db()
    unfinished.unlink(missing_ok=True)


async def _serve(listener: socket.socket, persistent: bool) -> None:
    """Run the API. A persistent server has the UI and all services, which take a fifth of a core when idle.

    Any other has only the one service that a flow run needs.
    """
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.services.task_run_recorder import TaskRunRecorder

    await _migrate(Path.cwd())
    if persistent:
        config = uvicorn.Config(create_app(final=True), log_level="warning")
    else:  # Connections never time out, or the end of a pause would close one just as the client reuses it.
        app = create_app(ephemeral=True)
        config = uvicorn.Config(app, lifespan="off", log_level="warning", timeout_keep_alive=sys.maxsize)
    async with nullcontext() if persistent else TaskRunRecorder.running():
        gc.freeze()
        gc.enable()
        await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    _die_with_parent()
    gc.disable()  # Imports make no garbage, and looking for it takes a tenth of the start-up.
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), "persistent" in sys.argv))
