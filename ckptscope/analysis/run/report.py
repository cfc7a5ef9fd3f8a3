"""The report of a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ckptscope.analysis.report import tensor_json
from ckptscope.analysis.run.expectation import Comparison
from ckptscope.analysis.run.movement import Movement
from ckptscope.analysis.run.non_finite import NonFinite
from ckptscope.analysis.run.outputs import Output
from ckptscope.analysis.run.random_inputs import RandomInput
from ckptscope.analysis.run.trace import TracedNode
from ckptscope.analysis.stats.describe import Stats
from ckptscope.errors import CkptscopeError
from ckptscope.model import Model

_MAX_JSON_VALUES = 1000


@dataclass
class RunReport:
    device: str
    notes: list[str] = field(default_factory=list)
    random_inputs: list[RandomInput] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    first_outputs: list[Output] = field(default_factory=list)
    """Those of the first step, where there were several."""
    is_top_asked: bool = False
    """Whether the outputs' largest values were asked for, and not ranked by default."""
    node_count: int = 0
    steps: int = 0
    seconds: float = 0.0
    moved: list[Movement] | None = None
    """None unless an operation was run for its effects."""
    trace: list[TracedNode] | None = None
    described: Mapping[str, Stats] = field(default_factory=dict)
    fed_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    non_finite: NonFinite | None = None
    comparisons: list[Comparison] | None = None
    trained: Model | None = None
    """With the variables as the run left them, if that was asked for."""
    failure: CkptscopeError | None = None
    """What stopped the run, if a trace or a search for NaN has something to show from before it."""

    @property
    def has_finding(self) -> bool:
        differs = not all(comparison.ok for comparison in self.comparisons or ())
        return differs or (self.non_finite is not None and self.non_finite.found)

    def json(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "device": self.device,
            "nodes": self.node_count,
            "steps": self.steps,
            "seconds": self.seconds,
            "random_inputs": [tensor_json(item.tensor) | {"how": item.how} for item in self.random_inputs],
            "outputs": list(map(_output_json, self.outputs)),
        }
        if self.moved is not None:
            result["variables"] = self.moved
        if self.trace is not None:
            result["trace"] = list(map(_node_json, self.trace))
        if self.non_finite is not None:
            firsts = {"first_inf": self.non_finite.first_inf, "first_nan": self.non_finite.first_nan}
            result |= {key: each and vars(each) | {"tensor": each.tensor} for key, each in firsts.items()}
            result["float16_overflows"] = list(self.non_finite.float16_overflows.values())
        if self.comparisons is not None:
            result["expect"] = [vars(comparison) | {"ok": comparison.ok} for comparison in self.comparisons]
        if self.failure is not None:
            result["error"] = self.failure.summary
        return result


def _output_json(output: Output) -> dict[str, Any]:
    values: dict[str, Any] = (
        {"values": output.tensor.numpy().tolist()} if output.tensor.size <= _MAX_JSON_VALUES else {}
    )
    if output.real is not None:
        real = {key: value for key, value in _output_json(output.real).items() if key in ("stats", "values")}
        values |= {"quantization": output.quantization, "real": real}
    if output.top is not None:
        values["top"] = [[each.json() for each in row] for row in output.top]
    return tensor_json(output.tensor) | {"tensor": output.source, "stats": output.stats} | values


def _node_json(node: TracedNode) -> dict[str, Any]:
    outputs = [
        {"name": v.name, "dtype": v.dtype, "shape": v.shape, "stats": v.figures}
        for v in node.outputs.values()
    ]
    return {
        "node": node.name,
        "op": node.op,
        "calls": node.calls,
        "seconds": node.seconds,
        "outputs": outputs,
    }
