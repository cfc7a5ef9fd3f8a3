"""The common model that every format is read into. Importing it does not import numpy."""

from ckptscope.model.dtypes import DType, Kind
from ckptscope.model.facts import Family, NodeRole, OpFacts
from ckptscope.model.graph import (
    AttributeRef,
    Dialect,
    Function,
    FunctionKey,
    FunctionRef,
    Graph,
    InputRef,
    Node,
    Shape,
    ValueType,
)
from ckptscope.model.model import (
    Checker,
    CollectionItem,
    Model,
    Problem,
    Reference,
    Role,
    Signature,
    Usage,
    Variable,
)
from ckptscope.model.names import TensorMap
from ckptscope.model.quantization import Quantization, QuantizedWeight
from ckptscope.model.storage.base import ArrayStorage, DecodedStorage, MissingStorage, Storage
from ckptscope.model.storage.raw import RawStorage
from ckptscope.model.tensor import Tensor
