"""The settings that change what a model computes, apart from its weights and its graph."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ckptscope.limits import MAX_NESTING
from ckptscope.model import Model

_IDLE = re.compile(
    r"_.*|.*(drop|_token_id|_version|dtype|initializer|_name_or_path|loss|_implementation|_cache|seed).*"
    r"|architectures|auto_map.*|id2label|label2id|(quantization|compression)(_config)?|output_.*|return_dict.*"
    r"|tie_\w+|torchscript|use_bfloat16|gradient_checkpointing|pretraining_tp|init_\w+|chunk_size_\w+"
    r"|task_\w+|problem_type|finetuning_task|tokenizer_class|prefix|summary_\w+|router_jitter_noise"
    r"|max_position_embeddings|n_ctx|max_window_layers|use_sliding_window|transformers\S*|unsloth\w*"
    r"|(max|min)_length|do_sample|temperature|top_[kp]|typical_p|num_(beam|return)\w+|\w+_penalty"
    r"|\w*no_repeat\w+|early_stopping|bad_words_ids|\w*suppress_tokens|remove_invalid_values"
    r"|inference_mode|revision|(target|exclude)_modules|modules_to_save|context_length"
)
"""In a config: what serves training, generation or bookkeeping, and what the weights show anyway."""
_IDLE_IN_LAYER = re.compile(
    r"name|dtype|trainable|seed|.*(initializer|regularizer|constraint|dropout|momentum|batch_\w*shape).*"
    r"|batch_size|unroll|implementation|unit_forget_bias|synchronized|input_length|quantization_config"
)
_IDLE_LAYERS = re.compile(r"InputLayer|\w*Dropout\w*|GaussianNoise|ActivityRegularization")
_IN_GGUF = {
    "rope.freq_base": "rope.rope_theta",
    "rope.scaling.factor": "rope.factor",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_eps layer_norm_epsilon norm_epsilon",
    "attention.head_count": "num_attention_heads n_head",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.sliding_window": "sliding_window",
    "block_count": "num_hidden_layers n_layer",
    "expert_used_count": "num_experts_per_tok",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "use_parallel_residual": "use_parallel_residual",
    "rope.scaling.type": "rope.rope_type",
}
_PLAIN_ROPE = "default"
_SAME_ACTIVATIONS = {"swish": "silu", "gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new"}


class Setting(NamedTuple):
    key: str
    a: Any
    b: Any

    def json(self) -> dict[str, Any]:
        return self._asdict()


def differing_settings(a: Model, b: Model) -> list[Setting]:
    """Among those that both state. One that a model leaves out has a default, which is not known here."""
    if _keras_layers(a) and _keras_layers(b):
        return list(_of_layers(_keras_layers(a), _keras_layers(b)))
    ours, theirs = _of_gguf(a), _of_gguf(b)
    if bool(ours) != bool(theirs):
        ours, theirs = ours or _in_gguf_terms(a), theirs or _in_gguf_terms(b)
    elif not ours:
        ours, theirs = _of_config(a.config), _of_config(b.config)
    return [
        Setting(key, value, theirs[key])
        for key, value in ours.items()
        if key in theirs and not _same(value, theirs[key])
    ]


def _same(a: Any, b: Any) -> bool:
    """A GGUF has its numbers as float32."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if float in (type(a), type(b)) and all(
        isinstance(each, int | float) and abs(each) < 1e300 for each in (a, b)
    ):
        return math.isclose(a, b, rel_tol=1e-6)
    if isinstance(a, str) and isinstance(b, str):
        return _SAME_ACTIVATIONS.get(a, a) == _SAME_ACTIVATIONS.get(b, b)
    return bool(a == b) or str(a) == str(b)


def rope_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """transformers has kept them at the top, in `rope_scaling` and in `rope_parameters`."""
    found = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    for key in ("rope_scaling", "rope_parameters"):
        found |= config[key] if isinstance(config.get(key), dict) else {}
    kind = found.pop("type", _PLAIN_ROPE)
    return {"rope_type": kind, **found} if found else {}


def _of_config(config: Mapping[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    found: dict[str, Any] = {}
    own = {
        key: value
        for key, value in config.items()
        if not key.startswith("rope_") or prefix.startswith("rope.")
    }
    own |= {} if prefix.startswith("rope.") else {"rope": rope_settings(config)}
    own |= {"sliding_window": None} if config.get("use_sliding_window") is False else {}
    for key, value in own.items():
        if _IDLE.fullmatch(key) or (value is None and key in ("head_dim", "n_inner", "num_key_value_heads")):
            continue
        if isinstance(value, dict) and depth < MAX_NESTING:
            found |= _of_config(value, f"{prefix}{key}.", depth + 1)
        else:
            found[prefix + key] = value
    return found


def _of_gguf(model: Model) -> dict[str, Any]:
    if not isinstance(kind := model.metadata.get("general.architecture"), str):
        return {}
    own = {
        key.removeprefix(f"{kind}."): value
        for key, value in model.metadata.items()
        if key.startswith(f"{kind}.")
    }
    found = {key: value for key, value in own.items() if not _IDLE.fullmatch(key)}
    scaling = found.get("rope.scaling.type", "none")
    return {**found, "architecture": kind, "rope.scaling.type": _PLAIN_ROPE if scaling == "none" else scaling}


def _in_gguf_terms(model: Model) -> dict[str, Any]:
    """llama.cpp keeps other kinds of scaling as tensors."""
    config = _of_config(model.config)
    if config.get("rope.rope_type") not in (_PLAIN_ROPE, "linear", "yarn"):
        config = {key: value for key, value in config.items() if key not in ("rope.rope_type", "rope.factor")}
    return {
        key: config[name]
        for key, names in _IN_GGUF.items()
        for name in names.split()
        if config.get(name) is not None
    }


class _Layer(NamedTuple):
    name: str
    kind: str
    config: dict[str, Any]
    inputs: list[str] | None


def _keras_layers(model: Model) -> list[_Layer]:
    """In order, with those of nested models and of wrappers."""
    found, pending = [], [model.metadata.get("model_config")]
    while pending:
        match pending.pop():
            case {"class_name": str(kind), "config": dict(config), **rest}:
                inner = config.get("layers")
                nested = (
                    inner
                    if isinstance(inner, list)
                    else [config.get(k) for k in ("layer", "backward_layer", "cell")]
                )
                pending += nested[::-1]
                if not isinstance(inner, list):
                    nodes = rest.get("inbound_nodes")
                    inputs = re.findall(r"\['([^']+)', [0-9]+, [0-9]+", str(nodes)) if nodes else None
                    found.append(_Layer(str(config.get("name")), kind, config, inputs))
    return found


def _of_layers(all_a: list[_Layer], all_b: list[_Layer]) -> Iterator[Setting]:
    """By position, as layers are numbered anew each time that a model is built."""
    ours, theirs = (
        [each for each in side if not _IDLE_LAYERS.fullmatch(each.kind)] for side in (all_a, all_b)
    )
    if len(ours) != len(theirs):
        yield Setting("layers", [each.kind for each in ours], [each.kind for each in theirs])
        return
    names = {y.name: x.name for x, y in zip(all_a, all_b, strict=False)} if len(all_a) == len(all_b) else {}
    known = {*names.values()}
    for x, y in zip(ours, theirs, strict=True):
        if x.kind != y.kind:
            yield Setting(f"{x.name}.class", x.kind, y.kind)
            continue
        for key in (key for key in x.config if key in y.config and not _IDLE_IN_LAYER.fullmatch(key)):
            a, b = (_layer_value(each.config[key]) for each in (x, y))
            # Keras 2 writes an axis as a list, counted from the front, and Keras 3 as it was given.
            is_respelt = key == "axis" and isinstance(a, list) != isinstance(b, list)
            if key not in ("layer", "backward_layer", "cell") and not (is_respelt or _same(a, b)):
                yield Setting(f"{x.name}.{key}", a, b)
        read = [each if each in known else None for each in x.inputs or ()]  # Nested models are not.
        if names and x.inputs and y.inputs and read != [names.get(each) for each in y.inputs]:
            yield Setting(f"{x.name}.inputs", x.inputs, y.inputs)


def _layer_value(value: Any) -> Any:
    match value:
        case {"class_name": "__tuple__", "items": items}:
            return items
        case {"class_name": kind, "config": dict(config)}:
            return {"class": kind, **{k: v for k, v in config.items() if not _IDLE_IN_LAYER.fullmatch(k)}}
    return value


def layer_epsilons(model: Model) -> dict[str, float]:
    """By the name of a Keras layer."""
    stated = ((layer.name, layer.config.get("epsilon")) for layer in _keras_layers(model))
    return {name: value for name, value in stated if isinstance(value, float)}


def input_factors(model: Model) -> list[float]:
    """What a Keras model's `Rescaling` layers multiply by."""
    stated = (layer.config.get("scale") for layer in _keras_layers(model) if layer.kind == "Rescaling")
    return [value for value in stated if isinstance(value, float)]
