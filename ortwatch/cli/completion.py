"""What a shell offers for the values that click can't work out from their types."""

import click
from click.shell_completion import CompletionItem

from ortwatch.records.case import PROVIDERS


def complete_provider(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [name for name in PROVIDERS if name.startswith(typed.lower())]


def complete_path(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """For a value that is often a path, and so has no type that says so. The shell lists the files."""
    return [CompletionItem(typed, type="file")]
