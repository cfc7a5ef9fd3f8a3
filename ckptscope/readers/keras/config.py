"""A model's configuration as a tree of layers, whichever version of Keras wrote it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptscope.limits import MAX_NESTING, check_limit

MODELS = ("Sequential", "Functional", "Model")
_OLDER_NAMES = {
    r"Convolution(\dD\w*)": r"Conv\1",
    r"SeparableConvolution(\dD)": r"SeparableConv\1",
    r"(\w*)MaxPool(\dD)": r"\1MaxPooling\2",
    r"(\w*)AvgPool(\dD)": r"\1AveragePooling\2",
    r"BatchNormalizationV\d|SyncBatchNormalization": "BatchNormalization",
    r"GroupedQueryAttention": "GroupQueryAttention",
}
_OWN_MODULE = re.compile(r"(tf_)?keras(\.|$)|tensorflow\.")


class ConfigError(Exception):
    """The configuration is not as Keras writes it."""


class Ref(NamedTuple):
    """An output of a call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class Layer:
    kind: str
    stored_kind: str
    """As the file spells it."""
    name: str
    config: dict[str, Any]
    domain: str = ""
    """`ops` for one of Keras 3's functions, and `custom` for a class that is known not to be Keras's."""
    calls: list[Call] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    """A model's, a wrapper's, or the cells of an RNN."""
    input_shape: Any = None
    """That with which it was built, where the file says."""
    weights: dict[str, str] | None = None
    """Stored names, by what each is for. None where they cannot be told."""

    @property
    def is_model(self) -> bool:
        return self.kind in MODELS and not self.domain


def parse_layer(stated: Any, depth: int = 0) -> Layer:
    check_limit("the nesting of its layers", depth, MAX_NESTING)
    match stated:
        case {"class_name": "Sequential", "config": list(layers)}:
            return parse_layer({**stated, "config": {"layers": layers}}, depth)
        case {"class_name": str(stored), "config": dict(config)}:
            pass
        case _:
            raise ConfigError("a layer has no class or no settings")
    older = (found.expand(new) for old, new in _OLDER_NAMES.items() if (found := re.fullmatch(old, stored)))
    kind, module = next(older, stored), str(stated.get("module") or "")
    is_own = _OWN_MODULE.match(module) if "module" in stated else ">" not in stored
    # An .h5 file names no modules. There, what Keras 3 called and cannot be trained is a function.
    is_bare = (
        "trainable" not in config
        and "Dropout" not in kind
        and any(isinstance(each, dict) and "args" in each for each in _listed(stated.get("inbound_nodes")))
    )
    domain = (
        "custom"
        if not is_own
        else "ops"
        if ".ops." in module or (is_bare and not module and kind not in MODELS)
        else ""
    )
    layer = Layer(kind, stored, str(stated.get("name") or config.get("name") or kind.lower()), config, domain)
    layer.calls = [_call(each, kind) for each in _listed(stated.get("inbound_nodes"))]
    built = stated.get("build_config")
    layer.input_shape = config.get("build_input_shape") or (
        isinstance(built, dict) and built.get("input_shape")
    )
    if layer.is_model or (
        not domain and kind in ("Bidirectional", "TimeDistributed", "RNN", "StackedRNNCells")
    ):
        inner = [config.get(key) for key in ("layer", "backward_layer", "cell")]
        inner = _listed(config.get("layers") or config.get("cells")) or list(filter(None, inner))
        layer.layers = [parse_layer(each, depth + 1) for each in inner]
    if kind == "Bidirectional" and len(layer.layers) == 1:
        if _holds_bidirectional(layer):  # Each level would double the layers.
            raise ConfigError("a Bidirectional layer lies inside another")
        layer.layers.append(backward := parse_layer(config.get("layer"), depth + 1))
        backward.config = {**backward.config, "go_backwards": not backward.config.get("go_backwards")}
    return layer


def _holds_bidirectional(layer: Layer) -> bool:
    return any(each.kind == "Bidirectional" or _holds_bidirectional(each) for each in layer.layers)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _call(stated: Any, kind: str) -> Call:
    """Keras 2 lists the tensors of the first argument, each with all the other arguments."""
    if isinstance(stated, dict) and stated.keys() == {"args", "kwargs"}:
        kwargs = stated["kwargs"] if isinstance(stated["kwargs"], dict) else {}
        return Call(decoded(_listed(stated["args"])), {key: decoded(value) for key, value in kwargs.items()})
    others: dict[str, Any] = {}

    def first(value: Any, depth: int) -> Any:
        match value:
            case [str(name), int(call), output, *rest]:
                others.update(rest[0] if rest and isinstance(rest[0], dict) else {})
                return decoded(output) if name == "_CONSTANT_VALUE" else decoded([name, call, output], True)
            case list() | dict() if depth < MAX_NESTING:
                return tuple(first(each, depth + 1) for each in _items(value))
        raise ConfigError("a layer's inputs are not named")

    given = first(stated, 0)
    is_bare = (
        isinstance(given, tuple) and not isinstance(given, Ref) and len(given) == 1 and kind != "TFOpLambda"
    )
    return Call((given[0] if is_bare else given,), {key: decoded(each, True) for key, each in others.items()})


def _items(value: list[Any] | dict[str, Any]) -> list[Any]:
    """A dict of tensors is taken in the order of its keys, as Keras flattens it."""
    return value if isinstance(value, list) else [value[key] for key in sorted(value)]


def decoded(value: Any, has_bare_refs: bool = False, depth: int = 0) -> Any:
    """Lists become tuples, a slice `("slice", start, stop, step)`, and an ellipsis `"..."`."""
    check_limit("the nesting of a layer's arguments", depth, MAX_NESTING)

    def inner(each: Any) -> Any:
        return decoded(each, has_bare_refs, depth + 1)

    match value:
        case [str(name), int(call), int(output)] if has_bare_refs:
            return Ref(name, call, output)
        case list():
            return tuple(map(inner, value))
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return decoded(history, True, depth + 1)
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return inner(items)
        case {"class_name": "__tuple__" | "__tensor__" | "__numpy__", "config": {"value": items}}:
            return inner(items)
        case {"class_name": "__tuple__", "config": list(items)}:
            return inner(items)
        case {"class_name": "__ellipsis__"}:
            return "..."
        case {"class_name": "__slice__", "config": bounds}:
            return inner(bounds)
        case {"start": start, "stop": stop, "step": step}:
            return "slice", inner(start), inner(stop), inner(step)
        case {"class_name": "function", "config": str(name)}:
            return (
                name
                if _OWN_MODULE.match(str(value.get("module"))) or value.get("module") == "builtins"
                else f"<{name}>"
            )
        case {"class_name": kind}:
            return f"<{kind}>"
        case dict():
            return tuple(map(inner, _items(value)))
    return value


def refs_in(value: Any) -> list[Ref]:
    if isinstance(value, Ref):
        return [value]
    return [ref for item in value for ref in refs_in(item)] if isinstance(value, tuple) else []
