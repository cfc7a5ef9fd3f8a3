"""The table of TensorFlow's ops."""

from __future__ import annotations

import re
from functools import lru_cache

from ckptscope.model import Family, Node, NodeRole
from ckptscope.model.facts import op

_BATCH = "(QueueDequeue|(MultiDevice)?IteratorGetNext|InfeedDequeue|Unstage|ReaderRead|DatasetToSingle).*"
_APPLY = "(Resource)?(Sparse)?Apply[A-Z].*"
_UPDATE = (
    "Assign(Add|Sub)(VariableOp)?|(Resource)?(CountUpTo|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update))"
    "|(Resource)?StridedSliceAssign"
)
_TABLE_FILL = "InitializeTable.*|LookupTableImport(V2)?"

OPS = {
    "Placeholder(V2|WithDefault)?": op(Family.INPUT),
    _BATCH: op(Family.BATCH),
    "Const": op(Family.CONSTANT),
    "Variable(V2)?|VarHandleOp": op(Family.VARIABLE),
    "(Mutable(Dense)?)?HashTable.*": op(Family.TABLE),
    "(Ref)?Identity|StopGradient": op(Family.IDENTITY),
    "ReadVariableOp": op(Family.READ),
    "Cast": op(Family.CAST),
    "(Ref)?Switch": op(Family.SWITCH),
    "(Ref)?Enter": op(Family.ENTER),
    "(Ref)?Merge": op(Family.MERGE),
    "(Ref)?Exit": op(Family.EXIT),
    "(Ref)?NextIteration": op(Family.NEXT_ITERATION),
    "LoopCond": op(Family.LOOP_CONDITION),
    "ControlTrigger": op(Family.CONTROL_TRIGGER),
    "(Stateful)?PartitionedCall": op(Family.CALL),
    "(Stateless)?(If|Case)": op(Family.BRANCH),
    "(Stateless)?While": op(Family.LOOP),
    "NoOp|DisableCopyOnRead": op(Family.GROUP),
    "Reshape": op(Family.RESHAPE, "data shape"),
    "ExpandDims|Squeeze": op(Family.RESHAPE),
    "Transpose": op(Family.TRANSPOSE, "data permutation"),
    "(Strided)?Slice|Unpack": op(Family.SLICE),
    "Concat(V2)?": op(Family.CONCAT),
    "(Mirror)?Pad(V2)?": op(Family.PAD),
    "Tile|BroadcastTo": op(Family.REPEAT),
    "(Resource)?Gather(V2)?": op(Family.LOOKUP, "data indices axis"),
    "(Resource)?GatherNd": op(Family.LOOKUP),
    "OneHot": op(Family.ONE_HOT, "indices depth"),
    "(Variable)?Shape|ShapeN|(TensorArray)?Size(V[23])?|Rank|(Zeros|Ones)Like": op(Family.SHAPE),
    "(Batch|_Fused)?MatMul(V[23])?": op(Family.MATMUL, "data kernel", "oi", "io"),
    "Einsum": op(Family.MATMUL),
    "Conv[23]D": op(Family.CONV, "data kernel", "n*i", "*io"),
    "DepthwiseConv2dNative": op(Family.CONV, "data kernel", "n*o", "*oi"),
    "Conv2DBackpropInput": op(Family.CONV, "shape kernel data", "", "*oi"),
    "_?(Fused|Depthwise)?Conv[23][Dd].*": op(Family.CONV),
    ".*Pool(V2|3D)?": op(Family.POOL),
    "Resize.*": op(Family.RESIZE),
    "FusedBatchNorm(V[23])?": op(Family.NORM, "data gamma beta mean variance"),
    "BatchNormWithGlobalNormalization": op(Family.NORM, "data mean variance beta gamma"),
    ".*[Ee]lu6?|Sigmoid|Tanh|Softplus|Softsign|ClipByValue": op(Family.ACTIVATION),
    "(Log)?Softmax": op(Family.SOFTMAX),
    "Mean|Sum|Max|Min|All|Any|Prod": op(Family.REDUCE),
    ".*CrossEntropyWithLogits|CTCLoss(V2)?|InTopK(V2)?|L2Loss": op(Family.LOSS),
    "BiasAdd": op(Family.ADD, "data bias"),
    "Add(V2)?": op(Family.ADD),
    "Sub": op(Family.SUBTRACT),
    "Mul": op(Family.MULTIPLY),
    "(Real)?Div": op(Family.DIVIDE),
    "Neg|Abs": op(Family.SIGN),
    "Floor": op(Family.FLOOR),
    "GreaterEqual": op(Family.AT_LEAST),
    "Assign(VariableOp)?": op(Family.ASSIGN),
    _UPDATE: op(Family.UPDATE),
    _APPLY: op(Family.OPTIMIZER),
    "LookupTableFind(V2)?": op(Family.TABLE_LOOKUP, "data keys"),
    "LookupTable(Insert|Remove)(V2)?": op(Family.TABLE_UPDATE),
    "(InitializeTable|LookupTableImport)(V2)?": op(Family.TABLE_FILL, "data keys data"),
    _TABLE_FILL: op(Family.TABLE_FILL),
    "Parse.*": op(Family.PARSE),
}

_ROLES = {
    NodeRole.SAVER: "Save(V2|Slices)?|Restore(V2|Slice)?|MergeV2Checkpoints|ShardedFile(name|spec)",
    NodeRole.SUMMARY: ".*Summary.*",
    NodeRole.OPTIMIZER: f"{_APPLY}|{_UPDATE}",
    # The ...BackpropInput ops are not here, as they are transposed convolutions too.
    NodeRole.GRADIENT: ".*(Grad(V[0-9])?|BackpropFilter(V2)?)|BroadcastGradientArgs|SymbolicGradient",
    NodeRole.INITIALIZER: f"IsVariableInitialized|VarIsInitializedOp|{_TABLE_FILL}",
    NodeRole.INPUT_PIPELINE: f".*(Queue|Dataset|Iterator|Reader).*|Stage|{_BATCH}",
}


@lru_cache(maxsize=4096)
def role_of_op(name: str) -> NodeRole:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name)), NodeRole.MODEL)


def is_file_name(node: Node) -> bool:
    """Whether it is a saver's own placeholder."""
    is_default = node.op == "PlaceholderWithDefault" and node.name.endswith(("/Const", "/filename"))
    return is_default or (node.op == "Placeholder" and node.name == "saver_filename")
