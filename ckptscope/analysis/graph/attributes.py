"""Types and attributes as plain data."""

from typing import Any

from ckptscope.errors import CkptscopeError
from ckptscope.model import AttributeRef, DType, FunctionRef, Graph, InputRef, Shape, Tensor, ValueType

MAX_VALUES = 16
"""A larger tensor is shown by its type and shape, and a longer list is cut."""


def type_name(declared: ValueType) -> str | None:
    """`float32`, or for a container such as `sequence<map<int64, float32>>`."""
    dtype = declared.dtype.name if declared.dtype else None
    if declared.container is None:
        return dtype
    parts = [dtype] if dtype else []
    if declared.element:
        parts.append(type_name(declared.element) or "?")
    return f"{declared.container}<{', '.join(parts)}>"


def small_values(tensor: Tensor) -> Any:
    """A scalar, a flat tuple, or None for a tensor that is large or cannot be read."""
    if tensor.size > MAX_VALUES:
        return None
    try:
        values = tuple(tensor.numpy().reshape(-1).tolist())
    except CkptscopeError:
        return None
    return values if tensor.shape else values[0]


def attribute_json(value: Any) -> Any:
    match value:
        case tuple():
            return [attribute_json(item) for item in value]
        case Tensor():
            return {"dtype": value.dtype.name, "shape": value.shape, "values": small_values(value)}
        case Shape():
            return value.dims
        case DType():
            return value.name
        case Graph():
            return {"graph": value.name, "nodes": len(value.nodes)}
        case ValueType():
            return {"dtype": type_name(value), "shape": value.shape}
        case FunctionRef():
            return {"function": value.name}
        case InputRef():
            return {"input": value.position}
        case AttributeRef():
            return {"reference": value.name}
    return value
