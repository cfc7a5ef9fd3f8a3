"""Questions about a graph's structure."""

from ckptscope.analysis.graph.parts import NodeRole, node_roles
from ckptscope.analysis.graph.ports import Port, likely_outputs, model_inputs
from ckptscope.analysis.graph.summary import Overview, overview

__all__ = ["NodeRole", "Overview", "Port", "likely_outputs", "model_inputs", "node_roles", "overview"]
