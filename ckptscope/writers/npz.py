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
    notes: dict[str, None] = {}
    with zipfile.ZipFile(file, "w") as archive:
        for tensor in tensors:
            member = zipfile.ZipInfo(f"{tensor.name}.npy")
            if member.filename != f"{tensor.name}.npy" or not tensor.name.isprintable():
                raise UnsupportedError(f"{tensor.name!r} cannot be a name in an .npz file")
            with archive.open(member, "w", force_zip64=True) as stream:
                notes.update(dict.fromkeys(write_npy(cast(BinaryIO, stream), tensor, blocks_of(tensor))))
    return list(notes)
