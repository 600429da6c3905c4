"""Define the commands that say why something doesn't work: `doctor` and `explain`."""

import sys
from itertools import chain
from typing import BinaryIO, get_args

import click

from ortwatch.cli.command import Command, console, json_option, print_findings, print_json
from ortwatch.cli.options import complete_provider, target_option, target_options
from ortwatch.records.finding import InputError
from ortwatch.records.request import TargetOptions
from ortwatch.records.suite import Preload
from ortwatch.secrets.hiding import hidden


@click.command(cls=Command)
@target_option
@click.option(
    "--provider",
    metavar="P",
    shell_complete=complete_provider,
    help="The provider that must work. Default: cuda, where there is a GPU.",
)
@click.option("--preload", type=click.Choice(get_args(Preload)), help="How the application loads CUDA's libraries.")
@click.option("--markdown", is_flag=True, help="Print what a maintainer would ask for in a bug report.")
@target_options
@json_option
def doctor(
    target: str, provider: str | None, preload: Preload | None, markdown: bool, options: TargetOptions, as_json: bool
) -> None:
    """Check each thing that a target needs to use its GPU, and say how to fix it."""
    from ortwatch.doctor.examination import examine_target
    from ortwatch.doctor.report import diagnosis_document, diagnosis_markdown, show_diagnosis
    from ortwatch.report.console import showing_progress
    from ortwatch.targets.kinds import parse_target

    parsed = parse_target(target, options)
    with showing_progress() as progress:
        diagnosis = hidden(examine_target(parsed, provider, preload, progress))
    if as_json:
        print_json(diagnosis_document(diagnosis))
    elif markdown:
        click.echo(diagnosis_markdown(parsed.name, diagnosis))
    else:
        show_diagnosis(console(), parsed.name, diagnosis)
    sys.exit(0 if diagnosis.works else 1)


@click.command(cls=Command)
@click.argument("log", type=click.File("rb"), metavar="FILE|-")
@json_option
def explain(log: BinaryIO, as_json: bool) -> None:
    """Name the failures in a log, likeliest first. It exits 1 if it finds an error."""
    from ortwatch.data.tables import load_signatures
    from ortwatch.data.text_files import read_log
    from ortwatch.report.document import findings_document
    from ortwatch.verdicts import logs

    blocks = read_log(log)
    if (first := next(blocks, None)) is None:
        raise InputError("bad-flag", "The log is empty.", "A runtime's errors go to stderr, so add 2>&1 before a pipe.")
    findings = hidden(logs.explain(chain([first], blocks), load_signatures()))
    if as_json:
        print_json(findings_document(findings))
    elif findings:
        print_findings(findings, stderr=False)
    else:
        click.echo("There is no error in this log. `ortwatch doctor` examines a target itself.")
    sys.exit(int(any(finding.severity == "error" for finding in findings)))
