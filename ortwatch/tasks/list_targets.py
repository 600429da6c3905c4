"""Turns flags, ranges of releases and a matrix file into targets, and refuses a misspelt one before any is started."""

from dataclasses import replace

from ortwatch.data.matrix_file import fill, read_matrix_file
from ortwatch.data.versions import load_versions
from ortwatch.records.request import Request, TargetOptions
from ortwatch.records.sweep import Entry, Sweep
from ortwatch.targets.dockerfile import built_target, label_of
from ortwatch.targets.kinds import engine_of
from ortwatch.targets.releases import expand_range, with_numpy_1
from ortwatch.targets.trtexec import expand_targets, is_trtexec
from ortwatch.tasks.request_targets import refuse_what_trtexec_ignores, targets_of
from ortwatch.verdicts.combinations import ruled_out


def list_targets(sweep: Sweep) -> list[Entry]:
    """Those of the flags come first."""
    from_file = _from_file(sweep.each, sweep.axes, sweep.force) if sweep.axes is not None else []
    texts = [each for text in expand_targets(sweep.targets) for each in expand_range(text)]
    entries = [*(_entry(sweep.each, text, {}) for text in texts), *from_file]
    # Flags go to the targets that they are for. If there is none, every target gets them, and refuses them.
    by_trtexec = [entry for entry in entries if is_trtexec(entry.given)]
    images = [entry for entry in entries if is_trtexec(entry.given) or engine_of(entry.given)]
    listed = []
    for entry in entries:
        options = sweep.each.options if entry in (images or entries) else TargetOptions()
        trtexec_args = sweep.each.trtexec_args if entry in (by_trtexec or entries) else ()
        request = replace(entry.request, options=options, trtexec_args=trtexec_args)
        targets_of(request)
        if by_trtexec == entries:
            refuse_what_trtexec_ignores(request)
        listed.append(replace(entry, request=request))
    return listed


def _from_file(each: Request, path: str, force: bool) -> list[Entry]:
    file, entries = read_matrix_file(path), []
    for axes in file.combinations:
        if isinstance(file.source, str):
            entry = _entry(each, fill(file.source, axes), axes)
        else:
            entry = replace(_entry(each, built_target(file.source, axes), axes), recipe=file.source)
        entries.append(entry if force else replace(entry, ruled_out=ruled_out(load_versions(), axes)))
    return entries


def _entry(each: Request, text: str, axes: dict[str, str]) -> Entry:
    request = replace(each, target=with_numpy_1(text, load_versions()), label=label_of(axes) or None)
    return Entry(text, request, axes)
