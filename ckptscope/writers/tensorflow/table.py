"""LevelDB's sorted table, uncompressed. The reader of the same name gives the layout."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, TypeAlias

from ckptscope.readers.common.wire import encode_varint
from ckptscope.readers.tensorflow.table import FOOTER_NBYTES, MAGIC, MASK_DELTA
from ckptscope.sources.checksum import Crc

_Entry: TypeAlias = tuple[bytes, bytes]
_BLOCK_NBYTES = 256 << 10
_RESTART_INTERVAL = 16
_UNCOMPRESSED = b"\0"


def mask(crc: int) -> int:
    """A CRC in its stored form."""
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def write_table(file: BinaryIO, entries: Mapping[bytes, bytes]) -> None:
    index = [(block[-1][0], _write_block(file, block)) for block in _blocks(sorted(entries.items()))]
    handles = _write_block(file, []) + _write_block(file, index)
    file.write(handles.ljust(FOOTER_NBYTES - len(MAGIC), b"\0") + MAGIC)


def _blocks(entries: Sequence[_Entry]) -> Iterator[Sequence[_Entry]]:
    start = nbytes = 0
    for stop, (key, value) in enumerate(entries, 1):
        nbytes += len(key) + len(value)
        if nbytes >= _BLOCK_NBYTES or stop == len(entries):
            yield entries[start:stop]
            start, nbytes = stop, 0


def _write_block(file: BinaryIO, entries: Sequence[_Entry]) -> bytes:
    """Returns the block's handle: its offset and size."""
    block, restarts, previous = bytearray(), [0], b""
    for number, (key, value) in enumerate(entries):
        if number and number % _RESTART_INTERVAL == 0:
            restarts.append(len(block))
            previous = b""
        shared = len(os.path.commonprefix([previous, key]))  # noqa: RUF071  # Keys are not paths.
        block += b"".join(map(encode_varint, (shared, len(key) - shared, len(value)))) + key[shared:] + value
        previous = key
    block += b"".join(number.to_bytes(4, "little") for number in (*restarts, len(restarts)))
    handle = encode_varint(file.tell()) + encode_varint(len(block))
    block += _UNCOMPRESSED
    file.write(block + mask(Crc.CASTAGNOLI.of(block)).to_bytes(4, "little"))
    return handle
