"""A base model with a LoRA, rsLoRA or DoRA adapter applied."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ckptscope.errors import UsageError, quote_names
from ckptscope.model import Kind, Model, Problem, Tensor, TensorMap
from ckptscope.model.storage.low_rank import Update
from ckptscope.readers.adapters.saved import Adapter
from ckptscope.readers.common.ties import embeddings_in, heads_in, unstored_head

_CONV1D = ("c_attn", "c_proj", "c_fc", "q_attn")
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
"""These keep those layers' weights with their inputs first, whatever `fan_in_fan_out` says."""
_MAX_MISFITS = 5


def with_adapter(base: Model, adapter: Adapter) -> Model:
    """The weights with which PEFT's adapted model computes."""
    if base.graph is not None:
        hint = "Apply it to the model from which the graph was exported."
        raise UsageError("has a graph, whose weights an adapter cannot change", where=base.path, hint=hint)
    merge = _Merge(_untied(base, adapter), adapter)
    for name, tensor in adapter.replacements.items():
        merge.put(name, tensor)
    for module, parts in adapter.modules.items():
        merge.update(module, parts)
    if misfits := merge.misfits:
        more = [f"and {len(misfits) - _MAX_MISFITS:,} more"] if misfits[_MAX_MISFITS:] else []
        made_for = adapter.settings.get("base_model_name_or_path")
        raise UsageError(
            "\n".join([f"does not fit {base.path}:", *misfits[:_MAX_MISFITS], *more]),
            where=adapter.model.path,
            hint=f"It was made for {made_for!r:.200}." if made_for else "Name the base that it was made for.",
        )
    return merge.result()


def _untied(base: Model, adapter: Adapter) -> Model:
    """An adapter changes an embedding or an output layer alone, even where the base ties the two."""
    touched = [*adapter.replacements, *(f"{module}.weight" for module in adapter.modules)]
    embeddings, heads = embeddings_in(base.weights), heads_in(touched)
    stays_tied = adapter.settings.get("ensure_weight_tying")
    if not embeddings or not (heads or embeddings_in(touched)) or stays_tied:
        return base
    is_tied = base.config.get("tie_word_embeddings", True) and not heads_in(base.weights)
    head = heads[0] if heads and is_tied else unstored_head(base)
    ties = [name for name, usage in base.usage.items() if usage.tied_to in embeddings]
    if not (head or ties):
        return base
    copies = [replace(base.weights[embeddings[0]], name=head)] if head else []
    note = f"the adapter unties {head or ties[0]} from {embeddings[0]}; keeping the tie is wrong"
    return replace(
        base,
        tensors=TensorMap([*base.tensors.values(), *copies]),
        usage={name: usage for name, usage in base.usage.items() if name not in ties},
        config={**base.config, "tie_word_embeddings": False} if base.config else {},
        notes=(*base.notes, note),
    )


class _Merge:
    def __init__(self, base: Model, adapter: Adapter) -> None:
        self._base, self._adapter = base, adapter
        self._tensors, self._schemes = dict(base.tensors.items()), dict(base.quantized)
        self._weights = dict(base.weights.items())
        self._config, self._notes = dict(base.config), list(base.notes)
        self._by_inner_name = {name.partition(".")[2]: name for name in self._weights}
        self.misfits: list[str] = []

    def _own_name(self, name: str) -> str | None:
        """Either may have been saved from the bare model, and so lack the first scope."""
        found = (each for each in (name, name.partition(".")[2]) if each in self._weights)
        return next(found, None) or self._by_inner_name.get(name)

    def put(self, name: str, new: Tensor) -> None:
        """A saved module may be a new head, or have another number of rows: more tokens, or other labels."""
        if (own := self._own_name(name)) is None:
            saved = self._adapter.settings.get("modules_to_save")
            if isinstance(saved, list) and any(f"{each}." in name for each in saved):
                self._tensors[name] = self._weights[name] = replace(new, name=name)
                self._notes.append(f"the adapter adds {name}")
            else:
                self.misfits.append(f"the base has no {name!r}")
            return
        old = self._weights[own]
        if old.shape[1:] != new.shape[1:] or old.ndim != new.ndim:
            self.misfits.append(
                f"{own!r} is {list(old.shape)} in the base, and {list(new.shape)} in the adapter"
            )
            return
        if old.shape != new.shape:
            self._notes.append(f"the adapter resizes {own} from {list(old.shape)} to {list(new.shape)}")
            if embeddings_in([own]) and self._config.get("vocab_size") == old.shape[0]:
                self._config["vocab_size"] = new.shape[0]
        for key in self._schemes.pop(own).stored if own in self._schemes else ():
            del self._tensors[key]
        self._tensors[own] = self._weights[own] = replace(new, name=own)

    def update(self, module: str, parts: dict[str, Tensor]) -> None:
        is_embedding = "lora_embedding_A" in parts
        down, up = self._adapter.matrices(module)
        if (name := self._own_name(f"{module}.weight")) is None:
            self.misfits.append(f"the base has no {module + '.weight'!r}")
            return
        rank, shape, lengths = (
            down.shape[0],
            (up.shape[0], *down.shape[1:]),
            parts.get("lora_magnitude_vector"),
        )
        factor, weight = self._adapter.factor(module, rank), self._weights[name]
        down, up = down.reshaped((rank, down.size // rank)), up.reshaped(up.shape[:2])
        fits = weight.dtype.kind is Kind.FLOAT and (lengths is None or lengths.size == shape[0])
        if fits and weight.shape == shape[::-1] and (is_embedding or self._is_transposed(name)):
            self._change(name, Update(down.transposed((1, 0)), up.transposed((1, 0)), factor, lengths, True))
        elif (fits and weight.shape == shape and not is_embedding) or weight.storage.fault:
            self._change(name, Update(up, down, factor, lengths))
        else:
            wanted = shape[::-1] if is_embedding or self._is_transposed(name) else shape
            self.misfits.append(
                f"{name!r} is {weight.dtype} {list(weight.shape)}; its update is {list(wanted)}"
            )
        if bias := parts.get("lora_B.bias"):
            self._add_to_bias(name.removesuffix("weight") + "bias", bias, factor)

    def _is_transposed(self, name: str) -> bool:
        """Quantizers turn such a layer into a plain one."""
        if name in self._schemes or self._weights[name].ndim != 2:
            return False
        if self._config.get("model_type") in _CONV1D_MODELS:
            return name.split(".")[-2] in _CONV1D
        return bool(self._adapter.settings.get("fan_in_fan_out"))

    def _add_to_bias(self, name: str, bias: Tensor, factor: float) -> None:
        if name not in self._weights or self._weights[name].shape != (bias.size,):
            self.misfits.append(f"the base has no {name!r} of {bias.size} values")
        else:
            self._change(
                name, Update(bias.reshaped((bias.size, 1)), Tensor.from_array(name, [[1.0]]), factor)
            )

    def _change(self, name: str, update: Update) -> None:
        if self._weights[name].storage.fault:
            return
        if (weight := self._schemes.get(name)) is None:
            self._tensors[name] = update.applied_to(self._tensors[name])
        else:
            decode = partial(_decoded_and_updated, weight.decode, update)
            self._schemes[name] = weight._replace(decode=decode, is_adapted=True)

    def _unadapted(self) -> Iterator[Problem]:
        """PEFT warns of these too, and leaves them as they are."""
        adapter = self._adapter
        touched = {
            self._own_name(name)
            for name in (*adapter.replacements, *(f"{each}.weight" for each in adapter.modules))
        }
        absent = [
            name
            for name, weight in self._base.weights.items()
            if weight.ndim > 1 and name not in touched and adapter.targets(name.removesuffix(".weight"))
        ]
        if absent:
            message = f"{adapter.model.path}: lacks tensors for its targets {quote_names(absent, 3)}"
            yield Problem(
                "partial-adapter",
                message,
                "They stay as in the base. The save may be incomplete.",
                is_warning=True,
            )

    def result(self) -> Model:
        base, saved = self._base, self._adapter.model
        return replace(
            base,
            tensors=TensorMap(self._tensors.values(), base.tensors.aliases),
            usage={k: replace(u, quantization=None) for k, u in base.usage.items() if k in self._tensors},
            schemes=self._schemes,
            config=self._config,
            metadata={**base.metadata, **self._config},
            notes=tuple(self._notes),
            problems=(*base.problems, *saved.problems, *self._unadapted()),
            sources=(*base.sources, *saved.sources),
        )


def _decoded_and_updated(decode: Callable[..., Tensor], update: Update, *stored: Tensor) -> Tensor:
    return update.applied_to(decode(*stored))
