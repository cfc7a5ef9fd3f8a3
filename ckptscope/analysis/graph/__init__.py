"""Questions about a graph's structure."""

from ckptscope.analysis.graph.parts import Part, node_parts
from ckptscope.analysis.graph.ports import Port, likely_outputs, model_inputs
from ckptscope.analysis.graph.summary import Overview, overview

__all__ = ["Overview", "Part", "Port", "likely_outputs", "model_inputs", "node_parts", "overview"]
