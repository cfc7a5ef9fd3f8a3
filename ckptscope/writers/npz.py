"""Tensors as a plain .npz file: streamed, and never with a pickle in it."""

import zipfile
from collections.abc import Iterable
from typing import BinaryIO, cast

from ckptscope.errors import UnsupportedError
from ckptscope.model import Tensor
from ckptscope.writers.payload import BlocksOf
from ckptscope.writers.tensor_file import write_npy


def write_npz(file: BinaryIO, tensors: Iterable[Tensor], blocks_of: BlocksOf = Tensor.blocks) -> list[str]:
    """Returns notes on how the file differs from the tensors."""
    with NpzWriter(file, blocks_of) as archive:
        for tensor in tensors:
            archive.add(tensor)
    return list(archive.notes)


class NpzWriter(zipfile.ZipFile):
    def __init__(self, file: BinaryIO, blocks_of: BlocksOf = Tensor.blocks) -> None:
        super().__init__(file, "w")
        self.notes: dict[str, None] = {}
        self._blocks_of = blocks_of

    def add(self, tensor: Tensor) -> None:
        member = zipfile.ZipInfo(f"{tensor.name}.npy")
        if member.filename != f"{tensor.name}.npy" or not tensor.name.isprintable():
            raise UnsupportedError(f"{tensor.name!r} cannot be a name in an .npz file")
        with self.open(member, "w", force_zip64=True) as stream:
            self.notes |= dict.fromkeys(write_npy(cast(BinaryIO, stream), tensor, self._blocks_of(tensor)))
