"""`make bench`: every speed and memory target, each beside its peer. Name some modules to run only those."""

import importlib
import os
import sys

from ortwatch.orchestration.server import NO_TELEMETRY

MODULES = (
    "timing",
    "command",
    "server",
    "targets",
    "pairs",
    "kept",
    "doctor",
    "trigger",
    "change_points",
    "history",
    "matrix",
    "models",
    "reduce",
    "cluster",
)

os.environ.update(NO_TELEMETRY)
missed = False
for name in sys.argv[1:] or MODULES:
    for figure in importlib.import_module(f"benchmarks.{name}").measure():
        missed |= not figure.holds
        print(f"{'holds ' if figure.holds else 'MISSED'} {figure.name}: {figure.value:.3g} {figure.unit}", end="")
        print(f" (at most {figure.limit:g}); {figure.detail}", flush=True)
sys.exit(missed)
