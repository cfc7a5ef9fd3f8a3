"""Tensors from serialized records: `Example` messages and raw bytes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ckptscope.errors import CorruptFileError
from ckptscope.model import DType, Shape
from ckptscope.model.dtypes import from_numpy
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.ops.tensorflow.ragged import splits_of
from ckptscope.runtime.ops.tensorflow.sparse import Sparse, from_rows
from ckptscope.runtime.registry import tf_op

_TRAITS: dict[str, Any] = {"cpu_only": True, "ignore": ("Tdense", "Nsparse", "Ndense", "num_sparse")}


class _Batch:
    """Parsed examples. If they came as a scalar, the results have no batch axis."""

    def __init__(self, examples: Sequence[Mapping[str, Any]], shape: tuple[int, ...]) -> None:
        self._examples = examples
        self._shape = shape

    @classmethod
    def parse(cls, serialized: HostArray) -> Self:
        from ckptscope.readers.tensorflow.examples import read_features

        return cls(_read(read_features, serialized), serialized.shape)

    def _rows(self, key: str, dtype: DType) -> list[list[Any] | None]:
        found = [example.get(key, (dtype.name, None)) for example in self._examples]
        if others := {name for name, _ in found} - {dtype.name}:
            raise OpError(f"the feature {key!r} must be {dtype}, not {others.pop()}")
        return [values for _, values in found]

    def sparse(self, key: str, dtype: DType) -> Sparse:
        indices, values, shape = from_rows([row or [] for row in self._rows(key, dtype)], dtype.to_numpy())
        return (indices, values, shape) if self._shape else (indices[:, 1:], values, shape[1:])

    def ragged(self, key: str, dtype: DType, split_dtype: DType) -> tuple[HostArray, HostArray]:
        counts = [len(row or ()) for row in self._rows(key, dtype)]
        splits = splits_of(counts, split_dtype.to_numpy())[: None if self._shape else 0]
        return self.sparse(key, dtype)[1], splits

    def dense(self, key: str, default: HostArray, shape: Shape) -> HostArray:
        """An unknown first size is that of the longest example, to which `default` pads the others."""
        rows, dims = self._rows(key, from_numpy(default.dtype)), [dim or 0 for dim in shape.dims or ()]
        if shape.dims and shape.dims[0] is None:
            stride, longest = math.prod(dims[1:]), max((len(row or ()) for row in rows), default=0)
            if any(len(row or ()) % stride for row in rows):
                raise OpError(f"the feature {key!r} must have a multiple of {stride} values")
            dims[0] = longest // stride
            full = [(row or []) + [default.item()] * (longest - len(row or ())) for row in rows]
        elif None in rows and not default.size:
            raise OpError(f"the feature {key!r} is required, but example {rows.index(None)} lacks it")
        else:
            full = [default.ravel().tolist() if row is None else row for row in rows]
        if any(len(row) != math.prod(dims) for row in full):
            raise OpError(f"the feature {key!r} must have {math.prod(dims)} values in each example")
        return np.array(full, default.dtype).reshape((*self._shape, *dims))

    def outputs(
        self,
        keys: Sequence[str],
        types: Sequence[DType],
        defaults: Sequence[HostArray],
        shapes: Sequence[Shape],
    ) -> tuple[HostArray, ...]:
        """The indices, values and shapes of the sparse features, whose `keys` lead, then the dense ones."""
        sparse = list(map(self.sparse, keys, types))
        dense = map(self.dense, keys[len(types) :], defaults, shapes)
        return (*(parts[at] for at in range(3) for parts in sparse), *dense)


def _read(read: Callable[..., Any], serialized: HostArray) -> list[Any]:
    try:
        return [read(data, where="the input") for data in serialized.flat]
    except CorruptFileError:
        raise OpError("its input is not serialized tf.train.Example messages") from None


def _names(*keys: HostArray) -> list[str]:
    return [key.decode(errors="surrogateescape") for array in keys for key in array.flat]


@tf_op("ParseExample", **_TRAITS)
def parse_example(
    ctx: OpContext,
    serialized: HostArray,
    names: HostArray,
    *inputs: HostArray,
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
) -> tuple[HostArray, ...]:
    count = len(sparse_types) + len(dense_shapes)
    return _Batch.parse(serialized).outputs(
        _names(*inputs[:count]), sparse_types, inputs[count:], dense_shapes
    )


@tf_op("ParseSingleExample", **_TRAITS)
def parse_single_example(
    ctx: OpContext,
    serialized: HostArray,
    *defaults: HostArray,
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
) -> tuple[HostArray, ...]:
    return _Batch.parse(serialized).outputs(sparse_keys + dense_keys, sparse_types, defaults, dense_shapes)


@tf_op("ParseExampleV2", **_TRAITS)
def parse_example_v2(
    ctx: OpContext,
    serialized: HostArray,
    names: HostArray,
    sparse_keys: HostArray,
    dense_keys: HostArray,
    ragged_keys: HostArray,
    *defaults: HostArray,
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
) -> tuple[HostArray, ...]:
    batch = _Batch.parse(serialized)
    ragged = list(map(batch.ragged, _names(ragged_keys), ragged_value_types, ragged_split_types))
    others = batch.outputs(_names(sparse_keys, dense_keys), sparse_types, defaults, dense_shapes)
    return (*others, *(parts[at] for at in range(2) for parts in ragged))


@tf_op(
    "ParseSingleSequenceExample",
    cpu_only=True,
    ignore=(
        "Tcontext_dense",
        "Ncontext_sparse",
        "Ncontext_dense",
        "Nfeature_list_sparse",
        "Nfeature_list_dense",
    ),
)
def parse_sequence_example(
    ctx: OpContext,
    serialized: HostArray,
    optional: HostArray,
    *inputs: HostArray,
    context_sparse_types: tuple[DType, ...] = (),
    context_dense_shapes: tuple[Shape, ...] = (),
    feature_list_sparse_types: tuple[DType, ...] = (),
    feature_list_dense_types: tuple[DType, ...] = (),
    feature_list_dense_shapes: tuple[Shape, ...] = (),
) -> tuple[HostArray, ...]:
    """The context is parsed as an example, and each list as a batch whose examples are its steps."""
    from ckptscope.readers.tensorflow.examples import read_feature_lists

    (lists,) = _read(read_feature_lists, serialized)

    def steps(key: str, *, is_required: bool = False) -> _Batch:
        if is_required and key not in lists:
            raise OpError(f"the feature list {key!r} is required, but the example lacks it")
        examples = [{key: feature} if feature else {} for feature in lists.get(key, ())]
        return _Batch(examples, (len(examples),))

    first_list = len(context_sparse_types) + len(context_dense_shapes)
    first_default = first_list + len(feature_list_sparse_types) + len(feature_list_dense_types)
    context = _Batch.parse(serialized).outputs(
        _names(*inputs[:first_list]), context_sparse_types, inputs[first_default:-1], context_dense_shapes
    )
    keys = _names(*inputs[first_list:first_default])
    sparse = [
        steps(key).sparse(key, dtype) for key, dtype in zip(keys, feature_list_sparse_types, strict=False)
    ]
    dense = (
        steps(key, is_required=key not in _names(optional)).dense(key, np.empty(0, dtype.to_numpy()), shape)
        for key, dtype, shape in zip(
            keys[len(sparse) :], feature_list_dense_types, feature_list_dense_shapes, strict=True
        )
    )
    return (*context, *(parts[at] for at in range(3) for parts in sparse), *dense)


@tf_op("DecodeRaw", "DecodePaddedRaw", cpu_only=True)
def decode_raw(
    ctx: OpContext,
    records: HostArray,
    length: HostArray | None = None,
    *,
    out_type: DType,
    little_endian: bool = True,
) -> HostArray:
    dtype, items = out_type.to_numpy(), records.ravel().tolist()
    if length is not None:
        items = [item[: int(length)].ljust(int(length), b"\0") for item in items]
    nbytes = len(items[0]) if items else 0
    if nbytes % dtype.itemsize or any(len(item) != nbytes for item in items):
        raise OpError(f"its strings must all have one length, which is a multiple of {dtype.itemsize}")
    values = np.frombuffer(b"".join(items), dtype).reshape(*records.shape, nbytes // dtype.itemsize)
    return values if little_endian else values.byteswap()
