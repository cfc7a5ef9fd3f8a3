"""A language model's output layer that shares its weight with the input embedding."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model, Role, Tensor, Usage
from ckptscope.model.storage.raw import RawStorage

_EMBEDDINGS = ("shared", "embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings")
_HEADS = ("lm_head", "embed_out", "proj_out", "predictions.decoder", "lm_head.decoder", "vocab_projector")
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_SAMPLE_NBYTES = 1024


def embeddings_in(names: Iterable[str]) -> list[str]:
    """The weights that transformers' models use for their input embeddings, the main one first."""
    return _weights_of(_EMBEDDINGS, names)


def heads_in(names: Iterable[str]) -> list[str]:
    return _weights_of(_HEADS, names)


def unstored_head(model: Model) -> str | None:
    """The name of a language model's output layer, if it is tied and so was stored only as the embedding."""
    generates = any(kind in str(model.config.get("architectures")) for kind in _GENERATING)
    is_tied = model.config.get("tie_word_embeddings", True) and embeddings_in(model.weights)
    return "lm_head.weight" if generates and is_tied and not heads_in(model.weights) else None


def _weights_of(modules: tuple[str, ...], names: Iterable[str]) -> list[str]:
    ends = tuple(f".{module}.weight" for module in modules)
    found = [name for name in names if f".{name}".endswith(ends)]
    return [name for end in ends for name in found if f".{name}".endswith(end)]


def with_tied_embeddings(model: Model) -> Model:
    """safetensors cannot store a tensor under two names, so some saves hold a tied weight twice."""
    if model.config.get("tie_word_embeddings", True) is not True:
        return model
    names = [*embeddings_in(model.tensors), *heads_in(model.tensors)]
    found = [model.tensors[name] for name in names if name not in model.usage]
    copies = [each.name for each in found[1:] if _looks_the_same(found[0], each)]
    ties = {name: Usage(Role.PARAMETER, tied_to=found[0].name) for name in copies}
    return replace(model, usage={**model.usage, **ties})


def _looks_the_same(a: Tensor, b: Tensor) -> bool:
    """transformers ties the two only if they are equal. A sample tells a copy from a trained weight."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    spans = [each.storage.span for each in (a, b) if isinstance(each.storage, RawStorage)]
    start = a.nbytes // 2
    nbytes = min(_SAMPLE_NBYTES, a.nbytes - start)
    with suppress(CkptscopeError):
        samples = [span._replace(offset=span.offset + start, nbytes=nbytes).read() for span in spans]
        return len(samples) == 2 and samples[0] == samples[1] and any(samples[0])
    return False
