"""ortwatch/schema.json. Every document that another test gets is held to it as well, by tests/support/schema.py."""

import json
from dataclasses import fields

import pytest
from jsonschema_rs import Draft202012Validator, meta

from ortwatch.cli.group import cli
from ortwatch.records.case import Case
from ortwatch.records.environment import Change, Gpu, Image
from ortwatch.records.finding import Finding
from ortwatch.records.metric import METRICS
from ortwatch.records.run import Cause, Decision, OperatorChange
from ortwatch.report.document import Total
from tests.support.histories import simulate_history
from tests.support.models import write_model
from tests.support.schema import SCHEMA, checked, keys_of
from tests.support.transfers import command

WITH_JSON = [name for name, each in cli.commands.items() if any("--json" in flag.opts for flag in each.params)]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    return simulate_history(tmp_path_factory.mktemp("schema") / "history.db", 30).name


def objects_in(node):
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else []
    return [node] * isinstance(node, dict) + [each for child in children for each in objects_in(child)]


def test_it_is_a_json_schema_with_a_document_for_every_command():
    meta.validate(SCHEMA)
    offered = {each["$ref"].removeprefix("#/$defs/") for each in SCHEMA["anyOf"]}
    assert offered | {"show"} == {*WITH_JSON, "error"}


@pytest.mark.parametrize("name", WITH_JSON)
def test_wrong_input_to_any_command_gives_the_error_document(name):
    assert Draft202012Validator(SCHEMA).is_valid(command(name, "--no-such-flag", code=2))


@pytest.mark.parametrize("words", ["show 24", "history --limit=30", "trend --model=btsbot", "compare 1 30"])
def test_a_later_releases_keys_are_allowed_anywhere(db, words):
    document = command(*words.split(), "--db", db)
    described = {key for each in objects_in(SCHEMA) for key in each.get("properties", ())}
    for each in objects_in(document):
        if described.intersection(each):
            each["added_later"] = [1]
    only_its_own = {"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{words.split()[0]}"}
    Draft202012Validator(only_its_own).validate(document)
    assert not any(each.get("additionalProperties") is False for each in objects_in(SCHEMA))


def test_decisions_and_reports_are_described(db, tmp_path):
    assert command("accept", 29, "--retire", "--reason=a new model", "--db", db)["accepted"] == 36
    assert command("exclude", 2, "--db", db)["excluded"]
    assert command("show", 29, "--db", db)["decisions"]
    assert command("report", "--out", tmp_path / "state.md", "--db", db)["files"]


def test_a_matrix_and_a_bisection_are_described(tmp_path):
    flags = write_model(tmp_path / "m.onnx"), "--direct", "--batch=1", "--provider=cpu", "--target=local"
    absent = f"--target=python:{tmp_path}/absent"
    assert command("matrix", *flags, absent, code=3)["fastest"]
    assert [each["state"] for each in command("bisect", *flags, absent, code=3)["targets"]] == ["good", "unknown"]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda run: run.update(novel=1), id="a new key"),
        pytest.param(lambda run: run["environment"]["gpus"][0].update(novel=1), id="a new key deep inside"),
        pytest.param(lambda run: run["results"][0].pop("model"), id="a lost key"),
        pytest.param(lambda run: run["results"][0].update(p50_ms="0.2"), id="another type"),
    ],
)
def test_our_own_tests_refuse_what_the_schema_does_not_describe(db, spoil):
    document = command("show", "last", "--db", db)
    spoil(document)
    for name in ("show", None):
        with pytest.raises(AssertionError, match="doesn't describe"):
            checked(json.dumps(document), name)


@pytest.mark.parametrize("record", [Case, Cause, Change, Decision, Finding, Gpu, Image, OperatorChange, Total])
def test_a_record_that_is_printed_whole_is_described_whole(record):
    """Some of them reach no document on a machine without an engine or a GPU."""
    name = "operator" if record is OperatorChange else record.__name__.lower()
    assert set(keys_of(SCHEMA["$defs"][name])) == {field.name for field in fields(record)}


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_is_described(name):
    result = SCHEMA["$defs"]["result"]
    assert result["properties"][name]["type"] == ["number", "null"] and name in result["required"]
