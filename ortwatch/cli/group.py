"""Gather all the commands under `ortwatch`."""

import click

from ortwatch.cli import baselines, diagnosis, history, init, rebuilds, report, run, serve, sweeps, transfer

cli = click.Group(
    "ortwatch",
    commands=[
        run.run,
        sweeps.matrix,
        sweeps.bisect,
        history.history,
        history.show,
        history.trend,
        history.compare,
        report.report,
        transfer.export,
        transfer.import_,
        baselines.accept,
        baselines.exclude,
        diagnosis.doctor,
        diagnosis.explain,
        init.init,
        serve.serve,
        rebuilds.trigger,
        rebuilds.watch,
    ],
    help="Say whether a build still runs its ONNX models on the GPU, with the same answers, as fast.",
    epilog="Exit codes: 0 nothing wrong; 1 the target has a problem; 2 wrong input; 3 couldn't measure or save.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
click.version_option(package_name="ortwatch")(cli)
