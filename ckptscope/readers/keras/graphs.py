"""A model's layers as a graph: a node for each call, with nested models and wrappers spelled out.

A layer's output has its name. `name:1` is a second output, `name@1` a second call, `outer/inner` a layer of a
nested model, and `name/mask` the mask that a layer makes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ckptscope.dialects.keras import KERAS, RAW_OPS
from ckptscope.limits import MAX_CALLED_NODES, check_limit
from ckptscope.model import Family, Graph, InputRef, Node, Tensor, ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.graph import REFUSAL
from ckptscope.readers.keras.config import Call, ConfigError, Layer, Ref, decoded, parse_layer, refs_in
from ckptscope.readers.keras.masks import (
    ATTENTION_DELETES_MASKS,
    MERGES,
    MERGES_ANY_MASK,
    RECURRENT,
    SEQUENCES_DROP_MASKS,
    Version,
    call_order,
    passes_mask,
    takes_mask,
)
from ckptscope.readers.keras.options import compute_dtype, is_idle, options_of, raw_node

_MAX_OUTPUTS = 1 << 16
_MASKED_MERGES = ("Multiply", "Maximum", "Minimum")
_BY_VERSION = ("Softmax", "Attention", "AdditiveAttention", "MultiHeadAttention", "GroupQueryAttention")
"""Keras 3 sets what they mask to zero."""


@dataclass(frozen=True)
class _Value:
    name: str
    mask: _Value | None = None
    dtype: str | None = None
    """Where it is known to be a float."""


def _values_in(value: Any) -> list[_Value]:
    if isinstance(value, tuple):
        return [each for item in value for each in _values_in(item)]
    return [value] if isinstance(value, _Value) else []


class GraphBuilder:
    def __init__(self, tensors: Mapping[str, Tensor], version: Version, backend: str, path: str) -> None:
        self._tensors, self._version, self._backend, self._path = tensors, version, backend, path
        self._nodes: dict[str, Node] = {}
        self._initializers: dict[str, Tensor] = {}
        self._unmasked: set[str] = set()
        """The values whose masks were deleted."""
        self._same: dict[str, str] = {}
        """For the output of a layer that returns its input itself, the first name of that."""

    def build(self, model: Layer) -> Graph:
        check_limit("the number of its layers' calls", _count_calls(model), MAX_CALLED_NODES)
        types = dict(_inputs_of(model))
        given = [_Value(name, None, _float_name(each)) for name, each in types.items()]
        outputs = self._model(model, "", given)
        names = tuple(each.name for each in outputs)
        return Graph(
            KERAS, tuple(self._nodes.values()), model.name, (*types,), names, self._initializers, types
        )

    def _add(
        self, name: str, op: str, arguments: Mapping[str, Any], count: int = 1, domain: str = ""
    ) -> list[_Value]:
        inputs: list[str] = []

        def referring(value: Any) -> Any:
            if isinstance(value, _Value):
                inputs.append(value.name)
                return InputRef(len(inputs) - 1)
            return tuple(map(referring, value)) if isinstance(value, tuple) else value

        attributes = {
            key: referring(value)
            for key, value in arguments.items()
            if value is not None or key not in ("mask", "constants")
        }
        return self._put(Node(name, op, tuple(inputs), (), attributes, domain=domain), count)

    def _put(self, node: Node, count: int) -> list[_Value]:
        check_limit("the number of a layer's outputs", count, _MAX_OUTPUTS)
        if node.name in self._nodes:
            raise ConfigError(f"two layers are named {node.name!r}")
        outputs = tuple(f"{node.name}:{at}" if at else node.name for at in range(count))
        self._nodes[node.name] = node._replace(outputs=outputs)
        return [_Value(each) for each in outputs]

    def _model(self, model: Layer, prefix: str, given: Sequence[_Value]) -> list[_Value]:
        if model.kind == "Sequential":
            values, calls = list(given), dict[str, int]()
            for layer in (each for each in model.layers if each.kind != "InputLayer"):
                number = calls[layer.name] = calls.get(layer.name, -1) + 1
                first = values[0] if len(values) == 1 else tuple(values)
                values = self._call(layer, _call_name(prefix, layer, number), Call((first,), {}), 1)
            return values
        inputs, outputs = (
            refs_in(decoded(model.config.get(f"{end}_layers"), True)) for end in ("input", "output")
        )
        if len(inputs) != len(given):
            raise ConfigError(f"the model {model.name!r} is given {len(given)} of its {len(inputs)} inputs")
        return self._functional(model, prefix, dict(zip(inputs, given, strict=True)), outputs)

    def _functional(
        self, model: Layer, prefix: str, given: Mapping[Ref, _Value], outputs: list[Ref]
    ) -> list[_Value]:
        """A nested model's calls may be numbered from 1, so those of each layer go by their rank."""
        calls = [(layer, number, call) for layer in model.layers for number, call in enumerate(layer.calls)]
        reads = [refs_in((*call.args, *call.kwargs.values())) for *_, call in calls]
        firsts, counts = dict[str, int](), dict[tuple[str, int], int]()
        for ref in (*outputs, *(ref for refs in reads for ref in refs)):
            firsts[ref.layer] = min(firsts.get(ref.layer, ref.call), ref.call)
            counts[ref[:2]] = max(counts.get(ref[:2], 0), ref.output + 1)
        keys = [(each.name, n + firsts.get(each.name, 0) * each.is_model) for each, n, _ in calls]
        places = {key: at for at, key in enumerate(keys)}
        made = {ref[:2]: [value] for ref, value in given.items()}

        def value_of(item: Any) -> Any:
            if not isinstance(item, Ref):
                return tuple(map(value_of, item)) if isinstance(item, tuple) else item
            if not 0 <= item.output < len(made.get(item[:2], ())):
                raise ConfigError(f"no call of the layer {item.layer!r} makes what is read from it")
            return made[item[:2]][item.output]

        ends, *earlier = ([places[r[:2]] for r in refs if r[:2] in places] for refs in (outputs, *reads))
        for at in call_order(earlier, ends, [name for name, _ in keys]):
            layer, number, (args, kwargs) = calls[at]
            call = Call(
                value_of(args), {key: value_of(each) for key, each in kwargs.items() if not is_idle(key)}
            )
            if kwargs.get("training") is True and layer.kind != "TFOpLambda":
                call.kwargs["training"] = True
            made[keys[at]] = self._call(
                layer, _call_name(prefix, layer, number), call, counts.get(keys[at], 1)
            )
        return list(map(value_of, outputs))

    def _call(self, layer: Layer, name: str, call: Call, count: int) -> list[_Value]:
        """`count` is how many of its outputs are known to be read."""
        call = Call(self._as_now(call.args), {key: self._as_now(each) for key, each in call.kwargs.items()})
        if layer.is_model:
            masks = _values_in(call.kwargs.get("mask"))
            given = _values_in(call.args) or _values_in(call.kwargs.get("inputs"))
            given = (
                [replace(x, mask=m) for x, m in zip(given, masks, strict=True)]
                if len(masks) == len(given)
                else given
            )
            results = self._model(layer, f"{name}/", given)
            arguments = {
                "inputs": tuple(results),
                **({"training": True} if "training" in call.kwargs else {}),
            }
            named = self._add(name, layer.kind, arguments, len(results))
            return [replace(self._as_now(x), name=own.name) for x, own in zip(results, named, strict=True)]
        match layer.kind if not layer.domain else "":
            case "TensorFlowOpLayer":
                return self._raw_op(layer, name, _values_in(call.args), count)
            case "TFOpLambda" | "SlicingOpLambda":
                arguments = {"0": call.args[0], **call.kwargs}
                return self._add(name, str(layer.config.get("function")), arguments, count, "tf")
            case "Bidirectional" if len(layer.layers) == 2:
                return self._bidirectional(layer, name, call)
            case "TimeDistributed" if layer.layers:
                return self._time_distributed(layer, name, call)
            case "RNN" if layer.layers:
                return self._cells(layer, name, call)
        match layer.config.get("activation"):
            case {"config": dict()} as activation if not RECURRENT.fullmatch(layer.kind):  # It is a layer.
                plain = replace(layer, config={**layer.config, "activation": "linear"})
                inner = self._call(plain, f"{name}/linear", call, 1)
                return self._call(
                    replace(parse_layer(activation), weights={}), name, Call((inner[0],), {}), 1
                )
        return self._layer(layer, name, call, count)

    def _as_now(self, value: Any) -> Any:
        if isinstance(value, _Value) and self._same.get(value.name, value.name) in self._unmasked:
            return replace(value, mask=None)
        return tuple(map(self._as_now, value)) if isinstance(value, tuple) else value

    def _layer(self, layer: Layer, name: str, call: Call, count: int) -> list[_Value]:
        kind, dtype = layer.kind, None if layer.domain else compute_dtype(layer)
        args = self._cast(call.args, dtype, name) if dtype and kind != "Embedding" else call.args
        arguments = {str(at) if at or layer.domain else "inputs": each for at, each in enumerate(args)}
        arguments |= options_of(layer, self._version) | call.kwargs | self._weights(layer)
        given = _values_in(args) or _values_in(tuple(call.kwargs.values()))
        if layer.domain or not given:
            return self._add(name, kind, arguments, count, layer.domain)
        if isinstance(args[0] if args else None, tuple) and RECURRENT.fullmatch(kind):
            arguments |= {
                "inputs": given[0],
                "initial_state": tuple(given[1:]) or arguments.get("initial_state"),
            }
        arguments |= self._masks_for(kind, given, arguments)
        if self._backend == "theano" and "Conv" in kind:
            arguments[REFUSAL] = "its kernel is Theano's, which some versions of Keras flip and others do not"
        if arguments.get("return_state"):
            count = 3 if "LSTM" in kind else 2
        count = 2 if arguments.get("return_attention_scores") else count
        if dtype and kind == "Embedding" and dtype != "float32":
            (rows,) = self._add(f"{name}/rows", kind, arguments)
            outputs = self._add(name, "Cast", {"inputs": rows, "dtype": dtype})
        else:
            outputs = self._add(name, kind, arguments, count)
        mask = self._mask_after(layer, name, given, arguments)
        if kind == "MultiHeadAttention" and self._version >= ATTENTION_DELETES_MASKS:
            read = _values_in((*args, *map(call.kwargs.get, ("query", "value", "key"))))
            self._unmasked |= {self._same.get(each.name, each.name) for each in read}
        elif KERAS.op_facts(kind).family in (Family.IDENTITY, Family.DROPOUT):
            self._same[name] = self._same.get(given[0].name, given[0].name)
        return [_Value(each.name, None if at else mask, dtype) for at, each in enumerate(outputs)]

    def _cast(self, value: Any, dtype: str, name: str) -> Any:
        if isinstance(value, tuple):
            return tuple(
                self._cast(each, dtype, f"{name}/{at}" if at else name) for at, each in enumerate(value)
            )
        if not isinstance(value, _Value) or value.dtype in (None, dtype):
            return value
        (cast,) = self._add(f"{name}/cast{len(self._nodes)}", "Cast", {"inputs": value, "dtype": dtype})
        return _Value(cast.name, value.mask, dtype)

    def _weights(self, layer: Layer) -> dict[str, Any]:
        if layer.weights is None and not layer.domain:
            return {REFUSAL: "the file does not have as many weights as Keras's own layer of this name"}
        used = {role: key for role, key in (layer.weights or {}).items() if role != "count"}
        self._initializers |= {key: self._tensors[key] for key in used.values()}
        return {role: _Value(key) for role, key in used.items()}

    def _masks_for(self, kind: str, given: Sequence[_Value], arguments: Mapping[str, Any]) -> dict[str, Any]:
        masks: dict[str, Any] = {}
        if kind in ("MultiHeadAttention", "GroupQueryAttention"):
            names = {
                "query_mask": ("inputs", "query"),
                "value_mask": ("1", "value"),
                "key_mask": ("2", "key"),
            }
            found = {mask: _values_in(tuple(map(arguments.get, keys))) for mask, keys in names.items()}
            masks = {mask: values[0].mask for mask, values in found.items() if values}
        elif takes_mask(kind):
            # Keras 3 hands a mask over only where one argument has tensors.
            is_lost = self._version >= (3,) and arguments.get("initial_state")
            masks = {} if is_lost else {"mask": given[0].mask}
        elif kind in _MASKED_MERGES and self._version >= (3,) and any(each.mask for each in given):
            return {REFUSAL: "what it does at masked steps depends on the version of Keras 3"}
        elif kind.endswith("Attention"):
            masks = {"mask": tuple(each.mask for each in given)}
        stated = {key: _values_in(arguments.get(key)) for key in {*masks, "mask"}}
        masks = {key: mask for key, mask in masks.items() if _values_in(mask) and not stated[key]}
        if takes_mask(kind) and stated["mask"]:
            masks["mask"] = stated["mask"][0]
        if not (stated["mask"] and ("mask" in masks or kind.endswith("Attention"))):
            masks.setdefault("mask", None)
        return masks | ({"zeroes_masked": True} if kind in _BY_VERSION and self._version >= (3,) else {})

    def _mask_after(
        self, layer: Layer, name: str, given: Sequence[_Value], arguments: Mapping[str, Any]
    ) -> _Value | None:
        kind, masks = layer.kind, tuple(each.mask for each in given)
        if kind == "Masking" or (kind == "Embedding" and arguments.get("mask_zero")):
            made = {"inputs": given[0], "mask_value": arguments.get("mask_value", 0)}
        elif (
            kind in MERGES
            and any(masks)
            and (all(masks) or self._version < MERGES_ANY_MASK or kind == "Concatenate")
        ):
            made = {"masks": masks, "needs_all": self._version < MERGES_ANY_MASK}
            made |= (
                {"inputs": tuple(given), "axis": arguments.get("axis", -1)} if kind == "Concatenate" else {}
            )
        elif RECURRENT.fullmatch(kind):
            has_steps = arguments.get("return_sequences") and self._version < SEQUENCES_DROP_MASKS
            return arguments.get("mask") if has_steps else None
        else:
            return masks[0] if passes_mask(kind, self._version) else None
        op = kind if kind in ("Masking", "Embedding", "Concatenate") else "Merge"
        return self._add(f"{name}/mask", op, made, domain="mask")[0]

    def _bidirectional(self, layer: Layer, name: str, call: Call) -> list[_Value]:
        first, *states = _values_in(call.args)
        states, results = states or _values_in(call.kwargs.get("initial_state")), []
        half, has_steps = len(states) // 2, layer.layers[0].config.get("return_sequences", False)
        for at, (direction, each) in enumerate(zip(("forward_", "backward_"), layer.layers, strict=True)):
            own = {**call.kwargs, "initial_state": tuple(states[at * half : (at + 1) * half]) or None}
            inner = replace(each, config={**each.config, "zero_output_for_mask": has_steps})
            label = direction + each.name.removeprefix(direction)
            results.append(self._call(inner, f"{name}/{label}", Call((first,), own), 1))
        (forward, *ours), (backward, *theirs) = results
        mode = layer.config.get("merge_mode", "concat")
        arguments = {
            "inputs": (forward, backward, *ours, *theirs),
            "merge_mode": mode,
            "return_sequences": has_steps,
        }
        arguments["time_major"] = layer.layers[0].config.get("time_major", False)
        count = 1 + (mode is None)
        outputs = self._add(name, layer.kind, arguments, count + len(ours + theirs))
        return [
            _Value(each.name, forward.mask if at < count else None, forward.dtype)
            for at, each in enumerate(outputs)
        ]

    def _time_distributed(self, layer: Layer, name: str, call: Call) -> list[_Value]:
        """Its layer sees the steps as more of the batch."""
        given, inner = _values_in(call.args), layer.layers[0]

        def joined(value: _Value, label: str) -> _Value:
            (own,) = self._add(f"{name}/{label}", "TimeDistributed", {"inputs": value})
            return _Value(own.name, value.mask and joined(value.mask, f"{label}/mask"), value.dtype)

        def parted(value: _Value, label: str) -> _Value:
            return self._add(label, "TimeDistributed", {"inputs": value, "like": given[0]})[0]

        steps = tuple(joined(each, f"steps{at or ''}") for at, each in enumerate(given))
        kwargs = {key: value for key, value in call.kwargs.items() if key != "mask"}
        (result, *_) = self._call(
            inner, f"{name}/{inner.name}", Call((steps if steps[1:] else steps[0],), kwargs), 1
        )
        is_new = result.mask is not None and result.mask != steps[0].mask
        mask = parted(result.mask, f"{name}/mask") if result.mask and is_new else given[0].mask
        mask = mask if self._version < SEQUENCES_DROP_MASKS else None
        return [_Value(parted(result, name).name, mask, result.dtype)]

    def _cells(self, layer: Layer, name: str, call: Call) -> list[_Value]:
        """An `RNN` of one of Keras's own cells is the layer of that cell. Stacked ones follow each other."""
        stack = layer.layers[0]
        cells = stack.layers if stack.kind == "StackedRNNCells" else [stack]
        shared = {key: value for key, value in layer.config.items() if key != "cell"}
        has_states = (
            shared.get("return_state") or call.kwargs.get("initial_state") or _values_in(call.args)[1:]
        )
        is_simple = len(cells) == 1 or (cells and not (has_states or shared.get("go_backwards")))
        if not is_simple or any(each.domain or not each.kind.endswith("Cell") for each in cells):
            return self._layer(replace(layer, weights={}), name, call, 1)
        for at, cell in enumerate(cells, 1):
            config = cell.config | shared | ({} if at == len(cells) else {"return_sequences": True})
            own = replace(cell, kind=cell.kind.removesuffix("Cell"), config=config)
            outputs = self._layer(own, name if at == len(cells) else f"{name}/{cell.name}", call, 1)
            call = Call((outputs[0],), {})
        return outputs

    def _raw_op(self, layer: Layer, name: str, given: Sequence[_Value], count: int) -> list[_Value]:
        op, attributes = raw_node(layer, self._path)
        inputs, stated = [each.name for each in given], layer.config.get("constants")
        for key, value in sorted((int(k), v) for k, v in (stated or {}).items()):
            tensor = _constant(f"{name}/constant_{key}", decoded(value), attributes.get("T"))
            self._initializers[tensor.name] = tensor
            inputs.insert(key, tensor.name)
        return self._put(Node(name, op, tuple(inputs), (), attributes, domain=RAW_OPS), count)


def _constant(name: str, value: Any, dtype: Any) -> Tensor:
    """JSON keeps no type, so it is the op's where that is of the same kind."""
    import numpy as np

    values = np.array(value)
    wanted = np.dtype(dtype.to_numpy() if hasattr(dtype, "to_numpy") else bool)
    usual = {"f": np.float32, "i": np.int32, "U": np.bytes_}.get(values.dtype.kind, values.dtype)
    return Tensor.from_array(name, values.astype(wanted if wanted.kind == values.dtype.kind else usual))


def _count_calls(layer: Layer) -> int:
    """A nested model is inlined for each call, so a small file could ask for endless nodes."""
    return 1 + sum(max(len(each.calls), 1) * _count_calls(each) for each in layer.layers)


def _call_name(prefix: str, layer: Layer, number: int) -> str:
    return f"{prefix}{layer.name}@{number}" if number else prefix + layer.name


def _float_name(stated: ValueType) -> str | None:
    return stated.dtype.name if stated.dtype and "float" in stated.dtype.name else None


def _inputs_of(model: Layer) -> Iterator[tuple[str, ValueType]]:
    if model.kind != "Sequential":
        layers = {layer.name: layer for layer in model.layers}
        for ref in refs_in(decoded(model.config.get("input_layers"), True)):
            yield ref.layer, _type_of(layers[ref.layer].config)
    elif model.layers[0].kind == "InputLayer":
        yield model.layers[0].name, _type_of(model.layers[0].config)
    elif model.layers[0].is_model:
        yield from ((f"{model.layers[0].name}_input", each) for _, each in _inputs_of(model.layers[0]))
    else:
        first = model.layers[0]
        yield f"{first.name}_input", _type_of({"batch_shape": model.input_shape or None, **first.config})


def _type_of(config: Mapping[str, Any]) -> ValueType:
    shape, dtype = decoded(config.get("batch_input_shape") or config.get("batch_shape")), config.get("dtype")
    dims = tuple(size if type(size) is int else None for size in shape) if isinstance(shape, tuple) else None
    return ValueType(DTYPES.get(dtype if isinstance(dtype, str) else "float32", DTYPES["float32"]), dims)
