"""A tensor's values as the bytes that most formats store: C order, little-endian, narrow types packed."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from ckptscope.model import DType, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.progress import OnProgress

BlocksOf: TypeAlias = Callable[[Tensor], Iterator[Values]]
"""`Tensor.blocks`, or a stand-in for it that converts the values or reports progress."""


def reporting(blocks_of: BlocksOf, tensors: Iterable[Tensor], on_progress: OnProgress | None) -> BlocksOf:
    """`blocks_of`, which also tells how many of the values of `tensors` it has given."""
    total, done = sum(tensor.size for tensor in tensors), 0

    def reported(tensor: Tensor) -> Iterator[Values]:
        nonlocal done
        for block in blocks_of(tensor):
            yield block
            done += len(block)
            if on_progress is not None:
                on_progress(done, total)

    return reported


def payload(blocks: Iterable[Values], dtype: DType) -> Iterator[memoryview]:
    """Each piece is valid only until the next is asked for."""
    if dtype.bits < 8:
        yield from _packed(blocks, dtype.bits)
        return
    for block in blocks:
        ordered = block if sys.byteorder == "little" else block.byteswap()
        yield np.ascontiguousarray(ordered).view(np.uint8).data


def _packed(blocks: Iterable[Values], bits: int) -> Iterator[memoryview]:
    """Low bits first. A block may end inside a byte, whose bits then wait for the next block."""
    waiting = np.empty(0, np.uint8)
    for block in blocks:
        fresh = np.unpackbits(block.view(np.uint8)[:, None], axis=1, count=bits, bitorder="little")
        stream = np.concatenate([waiting, fresh.reshape(-1)])
        whole, waiting = np.split(stream, [len(stream) - len(stream) % 8])
        yield np.packbits(whole, bitorder="little").data
    yield np.packbits(waiting, bitorder="little").data
