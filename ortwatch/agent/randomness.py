"""Finds the outputs of a model that depend on a random operator. The numbers are those of the fields in onnx.proto."""

from __future__ import annotations

from typing import Callable

from .protobuf import Proto

GENERATORS = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli")
_RANDOM = (*GENERATORS, "Sampling")
_TRAINING_MODE = {"Dropout": 2, "BitmaskDropout": 2, "BiasDropout": 4, "BitmaskBiasDropout": 4}
"""The place of the input that makes each of these operators random, unless it is false."""


def random_outputs(model: Proto, nodes: list[Proto], attributes: Callable[[Proto], list[Proto]]) -> list[str]:
    """`nodes` are all of the model's, with those of its subgraphs and functions."""
    if not any(node.text(4) in _RANDOM or _training_mode(node) for node in nodes):
        return []
    graph = model.messages(7)[-1]
    tracer = _Tracer(model.messages(25), attributes)
    flags = tracer.graph(graph, set(), set())
    return [value.text(1) for value, is_random in zip(graph.messages(12), flags) if is_random]


def _training_mode(node: Proto) -> str:
    place = _TRAINING_MODE.get(node.text(4))
    return "" if place is None else "".join(node.texts(1)[place : place + 1])


class _Tracer:
    """Follows random values through a graph. `false` holds the names in scope that are the constant false."""

    def __init__(self, functions: list[Proto], attributes: Callable[[Proto], list[Proto]]) -> None:
        self._functions = {(function.text(10), function.text(1), function.text(13)): function for function in functions}
        self._attributes = attributes

    def graph(self, graph: Proto, random: set[str], false: set[str]) -> list[bool]:
        """Return whether each of the graph's outputs is random."""
        false = false | {tensor.text(8) for tensor in graph.messages(5) if _is_false(tensor)}
        random = self._spread(graph.messages(1), random, false)
        return [value.text(1) in random for value in graph.messages(12)]

    def _spread(self, nodes: list[Proto], random: set[str], false: set[str]) -> set[str]:
        constants = [node for node in nodes if node.text(4) == "Constant"]
        false = false | {
            node.text(2)
            for node in constants
            for attribute in self._attributes(node)
            if any(map(_is_false, attribute.messages(5)))
        }
        random, known = set(random), -1
        while len(random) > known:  # ONNX Runtime also takes nodes that aren't in order.
            known = len(random)
            for node in nodes:
                flags = self._node(node, random, false)
                random.update(name for name, is_random in zip(node.texts(2), flags) if name and is_random)
        return random

    def _node(self, node: Proto, random: set[str], false: set[str]) -> list[bool]:
        op, inputs = node.text(4), node.texts(1)
        function = self._functions.get((node.text(7), op, node.text(8)))
        subgraphs = [subgraph for attribute in self._attributes(node) for subgraph in attribute.messages(6, 11)]
        if function and not subgraphs:
            arguments = list(zip(function.texts(4), inputs))
            inside = self._spread(
                function.messages(7),
                {parameter for parameter, name in arguments if name in random},
                {parameter for parameter, name in arguments if name in false},
            )
            return [name in inside for name in function.texts(5)]
        draws = op in _RANDOM or _training_mode(node) not in ("", *false)
        everything = draws or not random.isdisjoint(inputs)
        branches = [self.graph(subgraph, random, false) for subgraph in subgraphs]
        if op == "If" and not everything:
            return [any(flags) for flags in zip(*branches)]
        # A loop can pass a random value from any of its outputs to any other, a turn later.
        return [everything or any(map(any, branches))] * len(node.texts(2))


def _is_false(tensor: Proto) -> bool:
    return tensor.integer(2) == 9 and not tensor.integer(1) and (tensor.text(9) or tensor.text(5)) == "\0"
