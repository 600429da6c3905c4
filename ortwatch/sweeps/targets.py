"""List a sweep's targets, and build, pull or install them."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool

from ortwatch.data.versions import Versions, load_versions, numbers
from ortwatch.records.finding import MeasureError, OrtwatchError
from ortwatch.records.request import Progress, Request, TargetOptions, silent
from ortwatch.secrets.forms import redact_axis
from ortwatch.secrets.hiding import hidden_output
from ortwatch.secrets.known import learn_arguments, learn_variables
from ortwatch.sweeps.matrix_file import fill, read_matrix_file
from ortwatch.sweeps.records import Entry, Recipe, Sweep
from ortwatch.targets.container.engine import ENGINES, Engine
from ortwatch.targets.container.trtexec import expand_targets, is_trtexec
from ortwatch.targets.kinds import engine_of, refuse_what_trtexec_ignores, targets_of
from ortwatch.targets.programs import end_programs
from ortwatch.targets.releases import expand_range, with_numpy_1
from ortwatch.tasks.member import Member

# Which combinations of a matrix's axes the version tables rule out.


def ruled_out(versions: Versions, axes: Mapping[str, str]) -> str | None:
    """The reason. An axis is known by its name, and what is unknown rules out nothing."""
    values = _by_component(axes)
    version = values.get("ort") or values.get("onnxruntime")
    if not (release := versions.of_onnxruntime(version)):
        return None
    for library, needed in (("CUDA", release.cuda), ("cuDNN", release.cudnn)):
        given = numbers(values.get(library.lower()))[:1]
        if given and given[0] != needed and given[0] < 100:  # 118 is how some indexes write 11.8.
            return f"onnxruntime-gpu {version} needs {library} {needed}"
    return None


def names_cuda(axes: Mapping[str, str]) -> bool:
    return not _by_component(axes).keys().isdisjoint(["cuda", "cudnn"])


def _by_component(axes: Mapping[str, str]) -> dict[str, str]:
    return {name.lower().removesuffix("_version"): value for name, value in axes.items()}


# Builds a Dockerfile with one combination of its arguments.

REPOSITORY = "localhost/ortwatch-matrix"
"""Nothing under `localhost/` is ever pulled."""
_BUILD_SECONDS = 6 * 3600


def built_target(recipe: Recipe, arguments: Mapping[str, str]) -> str:
    """The target that `build` makes. Building it again moves the same tag, so images don't pile up."""
    return f"{_engine(recipe).name}:{_tag(recipe, arguments)}"


def build(recipe: Recipe, arguments: Mapping[str, str]) -> None:
    engine = _engine(recipe)
    own = ["--format=docker"] if engine.name == "podman" else []  # In its own format, Podman ignores SHELL.
    values = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    flags = [*own, *recipe.flags, *values, f"--file={recipe.dockerfile}", f"--tag={_tag(recipe, arguments)}"]
    learn_arguments(recipe.flags)
    learn_variables((name, value) for name, value in arguments.items() if redact_axis(name, value) != value)
    answer = engine.ask("build", *flags, recipe.context, seconds=_BUILD_SECONDS)
    if not answer.ok:
        # Podman prints a step's output on stdout, and Docker on stderr.
        printed = hidden_output(f"{answer.text.strip()}\n{answer.complaint}").strip().splitlines()[-12:]
        message = f"{engine.name} couldn't build {recipe.dockerfile} with {label_of(arguments)}."
        fix = "Mend the Dockerfile, or take that value out of the axes."
        raise MeasureError("build-failed", message, fix, "\n".join(line[:300] for line in printed))


def label_of(arguments: Mapping[str, str]) -> str:
    return " ".join(f"{name}={redact_axis(name, value)}" for name, value in arguments.items())


def _engine(recipe: Recipe) -> Engine:
    return Engine(recipe.engine or next(filter(shutil.which, ENGINES), ENGINES[0]))


def _tag(recipe: Recipe, arguments: Mapping[str, str]) -> str:
    identity = recipe.dockerfile, recipe.context, recipe.flags, sorted(arguments.items())
    return f"{REPOSITORY}:{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}"


# Turns flags, ranges of releases and a matrix file into targets, and refuses a misspelt one before any is started.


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


# Builds, pulls and installs the targets side by side, so that none of it falls into any timing.

AT_ONCE = 4


def prepare_targets(members: Sequence[Member], progress: Progress) -> None:
    """One that can't be prepared gets that as its outcome."""
    progress("Preparing the targets", 0, len(members))
    # Unlike an executor's, this pool's threads don't hold up an interrupted process until a long build ends.
    try:
        with ThreadPool(AT_ONCE) as pool:
            for done, _ in enumerate(pool.imap_unordered(_prepare, members), 1):
                progress("Preparing the targets", done, len(members))
    finally:
        end_programs()  # Or they would go on into the next run's timing.


def _prepare(member: Member) -> None:
    try:
        if member.entry.recipe:
            build(member.entry.recipe, member.entry.axes)
        member.plan.target.prepare(silent)
    except OrtwatchError as error:
        member.outcome = error
