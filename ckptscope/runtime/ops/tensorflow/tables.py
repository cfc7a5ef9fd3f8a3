"""Lookup tables. They last as long as the session."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ckptscope.model import DType, Model, Shape
from ckptscope.runtime.arrays import Handle, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.ops.tensorflow.assets import read_asset
from ckptscope.runtime.ops.tensorflow.strings import parse_number, raw_bytes
from ckptscope.runtime.registry import tf_op
from ckptscope.runtime.state import sharing_key

_SCALAR = Shape(())
_WHOLE_LINE, _LINE_NUMBER = -2, -1
_WRITE_TRAITS: dict[str, Any] = {
    "cpu_only": True,
    "widen": False,
    "ignore": ("Tin", "Tout", "Tkey", "Tval", "Tkeys", "Tvalues"),
}
_READ_TRAITS: dict[str, Any] = {**_WRITE_TRAITS, "uses_tables": True}


@dataclass(eq=False)
class Table(Handle):
    key_dtype: np.dtype[Any]
    value_dtype: np.dtype[Any]
    value_shape: tuple[Any, ...]
    is_mutable: bool
    markers: tuple[Any, ...] = ()
    """The keys by which a dense table marks its empty and deleted buckets."""
    is_filled: bool = False
    entries: dict[Any, Any] = field(default_factory=dict)

    def insert(self, keys: HostArray, values: HostArray) -> None:
        if values.shape != (*keys.shape, *self.value_shape):
            raise OpError("it needs one value for each key")
        for key, value in zip(
            keys.ravel().tolist(), values.reshape(keys.size, *self.value_shape).tolist(), strict=True
        ):
            if self.is_mutable:
                self.entries[key] = value
            elif (first := self.entries.setdefault(key, value)) is not value and first != value:
                raise OpError(f"the key {key!r} is given two values, {first!r} and {value!r}")
        self.is_filled = True

    def restore(self, keys: HostArray, values: HostArray) -> None:
        """A dense table is saved as all of its buckets, a row for each."""
        if self.markers:
            used = np.array([key not in self.markers for key in keys.ravel().tolist()], bool)
            keys, values = keys.ravel()[used], values.reshape(keys.size, *self.value_shape)[used]
        self.entries.clear()
        self.insert(keys, values)


@tf_op(
    "HashTable",
    "HashTableV2",
    "MutableHashTable",
    "MutableHashTableV2",
    "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2",
    "MutableDenseHashTable",
    "MutableDenseHashTableV2",
    cpu_only=True,
    ignore=("shared_name", "use_node_name_sharing", "initial_num_buckets", "max_load_factor"),
)
def table(
    ctx: OpContext, *markers: HostArray, key_dtype: DType, value_dtype: DType, value_shape: Shape = _SCALAR
) -> Table:
    resources, name = ctx.state.resources, ("table", sharing_key(ctx.node))
    if name not in resources:
        made = Table(
            key_dtype.to_numpy(), value_dtype.to_numpy(), value_shape.dims or (), "Mutable" in ctx.node.op
        )
        made.markers = tuple(scalar(marker, "a table's key") for marker in markers)
        made.is_filled = made.is_mutable and ctx.state.init
        model = ctx.state.model
        for owner, (keys, values) in model.tables.items():
            if sharing_key(model.require_graph().by_name[owner]) == name[1]:
                made.restore(keys.numpy(), values.numpy())
        resources[name] = made
    return resources[name]


@tf_op("InitializeTable", "InitializeTableV2", "LookupTableInsert", "LookupTableInsertV2", **_WRITE_TRAITS)
def insert(ctx: OpContext, table: Table, keys: HostArray, values: HostArray) -> None:
    table.insert(keys, values)


@tf_op("LookupTableImport", "LookupTableImportV2", **_WRITE_TRAITS)
def replace_all(ctx: OpContext, table: Table, keys: HostArray, values: HostArray) -> None:
    table.restore(keys, values)


@tf_op("LookupTableRemoveV2", **_WRITE_TRAITS)
def remove(ctx: OpContext, table: Table, keys: HostArray) -> None:
    for key in keys.ravel().tolist():
        table.entries.pop(key, None)


def _lines(model: Model, path: bytes, count: int) -> list[bytes]:
    lines = read_asset(model, path).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if len(lines) < count:
        raise OpError(f"the vocabulary has {len(lines):,} lines, not {count:,}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise OpError(f"line {lines.index(b'') + 1} of the vocabulary is empty")
    return lines


@tf_op("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", cpu_only=True)
def fill_from_file(
    ctx: OpContext,
    table: Table,
    path: HostArray,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    lines = _lines(ctx.state.model, scalar(path, "the file's name"), vocab_size)

    def column(index: int, dtype: np.dtype[Any]) -> HostArray:
        if index == _LINE_NUMBER:
            return np.arange(offset, offset + len(lines), dtype=dtype)
        words = lines if index == _WHOLE_LINE else [line.split(raw_bytes(delimiter))[index] for line in lines]
        if dtype.kind == "O":
            return np.array(words, object)
        return np.array(
            [parse_number(word, dtype) + (offset if dtype.kind == "i" else 0) for word in words], dtype
        )

    table.insert(column(key_index, table.key_dtype), column(value_index, table.value_dtype))


def _entries(table: Table) -> dict[Any, Any]:
    if table.is_mutable and not table.is_filled:
        raise OpError("the checkpoint lacks its table's contents; `init=True` lets it start empty")
    if not table.is_filled:
        raise OpError("its table is empty: the model does not say which op fills it, so run that op first")
    return table.entries


@tf_op("LookupTableFind", "LookupTableFindV2", **_READ_TRAITS)
def find(ctx: OpContext, table: Table, keys: HostArray, default: HostArray) -> HostArray:
    shape = (*keys.shape, *table.value_shape)
    defaults = np.broadcast_to(default, shape).reshape(keys.size, *table.value_shape).tolist()
    found = list(map(_entries(table).get, keys.ravel().tolist(), defaults))
    return np.array(found, table.value_dtype).reshape(shape)


@tf_op("LookupTableSize", "LookupTableSizeV2", **_READ_TRAITS)
def size(ctx: OpContext, table: Table) -> HostArray:
    return np.array(len(_entries(table) if table.is_mutable else table.entries), np.int64)


@tf_op("LookupTableExport", "LookupTableExportV2", **_READ_TRAITS)
def export(ctx: OpContext, table: Table) -> tuple[HostArray, HostArray]:
    if table.markers:
        raise OpError("the order of a dense table's buckets is not kept, so it cannot be exported")
    entries = _entries(table)
    values = np.array(list(entries.values()), table.value_dtype).reshape(len(entries), *table.value_shape)
    return np.array(list(entries), table.key_dtype), values
