"""What `name[index]` refers to: a tensor, or a part that can be read in blocks like one."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ckptscope.errors import BadIndexError, UnknownNameError
from ckptscope.limits import MAX_RANK
from ckptscope.model import ArrayStorage, Model, Storage, Tensor
from ckptscope.model.storage.indexing import selected_shape, touched_box

_T = TypeVar("_T")


class Selection(NamedTuple):
    tensor: Tensor
    """The whole tensor, or the part, under the name `stored name[index]`."""
    source: Tensor
    skips_checksum: bool
    """Whether the source has a checksum that reading all of `tensor` does not verify."""


def select(model: Model, text: str, *, real: bool = False) -> Selection:
    """A name with any numpy indices, which apply in turn."""
    source, _, indices = find_indexed(text, lambda name: find_tensor(model, name, real=real))
    found = Selection(source, source, skips_checksum=False)
    for index in indices:
        part = select_part(found.tensor, parse_index(index), f"{found.tensor.name}[{index}]")
        found = Selection(part.tensor, source, found.skips_checksum or part.skips_checksum)
    return found


def find_indexed(text: str, find: Callable[[str], _T]) -> tuple[_T, str, list[str]]:
    """What `name[index][index]` names, with that name and its indices. A name that ends in brackets wins."""
    indices: list[str] = []
    while True:
        try:
            return find(text), text, indices
        except UnknownNameError:
            text, index = split_index(text)
            if index is None or len(indices) > MAX_RANK:
                raise
            indices.insert(0, index)


def find_tensor(model: Model, name: str, *, real: bool = False) -> Tensor:
    """By any name that the model's tensors answer to, or by the name of a variable in its graph.

    It is the real weight for a name that only a weight has and, with `real`, for the name of its codes too.
    """
    try:
        stored = model.tensors.get(name) if model.quantized else model.tensors[name]
        if stored is None:
            return model.weights[name]
        owners = (key for key, each in model.quantized.items() if real and each.stored[0] == stored.name)
        return next(map(model.weights.__getitem__, owners), stored)
    except UnknownNameError as error:
        error.where = model.path
        if model.graph is not None and (name in model.graph.by_name or name in model.graph.producers):
            error.hint = "It is in the graph, but is not stored. To compute it, use run with `fetch=`."
        raise


def split_index(text: str) -> tuple[str, str | None]:
    """Cut off the brackets at the end, with any that are nested in them."""
    text = text.rstrip()
    depth = 0
    for at in range(len(text) - 1, 0, -1) if text.endswith("]") else ():
        depth += (text[at] == "]") - (text[at] == "[")
        if depth == 0:
            return text[:at], text[at + 1 : -1]
    return text, None


def parse_index(text: str) -> tuple[Any, ...]:
    """What stands between an index's brackets: integers, slices, `...`, `None` and lists of integers."""
    try:
        match ast.parse(f"_[{text}]", mode="eval").body:
            case ast.Subscript(value=ast.Name(), slice=inside):
                return tuple(map(_index_part, inside.elts if isinstance(inside, ast.Tuple) else [inside]))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        pass
    raise BadIndexError(f"[{text}] is not an index", hint="Index as in numpy, such as [0, :5] or [..., -1].")


def _index_part(node: ast.expr) -> Any:
    if isinstance(node, ast.Slice):
        return slice(*(bound and ast.literal_eval(bound) for bound in (node.lower, node.upper, node.step)))
    return ast.literal_eval(node)


def select_part(source: Tensor, index: tuple[Any, ...], name: str) -> Selection:
    """A part that plain slices select is read as its blocks are asked for; any other is read now."""
    shape, box = selected_shape(source.name, source.shape, index), _box(source.ndim, index)
    source.check_readable()
    is_verified = source.slices_are_read_whole
    is_verified |= tuple(map(len, touched_box(source.shape, index)[0])) == source.shape
    if box is None:
        storage: Storage = ArrayStorage(np.array(source[index], source.dtype.to_numpy()).reshape(-1))
    else:
        storage = source.sliced(box, verify=is_verified).storage
    part = Tensor(name, source.dtype, shape, storage)
    return Selection(part, source, skips_checksum=source.storage.has_checksum and not is_verified)


def _box(rank: int, index: tuple[Any, ...]) -> list[slice] | None:
    """A valid index as a slice for each axis; None if it is not made of plain slices."""
    parts = [part for part in index if part is not None]
    if not all(type(part) in (int, slice, type(...)) for part in parts):
        return None
    at = parts.index(...) if ... in parts else len(parts)
    after = parts[at + 1 :]
    parts = [*parts[:at], *[slice(None)] * (rank - at - len(after)), *after]
    return [part if isinstance(part, slice) else slice(part, part + 1 or None) for part in parts]
