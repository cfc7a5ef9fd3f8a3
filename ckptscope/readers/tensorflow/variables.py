"""The variables of a graph, as its nodes, collections and object graph describe them."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import suppress

from ckptscope.errors import CorruptFileError
from ckptscope.model import DType, Family, Graph, Node, Role, Shape, Variable
from ckptscope.readers.common.roles import guess_role
from ckptscope.readers.tensorflow.graph_def import META_GRAPH, node_name
from ckptscope.readers.tensorflow.graph_roles import Evidence
from ckptscope.readers.tensorflow.saver import Part, Stored, called_function, savers
from ckptscope.readers.tensorflow.schema import Message, parse, text

VARIABLE_COLLECTIONS = (
    *("variables", "trainable_variables", "local_variables", "model_variables", "metric_variables"),
    *("moving_average_variables", "global_step"),
)
"""The keys under which TensorFlow stores VariableDefs. Any other collection holds a variable's name."""


class Declarations:
    """What a meta graph says of its variables, each by the name of its node."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = {node.name: node for node in graph.nodes if graph.family(node) is Family.VARIABLE}
        self._meta = graph.details[META_GRAPH]
        self._defs: dict[str, Message] = {}
        self._members = {key: set(self._read_collection(key)) for key in VARIABLE_COLLECTIONS}
        self.object_ids = dict(self._captured_objects())
        """For a TensorFlow 2 SavedModel, each variable's place in the object graph."""
        self._saved_trainable = {
            text(saved.variable.name): saved.variable.trainable
            for saved in self._meta.object_graph_def.nodes
            if saved.HasField("variable")
        }
        trainable = {name: self._is_trainable(name) for name in self.nodes}
        self.evidence = Evidence(graph, trainable, self._members["global_step"])

    def _read_collection(self, key: str) -> Iterator[str]:
        if key not in self._meta.collection_def:
            return
        collection = self._meta.collection_def[key]
        yield from (node_name(text(name)) for name in collection.node_list.value)
        for data in collection.bytes_list.value:
            with suppress(CorruptFileError):  # Reported where the collections are listed.
                variable_def = parse("VariableDef", data, where=key)
                name = node_name(text(variable_def.variable_name))
                self._defs.setdefault(name, variable_def)
                yield name

    def _captured_objects(self) -> Iterator[tuple[str, int]]:
        """A saved function takes the objects that it captures as its last arguments."""
        objects = self._meta.object_graph_def
        functions = {text(name): saved.bound_inputs for name, saved in objects.concrete_functions.items()}
        for node in self.graph.nodes if functions else ():
            bound = functions.get(called_function(node), ())
            for value, at in zip(reversed(node.inputs), reversed(bound), strict=False):
                is_variable = 0 <= at < len(objects.nodes) and objects.nodes[at].HasField("variable")
                if is_variable and node_name(value) in self.nodes:
                    yield node_name(value), at

    def _is_trainable(self, name: str) -> bool | None:
        """None where the file does not say."""
        if name in self.object_ids:
            return bool(self._meta.object_graph_def.nodes[self.object_ids[name]].variable.trainable)
        if self._saved_trainable:
            return self._saved_trainable.get(name)
        if name in self._members["trainable_variables"]:
            return True
        return (
            False if name in self._members["variables"] or name in self._members["local_variables"] else None
        )

    def stored(self, available: Container[str] | None = None) -> tuple[dict[str, Stored], bool]:
        """Where each variable is stored, and whether a saver says so or that is only a guess from its name.

        Of several savers, the one that finds most among the `available` keys counts.
        """

        def found(saver: dict[str, Stored]) -> int:
            return sum(available is None or stored.key in available for stored in saver.values())

        if candidates := savers(self.graph):
            return max(candidates, key=found), True
        local = self._members["local_variables"] - self._members["variables"]
        return {name: self._by_default(name) for name in self.nodes if name not in local}, False

    def _by_default(self, name: str) -> Stored:
        if name not in self._defs or not (info := self._defs[name].save_slice_info_def).full_name:
            return Stored(name)
        part = Part(tuple(info.full_shape), tuple(info.var_offset), tuple(info.var_shape))
        return Stored(text(info.full_name), part)

    def variable(self, name: str, stored: Stored | None, guess: Role | None = None) -> Variable:
        """The variable without its values. `guess` is the role that its checkpoint suggests."""
        dtype, shape = _declared_type(self.graph, self.nodes[name])
        if guess is None:
            whole_name = stored.key if stored and stored.part else name
            guess = (
                guess_role(whole_name, dtype, (None,) if shape is None else shape) if dtype else Role.OTHER
            )
        role = self.evidence.role(name, guess)
        trainable = self.evidence.trainable[name]
        return Variable(
            f"{name}:0",
            dtype,
            shape,
            role,
            key=stored.key if stored else None,
            trainable=role is Role.PARAMETER if trainable is None else trainable,
            initializer=self._initializer(name),
            full_shape=stored.part.full_shape if stored and stored.part else None,
            offsets=stored.part.offsets if stored and stored.part else None,
        )

    def _initializer(self, name: str) -> str | None:
        declared = node_name(text(self._defs[name].initializer_name)) if name in self._defs else ""
        if declared in self.graph.by_name:
            return declared
        usual = self.graph.by_name.get(f"{name}/Assign")
        is_assignment = self.graph.family(usual) is Family.ASSIGN
        return usual.name if usual and is_assignment and usual.inputs[:1] == (f"{name}:0",) else None


def _declared_type(graph: Graph, node: Node) -> tuple[DType | None, tuple[int | None, ...] | None]:
    dtype, shape = node.attributes.get("dtype"), node.attributes.get("shape")
    dims = shape.dims if isinstance(shape, Shape) else None
    if (
        node.op != "VarHandleOp"
        and node.outputs
        and (stated := graph.types[node.outputs[0]].shape) is not None
    ):
        dims = tuple(size if isinstance(size, int) else None for size in stated)
    return dtype if isinstance(dtype, DType) else None, dims
