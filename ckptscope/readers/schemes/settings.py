"""Where quantizers leave their settings: the config, a file of their own, or the weights' metadata."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model
from ckptscope.readers.common.text import parse_json_object
from ckptscope.readers.hugging_face import CONFIG, QUANTIZATION_KEYS, read_settings
from ckptscope.sources import Location

_OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq", "hf_quant_config.json": "modelopt"}
_OLD_KEYS = {"w_bit": "bits", "q_group_size": "group_size"}
_AUTO_ROUND = {"auto_round:auto_gptq": "gptq", "auto_round:auto_awq": "awq"}


def stated_settings(model: Model) -> dict[str, Any] | None:
    """Those that have been read with the model."""
    if isinstance(text := model.metadata.get(QUANTIZATION_KEYS[0]), str):
        with suppress(CkptscopeError):
            return _normalized(parse_json_object(text, where=model.path), "")
    return _in_config(model.config)


def settings_in(folder: Location) -> dict[str, Any] | None:
    """For weights under an unusual name, or from before quantizers wrote into the config."""
    for name, method in {CONFIG: "", **_OWN_FILES}.items():
        with suppress(CkptscopeError):
            values = read_settings(folder / name)
            if found := _normalized(values, method) if method else _in_config(values):
                return found
    return None


def _in_config(config: Any) -> dict[str, Any] | None:
    """MLX's `quantization` comes first, since it leaves the config of the model that it converted."""
    for holder in (config, config.get("text_config")):
        for key in QUANTIZATION_KEYS[::-1] if isinstance(holder, dict) else ():
            if isinstance(values := holder.get(key), dict) and values:
                return _normalized(values, "mlx" if key == "quantization" else "")
    return None


def _normalized(values: dict[str, Any], method: str) -> dict[str, Any]:
    if values.get("load_in_4bit") or values.get("load_in_8bit"):
        method = "bitsandbytes"
    elif "quant_algo" in values:
        method = "modelopt"
    method = str(values.get("quant_method") or method or ("mlx" if "bits" in values else "unnamed")).lower()
    method = _AUTO_ROUND.get(str(values.get("packing_format")), method.replace("_tensors", "-tensors"))
    return {**{_OLD_KEYS.get(key, key): value for key, value in values.items()}, "quant_method": method}
