"""Scopes for the weights that an exporter has numbered, as it does with those that it transposes or folds."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from ckptscope.model import Family, Graph, Node
from ckptscope.readers.onnx.schema import text

if TYPE_CHECKING:
    from onnx import ModelProto

_NUMBERED = re.compile(r"(onnx::\w+?_|_v_|val_|)[0-9]+(_[A-Za-z]\w*)?")
_MODULES = "pkg.torch.onnx.name_scopes"
_PASSING = (Family.IDENTITY, Family.CAST, Family.DEQUANTIZE, Family.TRANSPOSE)


def scoped_names(proto: ModelProto, graph: Graph) -> dict[str, str]:
    """`onnx::MatMul_787` becomes `encoder.layer.0.query.onnx::MatMul_787`, if one module alone reads it."""
    numbered = {name: name for name in graph.initializers if _NUMBERED.fullmatch(name)}
    if not numbered:
        return {}
    stated = {
        text(node.name): text(entry.value)
        for node in proto.graph.node
        for entry in node.metadata_props
        if entry.key == _MODULES
    }
    scopes = _reading_scopes(graph, numbered, lambda node: _scope(node.name, stated.get(node.name, "")))
    return {name: f"{found.pop()}.{name}" for name, found in scopes.items() if len(found) == 1}


def _reading_scopes(
    graph: Graph, origins: dict[str, str], scope_of: Callable[[Node], str]
) -> dict[str, set[str]]:
    scopes: dict[str, set[str]] = {}
    for node in graph.nodes:
        for name in [origins[value] for value in node.inputs if value in origins]:
            if scope := scope_of(node):
                scopes.setdefault(name, set()).add(scope)
            elif graph.family(node) in _PASSING and origins.get(node.inputs[0]) == name:
                origins |= dict.fromkeys(node.outputs, name)
    return scopes


def _scope(node: str, modules: str) -> str:
    """The newer exporter lists the modules and then the op. The older names a node `/a/a.0/fc/Gemm`."""
    if listed := re.findall(r"'([^']*)'", modules):
        return listed[-2] if len(listed) > 1 else ""
    parts = node.split("/")[1:-1] if node.startswith("/") else []
    return ".".join(part for part, inner in pairwise([*parts, ""]) if not inner.startswith(f"{part}."))
