"""TensorFlow's ops, and what its graphs leave unsaid: what each node is for, and which values are outputs."""

from __future__ import annotations

from collections.abc import Sequence

from ckptscope.dialects.tensorflow.ops import OPS, role_of_op
from ckptscope.dialects.traits import TRAITS
from ckptscope.model import Dialect, Family, Graph, Node, NodeRole, OpFacts


class _TensorFlow(Dialect):
    table = OPS
    traits = TRAITS
    kernel_layout = "hwio"
    has_stable_names = True

    def facts(self, node: Node) -> OpFacts:
        facts, stated = super().facts(node)._replace(role=role_of_op(node.op)), node.attributes
        match facts.family:
            case Family.MATMUL if facts.layouts:
                flags = [stated.get(f"transpose_{a}") or stated.get(f"adj_{x}") for a, x in ("ax", "by")]
                turned = zip(facts.layouts, flags, strict=True)
                return facts._replace(layouts=tuple(axes[::-1] if flag else axes for axes, flag in turned))
            case Family.CONV if facts.layouts and str(stated.get("data_format")).startswith("NC"):
                return facts._replace(layouts=(facts.layouts[0] and "ni*", facts.layouts[1]))
            case Family.NORM:
                return facts._replace(epsilon=stated.get("epsilon", 1e-4))
        return facts

    def roles(self, graph: Graph) -> Sequence[NodeRole]:
        from ckptscope.dialects.tensorflow.roles import node_roles

        return node_roles(graph).roles

    def guess_outputs(self, graph: Graph) -> Sequence[tuple[str, str]]:
        from ckptscope.dialects.tensorflow.outputs import rank_outputs

        return rank_outputs(graph)


TENSORFLOW: Dialect = _TensorFlow("tensorflow")
