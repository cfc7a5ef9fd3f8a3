"""The ATen ops of `torch.export`, named with their overloads, as in `add.Tensor` and `relu_`."""

from __future__ import annotations

from ckptscope.dialects.traits import TRAITS
from ckptscope.model import Dialect, Family, Node, OpFacts
from ckptscope.model.facts import op
from ckptscope.model.graph import operands_by_name

_NAMESPACES = ("higher_order", "_operator", "math", "torch")
_TABLE = {
    "alias|detach|clone|contiguous|lift_fresh_copy|(alias|detach)_copy": op(Family.IDENTITY),
    "to|_to_copy|type_as": op(Family.CAST),
    r"higher_order\.cond": op(Family.BRANCH),
    r"higher_order\.(while_loop|map_impl|scan)": op(Family.LOOP),
    r"higher_order\.wrap_.*": op(Family.CALL),
    "(_unsafe_)?view(_as)?|reshape(_as)?|(un)?flatten|(un)?squeeze": op(Family.RESHAPE),
    "permute|transpose|t|mT|numpy_T|swapaxes|movedim": op(Family.TRANSPOSE),
    "slice|select|narrow|split|split_with_sizes|chunk|unbind": op(Family.SLICE),
    "cat|concat|stack": op(Family.CONCAT),
    "pad|.*_pad.*": op(Family.PAD),
    "expand(_as)?|repeat|tile": op(Family.REPEAT),
    "embedding|index_select": op(Family.LOOKUP),
    "one_hot": op(Family.ONE_HOT),
    "sym_(size|numel)|(zeros|ones|empty|full)_like|new_(zeros|ones|empty|full)": op(Family.SHAPE),
    "full|zeros|ones|empty|scalar_tensor": op(Family.FILL),
    "where|masked_fill": op(Family.SELECT),
    "linear": op(Family.MATMUL, "", "ni", "oi"),
    "mm|matmul": op(Family.MATMUL, "", "ni", "io"),
    "addmm": op(Family.MATMUL, "", "", "ni", "io"),
    "bmm|baddbmm|einsum": op(Family.MATMUL),
    "conv[123]d|_?convolution": op(Family.CONV, "", "ni*", "oi*"),
    "conv_transpose[123]d": op(Family.CONV, "", "", "io*"),
    "lstm|gru|rnn_(tanh|relu)": op(Family.RECURRENT),
    ".*_pool.d.*": op(Family.POOL),
    "_?upsample_.*": op(Family.RESIZE),
    ".*(batch|layer|group|instance|rms)_norm.*": op(Family.NORM),
    ".*elu6?|(hard)?(sigmoid|tanh)|hardswish|silu|softplus|mish|clamp(_min|_max)?": op(Family.ACTIVATION),
    "_?(log_|safe_)?softmax": op(Family.SOFTMAX),
    ".*dropout": op(Family.DROPOUT),
    "sum|mean|amax|amin|prod|var|std": op(Family.REDUCE),
    "add": op(Family.ADD),
    "sub": op(Family.SUBTRACT),
    "mul": op(Family.MULTIPLY),
    "div": op(Family.DIVIDE),
    "neg|abs": op(Family.SIGN),
    "floor": op(Family.FLOOR),
    "pow|exp|log|r?sqrt": op(Family.MATH),
}
_FIRST = {"self": "data", "input": "data"}
_OPERANDS = {
    Family.MATMUL: {**_FIRST, "weight": "kernel", "other": "kernel", "mat2": "kernel", "bias": "bias"},
    Family.CONV: {**_FIRST, "weight": "kernel", "bias": "bias"},
    Family.LOOKUP: {**_FIRST, "weight": "data", "indices": "indices", "index": "indices"},
    Family.NORM: {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "variance"},
    Family.ONE_HOT: {"self": "indices"},
}


def plain_op(name: str) -> str:
    """Without its overload, or the mark of an in-place form."""
    first = name.partition(".")[0]
    if first in _NAMESPACES:
        return name
    if first.startswith("__"):
        return first.replace("__i", "__", 1) if first != "__invert__" else first
    return first.removesuffix("_")


class _ATen(Dialect):
    table = _TABLE
    traits = TRAITS
    channels_first = True
    kernel_layout = "oihw"
    names_arguments = True
    keeps_layers = True

    def op_facts(self, op: str, domain: str = "") -> OpFacts:
        return super().op_facts(plain_op(op), domain)

    def facts(self, node: Node) -> OpFacts:
        facts, stated = super().facts(node), node.attributes
        names = _OPERANDS.get(facts.family, _FIRST) | ({"self": "bias"} if node.op == "addmm" else {})
        facts = facts._replace(operands=operands_by_name(node, names))
        match facts.family, stated:
            case Family.CONV, {"transposed": True}:
                return facts._replace(layouts=("", "io*"))
            case Family.CONV, {"groups": int(groups)}:
                return facts._replace(groups=groups)
            case Family.LOOKUP, {"dim": int(axis)}:
                return facts._replace(axis=axis)
            case Family.TRANSPOSE, {"dims": tuple(order)}:
                return facts._replace(permutation=order)
            case Family.TRANSPOSE, {"dim0": _} | {"axis0": _} | {"source": _}:
                return facts._replace(permutation=(1, 0))  # Of a matrix; for any other rank it is unknown.
            case Family.NORM, {"eps": float(epsilon)}:
                return facts._replace(epsilon=epsilon)
        return facts

    def why_not_run(self, node: Node) -> str | None:
        return "it is not one of ATen's own" if node.domain else None

    def implementation(self, node: Node) -> tuple[Dialect, str, str]:
        return self, node.domain, plain_op(node.op)


ATEN: Dialect = _ATen("aten")
