"""What an export will write, worked out and checked before any weight is read."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ckptscope.analysis.inspect.entries import Entry, matching
from ckptscope.errors import UsageError, quote_names
from ckptscope.model import DType, Kind, Model, Role, Tensor
from ckptscope.model.dtypes import DTYPES
from ckptscope.transforms.export.casting import float_type
from ckptscope.transforms.export.quantized import (
    DEQUANTIZE,
    entries_to_export,
    packed_weights,
    warnings_about,
)
from ckptscope.transforms.export.renaming import rename
from ckptscope.writers.targets import BOOKKEEPING, FOR_TRANSFORMERS, Target, target_for

_IN_OPTIMIZER = re.compile(r"(?:^|[/._])optim(?:izer)?[^/.]*[/.]")
_MAX_FAULTS = 20


@dataclass(frozen=True)
class Request:
    output: str
    format: str | None = None
    match: Sequence[str] = ()
    exclude: Sequence[str] = ()
    drop_optimizer: bool = False
    variable_names: bool = False
    """Whether to start from the variables' own names, where the stored names are others."""
    renames: Sequence[str] = ()
    dtype: str | None = None
    dequantize: bool = False
    shard_size: str | int | None = None
    only: Collection[str] | None = None
    """Exact stored names, where globs would not do."""


class Item(NamedTuple):
    source: Tensor
    written: Tensor
    """The new name and type. Its storage is still that of the source."""


class Omission(NamedTuple):
    tensor: Tensor
    reason: str


@dataclass(frozen=True)
class Plan:
    target: Target
    items: tuple[Item, ...]
    omissions: tuple[Omission, ...]
    warnings: tuple[str, ...]

    @property
    def nbytes(self) -> int:
        return sum(item.written.nbytes for item in self.items)

    def json(self, *, dry_run: bool) -> dict[str, Any]:
        return {
            "output": self.target.path,
            "format": self.target.format,
            "files": self.target.paths,
            "dry_run": dry_run,
            "bytes": self.nbytes,
            "tensors": [
                {
                    "name": written.name,
                    "dtype": written.dtype.name,
                    "shape": written.shape,
                    "bytes": written.nbytes,
                    "source": source.name,
                    "source_dtype": source.dtype.name,
                }
                for source, written in self.items
            ],
            "left_out": [{"name": tensor.name, "reason": reason} for tensor, reason in self.omissions],
            "warnings": list(self.warnings),
        }


class _Fault(NamedTuple):
    message: str
    hint: str


def plan_export(model: Model, request: Request) -> Plan:
    """Raises one error that lists all that stands in the way."""
    target = target_for(model, request.output, request.format, request.shard_size)
    cast_to = float_type(request.dtype) if request.dtype is not None else None
    entries = entries_to_export(model, request.match, dequantize=request.dequantize)
    chosen, omissions = _choose([e for e in entries if e.tensor.name not in BOOKKEEPING], request, model)
    names, idle = rename(
        [e.name if request.variable_names else e.tensor.name for e in chosen], request.renames
    )
    packed = packed_weights(model, chosen)
    uncast = {key for weight in packed.values() for key in weight.stored}
    items = []
    for source, name in zip((entry.tensor for entry in chosen), names, strict=True):
        dtype = _dtype(source.dtype, None if source.name in uncast else cast_to, target)
        items.append(Item(source, replace(source, name=name, dtype=dtype)))
    _refuse(list(_faults(items, target, uncast)), model)
    new_names = {item.source.name: item.written.name for item in items}
    for entry in (entry for entry in entries if entry.tensor.name in BOOKKEEPING):
        if request.exclude and matching([entry], request.exclude):
            omissions.append(Omission(entry.tensor, "excluded"))
        elif fitted := target.bookkeeping(entry.tensor, new_names):
            items.append(Item(fitted, fitted))
        else:
            omissions.append(Omission(entry.tensor, "of use only with the original keys and format"))
    keeps_scheme = model.graph is None and target.format == "safetensors"
    warnings = [f"`rename=` {rule!r} matches no name" for rule in idle]
    for option, globs in (("`match=`", request.match), ("`exclude=`", request.exclude)):
        warnings += [
            f"{option} {glob!r} matches no tensor" for glob in globs if not matching(entries, [glob])
        ]
    warnings += warnings_about(packed, new_names, is_cast=cast_to is not None, keeps_scheme=keeps_scheme)
    written, is_real = [item.written for item in items], bool(model.quantized) and not packed
    target = replace(target, tensors=written, is_dequantized=is_real, is_cast=cast_to is not None)
    if model.config_file and target.format == "tf-checkpoint" and request.format is None:
        warnings.append(f"the output is a TensorFlow checkpoint. {FOR_TRANSFORMERS}")
    return Plan(target, tuple(items), tuple(omissions), tuple(warnings))


def _choose(entries: list[Entry], request: Request, model: Model) -> tuple[list[Entry], list[Omission]]:
    matched = {entry.tensor for entry in matching(entries, request.match)}
    matched = {each for each in matched if request.only is None or each.name in request.only}
    excluded = {entry.tensor for entry in matching(entries, request.exclude)} if request.exclude else set()
    chosen, omissions = [], []
    for entry in entries:
        if entry.tensor not in matched:
            omissions.append(Omission(entry.tensor, "not matched"))
        elif entry.tensor in excluded:
            omissions.append(Omission(entry.tensor, "excluded"))
        elif request.drop_optimizer and _is_optimizer_state(entry):
            omissions.append(Omission(entry.tensor, "optimizer state"))
        elif (
            request.dequantize and (usage := model.usage.get(entry.tensor.name)) and usage.is_activation_scale
        ):
            omissions.append(Omission(entry.tensor, "a scale for quantized activations"))
        else:
            chosen.append(entry)
    if not chosen:
        counts = Counter(omission.reason for omission in omissions)
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
        raise UsageError(
            f"no tensor is left to export ({reasons})" if entries else "has no tensors to export",
            where=model.path,
            hint=f"It has {quote_names(entry.name for entry in entries)}." if entries else None,
        )
    return chosen, omissions


def _is_optimizer_state(entry: Entry) -> bool:
    """An optimizer's own step count goes too: with it, Adam would take fresh moments for settled ones."""
    is_its_count = entry.role is Role.COUNTER and _IN_OPTIMIZER.search(entry.tensor.name) is not None
    return entry.role is Role.OPTIMIZER or is_its_count


def _dtype(stored: DType, cast_to: DType | None, target: Target) -> DType:
    """The type to write. A quantized one that the target lacks becomes the type that it is read as."""
    if stored.kind is Kind.OPAQUE:
        return stored
    wanted = cast_to if cast_to is not None and stored.kind is Kind.FLOAT else stored
    plain = DTYPES.get(wanted.read_as or "", wanted)
    return target.stored_dtype(wanted) or target.stored_dtype(plain) or wanted


def _faults(items: list[Item], target: Target, uncast: set[str]) -> Iterator[_Fault]:
    sources: dict[str, list[str]] = defaultdict(list)
    lacking: dict[DType, list[str]] = defaultdict(list)
    leave_out = "`exclude=` leaves tensors out."
    for source, written in items:
        sources[written.name].append(source.name)
        if (fault := source.storage.fault) is not None:
            yield _Fault(fault.summary, leave_out)
        elif written.dtype.kind is Kind.OPAQUE:
            yield _Fault(f"{source.name!r} is of type {source.dtype}, which cannot be read", leave_out)
        elif target.stored_dtype(written.dtype) is None:
            lacking[written.dtype].append(source.name)
        elif not target.allows_size(written):
            yield _Fault(f"{source.name!r} ends inside a byte, which {target.format} forbids", leave_out)
    for dtype, names in lacking.items():
        hint = (
            "`dtype='float32'` holds every narrower float exactly." if dtype.kind is Kind.FLOAT else leave_out
        )
        hint = DEQUANTIZE if uncast.intersection(names) else hint
        yield _Fault(f"{target.format} has no type {dtype}, for {quote_names(names)}", hint)
    for name, names in sources.items():
        if len(names) > 1:
            message = f"the names {quote_names(names)} collide: each would become {name!r}"
            yield _Fault(message, "Make the `rename=` patterns narrower.")
        if not name or not target.allows_name(name):
            yield _Fault(
                f"{names[0]!r} cannot be named {name!r} in {target.format}", "`rename=` changes names."
            )


def _refuse(faults: list[_Fault], model: Model) -> None:
    if not faults:
        return
    lines = [fault.message for fault in faults[:_MAX_FAULTS]]
    if len(faults) > _MAX_FAULTS:
        lines.append(f"and {len(faults) - _MAX_FAULTS:,} more")
    if len(faults) > 1:
        lines.insert(0, f"cannot be exported as asked, for {len(faults):,} reasons:")
    raise UsageError("\n".join(lines), where=model.path, hint=" ".join(dict.fromkeys(f.hint for f in faults)))
