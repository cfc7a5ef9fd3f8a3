"""The common model that every format is read into. Importing it does not import numpy."""

from ckptscope.model.dtypes import DType, Kind
from ckptscope.model.graph import (
    AttributeRef,
    Dialect,
    Function,
    FunctionKey,
    FunctionRef,
    Graph,
    Node,
    Shape,
    ValueType,
)
from ckptscope.model.model import (
    Checker,
    CollectionItem,
    Model,
    Problem,
    Quantization,
    Reference,
    Role,
    Signature,
    Usage,
    Variable,
)
from ckptscope.model.storage.base import ArrayStorage, DecodedStorage, MissingStorage, Storage
from ckptscope.model.storage.raw import RawStorage
from ckptscope.model.tensor import Tensor, TensorMap

__all__ = [
    "ArrayStorage",
    "AttributeRef",
    "Checker",
    "CollectionItem",
    "DType",
    "DecodedStorage",
    "Dialect",
    "Function",
    "FunctionKey",
    "FunctionRef",
    "Graph",
    "Kind",
    "MissingStorage",
    "Model",
    "Node",
    "Problem",
    "Quantization",
    "RawStorage",
    "Reference",
    "Role",
    "Shape",
    "Signature",
    "Storage",
    "Tensor",
    "TensorMap",
    "Usage",
    "ValueType",
    "Variable",
]
