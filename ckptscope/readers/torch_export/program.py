"""An exported program's graph, from its JSON. A node has its module's path before its value's name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ckptscope.dialects.aten import ATEN
from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError
from ckptscope.limits import MAX_ELEMENTS, MAX_NESTING, check_limit
from ckptscope.model import (
    Function,
    FunctionKey,
    FunctionRef,
    Graph,
    InputRef,
    Model,
    Node,
    Problem,
    ValueType,
)
from ckptscope.model.dtypes import DTYPES
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.torch_export.archive import Archive, Program
from ckptscope.readers.torch_export.schema import scalar_type
from ckptscope.readers.torch_export.writes import Memory

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_NUMBER_TYPES = {"sym_int_values": "int64", "sym_bool_values": "bool", "sym_float_values": "float64"}
_STORED = ("parameter_name", "buffer_name", "tensor_constant_name")
_ARGUMENTS = {
    "higher_order.cond": ("pred", "true_fn", "false_fn", "operands"),
    "higher_order.while_loop": ("cond_fn", "body_fn", "carried", "operands"),
    "higher_order.map_impl": ("body", "xs", "operands"),
    "higher_order.scan": ("body", "init", "xs", "operands"),
}
"""The file leaves them nameless."""
_MALFORMED = (StopIteration, LookupError, TypeError, ValueError, AttributeError, OverflowError)


def with_graph(model: Model, archive: Archive, programs: Sequence[Program]) -> Model:
    """Of several programs, the one named `model`, or else the first."""
    program = next((each for each in programs if each.name == "model"), programs[0])
    prefix = f"{program.name}." if programs[1:] else ""
    try:
        stated = archive.json(program.graph)
        graph = _top_graph(stated["graph_module"], model, prefix)
        ranges = {
            name: range(int(each.get("min_val") or 0), int(each.get("max_val") or MAX_ELEMENTS) + 1)
            for name, each in stated.get("range_constraints", {}).items()
        }
        return replace(model, graph=replace(graph, ranges=ranges))
    except _MALFORMED:
        error: CkptscopeError = CorruptFileError(
            "is not a valid program", where=f"{archive.path}/{program.graph}", hint=AGAIN
        )
    except CkptscopeError as failure:
        error = failure
    lost = [problem_of(error)] if program.graph in archive.names and archive.fault is None else []
    return replace(
        model, no_graph=Problem("no-graph", error.message, error.hint), problems=(*model.problems, *lost)
    )


def _top_graph(module: Mapping[str, Any], model: Model, prefix: str) -> Graph:
    """A weight goes by its stored name, unless a value has that name too."""
    stated, signature = module["graph"], module["signature"]
    specs = (each for kinds in signature["input_specs"] for each in kinds.values() if each)
    keys = {spec["arg"]["name"]: prefix + spec[field] for spec in specs for field in _STORED if field in spec}
    stored = {name: key for name, key in keys.items() if key in model.tensors}
    renames = {name: key for name, key in stored.items() if key not in stated["tensor_values"]}
    results = [each["user_output"]["arg"] for each in signature["output_specs"] if each.get("user_output")]
    functions: dict[FunctionKey, Function] = {}
    graph, _ = _Builder({**stated, "outputs": results}, functions, renames, 0).build("")
    weights = {renames.get(name, name): model.tensors[key] for name, key in stored.items()}
    inputs = tuple(name for name in graph.inputs if name not in weights)
    return replace(graph, inputs=inputs, initializers=weights, functions=functions, aliases=renames)


class _Builder:
    def __init__(
        self,
        stated: Mapping[str, Any],
        functions: dict[FunctionKey, Function],
        renames: Mapping[str, str],
        depth: int,
    ) -> None:
        check_limit("the nesting of its subgraphs", depth, MAX_NESTING)
        self._stated, self._functions, self._renames, self._depth = stated, functions, renames, depth
        self._metas = {renames.get(name, name): meta for name, meta in stated["tensor_values"].items()}
        self._memory = Memory(self._metas)

    def build(self, name: str) -> tuple[Graph, list[int]]:
        """With the positions of the inputs that it changes, whose new values are a body's last outputs."""
        stated, memory = self._stated, self._memory
        inputs = tuple(self._names(stated["inputs"]))
        for number, each in enumerate(stated["nodes"]):
            self._add(each, number)
        changed = [at for at, each in enumerate(inputs) if self._depth and memory.is_changed(each)]
        outputs = tuple(map(memory.read, (*self._names(stated["outputs"]), *(inputs[at] for at in changed))))
        types = {key: _type_of(meta) for key, meta in self._metas.items()}
        for field, dtype in _NUMBER_TYPES.items():
            types |= dict.fromkeys(stated.get(field, ()), ValueType(DTYPES[dtype], ()))
        graph = Graph(ATEN, tuple(memory.nodes), name, inputs, outputs, types=types)
        if len(graph.by_name) < len(graph.nodes):
            raise ValueError("two nodes have one name")
        return graph, changed

    def _names(self, arguments: Sequence[Any]) -> Iterator[str]:
        names: list[str] = []
        for each in arguments:
            self._argument(each, names, [])
        return iter(names)

    def _argument(self, union: Mapping[str, Any], inputs: list[str], changed: list[int]) -> Any:
        """Each value that it names is added to `inputs`."""
        kind, value = next(each for each in union.items() if each[1] is not None)

        def ref(name: str, *, is_number: bool = False) -> InputRef:
            inputs.append(self._renames.get(name) or str(name))
            return InputRef(len(inputs) - 1, is_number)

        match kind:
            case "as_tensor":
                return ref(value["name"])
            case "as_tensors":
                return tuple(ref(each["name"]) for each in value)
            case "as_name":
                return ref(value, is_number=True)
            case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
                return self._argument(value, inputs, changed)
            case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
                return tuple(self._argument(each, inputs, changed) for each in value)
            case "as_none":
                return None
            case "as_float":
                return float(value)
            case "as_floats":
                return tuple(map(float, value))
            case "as_ints" | "as_bools" | "as_strings":
                return tuple(value)
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "as_scalar_type":
                return scalar_type(value)
            case "as_device":
                return str(value["type"])
            case "as_graph":
                name = f"{value['name']}.{len(self._functions)}" if self._depth else str(value["name"])
                self._functions["", name, ""] = Function(name, Graph(ATEN, ()))  # It holds the number.
                body, written = _Builder(value["graph"], self._functions, {}, self._depth + 1).build(name)
                self._functions["", name, ""] = Function(name, body)
                changed += written
                return FunctionRef(name)
        return value if isinstance(value, bool | int | str) else f"<{kind}>"

    def _add(self, stated: Mapping[str, Any], number: int) -> None:
        library, _, rest = stated["target"].removeprefix("torch.ops.").partition(".")
        is_own = library in ("aten", "higher_order", "_operator", "math", "torch")
        op = (rest if library == "aten" or not is_own else f"{library}.{rest}").removesuffix(".default")
        inputs, changed = list[str](), list[int]()
        values = [self._argument(each["arg"], inputs, changed) for each in stated["inputs"]]
        names = _ARGUMENTS.get(op) or [each["name"] or str(at) for at, each in enumerate(stated["inputs"])]
        if not all(isinstance(each, str) for each in names):
            raise TypeError("an argument's name is no text")
        attributes = dict(zip(names, values, strict=True))
        if op.startswith("higher_order.wrap_"):  # Its settings, its body, and the body's arguments.
            at = next(at for at, each in enumerate(values) if isinstance(each, FunctionRef))
            attributes = {
                "settings": tuple(values[:at]),
                "f": values[at],
                "operands": tuple(values[at + 1 :]),
            }
        outputs = [name for each in stated["outputs"] for name in [*self._names([each])] or [""]]
        name = _scope(stated) + (stated.get("name") or next(filter(None, outputs), f"{op}_{number}"))
        node = Node(
            name,
            op,
            tuple(inputs),
            tuple(outputs) if any(outputs) else (),
            attributes,
            domain="" if is_own else library,
        )
        self._memory.add(node, changed if "f" in attributes else ())


def _scope(node: Mapping[str, Any]) -> str:
    """The stack lists each module as its key, its path and its class."""
    stack = node.get("metadata", {}).get("nn_module_stack", "")
    path = "".join(stack.rpartition(";")[2].split(",")[1:2])
    return f"{path.replace('.', '/')}/" if path and not path.startswith("_empty_nn_module") else ""


def _type_of(meta: Mapping[str, Any]) -> ValueType:
    """A size that is an expression is unknown, unless it is one symbol. No expression is ever evaluated."""

    def dim(size: Mapping[str, Any]) -> int | str | None:
        if type(number := size.get("as_int")) is int:
            return number
        found = _SYMBOL.fullmatch(size["as_expr"]["expr_str"])
        return found[1] if found else None

    return ValueType(scalar_type(meta["dtype"]), tuple(map(dim, meta["sizes"])))
