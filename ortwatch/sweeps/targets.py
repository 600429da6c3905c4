"""List a sweep's targets, and build, pull or install them."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool

from ortwatch.data.model_files import read_models
from ortwatch.data.tables import Versions, load_versions, numbers
from ortwatch.db.database import url_of
from ortwatch.records.finding import MeasureError, OrtwatchError
from ortwatch.records.pipeline import Context, TargetRun
from ortwatch.records.request import Recipe, Request, silent
from ortwatch.records.suite import Model
from ortwatch.runners.registry import runner_for
from ortwatch.secrets.forms import redact_axis
from ortwatch.secrets.hiding import hidden_output
from ortwatch.secrets.known import learn_arguments, learn_variables
from ortwatch.sweeps.matrix_file import fill, read_matrix_file
from ortwatch.sweeps.records import Entry, Sweep
from ortwatch.targets.container.engine import ENGINES, Engine
from ortwatch.targets.container.trtexec import expand_targets
from ortwatch.targets.kinds import requests_for, targets_of
from ortwatch.targets.pip import expand_range, with_numpy_1
from ortwatch.targets.programs import end_programs

REPOSITORY = "localhost/ortwatch-matrix"
"""Nothing under `localhost/` is ever pulled."""
AT_ONCE = 4
_BUILD_SECONDS = 6 * 3600


def ruled_out(versions: Versions, axes: Mapping[str, str]) -> str | None:
    """Say why the version tables rule out a combination. An axis whose name is unknown rules out nothing."""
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


def built_target(recipe: Recipe, arguments: Mapping[str, str]) -> str:
    """Return the target that `build` makes. Building it again moves the same tag, so images don't pile up."""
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


def list_targets(sweep: Sweep) -> list[Entry]:
    """Turn the flags, ranges of releases and the matrix file into targets, and refuse a misspelt one."""
    from_file = _from_file(sweep.each, sweep.axes, sweep.force) if sweep.axes is not None else []
    texts = [target for text in expand_targets(sweep.targets) for target in expand_range(text)]
    entries = _told_apart([*(_entry(sweep.each, text, {}) for text in texts), *from_file])
    requests = requests_for([entry.request for entry in entries])
    runners = {runner_for(request.target) for request in requests}
    for request in requests:
        targets_of(request)
        runner_for(request.target).check(request, alone=len(runners) == 1)
    return [replace(entry, request=request) for entry, request in zip(entries, requests, strict=True)]


def _told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """Label by their position the targets that differ only in hidden words."""
    counts = Counter({entry.request.target: entry.name for entry in entries}.values())
    return [
        replace(entry, request=replace(entry.request, label=f"target {place}"))
        if counts[entry.name] > 1 and not entry.axes
        else entry
        for place, entry in enumerate(entries, 1)
    ]


def check_sweep(sweep: Sweep) -> list[Entry]:
    """Refuse wrong input without starting anything, and return the sweep's targets."""
    url_of(sweep.each.db)
    read_models(sweep.each)
    return list_targets(sweep)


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


def prepare_targets(context: Context, entries: Sequence[Entry], runs: Sequence[TargetRun]) -> list[TargetRun]:
    """Build, pull and install the targets before any is timed. One that can't be prepared gets that as its error."""
    prepared: dict[int, TargetRun] = {}
    context.progress("Preparing the targets", 0, len(runs))
    # Unlike an executor's, this pool's threads don't hold up an interrupted process until a long build ends.
    try:
        with ThreadPool(AT_ONCE) as pool:
            for place, run in pool.imap_unordered(lambda at: (at, _prepare(entries[at], runs[at])), range(len(runs))):
                prepared[place] = run
                context.progress("Preparing the targets", len(prepared), len(runs))
    finally:
        end_programs()  # Or they would go on into the next run's timing.
    return [prepared[place] for place in range(len(runs))]


def _prepare(entry: Entry, run: TargetRun) -> TargetRun:
    try:
        if entry.recipe:
            build(entry.recipe, entry.axes)
        run.plan.target.prepare(silent)
    except OrtwatchError as error:
        return run.with_error(error)
    return run


def with_providers(run: TargetRun, providers: Callable[[Model], Iterable[str]]) -> TargetRun:
    """Require providers of the models that name none."""
    suite = run.plan.suite
    models = tuple(replace(model, providers=model.providers or tuple(providers(model))) for model in suite.models)
    return replace(run, plan=replace(run.plan, suite=replace(suite, models=models)))
