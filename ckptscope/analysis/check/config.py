"""Weights that contradict their model's config. Architectures differ, so a doubt is no finding."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.pairing.engine import grouped
from ckptscope.errors import CorruptFileError, UnsupportedError, UsageError, quote_names
from ckptscope.model import Model, Role, Tensor
from ckptscope.readers.common.ties import embeddings_in, heads_in
from ckptscope.readers.hugging_face import ADAPTER_CONFIG

_LAYER = re.compile(r"((?:.*?\.)??(?:layers?|h|blocks?|blk)\.)([0-9]{1,5})\.(.+)")
_COUNTS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_WIDTHS = ("hidden_size", "n_embd", "d_model")
_REGULAR = """bert bloom distilbert falcon gemma gemma2 gemma3_text gpt2 gpt_neox gptj llama mistral
mixtral olmo olmo2 opt phi phi3 qwen2 qwen3 roberta starcoder2 vit xlm-roberta""".split()  # noqa: SIM905
"""In these, every layer has the same weights, and the sizes below hold."""
_LIKE_LLAMA = ("gemma", "gemma2", "gemma3_text", "llama", "mistral", "olmo2", "qwen2", "qwen3")
_LLAMA_MODULES = (
    *(f"self_attn.{each}_proj" for each in "qkvo"),
    *(f"mlp.{each}_proj" for each in ("gate", "up", "down")),
    "post_attention_layernorm",
)
_ROWS = {
    r"self_attn\.o_proj|mlp\.down_proj": ("hidden_size",),
    r"mlp\.(up|gate)_proj|intermediate\.dense": ("intermediate_size",),
    r"layers\.[0-9]+\.mlp\.dense_h_to_4h": ("intermediate_size",),  # BLOOM and Falcon ignore that setting.
    r"self_attn\.q_proj": ("num_attention_heads", "head_dim"),
    r"self_attn\.[kv]_proj": ("num_key_value_heads", "head_dim"),
    r"position_embeddings": ("max_position_embeddings",),
    r"wpe": ("n_positions",),
}
"""The settings whose product is the number of a weight's rows."""
_COLUMNS = {
    r"mlp\.(up|gate)_proj|self_attn\.[qkv]_proj|intermediate\.dense": ("hidden_size",),
    r"mlp\.down_proj": ("intermediate_size",),
    r"self_attn\.o_proj": ("num_attention_heads", "head_dim"),
}
_HINT = "transformers would refuse it, or fill in random weights. The config may be another save's."

_Weights = Mapping[str, Tensor]


def config_faults(model: Model) -> Iterator[Finding]:
    """A lost shard, or emptied weights, are faults of their own."""
    weights = {name: each for name, each in model.weights.items() if model.role(name) is Role.PARAMETER}
    if model.unlisted_losses() or not all(each.size for each in weights.values()):
        return
    config, kind = model.config, model.metadata.get("general.architecture")
    if type(blocks := model.metadata.get(f"{kind}.block_count")) is int:
        config = {"model_type": None, _COUNTS[0]: blocks}
    if "model_type" not in config:
        return
    where = model.config_file or model.path
    for message, is_warning in _layer_faults(config, weights):
        yield Finding("config", None, f"{where}: {message}", None if is_warning else _HINT, is_warning)
    if _is_regular(config) and (absent := _absent_modules(config, model.weights)):
        yield Finding("config", None, f"{where}: its model needs {absent}", _HINT)
    sound = {name: each for name, each in weights.items() if not each.storage.fault}
    for message in _size_faults(config, sound, is_whole=len(sound) == len(weights)):
        yield Finding("config", None, f"{where}: {message}", _HINT)


def adapter_faults(model: Model) -> Iterator[Finding]:
    """What is wrong with a LoRA adapter whatever its base."""
    if "peft_type" not in model.config or not all(each.is_warning for each in model.problems):
        return
    if not all(each.size for each in model.weights.values()):  # That is a finding of its own.
        return
    from ckptscope.readers.adapters.saved import adapter_of

    try:
        adapter = adapter_of(model, dict(model.config), f"{model.path}, its {ADAPTER_CONFIG}")
        for module in adapter.modules:
            adapter.factor(module, adapter.matrices(module)[0].shape[0])
    except CorruptFileError as error:
        yield Finding("config", None, error.summary, error.hint)
    except (UnsupportedError, UsageError):
        pass  # Another kind of adapter, or one with no weights, which is a finding of its own.


def _absent_modules(config: Mapping[str, Any], names: Collection[str]) -> str | None:
    """What no layer has, or what lies outside the layers. Only transformers' own names are known."""
    layers = [found for found in map(_LAYER.fullmatch, names) if found]
    embeddings, heads = embeddings_in(names), heads_in(names)
    if not layers and (count := _number(config, *_COUNTS)) and (embeddings or heads):
        return f"{count[1]:,} layers, and none is stored"
    parts = {found[3].rpartition(".")[0] for found in layers}
    if config["model_type"] not in _LIKE_LLAMA or parts.isdisjoint(_LLAMA_MODULES):
        return None
    has_table = embeddings or (heads and config.get("tie_word_embeddings") is not False)
    needed = [*_LLAMA_MODULES, "norm", *([] if has_table else ["embed_tokens"])]
    absent = [each for each in needed if not any(f".{each}." in f".{name}." for name in names)]
    return f"weights for {quote_names(absent)}, and none is stored" if absent else None


def _number(config: Any, *keys: str) -> tuple[str, int] | None:
    stated = ((key, config.get(key)) for key in keys) if isinstance(config, Mapping) else ()
    return next(((key, value) for key, value in stated if type(value) is int and 0 < value < 1 << 31), None)


def _is_regular(config: Mapping[str, Any]) -> bool:
    return config["model_type"] in _REGULAR and not (config.get("auto_map") or config.get("pruned_heads"))


def _layer_faults(config: Mapping[str, Any], weights: _Weights) -> Iterator[tuple[str, bool]]:
    series = grouped(filter(None, map(_LAYER.fullmatch, weights)), lambda found: found[1])
    by_part = grouped(series, lambda prefix: _count_for(config, prefix))
    for stated, prefixes in by_part.items():
        prefix = max(prefixes, key=lambda each: sum(weights[found[0]].size for found in series[each]))
        layers = grouped(series[prefix], lambda found: int(found[2]))
        if stated is None or stated[1] > 100_000:
            continue
        key, count = stated
        if absent := [f"{prefix}{number}" for number in range(count) if number not in layers]:
            yield f"its {key} is {count}, but there are no weights for {quote_names(absent, 3)}", False
        elif len(layers) > count + sum(
            value for _, value in filter(None, [_number(config, "num_nextn_predict_layers")])
        ):
            yield f"its {key} is {count}, so {len(layers) - count} of the stored layers would go unused", True
        if _is_regular(config):
            parts = {found[3] for found in series[prefix] if found[3].endswith(("weight", "bias"))}
            lacking = [f"{prefix}{n}.{part}" for n in layers if n < count for part in sorted(parts)]
            if lacking := [name for name in lacking if name not in weights]:
                yield f"its model needs {quote_names(lacking, 3)}, which only other layers have", False


def _count_for(config: Mapping[str, Any], prefix: str) -> tuple[str, int] | None:
    """The setting that counts the layers in this scope."""
    if inner := [key for key in ("text_config", "vision_config") if key in config]:
        words = {"text_config": "text|language", "vision_config": "vision|visual"}
        return next((_number(config[key], *_COUNTS) for key in inner if re.search(words[key], prefix)), None)
    if not config.get("is_encoder_decoder") and "decoder_layers" not in config:
        return _number(config, *_COUNTS)
    if re.search(r"(^|\.)decoder\.(layers|block)\.$", prefix):
        return _number(config, "decoder_layers", "num_decoder_layers")
    return (
        _number(config, "encoder_layers", "num_layers")
        if re.search(r"(^|\.)encoder\.(layers|block)\.$", prefix)
        else None
    )


def _size_faults(config: Mapping[str, Any], weights: _Weights, *, is_whole: bool) -> Iterator[str]:
    sizes = {size for each in weights.values() for size in each.shape}
    if config.get("auto_map") or any(key.endswith("_config") and "quant" not in key for key in config):
        return
    if (width := _number(config, *_WIDTHS)) and is_whole and sizes and width[1] not in sizes:
        yield f"its {width[0]} is {width[1]:,}, which is the size of no weight"
    embeddings, is_regular = embeddings_in(weights), _is_regular(config)
    if (
        (words := _number(config, "vocab_size"))
        and embeddings
        and not any("pad" in k and "vocab" in k for k in config)
    ):
        tables = [*embeddings, *heads_in(weights)]
        wrong = [name for name in tables if weights[name].shape[:1] != words[1:]]
        if wrong and (is_regular or words[1] not in sizes):
            yield f"its vocab_size is {words[1]:,}, but {wrong[0]!r} is {list(weights[wrong[0]].shape)}"
    if not is_regular:
        return
    has_own_head = (
        "ForCausalLM" in str(config.get("architectures")) and config.get("tie_word_embeddings") is False
    )
    if is_whole and has_own_head and not heads_in(weights):
        yield "its tie_word_embeddings is false, but no output layer is stored"
    if (
        width
        and (heads := _number(config, "num_attention_heads"))
        and not config["model_type"].startswith(("gemma", "qwen3"))
    ):
        config = {**config, "head_dim": config.get("head_dim") or width[1] // heads[1]}
    for axis, pattern, keys in (
        (at, *each) for at, table in enumerate((_ROWS, _COLUMNS)) for each in table.items()
    ):
        factors = [found[1] for key in keys if (found := _number(config, key))]
        fits = re.compile(rf"(^|\.)({pattern})\.weight$").search
        size = (math.prod(factors),)
        wrong = [name for name, each in weights.items() if fits(name) and each.shape[axis : axis + 1] != size]
        if len(factors) == len(keys) and wrong:
            stated = " and ".join(f"{key} is {value:,}" for key, value in zip(keys, factors, strict=True))
            yield f"its {stated}, but {wrong[0]!r} is {list(weights[wrong[0]].shape)}"
