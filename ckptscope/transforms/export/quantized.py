"""Whether a quantized weight is exported as its real values or as it is stored, and what the latter risks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ckptscope.analysis.inspect.entries import Entry, entries_of, matching
from ckptscope.errors import UsageError, quote_names
from ckptscope.model import Model, QuantizedWeight

DEQUANTIZE = "`dequantize=True` writes the real values."


def entries_to_export(model: Model, match: Sequence[str], *, dequantize: bool) -> list[Entry]:
    """Without `dequantize`, a weight is real only where `match` asks for it by a name that it alone has."""
    if dequantize:
        return entries_of(model, real=True)
    stored = entries_of(model)
    if not (match and model.quantized):
        return stored
    asked = {entry.tensor for entry in matching(stored, match)}
    named = (entry for entry in matching(entries_of(model, real=True), match) if entry.stored)
    return stored + [
        replace(entry, stored=entry.stored[:1]) for entry in named if asked.isdisjoint(entry.stored)
    ]


def packed_weights(model: Model, chosen: Sequence[Entry]) -> dict[str, QuantizedWeight]:
    """The weights whose codes are written. A block type holds its own scales, and is written as floats."""
    codes = {entry.tensor.name for entry in chosen if not entry.stored and entry.tensor.dtype.block == 1}
    packed = {name: weight for name, weight in model.quantized.items() if weight.stored[0] in codes}
    stored = {entry.tensor.name for entry in chosen if not entry.stored}
    if lost := [
        name for name, each in model.quantized.items() if each.is_adapted and each.stored[0] in stored
    ]:
        message = f"the adapter cannot be merged into the quantized codes of {quote_names(lost, 2)}"
        raise UsageError(message, where=model.path, hint=DEQUANTIZE)
    return packed


def warnings_about(
    packed: Mapping[str, QuantizedWeight], new_names: Mapping[str, str], *, is_cast: bool, keeps_scheme: bool
) -> Iterator[str]:
    """`new_names` has all that is written. `keeps_scheme` is whether the output can say whose a scale is."""
    bare = {
        name: None for name, each in packed.items() if not each.stored[1:] or {*each.stored} - {*new_names}
    }
    if bare:
        yield f"{quote_names(bare, 2)}: the quantized integers are written without their scales; {DEQUANTIZE}"
    whole = [name for name in packed if name not in bare]
    if whole and not keeps_scheme:
        yield f"{quote_names(whole, 2)}: the settings for decoding these are not written; {DEQUANTIZE}"
    elif whole and is_cast:
        yield f"{quote_names(whole, 2)}: quantized weights and their scales are not cast; {DEQUANTIZE}"
