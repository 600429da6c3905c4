"""A suite's model files on this machine."""

from ortwatch.agent.files import model_files
from ortwatch.agent.graph import BadModel, read_graph
from ortwatch.data.suites import read_suites
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request
from ortwatch.records.suite import Suite


def read_models(request: Request) -> tuple[Suite, dict[str, dict[str, str]]]:
    """The suite, and for each local model's path the files to send. It refuses what is no model."""
    suite = read_suites(request)
    return suite, {model.path: _files(model.path) for model in suite.models if not model.in_target}


def _files(path: str) -> dict[str, str]:
    try:
        return model_files(path, read_graph(path).external)
    except BadModel as error:
        raise InputError(error.code, f"{path} {error.cause}.", error.fix) from None
