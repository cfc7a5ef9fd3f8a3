"""A layer's settings and arguments, as a node's attributes."""

from __future__ import annotations

import json
import re
from typing import Any

from ckptscope.errors import CkptscopeError
from ckptscope.readers.keras.config import ConfigError, Layer, decoded
from ckptscope.readers.keras.masks import Version

_IDLE = re.compile(
    r"name|trainable|dtype|seed|autocast|.*(initializer|regularizer|constraint|dropout|momentum)"
    r"|batch_(input_)?shape|batch_size|input_(length|shape)|(query|key|value)_shape|unroll|unit_forget_bias"
    r"|synchronized|renorm_clipping|fused|virtual_batch_size|adjustment|use_cudnn|flash_attention|stateful"
    r"|layer|backward_layer|cell|function|training|sparse|use_one_hot_matmul"
)
"""What serves training or bookkeeping, and what the reader has dealt with."""
_OFF = ("quantization_config", "renorm", "use_gate", "sliding_window", "num_constants", "lora_rank")
"""Options that are refused only when they are on."""


def options_of(layer: Layer, version: Version) -> dict[str, Any]:
    if layer.domain == "custom" or layer.kind == "Lambda":
        return {}
    stated = {key: value for key, value in layer.config.items() if value or key not in _OFF}
    options = {key: decoded(value) for key, value in stated.items() if not _IDLE.fullmatch(key)}
    if layer.domain == "ops" and isinstance(dtype := layer.config.get("dtype"), str):
        options["dtype"] = dtype
    for key in ("activation", "recurrent_activation"):
        if options.get(key) == "hard_sigmoid" and version < (3,):
            options[key] = "hard_sigmoid of Keras 2"
    return options


def is_idle(argument: str) -> bool:
    return argument in ("name", "training")


def compute_dtype(layer: Layer) -> str | None:
    """The type to which Keras casts the layer's float inputs."""
    match layer.config.get("dtype"):
        case str(name) | {"config": {"name": str(name)}} if re.fullmatch(r"(mixed_)?b?float\d\d", name):
            return name.removeprefix("mixed_")
    return None


def raw_node(layer: Layer, path: str) -> tuple[str, dict[str, Any]]:
    """The op and the attributes of a `TensorFlowOpLayer`, which has a NodeDef as JSON."""
    from google.protobuf import json_format

    from ckptscope.readers.common.wire import Outline
    from ckptscope.readers.tensorflow.attributes import Attributes, Origin
    from ckptscope.readers.tensorflow.schema import message_class

    try:
        node = json_format.Parse(json.dumps(layer.config.get("node_def")), message_class("NodeDef")(), True)
        op = node.op.decode(errors="replace") if isinstance(node.op, bytes) else node.op
        return op, dict(Attributes(node, layer.name, Origin(path, Outline(b""))))
    except (json_format.Error, CkptscopeError, TypeError) as error:
        raise ConfigError(f"the layer {layer.name!r} has no valid node: {error}") from None
