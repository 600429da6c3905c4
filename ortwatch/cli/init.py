"""Define the `init` command, which writes a project's first files."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path

import click

from ortwatch.cli.command import Command, json_option, print_json
from ortwatch.cli.options import app_option, refuse_stored_secrets, target_option, target_options
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.request import TargetOptions, is_pod


@click.command(cls=Command)
@target_option
@app_option
@target_options
@json_option
def init(target: str, app: str | None, options: TargetOptions, as_json: bool) -> None:
    """Write a suite for this folder's models or for --app, and Prefect's files to run it. It overwrites nothing.

    For a k8s: target it also writes the manifests and the Dockerfile of a worker in the cluster.
    """
    from ortwatch.data import project
    from ortwatch.doctor.examination import working_providers
    from ortwatch.report.console import showing_progress
    from ortwatch.targets.kinds import parse_target

    parsed, texts = parse_target(target, options), {}
    refuse_stored_secrets(target, options.engine_args)
    template = options.pod_template and _in_this_folder(options.pod_template)
    if app and not Path(project.SUITE).exists():
        from ortwatch.runners.onnxruntime.recording import sessions_of

        with showing_progress() as progress:
            texts[project.SUITE] = project.app_suite_text(app, sessions_of(parsed, app, progress))
    elif not Path(project.SUITE).exists():
        if not (models := project.find_models(Path())):
            fix = "Run it where your models are. For models that are only inside an image, see docs/gate.md."
            raise InputError("model-missing", f"There is no .onnx file in {Path.cwd()}.", fix)
        with showing_progress() as progress:
            texts[project.SUITE] = project.suite_text(models, working_providers(parsed, progress))
    folder, parameters = str(Path.cwd()), asdict(options) | {"pod_template": template}
    if is_pod(target):
        folder = project.WORKER_FOLDER
        needed = [Path(name) for name in (project.SUITE, template) if name]
        texts |= project.worker_texts([*needed, *([] if app else project.find_models(Path()))])
    zone = project.local_time_zone()
    texts["prefect.yaml"] = project.deployments_text(folder, project.SUITE, parsed.name, zone, **parameters)
    texts["automations.yaml"] = project.from_template("automations.yaml")
    written = [name for name, text in texts.items() if _create(name, text)]
    kept = [name for name in dict.fromkeys([project.SUITE, *texts]) if name not in written]
    if as_json:
        print_json({"written": written, "kept": kept})
        return
    for line in [*(f"Wrote {name}." for name in written), *(f"Kept your {name}." for name in kept)]:
        click.echo(line)
    if is_pod(target):
        click.echo("docs/kubernetes.md says how to start the worker, which then runs the suite every night.")
    else:
        arguments = shlex.join([project.SUITE, *_flags(target, options)])
        click.echo(f"To try it:             ortwatch run {arguments}")
        click.echo(f"To run it every night: ortwatch serve {arguments}")


def _flags(target: str, options: TargetOptions) -> list[str]:
    """Return the flags that name a target again, since a suite doesn't hold it."""
    values = {
        "target": target != "local" and target,
        "pull": options.pull,
        "gpus": options.gpus,
        "python": options.python,
    }
    return [
        *(f"--{name}={value}" for name, value in values.items() if value),
        *(["--keep-entry-point"] if options.keep_entry_point else []),
        *(f"--engine-arg={argument}" for argument in options.engine_args),
    ]


def _in_this_folder(template: str) -> str:
    path = Path(os.path.relpath(os.path.expanduser(template)))
    if ".." in path.parts:
        message = f"The pod template {template} is outside this folder, from which the worker's image is built."
        raise InputError("bad-flag", message, "Copy it here.")
    return path.as_posix()


def _create(name: str, text: str) -> bool:
    try:
        with open(name, "x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise MeasureError("file-unwritable", f"Can't write {name}: {error.strerror}.", "Check the folder.") from None
    return True
