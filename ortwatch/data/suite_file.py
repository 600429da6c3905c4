"""Validate a TOML suite, and explain what is wrong with one."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from ortwatch.data.toml_file import line_of, read_toml, suggest
from ortwatch.records.case import PROVIDERS, Mode, Optimisation
from ortwatch.records.finding import InputError
from ortwatch.records.metric import METRICS
from ortwatch.records.suite import Preload

MAX_NAME = 200
MAX_SAMPLES = 1_000_000
MAX_SECONDS = 86_400
MAX_THREADS = 1024
IN_TARGET = "target:"
T = TypeVar("T")
_SHORT = {spelling.lower(): short for short, full in PROVIDERS.items() for spelling in (short, full)}
_MEANT = {"gpu": "cuda", "nvidia": "cuda", "trt": "tensorrt"}
_GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _dotted(value: object) -> object:
    """Flatten nested tables, since TOML reads the key input.1, as PyTorch names an input, as a table in a table."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, object] = {}
    for key, inner in value.items():
        tail = _dotted(inner)
        flat |= (
            {f"{key}.{rest}": item for rest, item in tail.items()} if isinstance(tail, dict) and tail else {key: inner}
        )
    return flat


def _typable(value: T) -> T:
    if isinstance(value, str) and (not value or re.search(r"[\x00-\x1f]", value)):
        raise ValueError("It should be plain text, not empty. Write a path with /, or in 'single quotes'")
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        raise ValueError("It should fit in 64 bits")
    return value


def _in_target(path: str) -> str:
    if not path.startswith(f"{IN_TARGET}/"):
        raise ValueError('It should be a library inside the target, like "target:/opt/lib/libmy_ops.so"')
    return path


OneOrMore = Annotated[list[T], BeforeValidator(listed), Field(min_length=1)]
Count = Annotated[int, Field(gt=0, lt=1 << 31)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
Text = Annotated[str, AfterValidator(_typable)]
Name = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_typable)]
Threads = Annotated[int, Field(gt=0, le=MAX_THREADS)]
Scalar = bool | int | float | str
ByName = Annotated[dict[str, T], BeforeValidator(_dotted)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class ToleranceTable(Table):
    atol: Amount | None = None
    rtol: Amount | None = None


class SpeedTable(Table):
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    margin: Annotated[float, Field(gt=0, lt=1, allow_inf_nan=False)] | None = None
    floor_us: Amount | None = None
    budget: Seconds | None = None
    gate: Annotated[list[str], BeforeValidator(listed)] | None = None


class FindingsTable(Table):
    warn: Annotated[list[str], BeforeValidator(listed)] = []
    fail: Annotated[list[str], BeforeValidator(listed)] = []


class CausesTable(Table):
    budget: Annotated[float, Field(ge=0, le=MAX_SECONDS)] | None = None


class SessionTable(Table):
    """The defaults are ONNX Runtime's own."""

    inter_op_threads: Threads | None = None
    execution_mode: Annotated[Literal["sequential", "parallel"], BeforeValidator(lowered)] = "sequential"
    cpu_mem_arena: bool = True
    mem_pattern: bool = True
    config: ByName[Scalar] = {}
    run_config: ByName[Scalar] = {}
    disabled_optimizers: Annotated[list[Name], BeforeValidator(listed)] = []
    custom_ops: Annotated[list[Annotated[Text, AfterValidator(_in_target)]], BeforeValidator(listed)] = []


_LIMITS: dict[str, Any] = dict.fromkeys(METRICS, (Amount | None, None))
LimitsTable: Any = create_model("LimitsTable", __base__=Table, **_LIMITS)


class SharedKeys(Table):
    """The keys that a suite can set for all its models, and a model for itself."""

    batches: OneOrMore[Count] | None = None
    providers: OneOrMore[str] | None = None
    modes: OneOrMore[Annotated[Mode, BeforeValidator(lowered)]] | None = None
    threads: Threads | None = None
    optimisation: Annotated[Optimisation, BeforeValidator(lowered)] | None = None
    timeout: Seconds | None = None
    seconds: Seconds | None = None
    samples: Annotated[int, Field(gt=0, le=MAX_SAMPLES)] | None = None
    tolerance: ToleranceTable = Field(default_factory=ToleranceTable)
    soak: Annotated[float, Field(ge=0, le=MAX_SECONDS)] | None = None
    concurrency: OneOrMore[Threads] | None = None
    limits: LimitsTable = Field(default_factory=LimitsTable)
    dims: ByName[OneOrMore[Annotated[int, Field(ge=0, lt=1 << 31)]]] = {}
    options: dict[str, ByName[Scalar]] = {}
    session: SessionTable = Field(default_factory=SessionTable)


class ModelTable(SharedKeys):
    path: Text
    name: Name | None = None
    inputs: ByName[Annotated[Scalar, AfterValidator(_typable)]] = {}
    expected: ByName[Annotated[Scalar, AfterValidator(_typable)]] = {}


class SuiteTable(SharedKeys):
    models: list[ModelTable] = []
    app: Annotated[str, Field(pattern=r"^[^\x00]*\S[^\x00]*$")] | None = None
    app_seconds: Seconds = 60
    name: Name | None = None
    note: str | None = None
    together: bool = False
    preload: Preload | None = None
    speed: SpeedTable = Field(default_factory=SpeedTable)
    causes: CausesTable = Field(default_factory=CausesTable)
    findings: FindingsTable = Field(default_factory=FindingsTable)


_EXAMPLES = {
    "tolerance": "{ atol = 1e-4, rtol = 1e-3 }",
    "speed": "{ threshold = 0.05 }",
    "findings": '{ warn = ["load-slower"] }',
    "causes": "{ budget = 60 }",
    "limits": "{ p99_ms = 20 }",
    "config": '{ "session.disable_prepacking" = "1" }',
    "run_config": '{ "memory.enable_memory_arena_shrinkage" = "cpu:0" }',
    "session": "{ cpu_mem_arena = false }",
    "dims": "{ sequence_length = 128 }",
    "options": "{ cuda = { device_id = 0 } }",
    "inputs": '{ x = "samples.npy" }',
    "expected": '{ y = "answers.npy" }',
}


def read_suite_file(path: Path) -> SuiteTable:
    text, document = read_toml(path)
    try:
        return SuiteTable.model_validate(document)
    except ValidationError as error:
        # A misspelt key also makes the right one seem missing, so it goes first.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise _explain(path, text, first) from None


def _explain(path: Path, text: str, detail: ErrorDetails) -> InputError:
    location = detail["loc"]
    keys = [part for part in location if isinstance(part, str)]
    in_union = len(keys) > 2 and keys[-1] == "bool"
    *parents, key = keys[:-1] if in_union else keys
    where = f"{path}{line_of(text, location, key)}"
    if detail["type"] == "extra_forbidden":
        owner: Any = SuiteTable
        for parent in parents:
            owner = ModelTable if parent == "models" else owner.model_fields[parent].annotation
        misplaced = parents and key in SuiteTable.model_fields
        fix = "Move it to the top, above the first [table]." if misplaced else suggest(key, list(owner.model_fields))
        if not misplaced and key in SessionTable.model_fields:
            fix = "Move it under [session], or in a model into session = { … }."
        return InputError("bad-suite", f"{where}: unknown key {key!r}.", fix)
    if detail["type"] == "missing":
        return InputError("bad-suite", f"{where}: {key!r} is missing.", 'Each model needs [[models]] and path = "…".')
    if keys == ["models"]:
        return InputError("bad-suite", f"{where}: 'models' must be a list of tables.", "Start each with [[models]].")
    wanted = "be a number or a text" if in_union else detail["msg"].partition(" should ")[2] or detail["msg"]
    if detail["type"] == "string_pattern_mismatch":
        wanted = "be a command"
    if detail["type"] in ("int_type", "float_type", "bool_type") and isinstance(detail["input"], str):
        wanted += ", without quotes"
    if detail["type"] in ("dict_type", "model_type"):
        table = keys[-1] if "session" in parents else next(name for name in keys if name in _EXAMPLES)
        wanted = f"be a table, like {table} = {_EXAMPLES[table]}"
    return InputError("bad-suite", f"{where}: {key!r} can't be {detail['input']!r:.80}.", f"It should {wanted}.")


def provider_name(typed: str, origin: str) -> str:
    """Return a provider's short name where it has one, and otherwise ONNX Runtime's own."""
    if short := _SHORT.get(typed.strip().lower()):
        return short
    if typed.endswith("ExecutionProvider") and typed.isidentifier():
        return typed
    meant = _MEANT.get(typed.strip().lower(), typed)
    fix = f"{suggest(meant, list(PROVIDERS))} ONNX Runtime's own names, like CoreMLExecutionProvider, work too."
    raise InputError("bad-provider", f"{origin}: unknown provider {typed!r}.", fix)


def option_texts(provider: str, options: dict[str, Scalar], origin: str) -> dict[str, str]:
    texts = {key: _text(provider, value) for key, value in options.items()}
    for key, text in texts.items():
        if provider == "cpu":
            message = f"{origin}: the provider cpu takes no options, and would ignore {key!r}."
            raise InputError("bad-suite", message, "Remove it. See `threads`, `optimisation` and [session].")
        if key in _GRAPH_OPTIONS and text.lower() in ("1", "true"):
            message = f"{origin}: with the option {key!r} alone, a CUDA graph would replay its first input for ever."
            raise InputError("bad-suite", message, 'Remove it, and set modes = "cuda-graph".')
    return texts


def session_settings(suite: SessionTable, model: SessionTable) -> dict[str, Any]:
    """Merge a model's `session` into its suite's, and keep what isn't at its default."""
    merged = suite.model_dump() | model.model_dump(exclude_unset=True)
    for name in ("config", "run_config"):
        entries = getattr(suite, name) | getattr(model, name)
        merged[name] = {key: _text("", value) for key, value in entries.items()}
    merged["disabled_optimizers"] = sorted(set(merged["disabled_optimizers"]))
    return {name: value for name, value in merged.items() if value != SessionTable.model_fields[name].default}


def _text(provider: str, value: Scalar) -> str:
    """Write an option's value as the text that ONNX Runtime takes. Its providers spell booleans differently."""
    if isinstance(value, bool) and provider not in ("tensorrt", "openvino"):
        return str(int(value))
    return str(value)
