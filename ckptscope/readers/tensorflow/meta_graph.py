"""What a MetaGraphDef has beside its graph: collections, signatures, assets and the ops that set it up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from ckptscope.errors import AccessError, CorruptFileError
from ckptscope.model import CollectionItem, Family, Graph, Problem, Reference, Signature, ValueType, Variable
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.tensorflow.dtypes import dtype_of
from ckptscope.readers.tensorflow.graph_def import node_name, value_name
from ckptscope.readers.tensorflow.schema import Message, parse, text
from ckptscope.readers.tensorflow.tensor_proto import dims_of
from ckptscope.readers.tensorflow.variables import VARIABLE_COLLECTIONS
from ckptscope.sources import Location

_NAMED_MESSAGES = {
    "queue_runners": "queue runner",
    "cond_context": "cond context",
    "while_context": "while context",
}
_INTERNAL_SIGNATURE = "__saved_model_"
_INIT_SIGNATURE = "__saved_model_init_op"
_SETUP_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "serving_init_op", "table_initializer")
_ASSET_COLLECTIONS = ("saved_model_assets", "serving_assets")


class MetaGraph:
    def __init__(self, meta: Message, graph: Graph, path: str) -> None:
        self.problems: list[Problem] = []
        """What was found wrong with the parts that were asked for."""
        self._meta = meta
        self._graph = graph
        self._path = path
        self._collections = {text(key): collection for key, collection in meta.collection_def.items()}

    def collections(self, variables: Iterable[Variable]) -> dict[str, tuple[CollectionItem, ...]]:
        by_name = {variable.name: variable for variable in variables}
        return {key: tuple(self._items(key, by_name)) for key in sorted(self._collections)}

    def _items(self, key: str, variables: Mapping[str, Variable]) -> Iterable[CollectionItem]:
        collection = self._collections[key]
        kind = collection.WhichOneof("kind")
        values = list(getattr(collection, kind).value) if kind else []
        if kind == "node_list":
            names = [text(name) for name in values]
            return [variables.get(n) or Reference(n, "tensor" if ":" in n else "operation") for n in names]
        if kind == "any_list":
            return [Reference(text(item.type_url).rpartition("/")[2], "message") for item in values]
        if kind != "bytes_list":
            return values
        # Only the key tells what the bytes are.
        if key in VARIABLE_COLLECTIONS:
            names = [value_name(text(item.variable_name)) for item in self._parse("VariableDef", key, values)]
            return [variables.get(name) or Reference(name, "variable") for name in names]
        if key in _NAMED_MESSAGES:
            return [
                Reference(text(item.name), _NAMED_MESSAGES[key]) for item in self._parse("Named", key, values)
            ]
        if key == "savers":
            return [
                Reference(text(item.restore_op_name), "saver")
                for item in self._parse("SaverDef", key, values)
            ]
        return values

    def _parse(self, message: str, key: str, items: Iterable[bytes]) -> Iterator[Message]:
        for at, data in enumerate(items):
            try:
                yield parse(message, data, where=f"{self._path}, item {at} of collection {key!r}")
            except CorruptFileError as error:
                self.problems.append(problem_of(error))

    def _packed(self, message: str, key: str) -> Iterator[Message]:
        items = self._collections[key].any_list.value if key in self._collections else ()
        return self._parse(message, key, [item.value for item in items])

    def signatures(self) -> dict[str, Signature]:
        found = dict(self._bundle_signatures())
        for key, signature in self._meta.signature_def.items():
            if not text(key).startswith(_INTERNAL_SIGNATURE):
                found[text(key)] = _signature(
                    signature.inputs, signature.outputs, text(signature.method_name)
                )
        return dict(sorted(found.items()))

    def _bundle_signatures(self) -> Iterator[tuple[str, Signature]]:
        """A session bundle's, under the names that TensorFlow Serving gave them."""
        for bundle in self._packed("BundleSignatures", "serving_signatures"):
            named = {text(key): signature for key, signature in bundle.named_signatures.items()}
            for key, signature in {"serving_default": bundle.default_signature, **named}.items():
                if (kind := signature.WhichOneof("type")) in (
                    "regression_signature",
                    "classification_signature",
                ):
                    outputs = {field.name: info for field, info in getattr(signature, kind).ListFields()}
                    inputs = {"inputs": outputs.pop("input")} if "input" in outputs else {}
                    yield (
                        key,
                        _signature(
                            inputs, {"outputs" if k == "output" else k: v for k, v in outputs.items()}
                        ),
                    )
            if "inputs" in named and "outputs" in named:
                sides = (named[side].generic_signature.map for side in ("inputs", "outputs"))
                yield "serving_default", _signature(next(sides), next(sides))

    def setup_ops(self) -> tuple[str, ...]:
        if _INIT_SIGNATURE in self._meta.signature_def:
            names = [text(info.name) for info in self._meta.signature_def[_INIT_SIGNATURE].outputs.values()]
        else:
            listed = (
                self._collections[key].node_list.value
                for key in _SETUP_COLLECTIONS
                if key in self._collections
            )
            names = [text(name) for name in next(filter(None, listed), ())] or self._table_initializers()
        nodes = (self._graph.by_name.get(node_name(name)) for name in names)
        return tuple(node.name for node in nodes if node and (node.op != "NoOp" or node.control_inputs))

    def _table_initializers(self) -> list[str]:
        """For a graph with no collections. A saver fills tables too, but from a checkpoint."""
        producers = self._graph.producers
        return [
            node.name
            for node in self._graph.nodes
            if self._graph.family(node) is Family.TABLE_FILL
            and not any(v in producers and producers[v].op.startswith("Restore") for v in node.inputs)
        ]

    def assets(self, location: Location, *, follow_links: bool) -> dict[str, Location]:
        listed = [asset for key in _ASSET_COLLECTIONS for asset in self._packed("AssetFileDef", key)]
        assets = {}
        for asset in list(self._meta.asset_file_def) or listed:
            try:
                file = location.inside(f"assets/{text(asset.filename)}", follow_links=follow_links)
            except AccessError as error:
                self.problems.append(problem_of(error))
                continue
            assets[value_name(text(asset.tensor_info.name))] = file
            if not file.is_file():
                message = f"{file}: this asset of the model is missing"
                hint = "The weights do not need it, but a run may. Copy the model's whole folder."
                self.problems.append(Problem("missing-asset", message, hint, is_warning=True))
        return assets


def _signature(inputs: Mapping[str, Message], outputs: Mapping[str, Message], method: str = "") -> Signature:
    types: dict[str, ValueType] = {}

    def names(infos: Mapping[str, Message]) -> dict[str, str]:
        found = {}
        for key, name, stated in chain(*(_dense(text(label), info) for label, info in infos.items())):
            found[key] = value_name(text(name))
            if stated.dtype:
                types[found[key]] = stated
        return dict(sorted(found.items()))

    return Signature(names(inputs), names(outputs), types, method)


def _dense(key: str, info: Message) -> Iterator[tuple[str, str, ValueType]]:
    """The plain tensors of a TensorInfo: itself, or the components of a sparse or ragged one."""
    dtype = dtype_of(info.dtype) if info.dtype else None
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            name = getattr(info.coo_sparse, f"{part}_tensor_name")
            yield f"{key}/{part}", name, ValueType(dtype, (None,)) if part == "values" else ValueType()
    elif info.HasField("composite_tensor"):
        for at, component in enumerate(info.composite_tensor.components):
            yield from _dense(f"{key}/{at}", component)  # Protobuf's parser has bounded the depth.
    else:
        yield (
            key,
            info.name,
            ValueType(dtype, dims_of(info.tensor_shape) if info.HasField("tensor_shape") else None),
        )
