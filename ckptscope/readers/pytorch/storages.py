"""The flat runs of elements that PyTorch's tensors are views of, and their types."""

from __future__ import annotations

from typing import Any, NamedTuple

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.readers.pytorch.pickles import Global, Persistent

_CLASS_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "QInt8": "qint8",
    "QInt32": "qint32",
    "QUInt8": "quint8",
    "Untyped": "uint8",
}


class Reference(NamedTuple):
    """What a pickle says of a storage."""

    key: str
    dtype: DType
    count_stored: int
    start: int = 0
    """The first element of the part that is meant; only the oldest files refer to parts."""

    @property
    def nbytes(self) -> int:
        """The types that are unknown here pack their values into bytes."""
        return self.count_stored * (self.dtype.bits // 8 or 1)


def storage_reference(value: Any) -> Reference | None:
    match value:
        case Persistent(id=("storage", Global(name), str(key), _, int(count), *rest)) if 0 <= count < 1 << 60:
            kind = name.rpartition(".")[2].removesuffix("Storage")
            dtype = DTYPES[_CLASS_DTYPES[kind]] if kind in _CLASS_DTYPES else opaque(kind.lower())
            match rest:
                case [(_, int(start), _)] if 0 <= start <= count:
                    return Reference(key, dtype, count, start)
                case [] | [None]:
                    return Reference(key, dtype, count)
    return None


def named_dtype(name: str) -> DType:
    """The type of such a name as `torch.bfloat16`."""
    name = name.removeprefix("torch.")
    # PyTorch keeps the narrower types one to a byte, or two under another name.
    return DTYPES[name] if name in DTYPES and DTYPES[name].bits >= 8 else opaque(name)
