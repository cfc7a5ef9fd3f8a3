"""ckptscope in ONNX's backend form: `prepare(model, device).run(inputs)`.

Tensors are numpy arrays, sequences lists, maps dicts, and an empty optional is None. As in ONNX's
other backends, strings come back as text.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep

from ckptscope.errors import CkptscopeError, UsageError, quote_names
from ckptscope.readers.onnx import from_proto
from ckptscope.runtime.backend import Backend, open_backend
from ckptscope.runtime.registry import NEWEST_OPSETS
from ckptscope.runtime.session import Session

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Outputs(tuple[Any, ...]):
    """A run's results, by position or by name."""

    names: Sequence[str]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(key)
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


class PreparedModel(BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        """For fetching other values than the model's outputs."""

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The model's outputs. `inputs` is a dict by name, a list in the model's order, or one array."""
        names = self.session.model.require_graph().outputs
        outputs = Outputs(map(_as_text, self.session.run(names, self._feeds(inputs))))
        outputs.names = names
        return outputs

    def _feeds(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        graph = self.session.model.require_graph()
        names = graph.declared_inputs if len(values) > len(graph.inputs) else graph.inputs
        if len(values) != len(names):
            raise UsageError(
                f"{len(values)} inputs were given, but the model takes {len(graph.inputs)}",
                hint=f"Give one value for each of: {quote_names(graph.inputs)}."
                if graph.inputs
                else "Give none.",
            )
        return dict(zip(names, values, strict=True))


def prepare(model: onnx.ModelProto, device: str | Backend = "CPU", **kwargs: Any) -> PreparedModel:
    """`device` is `CPU`, `CUDA` or `CUDA:N`. Keywords that `Session` takes are passed on to it."""
    known = ("seed", "max_iterations", "keep_weights", "device_memory")
    options = {name: kwargs[name] for name in known if name in kwargs}  # ONNX's runner adds its own.
    place = device.lower().replace("cpu:0", "cpu") if isinstance(device, str) else device
    return PreparedModel(Session(from_proto(model), place, **options))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str | Backend = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str | Backend = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """One node's outputs, at the newest opset or at `opset_version`. Omitted inputs take no value."""
    names = [name for name in node.input if name]
    if isinstance(inputs, list | tuple) and len(inputs) == len(names):
        inputs = dict(zip(names, inputs, strict=True))
    fed = inputs if isinstance(inputs, Mapping) else {}
    graph = onnx.helper.make_graph(
        [node],
        "node",
        [_declare(name, fed.get(name)) for name in dict.fromkeys(names)],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    opsets = {**NEWEST_OPSETS, node.domain: kwargs.get("opset_version") or NEWEST_OPSETS.get(node.domain, 1)}
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return run_model(onnx.helper.make_model(graph, opset_imports=imports), inputs, device, **kwargs)


def supports_device(device: str) -> bool:
    try:
        open_backend(device.lower().replace("cpu:0", "cpu"))
    except CkptscopeError:
        return False
    return True


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the device is at hand. A run names any op that is not supported."""
    return supports_device(device)


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    """An input of whatever type its value has. Only the kind of container needs saying."""
    info = onnx.ValueInfoProto(name=name)
    if value is None:
        info.type.optional_type.SetInParent()
    elif isinstance(value, dict):
        info.type.map_type.SetInParent()
    elif isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        info.type.sequence_type.SetInParent()
    return info


def _as_text(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, dict):
        return {_as_text(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array([_as_text(item) for item in value.flat], object).reshape(value.shape)
    return value
