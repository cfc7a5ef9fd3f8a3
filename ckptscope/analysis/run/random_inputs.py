"""Seeded, sensible values for the inputs that a user does not give."""

from __future__ import annotations

import io
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from ckptscope.analysis.run.examples import random_examples
from ckptscope.analysis.run.exercises import Exercise
from ckptscope.analysis.run.feed_values import nested_shape
from ckptscope.analysis.run.input_uses import InputUses
from ckptscope.errors import LimitError, NodeError, UsageError, unknown_name
from ckptscope.limits import MAX_EXPANDED_NBYTES
from ckptscope.model import DType, Kind, Model, Tensor, ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.walk import small_numbers
from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.declared import real_values
from ckptscope.runtime.plan import MissingFeed

_T = TypeVar("_T")
_BATCH = "batch"
_USUAL_SIZES = (2, 8, 16, 32, 64, 28, 128, 224, 227, 256, 299, 512)
_MAX_TRIAL_ELEMENTS = 1 << 23
_SCALARS_BY_NAME = (
    (r"keep", 1.0, "keeps every unit"),
    (r"drop", 0.0, "drops no unit"),
    (r"learning_?rate|(^|[/_])lr($|[/_:])", 0.001, "a small learning rate"),
)


@dataclass(frozen=True)
class RandomInput:
    name: str
    value: Any
    how: str
    """What the values are, in a few words."""

    @property
    def tensor(self) -> Tensor:
        """Of a sequence, its one item."""
        return Tensor.from_array(self.name, self.value[0] if isinstance(self.value, list) else self.value)


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: DType
    dims: tuple[int | str, ...]
    """Every size that is not fixed has a name."""
    is_sequence: bool
    uses: InputUses
    declared: ValueType


def with_random_inputs(
    model: Model,
    missing: Sequence[MissingFeed],
    attempt: Callable[[list[RandomInput]], _T],
    *,
    given: Mapping[str, Any],
    dims: Mapping[str, int],
    seed: int,
    exercise: Exercise | None = None,
) -> _T:
    """The result of `attempt` on values for the `missing` feeds.

    A size that neither the file, `dims` nor the `given` feeds fix is 1, or as the `exercise` has it. If a
    node fails on that, other sizes are attempted.
    `dims` goes by a dimension's name, `batch`, or `TENSOR[AXIS]`.
    """
    inputs = [_describe(model, feed, dims) for feed in missing]
    names = list(dict.fromkeys(dim for item in inputs for dim in item.dims if isinstance(dim, str)))
    fixed = _sizes_of_given(model, given) | _chosen_sizes(model, inputs, names, dims)
    free = [name for name in names if name not in fixed]
    first_failure = None
    varied = exercise.sizes({item.name: item.dims for item in inputs}, free) if exercise else ()
    for guess in {tuple(each.items()): each for each in (*varied, *_guesses(model, inputs, free))}.values():
        sizes = guess | fixed
        shapes = [tuple(_size(dim, sizes, fixed) for dim in item.dims) for item in inputs]
        if first_failure is not None and sum(map(math.prod, shapes)) > _MAX_TRIAL_ELEMENTS:
            continue
        try:
            drawn = [_draw(item, shape, seed, exercise) for item, shape in zip(inputs, shapes, strict=True)]
            return attempt(_varied(inputs, drawn, exercise) if exercise else drawn)
        except NodeError as failure:
            first_failure = first_failure or failure
    assert first_failure is not None
    if free:
        first_failure.hint = (
            f"No size that was tried suits {', '.join(free)}. Give one: `dim={{'{free[-1]}': 32}}`."
        )
    raise first_failure


def _describe(model: Model, feed: MissingFeed, chosen: Mapping[str, int]) -> _Input:
    declared, is_sequence = feed.type, False
    while declared.container in ("sequence", "optional"):
        is_sequence |= declared.container == "sequence"
        declared = declared.element or ValueType()
    dtype = declared.dtype or DTYPES["float32"]
    if declared.container or dtype.kind is Kind.OPAQUE:
        raise UsageError(
            f"no random value can be made for {feed.name!r}, a {declared.container or dtype}",
            hint="Feed a tensor that comes after it.",
        )
    uses = InputUses(model, feed.name)
    shape = declared.shape
    if shape is None or not all(isinstance(dim, int) for dim in shape[1:]):
        needed = uses.needed_shape()
        if shape is None:
            shape = needed or ((None,) if uses.parsers() or uses.table_size() else ())
        elif needed is not None and len(needed) == len(shape):
            pairs = zip(shape, needed, strict=True)
            shape = tuple(
                dim if isinstance(dim, int) or dim in chosen else need or dim for dim, need in pairs
            )
    dims = tuple(_named(dim, feed.name, axis) for axis, dim in enumerate(shape))
    return _Input(feed.name, dtype, dims, is_sequence, uses, declared)


def _named(dim: int | str | None, tensor: str, axis: int) -> int | str:
    if dim is not None:
        return dim
    return f"{tensor}[{axis}]" if axis else _BATCH


def _sizes_of_given(model: Model, given: Mapping[str, Any]) -> dict[str, int]:
    sizes = {}
    for name, value in given.items():
        address = model.address(name)
        declared = address.scope.graph.types.get(address.local_name, ValueType()).shape or ()
        for axis, (dim, size) in enumerate(zip(declared, nested_shape(value), strict=False)):
            if isinstance(named := _named(dim, address.name, axis), str):
                sizes[named] = size
    return sizes


def _chosen_sizes(
    model: Model, inputs: list[_Input], names: list[str], dims: Mapping[str, int]
) -> dict[str, int]:
    sizes = {}
    for key, size in dims.items():
        if key in names:
            meant = [key]
        elif key == _BATCH:
            meant = _batch_dims(inputs)
        elif match := re.fullmatch(r"(.+)\[(\d{1,2})\]", key):
            tensor, axis = _input_named(model, match[1], inputs), int(match[2])
            at_axis = (dim for item in inputs if item.name == tensor for dim in item.dims[axis : axis + 1])
            meant = [dim for dim in at_axis if isinstance(dim, str)]
        else:
            meant = []
        if not meant:
            raise unknown_name("free dimension", key, names, where="`dim=`")
        sizes.update(dict.fromkeys(meant, size))
    return sizes


def _input_named(model: Model, name: str, inputs: list[_Input]) -> str:
    """By its key in whichever signature feeds it, or by the tensor's name."""
    keyed = (each.inputs.get(name) for each in model.signatures.values())
    names = [item.name for item in inputs]
    return next((each for each in keyed if each in names), None) or model.address(name).name


def _batch_dims(inputs: list[_Input]) -> list[str]:
    return [item.dims[0] for item in inputs if item.dims and isinstance(item.dims[0], str)]


def _guesses(model: Model, inputs: list[_Input], free: list[str]) -> Iterator[dict[str, int]]:
    """Sizes for the free dimensions, the likeliest first."""
    ones = {name: 0 if name.startswith("past") else 1 for name in free}  # A decoder starts with no cache.
    yield ones
    batch = [name for name in free if name in _batch_dims(inputs)]
    others = [name for name in free if name not in batch and ones[name]]
    mentioned = sizes_in_graph(model)
    for names, sizes in ((others, (*_USUAL_SIZES, *mentioned)), (batch, (*mentioned, 2))):
        for size in dict.fromkeys(sizes) if names else ():
            yield ones | dict.fromkeys(names, size)


def sizes_in_graph(model: Model) -> list[int]:
    """The sizes that the graph's constants mention most, as when a batch size is built in."""
    graph = model.require_graph()
    values = (*graph.initializers, *(node.outputs[0] for node in graph.nodes if node.outputs))
    constants = map(graph.constant, values)
    sizes = Counter(
        int(size)
        for tensor in constants
        if tensor and tensor.dtype.kind is Kind.INT
        for size in small_numbers(tensor)
    )
    return [size for size, _ in sizes.most_common() if size > 1][:16]


def _size(dim: int | str, sizes: Mapping[str, int], fixed: Mapping[str, int]) -> int:
    """Exporters write a size that follows from others as a sum, such as `past_length + 1`."""
    if isinstance(dim, int):
        return dim
    if dim in fixed:
        return sizes[dim]
    # A decoder's mask covers its cache and all the new tokens, though its exporter may have seen only one.
    if (match := re.fullmatch(r"total_(\w+)|past_(\w+) ?\+ ?1", dim)) and (
        new := match[1] or match[2]
    ) in sizes:
        return sizes.get(f"past_{new}", 0) + sizes[new]
    terms = [term.strip() for term in dim.split("+")]
    if len(terms) > 1 and all(term in sizes or (term.isdecimal() and len(term) < 19) for term in terms):
        return sum(sizes[term] if term in sizes else int(term) for term in terms)
    return sizes[dim]


def _varied(inputs: Sequence[_Input], drawn: list[RandomInput], exercise: Exercise) -> list[RandomInput]:
    """With masks, lengths and padding that agree with each other."""
    arrays = [each.value for each in drawn if isinstance(each.value, np.ndarray)]
    length = next((each.shape[1] for each in arrays if each.ndim > 1), 1)
    is_masked = any(re.search("mask|len", item.name, re.I) for item in inputs)

    def varied(item: _Input, made: RandomInput) -> RandomInput:
        value, name = made.value, item.name.lower()
        if not isinstance(value, np.ndarray) or not value.ndim or value.dtype.kind == "O":
            return made
        if "len" in name and value.dtype.kind in "iu" and value.size == len(value):
            lengths = exercise.lengths(len(value), length).astype(value.dtype).reshape(value.shape)
            return replace(made, value=lengths, how=f"the lengths {lengths.ravel()[:8].tolist()}")
        if "mask" in name and exercise.is_ragged:
            return replace(made, value=exercise.mask(value.shape).astype(value.dtype), how="ragged")
        if made.how.startswith("ids") and exercise.is_ragged and value.ndim == 2 and not is_masked:
            return replace(made, value=value * exercise.mask(value.shape), how=f"{made.how}, padded with 0")
        return made

    return list(map(varied, inputs, drawn))


def _draw(item: _Input, shape: tuple[int, ...], seed: int, exercise: Exercise | None) -> RandomInput:
    if math.prod(shape) * 8 > MAX_EXPANDED_NBYTES:
        raise LimitError(
            f"a random {item.name!r} of shape {list(shape)} would be too large",
            hint="Feed a later tensor instead.",
        )
    # A stream for each name, so that an input's values do not depend on which others are needed.
    key = [seed, zlib.crc32(item.name.encode(errors="replace"))]
    rng = np.random.default_rng([*key, exercise.number] if exercise else key)
    if item.declared.is_quantized:
        # Real values, so that another model can be given the same.
        limits = np.iinfo(item.dtype.to_numpy())
        codes, how = rng.integers(limits.min, limits.max + 1, (4 if exercise else 1, *shape)), "uniform"
        if exercise:  # Data seldom comes near the ends of its range, and later ranges count on that.
            codes, how = codes.sum(axis=0, keepdims=True) // 4, "bell-shaped"
        return RandomInput(
            item.name, real_values(np.asarray(codes[0]), item.declared), f"{how} over its quantized range"
        )
    if item.dtype.kind is Kind.STRING:
        values, how = _strings(item, shape, rng)
    elif item.dtype.kind is Kind.BOOL:
        is_mask = "mask" in item.name.lower()
        values, how = np.full(shape, is_mask), str(is_mask).lower()
    elif item.dtype.kind in (Kind.INT, Kind.UINT):
        values, how = _integers(item, shape, rng)
    else:
        values, how = _floats(item, shape, rng, exercise.deviation if exercise else None)
    values = np.asarray(values).astype(item.dtype.to_numpy())
    return RandomInput(item.name, [values] if item.is_sequence else values, how)


def _strings(item: _Input, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[HostArray, str]:
    if parsers := item.uses.parsers():
        records = random_examples(item.uses.model, parsers, math.prod(shape), rng)
        return np.array(records, object).reshape(shape), "examples with the features that it parses"
    if (keys := item.uses.vocabulary()) is not None:
        words = keys.numpy().ravel()[rng.integers(0, keys.size, math.prod(shape))]
        return words.reshape(shape), "keys of its table"
    if item.uses.is_decoded():
        from PIL import Image

        Image.fromarray(rng.integers(0, 256, (224, 224, 3), np.uint8)).save(file := io.BytesIO(), "JPEG")
        return np.full(shape, file.getvalue(), object), "a JPEG of noise"
    return np.full(shape, b"1", object), "the text '1'"


def _integers(item: _Input, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[HostArray, str]:
    name = item.name.lower()
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape), "positions from 0"
    if "mask" not in name and (rows := item.uses.table_size()):
        rows = min(rows, 1 << (item.dtype.bits - 1))
        return rng.integers(0, rows, shape), f"ids from 0 to {rows - 1:,}"
    if re.search(r"training|learning_phase", name):
        return np.zeros(shape, int), "0, not training"
    if not item.dims or re.search(r"mask|len|size|shape", name):
        return np.ones(shape, int), "1"
    most = 255 if item.dtype.name == "uint8" else 1
    return rng.integers(0, most + 1, shape), f"integers from 0 to {most}"


def _floats(
    item: _Input, shape: tuple[int, ...], rng: np.random.Generator, deviation: float | None
) -> tuple[HostArray, str]:
    name = item.name.lower()
    if math.prod(shape) == 1:
        if (off := item.uses.dropout_off()) is not None:
            return np.full(shape, off), f"{off:g}, which turns dropout off"
        for pattern, value, meaning in _SCALARS_BY_NAME:
            if re.search(pattern, name):
                return np.full(shape, value), f"{value:g}, {meaning}"
    if "mask" in name:
        return np.ones(shape), "1"
    if rows := item.uses.table_size():  # Keras takes ids as floats, unless it is told otherwise.
        return rng.integers(0, rows, shape), f"ids from 0 to {rows - 1:,}"
    if deviation and shape:
        values = deviation * rng.standard_normal(shape, np.float32)
        return values, f"normal, with a deviation of {deviation:g}"
    return rng.random(shape, np.float32), "uniform in [0, 1)"
