"""Find and check a suite's model files on this machine."""

from dataclasses import replace

from ortwatch.agent.files import file_hash, model_files, model_hash
from ortwatch.agent.graph import BadModel, read_graph
from ortwatch.data.inputs import fit_inputs
from ortwatch.data.suites import read_suites
from ortwatch.records.finding import InputError
from ortwatch.records.model_file import ModelFile
from ortwatch.records.request import Request
from ortwatch.records.serial import record_of
from ortwatch.records.suite import Suite


def read_models(request: Request, skipping: bool = False) -> tuple[Suite, dict[str, dict[str, str]]]:
    """Return the suite and each local model's files to send. Refuse a model that can't be read or fed.

    With `skipping`, such a model in a folder is set aside, unless nothing else is left to run.
    """
    suite = read_suites(request)
    models, files, errors = [], {}, []
    for model in suite.models:
        try:
            if not model.in_target:
                file = _describe(model.path)
                fit_inputs(model, file)
                files[model.path] = file.files
            models.append(model)
        except InputError as error:
            if not (skipping and model.from_folder) or error.finding.code == "too-large":
                raise
            errors.append((model, error.finding))
    if errors and not models:
        first = errors[0][1]
        raise InputError(first.code, first.message, first.fix)
    return replace(suite, models=tuple(models), skipped=tuple(errors)), files


def examine_model(path: str) -> ModelFile:
    """Describe a model as the agent would, for a target that has no agent."""
    file = _describe(path)
    return replace(file, hash=model_hash([file_hash(part) for part in file.files.values()]))


def local_files(path: str) -> dict[str, str]:
    """Return the files to send for one model. Refuse a file that is not a model."""
    return _describe(path).files


def _describe(path: str) -> ModelFile:
    """Describe a model without its hash, which would take reading all of it."""
    try:
        graph = read_graph(path)
    except BadModel as error:
        raise InputError(error.code, f"{path} {error.cause}.", error.fix) from None
    return record_of(ModelFile, {**graph._asdict(), "files": model_files(path, graph.external), "hash": ""})
