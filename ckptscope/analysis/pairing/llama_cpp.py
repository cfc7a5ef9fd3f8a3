"""What llama.cpp's converter does to a transformers model: its names, its order of rows, its offsets."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ckptscope.analysis.pairing.engine import Found
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Tensor
from ckptscope.readers.common.ties import embeddings_in, heads_in, unstored_head
from ckptscope.readers.settings import rope_settings

_INTERLEAVED = ("llama", "granite", "granitemoe", "olmo", "minicpm", "deci", "smollm3", "arcee")
_PLUS_ONE = ("gemma", "gemma2", "gemma3", "gemma-embedding", "nemotron")
_BY_HEAD = ("gptneox", "bloom")
_AS_THEY_ARE = """qwen2 qwen2moe qwen3 qwen3moe phi2 phi3 olmo2 olmoe stablelm starcoder2 command-r gpt2
bert""".split()  # noqa: SIM905
_LAYER = re.compile(r"(?:.*\.)?(?:layers?|h|blocks)\.([0-9]+)\.(.+)")
_EXPERT = re.compile(r".*\.experts\.([0-9]+)\.\w+")
_TOP = {
    r"(.*\.)?(embed_tokens|embed_in|wte|word_embeddings)": "token_embd",
    r"(.*\.)?wpe": "position_embd",
    r"lm_head|embed_out": "output",
    r"(\w+\.)?(norm|final_layer_?norm|ln_f)": "output_norm",
}
_IN_LAYER = {
    r"input_layernorm|ln_1": "attn_norm",
    r"self_attn\.([qkv])_proj": r"attn_\1",
    r"self_attn\.([qk])_(?:layer)?norm": r"attn_\1_norm",
    r"\w+\.(qkv_proj|query_key_value|c_attn)": "attn_qkv",
    r"self_attn\.(o_proj|dense)|(self_)?attention\.dense|attn\.c_proj": "attn_output",
    r"post_attention_layernorm": "post_attention_norm ffn_norm",
    r"pre_feedforward_layernorm|ln_2": "ffn_norm",
    r"post_feedforward_layernorm": "post_ffw_norm",
    r"mlp\.(gate|up|down)_proj": r"ffn_\1",
    r"mlp\.(gate_up_proj|dense_h_to_4h|c_fc|fc1)": "ffn_up",
    r"mlp\.(dense_4h_to_h|c_proj|fc2)": "ffn_down",
    r"(mlp|block_sparse_moe)\.gate": "ffn_gate_inp",
    r"\w+\.experts\.(?:[0-9]+\.)?(gate|up|down|gate_up)_proj": r"ffn_\1_exps",
    r"\w+\.experts\.[0-9]+\.w1": "ffn_gate_exps",
    r"\w+\.experts\.[0-9]+\.w2": "ffn_down_exps",
    r"\w+\.experts\.[0-9]+\.w3": "ffn_up_exps",
    r"mlp\.shared_experts?\.(gate|up|down)_proj": r"ffn_\1_shexp",
    r"mlp\.shared_expert_gate": "ffn_gate_inp_shexp",
}
"""Of several names, the first that the file has counts."""
_ARCHITECTURE = "general.architecture"


def llama_cpp(source: Weights, converted: Weights) -> Found:
    """The source is changed as the format requires, so a file that lacks the change differs from it."""
    stated = converted.model.metadata
    if not isinstance(kind := stated.get(_ARCHITECTURE), str) or _ARCHITECTURE in source.model.metadata:
        return
    if kind not in (*_INTERLEAVED, *_PLUS_ONE, *_BY_HEAD, *_AS_THEY_ARE):
        converted.doubt = f"what llama.cpp changes in the architecture {kind!r} is not known here"
    stacks: dict[str, set[int]] = {}
    for key in source.free():
        name = next((each for each in _names(key) if each in converted.entries), None)
        expert = _EXPERT.match(key)
        if name and expert and int(expert[1]) < converted.shape(name)[0]:
            stacks.setdefault(name, set()).add(number := int(expert[1]))
            yield key, converted.part(name, _row(converted, name, number))
        elif name and not expert and name not in converted.taken:
            yield _as_required(source, key, name, kind, stated), name
    for name, numbers in stacks.items():
        for number in {*range(converted.shape(name)[0])} - numbers:
            converted.part(name, _row(converted, name, number))
        converted.remove(name)
    if "output.weight" not in converted.entries:  # llama.cpp then takes the embedding for it.
        yield from (
            (key, "token_embd.weight")
            for key in heads_in(source.free())
            if "token_embd.weight" in converted.entries
        )
    elif "output.weight" not in converted.taken and unstored_head(source.model):
        yield embeddings_in(source.entries)[0], "output.weight"
    yield from _rope_factors(source, converted)


def _row(side: Weights, key: str, number: int) -> list[slice]:
    return [slice(number, number + 1), *[slice(None)] * (len(side.shape(key)) - 1)]


def _names(key: str) -> list[str]:
    module, _, part = key.rpartition(".") if key.endswith((".weight", ".bias")) else (key, "", "weight")
    layer = _LAYER.fullmatch(module)
    prefix, module, table = (f"blk.{layer[1]}.", layer[2], _IN_LAYER) if layer else ("", module, _TOP)
    found = (
        each.expand(names) for pattern, names in table.items() if (each := re.fullmatch(pattern, module))
    )
    return [f"{prefix}{name}.{part}" for name in next(found, "").split()]


def _as_required(side: Weights, key: str, name: str, kind: str, stated: Mapping[str, Any]) -> str:
    tensor, role = side.entries[key].tensor, name.split(".")[-2]
    heads = stated.get(f"{kind}.attention.head_count") or side.model.config.get("num_attention_heads")
    if role == "attn_k":
        heads = stated.get(f"{kind}.attention.head_count_kv") or heads
    if kind in _PLUS_ONE and name.endswith("norm.weight"):
        return side.derive(
            key, tensor.mapped(partial(operator.add, 1)), f"plus one, as {kind} needs", is_lossless=False
        )
    if kind == "gpt2" and tensor.ndim == 2 and name.startswith("blk."):
        return side.derive(key, tensor.transposed((1, 0)), "transposed")
    if (
        kind in _INTERLEAVED
        and role in ("attn_q", "attn_k")
        and (turned := _swapped(tensor, heads, 2, (0, 2, 1, 3)))
    ):
        return side.derive(key, turned, f"each head's rows interleaved, as {kind} needs")
    if kind in _BY_HEAD and role == "attn_qkv" and (turned := _swapped(tensor, heads, 3, (1, 0, 2, 3))):
        return side.derive(key, turned, f"all of Q, then K, then V, as {kind} needs")
    return key


def _swapped(tensor: Tensor, heads: Any, parts: int, order: tuple[int, ...]) -> Tensor | None:
    """Its rows, taken as [heads, parts, the rest], in another order."""
    if (
        type(heads) is not int
        or heads < 1
        or not (tensor.ndim and tensor.size)
        or tensor.shape[0] % (heads * parts)
    ):
        return None
    rows = tensor.shape[0]
    grouped = tensor.reshaped((heads, parts, rows // heads // parts, tensor.size // rows))
    return grouped.transposed(order).reshaped(tensor.shape)


def _rope_factors(source: Weights, converted: Weights) -> Found:
    """Llama 3's scaling of the rotary frequencies is a setting in the config, and a tensor in the file."""
    rope, name = rope_settings(source.model.config), "rope_freqs.weight"
    keys = ("rope_theta", "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
    numbers = [rope.get(key) for key in keys]
    if rope.get("rope_type") != "llama3" or not all(type(each) in (int, float) for each in numbers):
        return
    base, factor, low, high, length = np.array(numbers, np.float64)
    count = converted.entries[name].tensor.size if name in converted.entries else 2
    with np.errstate(all="ignore"):
        turns = length / (2 * np.pi * base ** (np.arange(count) / count))
        share = np.clip((turns - low) / (high - low), 0, 1)
        factors = 1 / ((1 - share) / factor + share)
    key = source.add(
        Tensor.from_array("rope_scaling", factors), "from the config", float(np.linalg.norm(factors))
    )
    if name in converted.entries:
        yield key, name
