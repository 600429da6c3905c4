"""A suite's model files on this machine."""

from ortwatch.agent.files import file_hash, model_files, model_hash
from ortwatch.agent.graph import BadModel, Graph, read_graph
from ortwatch.data.suites import read_suites
from ortwatch.records.finding import InputError
from ortwatch.records.model_file import ModelFile
from ortwatch.records.request import Request
from ortwatch.records.serial import record_of
from ortwatch.records.suite import Suite


def read_models(request: Request) -> tuple[Suite, dict[str, dict[str, str]]]:
    """The suite, and for each local model's path the files to send. It refuses what is no model."""
    suite = read_suites(request)
    return suite, {model.path: _files(model.path) for model in suite.models if not model.in_target}


def examine_model(path: str) -> ModelFile:
    """What an agent would say of it, for a target that has none."""
    graph = _graph(path)
    files = model_files(path, graph.external)
    digest = model_hash([file_hash(each, lambda: None) for each in files.values()])
    return record_of(ModelFile, {**graph._asdict(), "files": files, "hash": digest})


def _files(path: str) -> dict[str, str]:
    return model_files(path, _graph(path).external)


def _graph(path: str) -> Graph:
    try:
        return read_graph(path)
    except BadModel as error:
        raise InputError(error.code, f"{path} {error.cause}.", error.fix) from None
