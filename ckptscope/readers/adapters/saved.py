"""What PEFT saves: `adapter_config.json`, and tensors under `base_model.model.` and a module's path."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any

from ckptscope.errors import CorruptFileError, NotFoundError, UnsupportedError, UsageError, quote_names
from ckptscope.model import Kind, Model, Tensor
from ckptscope.readers.common.patterns import fits_pattern
from ckptscope.readers.hugging_face import ADAPTER_CONFIG, read_settings
from ckptscope.sources import Location

_PREFIX = "base_model.model."
_PART = re.compile(
    r"(.+)\.(lora_[AB]|lora_embedding_[AB]|lora_magnitude_vector)(?:\.default)?(?:\.weight|(\.bias))?"
)
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")
_FOREIGN = re.compile(r"lora_|trainable_tokens|original_module")
_HARMLESS = frozenset({"use_dora", "use_rslora", "eva_config", "runtime_config", "velora_config"})
_VARIANTS = ("alora_invocation_tokens", "layer_replication", "target_parameters", "trainable_token_indices")
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
"""The other values of `init_lora_weights` change the base's weights too, in a way that is not saved."""
_MERGE_IT = "Merge it with PEFT's merge_and_unload, and open the result."


@dataclass
class Adapter:
    model: Model
    settings: dict[str, Any]
    settings_file: str
    modules: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """By a module's path, its parts: `lora_A`, `lora_B.bias` and so on."""
    replacements: dict[str, Tensor] = field(default_factory=dict)
    """Whole weights, by their names in the base."""

    def matrices(self, module: str) -> tuple[Tensor, Tensor]:
        """Its A and B. Raises unless its parts fit each other and the config."""
        parts, where, hint = self.modules[module], self.model.path, "Save the adapter again."
        keys = (
            ("lora_embedding_A", "lora_embedding_B") if "lora_embedding_A" in parts else ("lora_A", "lora_B")
        )
        needed = [*keys, *(["lora_magnitude_vector"] if self.settings.get("use_dora") else [])]
        if parts.keys() - {"lora_B.bias"} != {*needed}:
            message = f"has {', '.join(parts)} for {module!r}, where its config needs {', '.join(needed)}"
            raise CorruptFileError(message, where=where, hint=hint)
        down, up = parts[keys[0]], parts[keys[1]]
        if down.ndim < 2 or not down.size or up.shape[1:2] != down.shape[:1] or math.prod(up.shape[2:]) != 1:
            message = f"the matrices of {module!r} are {list(down.shape)} and {list(up.shape)}"
            raise CorruptFileError(message, where=where, hint=hint)
        return down, up

    def targets(self, module: str) -> bool:
        """Whether the config plainly names the module. Patterns and choices of layers are not followed."""
        names = self.settings.get("target_modules")
        is_narrowed = self.settings.get("layers_to_transform") is not None or self.settings.get(
            "exclude_modules"
        )
        return (
            isinstance(names, list)
            and not is_narrowed
            and any(f".{module}".endswith(f".{each}") for each in names)
        )

    def factor(self, module: str, rank: int) -> float:
        """What the product of the two matrices is multiplied by."""
        if (stated := self._setting(module, "r", "rank_pattern")) != rank:
            message = f"gives {module!r} the rank {stated:g}, but its matrices have the rank {rank}"
            raise CorruptFileError(message, where=self.settings_file, hint="It may be another adapter's.")
        alpha = self._setting(module, "lora_alpha", "alpha_pattern")
        return alpha / (math.sqrt(rank) if self.settings.get("use_rslora") else rank)

    def _setting(self, module: str, key: str, patterns: str) -> float:
        value, by_pattern = self.settings.get(key, 8), self.settings.get(patterns)
        for pattern, own in by_pattern.items() if isinstance(by_pattern, dict) else ():
            if fits_pattern(rf"(.*\.)?({pattern})$", module, self.settings_file):
                value = own
                break
        if not isinstance(value, int | float) or not abs(value) < 1e30:
            raise CorruptFileError(
                f"gives {key} as {value!r:.40}, which is no number", where=self.settings_file
            )
        return float(value)


def read_adapter(saved: Model, folder: Location) -> Adapter:
    """Raises unless every tensor and setting is understood."""
    file = folder / ADAPTER_CONFIG
    if not file.is_file():
        hint = "Name the folder that PEFT's save_pretrained wrote. The scaling is stated only in that file."
        raise NotFoundError(f"has no {ADAPTER_CONFIG} beside it", where=saved.path, hint=hint)
    return adapter_of(saved, read_settings(file), str(file))


def adapter_of(saved: Model, settings: dict[str, Any], settings_file: str) -> Adapter:
    adapter = Adapter(saved, settings, settings_file)
    _check_settings(settings, settings_file)
    for problem in (each for each in saved.problems if not each.is_warning):
        raise CorruptFileError(problem.message, hint=problem.hint)
    if not saved.tensors:
        hint = "Saving under DeepSpeed ZeRO-3 or FSDP without gathering the weights leaves such a file."
        raise UsageError("is an adapter with no weights", where=saved.path, hint=hint)
    unknown = []
    for key, tensor in saved.weights.items():
        name = key.removeprefix(_PREFIX)
        if found := _PART.fullmatch(name):
            adapter.modules.setdefault(found[1], {})[found[2] + (found[3] or "")] = tensor
        else:
            adapter.replacements[_WRAPPER.sub("", name)] = tensor
        if (tensor.dtype.kind is not Kind.FLOAT if found else _FOREIGN.search(name)) or name == key:
            unknown.append(key)
    if unknown:
        message = f"has tensors that cannot be applied: {quote_names(unknown, 3)}"
        raise UnsupportedError(message, where=saved.path, hint=_MERGE_IT)
    return adapter


def _check_settings(settings: dict[str, Any], where: str) -> None:
    """A switch that is unknown here may change what the tensors mean, so it is refused too."""
    if (kind := str(settings.get("peft_type", "LORA"))).upper() != "LORA":
        raise UnsupportedError(
            f"is of the type {kind}; only LoRA can be applied", where=where, hint=_MERGE_IT
        )
    for key, value in settings.items():
        is_switch = key.startswith("use_") or key.endswith("_config") or key in _VARIANTS
        changes_base = key == "init_lora_weights" and value not in _PLAIN_STARTS
        if changes_base or (is_switch and value and key not in _HARMLESS):
            message = f"sets {key} to {value!r:.60}, which cannot be applied"
            raise UnsupportedError(message, where=where, hint=_MERGE_IT)
