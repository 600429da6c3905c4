"""Find the fewest nodes that show a fault, when both sides are fed the good side's tensors.

Since both get the same tensors, a node that only enlarges an earlier error shows nothing.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from onnx import NodeProto

from ortwatch.causes.contrasts import Contrast
from ortwatch.causes.minimise import halve, prune
from ortwatch.causes.network import Network, Nodes, Piece, first_pass_of
from ortwatch.causes.sides import Inputs, Outcome, Side
from ortwatch.causes.symptoms import Symptom
from ortwatch.causes.weights import Weights, subgraphs_of
from ortwatch.records.model_file import LAYOUT

MOST_NAMED = 4
_MOST_IN_A_FAULT = 24
"""With more nodes than this that can't be spared, no few of them are to blame."""


@dataclass(frozen=True)
class Culprit:
    """The smallest piece that shows a fault."""

    piece: Piece
    symptom: Symptom
    named: tuple[NodeProto, ...] = ()
    within: NodeProto | None = None
    """The node whose subgraph has them."""
    is_control: bool = False
    """Whether the fault shows even in a model that only copies its input."""


class _NoValues(Exception):
    """The good side can't compute a tensor that a piece needs."""


class NodeSearch:
    def __init__(self, contrast: Contrast, weights: Weights, network: Network, inputs: Inputs) -> None:
        self._contrast, self._weights, self._network = contrast, weights, network
        self._known = dict(inputs)
        self._score = cache(self._try)

    def culprit(self, likely: Nodes = ()) -> Culprit | None:
        """Return the smallest piece, or None if no piece shows the fault. The search begins with the `likely` nodes."""
        contrast, control = self._contrast, self._network.control()
        if not contrast.symptom.timed and self._score_of(control, contrast.symptom):
            return Culprit(control, contrast.symptom, is_control=True)
        return self._narrowed(likely, contrast.symptom.score(contrast.shown, lambda: contrast.wanted))

    def _narrowed(self, likely: Nodes, whole: float) -> Culprit | None:
        network, symptom = self._network, self._contrast.symptom
        nodes = likely if likely and self._with_constants(symptom, likely) else network.computing
        nodes = halve(nodes, partial(self._with_constants, symptom), whole)
        if not (nodes and (whole := self._with_constants(symptom, nodes))):
            return None
        if len(nodes) > _MOST_IN_A_FAULT:  # The error may begin far from where it grows past the tolerance.
            symptom = symptom.sharper
            nodes = halve(nodes, partial(self._with_constants, symptom), whole)
        nodes = prune(network.with_constants(nodes), partial(self._score, symptom))
        symptom = self._contrast.symptom.sharper if self._score(self._contrast.symptom.sharper, nodes) else symptom
        nodes = prune(nodes, partial(self._score, symptom))
        piece = network.cut(nodes, self._values)
        return self._inside(nodes, self._score(symptom, nodes)) or Culprit(piece, symptom, self._named(nodes))

    def _inside(self, nodes: Nodes, whole: float) -> Culprit | None:
        """Search the subgraphs of these nodes."""
        for place in (place for place in nodes if subgraphs_of(self._network.nodes[place])):
            piece = self._network.cut((place,), self._values)
            if inner := first_pass_of(replace(piece, model=self._weights.inlined(piece.model))):
                search = NodeSearch(self._contrast, self._weights, Network(inner.model), inner.inputs)
                if culprit := search._narrowed((), whole):
                    return replace(culprit, within=culprit.within or self._network.nodes[place])
        return None

    def _named(self, nodes: Nodes) -> tuple[NodeProto, ...]:
        """Choose among a piece's nodes: first those that the runtime's error names, then the last that compute."""
        network, failure = self._network, self._contrast.shown.failure

        def rank(place: int) -> tuple[bool, bool, int]:
            name = network.nodes[place].name
            is_quoted = name and failure and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", failure.message)
            return not is_quoted, network.is_constant(place), -place

        chosen = sorted(nodes, key=rank)[:MOST_NAMED] if len(nodes) <= _MOST_IN_A_FAULT else []
        return tuple(network.nodes[place] for place in sorted(chosen))

    def _with_constants(self, symptom: Symptom, nodes: Nodes) -> float:
        return self._score(symptom, self._network.with_constants(nodes))

    def _try(self, symptom: Symptom, nodes: Nodes) -> float:
        try:
            piece = self._network.cut(nodes, self._values)
        except _NoValues:
            return 0
        return self._score_of(piece, symptom, learn=True) if piece.model.graph.output else 0

    def _score_of(self, piece: Piece, symptom: Symptom, learn: bool = False) -> float:
        def good() -> Outcome:
            outcome = self._run(self._contrast.good, piece, symptom.timed)
            if learn:
                self._known = {**_tensors(outcome), **self._known}
            return outcome

        return symptom.score(self._run(self._contrast.bad, piece, symptom.timed), good)

    def _values(self, names: Sequence[str]) -> Inputs:
        if missing := [name for name in names if name not in self._known]:
            piece = self._network.cut(self._network.makers_of(missing, self._known), self._values, missing)
            self._known |= _tensors(self._run(self._contrast.good, piece))
        if any(name not in self._known for name in names):
            raise _NoValues
        return {name: self._known[name] for name in names}

    def _run(self, side: Side, piece: Piece, timed: bool = False) -> Outcome:
        return self._weights.place(side, piece.model).run(piece.inputs, timed)


def _tensors(outcome: Outcome) -> Inputs:
    """Return the outputs that can be fed to another piece, which sequences and maps can't."""
    outputs = outcome.outputs
    return {name: values for name, values in outputs.items() if not (name.endswith(LAYOUT) or name + LAYOUT in outputs)}
