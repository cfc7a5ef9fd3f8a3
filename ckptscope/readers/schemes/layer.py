"""One quantized weight's stored tensors and settings, as a scheme's rule sees them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptscope.errors import CkptscopeError, CorruptFileError, NotFoundError, UnsupportedError
from ckptscope.model import QuantizedWeight, Tensor
from ckptscope.readers.common.undecodable import refused, unknown_scheme

_MIXED_UP = "The config and the weights may be from two different models."


@dataclass
class Layer:
    """A rule takes its tensors first, so that a weight which cannot be decoded still accounts for them."""

    name: str
    """The weight's, as in the unquantized model."""
    codes: Tensor
    tensors: Mapping[str, Tensor]
    settings: Mapping[str, Any] | None
    """The model's `quantization_config`."""
    metadata: Mapping[str, Any]
    path: str
    scheme: str
    bits: int = 0
    shape: tuple[int, ...] | None = None
    """The weight's, once it is known."""
    taken: list[Tensor] = field(default_factory=list)

    @property
    def module(self) -> str:
        """With its last dot."""
        return self.name[: self.name.rfind(".") + 1]

    @property
    def where(self) -> str:
        return f"{self.path}, weight {self.name!r}"

    def take(self, *names: str) -> list[Tensor | None]:
        found = [self.tensors.get(name) for name in names]
        self.taken += filter(None, found)
        return found

    def need(self, tensor: Tensor | None, name: str) -> Tensor:
        if tensor is None:
            hint = "A shard may be missing, or a tool that does not know the scheme has dropped it."
            raise NotFoundError(f"lacks {name!r}, which {self.scheme} needs", where=self.where, hint=hint)
        return tensor

    def need_settings(self) -> Mapping[str, Any]:
        if self.settings is None:
            raise NotFoundError(
                f"is quantized with {self.scheme}, but no config.json with its settings lies beside it",
                where=self.path,
                hint="Put the model's config.json, with its quantization_config, into the same folder.",
            )
        return self.settings

    def integer(self, settings: Mapping[str, Any], key: str, default: int | None = None) -> int:
        value = settings.get(key, default)
        if type(value) is not int or not (0 < value < 1 << 31 or value == -1 == default):
            raise CorruptFileError(f"its config gives {key} as {value!r:.40}", where=self.where)
        return value

    def expect(self, tensor: Tensor, shape: tuple[int, ...], because: str) -> None:
        if tensor.shape != shape:
            message = (
                f"{tensor.name!r} has the shape {list(tensor.shape)}, not {list(shape)} as {because} need"
            )
            raise CorruptFileError(message, where=self.where, hint=_MIXED_UP)

    def expect_words(self, tensor: Tensor, bits: int, least_rank: int = 2, most_rank: int = 32) -> None:
        if tensor.dtype.bits != bits or not least_rank <= tensor.ndim <= most_rank or not tensor.size:
            raise self.unsupported(f"{tensor.name!r} is {tensor.dtype} {list(tensor.shape)}")

    def contradiction(self, message: str) -> CorruptFileError:
        return CorruptFileError(message, where=self.where, hint=_MIXED_UP)

    def unsupported(self, why: str) -> UnsupportedError:
        return unknown_scheme(self.scheme, why, self.where)

    def weight(self, detail: str, decode: Callable[..., Tensor], *parts: Tensor | None) -> QuantizedWeight:
        """`decode` gets the codes and then `parts`."""
        stored = tuple(dict.fromkeys(each.name for each in (self.codes, *self.taken)))
        names = [None if each is None else each.name for each in (self.codes, *parts)]

        def from_stored(*tensors: Tensor) -> Tensor:
            given = dict(zip(stored, tensors, strict=True))
            return decode(*(None if name is None else given[name] for name in names))

        scheme = f"{self.scheme}, {detail}" if detail else self.scheme
        return QuantizedWeight(scheme, self.bits, stored, from_stored)


class Rule(NamedTuple):
    scheme: str
    methods: tuple[str, ...]
    """The values of `quant_method` under which it applies. It also does where there is no config."""
    weight_name: Callable[[Tensor, Mapping[str, Tensor], str], str | None]
    """From a tensor, all tensors and the method: the weight whose codes the tensor holds, if any."""
    read: Callable[[Layer], QuantizedWeight]


def decoded(layer: Layer, read: Callable[[Layer], QuantizedWeight]) -> QuantizedWeight:
    """What the rule makes of it, or else a weight that says why it cannot be read."""
    try:
        return read(layer)
    except CkptscopeError as error:
        return refused([layer.codes, *layer.taken], layer.scheme, error, layer.shape, layer.bits)


def grain(shape: tuple[int, ...], block: tuple[int, ...]) -> str:
    """What shares a scale, in words."""
    if all(step >= size for size, step in zip(shape, block, strict=True)):
        return "per tensor"
    if all(step == 1 or step >= size for size, step in zip(shape, block, strict=True)):
        return "per channel"
    steps = [step for step in block if step > 1]
    return f"groups of {steps[0]}" if len(steps) == 1 else f"blocks of {'x'.join(map(str, steps))}"
