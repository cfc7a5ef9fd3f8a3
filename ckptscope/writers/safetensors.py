"""safetensors. Layout: the header's size (u64, little-endian), the header as JSON, the tensors' bytes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from ckptscope.model import Tensor
from ckptscope.readers.safetensors import DTYPE_NAMES
from ckptscope.writers.payload import BlocksOf, payload

CODES = {name: code for code, name in DTYPE_NAMES.items()}
METADATA_KEY = "__metadata__"
_ALIGNMENT = 8


def write_safetensors(
    file: BinaryIO, tensors: Iterable[Tensor], metadata: Mapping[str, str], blocks_of: BlocksOf
) -> None:
    # The format allows no gaps, so only with the widest types first is every tensor aligned.
    tensors = sorted(tensors, key=lambda tensor: -tensor.dtype.bits)
    header: dict[str, Any] = {METADATA_KEY: dict(metadata)} if metadata else {}
    offset = 0
    for tensor in tensors:
        extent = [offset, offset := offset + tensor.nbytes]
        header[tensor.name] = {
            "dtype": CODES[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": extent,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    file.write(len(text).to_bytes(8, "little") + text)
    for tensor in tensors:
        file.writelines(payload(blocks_of(tensor), tensor.dtype))
