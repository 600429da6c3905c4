"""Gather all the commands under `ortwatch`."""

import click

from ortwatch.cli import baselines, diagnosis, history, init, rebuilds, report, run, serve, sweeps, transfer

_MODULES = (baselines, diagnosis, history, init, rebuilds, report, run, serve, sweeps, transfer)

cli = click.Group(
    "ortwatch",
    commands=[value for module in _MODULES for value in vars(module).values() if isinstance(value, click.Command)],
    help="Say whether a build still runs its ONNX models on the GPU, with the same answers, as fast.",
    epilog="Exit codes: 0 nothing got worse; 1 something did; 2 wrong input; "
    "3 couldn't measure, save, or rule out a regression.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
click.version_option(package_name="ortwatch")(cli)
