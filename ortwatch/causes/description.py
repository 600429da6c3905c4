"""Put what a search has found into words: for the user, and as a draft of a report to ONNX Runtime's makers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import NodeProto

from ortwatch.causes.contrasts import Contrast
from ortwatch.causes.nodes import Culprit
from ortwatch.causes.reproducer import Reproducer
from ortwatch.causes.sides import Side
from ortwatch.causes.symptoms import Differs, Fails, NotFinite, Slower
from ortwatch.records.finding import Finding
from ortwatch.report import wording
from ortwatch.report.markdown import code_block
from ortwatch.secrets.hiding import hidden_output
from ortwatch.verdicts.cases import operator_list

_VERBS = {Fails: "fails", Differs: "gives other numbers", NotFinite: "first gives NaN or infinity"}
_SLOW_VERBS = {"call_ms": "loses time", "load_ms": "loads slowly", "first_ms": "has a slow first inference"}
_GOOD = {
    "reference": "the reference",
    "this build": "this build",
    "cpu": "the CPU",
    "unoptimised": "the unoptimised graph",
}
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Evidence:
    """What is known so far about a suspect."""

    contrast: Contrast
    optimisers: tuple[str, ...] = ()
    by_optimisation: bool | None = None
    """Whether turning optimisation off cures it, or leaves it as it is. None if neither was shown."""
    workaround: str | None = None
    graph_changes: str | None = None
    nodes: tuple[NodeProto, ...] = ()
    culprit: Culprit | None = None
    reproducer: str | None = None


def summary(evidence: Evidence) -> str | None:
    contrast, culprit = evidence.contrast, evidence.culprit
    if culprit and culprit.is_control:
        return "It shows even in a model that only copies its input, so no node or optimiser is the cause."
    sentences = []
    if contrast.against == "this build":
        sentences += ["The reference is the wrong one: only this build agrees with the unoptimised graph."]
    if evidence.nodes or evidence.optimisers:
        bad, good = _names(contrast)
        sentences += [f"{bad[0].upper()}{bad[1:]} {_verb(contrast)}{_where(evidence)}{_through(evidence.optimisers)}."]
        sentences += [f"{good[0].upper()}{good[1:]} doesn't."] if good else []
    if evidence.by_optimisation is False:
        sentences += ["No optimiser is the cause: it is the same with optimisation off."]
    elif evidence.by_optimisation and not evidence.optimisers:
        sentences += ["It goes away with optimisation off, but no optimiser could be named."]
    if contrast.other_settings:
        sentences += [f"The two builds differ in these settings: {', '.join(contrast.other_settings)}."]
    return " ".join(filter(None, [*sentences, evidence.graph_changes])) or None


def _names(contrast: Contrast) -> tuple[str, str | None]:
    """Return what to call the bad and the good side."""
    if not contrast.same_file:
        return "the model's new file", None
    bad, good = (side.probed.environment.onnxruntime for side in (contrast.bad, contrast.good))
    provider = contrast.bad.job.settings.provider
    on = "" if provider == "cpu" else f" on {provider}"
    if bad != good and not contrast.other_settings:
        return f"ONNX Runtime {bad}{on}", good
    if contrast.two_builds:
        return f"{'the reference' if contrast.against == 'this build' else 'this build'}{on}", _GOOD[contrast.against]
    return f"ONNX Runtime {bad}{on}", _GOOD.get(contrast.against)


def _verb(contrast: Contrast) -> str:
    symptom = contrast.symptom
    return _SLOW_VERBS[symptom.figure] if isinstance(symptom, Slower) else _VERBS[type(symptom)]


def _where(evidence: Evidence) -> str:
    if not evidence.nodes:
        return ""
    culprit, nodes = evidence.culprit, [_node(node) for node in evidence.nodes]
    if culprit and evidence.nodes == culprit.named and (more := len(culprit.piece.model.graph.node) - len(nodes)) > 0:
        nodes += [wording.counted(more, "more node")]
    return f" at {_listed(nodes)}" + (f", inside {_node(culprit.within)}" if culprit and culprit.within else "")


def _through(optimisers: Sequence[str]) -> str:
    return f", because of the optimiser{'s' * (len(optimisers) > 1)} {_listed(optimisers)}" if optimisers else ""


def _node(node: NodeProto) -> str:
    name = " ".join((node.name or next(filter(None, node.output), "")).split())[:_LONGEST_NAME]
    return f'{node.op_type} "{name}"' if node.name else f'the {node.op_type} that makes "{name}"'


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def reproducer_finding(contrast: Contrast, reproducer: Reproducer, folder: Path) -> Finding:
    """Say where a reproducer is and how it was tried. It is a warning if it holds anything of the user's."""
    bad, good = _names(contrast)
    shows = f"shows the fault in {bad}, and not in {good}"
    if reproducer.by_c_api:
        tried = f"It {shows}. Where there is no Python package it was run through the C API, without repro.py."
    else:
        tried = f"Its repro.py {shows}."
    own = ["your weights"] * reproducer.own_weights
    own += ["the case's inputs, or tensors that your model computed from them"] * reproducer.own_inputs
    message = f"{folder} has a model of {wording.counted(len(reproducer.operators), 'node')}. {tried} "
    if own:
        fix = "Look at it before you share it."
        return Finding("reproducer", "warning", f"{message}It holds {' and '.join(own)}.", fix)
    return Finding("reproducer", "info", f"{message}It holds none of your weights or inputs.")


def upstream_report(evidence: Evidence, reproducer: Reproducer) -> str:
    """Draft an issue in Markdown. It names no target, host, path or variable."""
    contrast = evidence.contrast
    bad, good = _names(contrast)
    failure = reproducer.shown.failure
    error = [code_block(hidden_output(f"{failure.message}\n{failure.output}".strip())[:3000])] if failure else []
    blocks = [
        f"# {bad[0].upper()}{bad[1:]} {_verb(contrast)}{_through(evidence.optimisers)}",
        "## What happens",
        code_block(summary(evidence) or ""),
        *error,
        "## To reproduce",
        f"Run `python repro.py`, which needs only NumPy and ONNX Runtime. It exits 1 in {bad}. It passes in {good}.",
        "`case.json` has the session's settings, and `model.onnx` has these nodes:",
        code_block(operator_list(Counter(reproducer.operators))),
        *(["## Workaround", code_block(evidence.workaround.splitlines()[0])] if evidence.workaround else []),
        "## Where it goes wrong",
        _environment(contrast.bad),
        "## Where it is right",
        _environment(contrast.good),
    ]
    return "\n\n".join(blocks) + "\n"


def _environment(side: Side) -> str:
    environment, case = side.probed.environment, side.job.settings
    facts = {
        "Software": wording.software(environment),
        "Build": environment.onnxruntime_build,
        "API": "C" if side.agent.runtime.library else "Python",
        "Provider": case.ort_provider,
        "Optimisation": case.optimisation,
        "System": ", ".join(filter(None, [environment.os, environment.machine])),
        "CPU": environment.cpu,
        "GPU": ", ".join(gpu.name for gpu in environment.gpus),
    }
    return code_block("\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact))
