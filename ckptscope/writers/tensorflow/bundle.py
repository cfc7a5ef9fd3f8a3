"""A V2 checkpoint of one shard: the values end to end, and an index of where each tensor's are."""

from collections.abc import Iterable
from typing import BinaryIO

from ckptscope.model import Kind, Tensor
from ckptscope.readers.common.wire import encode_varint
from ckptscope.readers.tensorflow.dtypes import code_of
from ckptscope.readers.tensorflow.schema import message_class
from ckptscope.sources.checksum import Crc
from ckptscope.writers.payload import BlocksOf, payload
from ckptscope.writers.tensorflow.table import mask, write_table

DATA_SUFFIX = ".data-00000-of-00001"
INDEX_SUFFIX = ".index"


def write_bundle(data: BinaryIO, index: BinaryIO, tensors: Iterable[Tensor], blocks_of: BlocksOf) -> None:
    header = message_class("BundleHeaderProto")(num_shards=1, version={"producer": 1})
    entries = {b"": header.SerializeToString()}
    for tensor in tensors:
        offset = data.tell()
        write = _write_strings if tensor.dtype.kind is Kind.STRING else _write_numbers
        crc = write(data, tensor, blocks_of)
        entry = message_class("BundleEntryProto")(
            dtype=code_of(tensor.dtype),
            shape={"dim": [{"size": size} for size in tensor.shape]},
            offset=offset,
            size=data.tell() - offset,
            crc32c=mask(crc),
        )
        entries[tensor.name.encode(errors="surrogateescape")] = entry.SerializeToString()
    write_table(index, entries)


def _write_numbers(file: BinaryIO, tensor: Tensor, blocks_of: BlocksOf) -> int:
    return _write_pieces(file, payload(blocks_of(tensor), tensor.dtype), 0)


def _write_strings(file: BinaryIO, tensor: Tensor, blocks_of: BlocksOf) -> int:
    """Each length as a varint, a checksum of the lengths as fixed-width integers, then the strings."""
    strings = [string for block in blocks_of(tensor) for string in block]
    lengths = list(map(len, strings))
    file.write(b"".join(map(encode_varint, lengths)))
    crc = Crc.CASTAGNOLI.of(b"".join(n.to_bytes(8 if n >> 32 else 4, "little") for n in lengths))
    return _write_pieces(file, [mask(crc).to_bytes(4, "little"), *strings], crc)


def _write_pieces(file: BinaryIO, pieces: Iterable[bytes | memoryview], crc: int) -> int:
    for piece in pieces:
        file.write(piece)
        crc = Crc.CASTAGNOLI.of(piece, crc)
    return crc
