"""Cut any set of a graph's nodes out as a model of its own."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from ortwatch.agent.graph import GENERATORS
from ortwatch.causes.sides import Inputs
from ortwatch.causes.weights import nodes_in, subgraphs_of
from ortwatch.data.arrays import Array, element_of

Nodes = tuple[int, ...]
"""Places in `Network.nodes`, in ascending order."""
Values = Callable[[Sequence[str]], Inputs]
"""Returns the values that these tensors have in the good build."""


@dataclass(frozen=True)
class Piece:
    model: ModelProto
    inputs: Inputs


class Network:
    """A graph, indexed for cutting. Constants are weights here, as they are in ONNX Runtime."""

    def __init__(self, model: ModelProto) -> None:
        self.model, graph = model, model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        numbered = enumerate(node for node in graph.node if node.op_type != "Constant")
        self._profile_names = {_first_output(node): node.name or f"{node.op_type}_{place}" for place, node in numbered}
        self.nodes = _in_order([node for node in graph.node if not self._take_constant(node)])
        self._reads = [_reads(node) for node in self.nodes]
        self._maker = {name: place for place, node in enumerate(self.nodes) for name in node.output if name}
        self._readers: dict[str, set[int]] = {}
        self._constant = {*self._weights, *self._sparse}
        for place, node in enumerate(self.nodes):
            for name in self._reads[place]:
                self._readers.setdefault(name, set()).add(place)
            if node.op_type not in GENERATORS and self._constant.issuperset(self._reads[place]):
                self._constant.update(node.output)
        self._inputs: dict[str, ValueInfoProto] = {value.name: value for value in graph.input}
        self._outputs = {value.name for value in graph.output}
        self._declared = {value.name: value for value in graph.value_info}
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(model).graph
        self._types = {value.name: value for value in (*graph.value_info, *model.graph.output)}
        self._free = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim} - {""}

    def _take_constant(self, node: NodeProto) -> bool:
        if node.op_type != "Constant" or not node.attribute[0].HasField("t"):
            return False
        tensor = self._weights[node.output[0]] = onnx.TensorProto()
        tensor.CopyFrom(node.attribute[0].t)
        tensor.name = node.output[0]
        return True

    @property
    def computing(self) -> Nodes:
        """The nodes that depend on an input, or all of them if none does."""
        places = range(len(self.nodes))
        return tuple(place for place in places if not self.is_constant(place)) or tuple(places)

    def is_constant(self, place: int) -> bool:
        return self._constant.issuperset(self.nodes[place].output)

    def profile_name(self, place: int) -> str | None:
        """Return what ONNX Runtime calls a node that no optimiser has touched."""
        return self._profile_names.get(_first_output(self.nodes[place]))

    def with_constants(self, nodes: Nodes) -> Nodes:
        """Add the nodes that compute the constants that these read, since a fusion may need to see them."""
        return self._with_makers(nodes, self._constant.__contains__)

    def makers_of(self, names: Iterable[str], known: Collection[str]) -> Nodes:
        """Return the nodes that compute these tensors from the known ones."""
        return self._with_makers([self._maker[name] for name in names], lambda name: name not in known)

    def _with_makers(self, nodes: Iterable[int], follows: Callable[[str], bool]) -> Nodes:
        found = set(pending := list(nodes))
        while pending:
            names = (name for name in self._reads[pending.pop()] if name in self._maker and follows(name))
            pending += (new := {self._maker[name] for name in names} - found)
            found |= new
        return tuple(sorted(found))

    def cut(self, nodes: Nodes, values: Values, outputs: Sequence[str] = ()) -> Piece:
        """Return these nodes as a model, with the tensors that other nodes made as its inputs or weights.

        Its outputs are only those that the rest of the graph reads, since any other would stop a fusion.
        """
        nodes = self._with_makers(nodes, self._is_container)  # No sequence or map can be fed.
        made = [name for place in nodes for name in self.nodes[place].output if name]
        own = set(made)
        needed = [name for name in dict.fromkeys(n for place in nodes for n in self._reads[place]) if name not in own]
        given = values([name for name in needed if name not in self._weights and name not in self._sparse])
        inputs = {name: array for name, array in given.items() if name not in self._constant}
        weights = [self._weights[name] for name in needed if name in self._weights]
        weights += [numpy_helper.from_array(array, name) for name, array in given.items() if name not in inputs]
        # Before version 4 every weight is listed as an input. Since then, one that is listed isn't constant.
        listed = [tensor for tensor in weights if self.model.ir_version < 4 or tensor.name in self._inputs]
        outputs = outputs or [name for name in made if self._is_read_outside(name, set(nodes))]
        graph = helper.make_graph(
            [self.nodes[place] for place in nodes],
            "piece",
            [self._input(name, array) for name, array in inputs.items()]
            + [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in listed],
            [self._types.get(name) or ValueInfoProto(name=name) for name in outputs],
            weights,
            value_info=[self._declared[name] for name in made if name in self._declared and name not in outputs],
            sparse_initializer=[self._sparse[name] for name in needed if name in self._sparse],
        )
        return Piece(self._model_of(graph), inputs)

    def control(self) -> Piece:
        """Return a model that only copies its input. A fault that shows in it is no node's."""
        inputs = {"x": np.arange(1, 5, dtype=np.float32)}
        x, y = (_described(name, inputs["x"]) for name in "xy")
        model = self._model_of(helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "piece", [x], [y]))
        if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
            model.opset_import.add(domain="", version=13)
        return Piece(model, inputs)

    def _model_of(self, graph: GraphProto) -> ModelProto:
        model = ModelProto(ir_version=self.model.ir_version, opset_import=self.model.opset_import, graph=graph)
        functions = {(function.domain, function.name) for function in self.model.functions}
        if any((node.domain, node.op_type) in functions for node in nodes_in(model)):
            model.functions.extend(self.model.functions)
        return model

    def _is_container(self, name: str) -> bool:
        return name in self._types and self._types[name].type.WhichOneof("value") not in (None, "tensor_type")

    def _is_read_outside(self, name: str, nodes: set[int]) -> bool:
        readers = self._readers.get(name, set())
        is_shared_constant = name in self._constant and not readers.isdisjoint(nodes)
        return name in self._outputs or not (readers <= nodes or is_shared_constant)

    def _input(self, name: str, array: Array) -> ValueInfoProto:
        """Describe an input, with the dimensions free that are so in the whole model. Fusions may depend on that."""
        if name in self._inputs:
            return self._inputs[name]
        dims = self._types[name].type.tensor_type.shape.dim if name in self._types else ()
        free = {axis: dim.dim_param for axis, dim in enumerate(dims) if dim.dim_param in self._free}
        return _described(name, array, free if len(dims) == array.ndim else {})


def first_pass_of(piece: Piece) -> Piece | None:
    """Return what a piece's last node runs first: an If's branch, or one iteration of a Loop or Scan.

    The piece must need no other file. The result is None for any other node.
    """
    *before, node = piece.model.graph.node
    if node.op_type not in ("If", "Loop", "Scan") or before:
        return None
    graph, attributes = piece.model.graph, {each.name: helper.get_attribute_value(each) for each in node.attribute}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in node.input}
    known = {**weights, **piece.inputs}
    if node.op_type == "If":
        body, given = attributes["then_branch" if known[node.input[0]].all() else "else_branch"], []
    elif node.op_type == "Loop":
        body, given = (
            attributes["body"],
            [np.array(0, np.int64), np.array(True), *map(known.__getitem__, node.input[2:])],
        )
    else:
        body, given = attributes["body"], [known[name] for name in node.input if name]
        count = attributes["num_scan_inputs"]
        axes = attributes.get("scan_input_axes", [0] * count)
        given[-count:] = [np.asarray(np.take(array, 0, axis)) for array, axis in zip(given[-count:], axes, strict=True)]
    bound = {value.name: array for value, array in zip(body.input, given, strict=False)}
    model = ModelProto()
    model.CopyFrom(piece.model)
    model.graph.CopyFrom(body)
    model.graph.ClearField("input")
    model.graph.input.extend(value for value in graph.input if value.name not in bound)
    model.graph.input.extend(_described(name, array) for name, array in bound.items())
    model.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name not in bound)
    return Piece(model, {**piece.inputs, **bound})


def name_of(node: NodeProto) -> str:
    return node.name or _first_output(node)


def _first_output(node: NodeProto) -> str:
    return str(next(filter(None, node.output), ""))


def _described(name: str, array: Array, free: dict[int, str] | None = None) -> ValueInfoProto:
    shape = [(free or {}).get(axis, size) for axis, size in enumerate(array.shape)]
    return helper.make_tensor_value_info(name, element_of(array) or 0, shape)


def _reads(node: NodeProto) -> list[str]:
    """Return the tensors that a node reads, with those that its subgraphs take from around them."""
    names = list(node.input)
    for graph in subgraphs_of(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own |= {tensor.values.name for tensor in graph.sparse_initializer}
        own |= {name for inner in graph.node for name in inner.output}
        read = [*(name for inner in graph.node for name in _reads(inner)), *(value.name for value in graph.output)]
        names += [name for name in read if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def _in_order(nodes: list[NodeProto]) -> list[NodeProto]:
    """Sort nodes so that each follows its inputs. A valid order is kept, since it has related nodes side by side."""
    maker = {name: place for place, node in enumerate(nodes) for name in node.output}
    needs = {place: [maker[name] for name in _reads(node) if name in maker] for place, node in enumerate(nodes)}
    if all(earlier < place for place in needs for earlier in needs[place]):
        return nodes
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]
