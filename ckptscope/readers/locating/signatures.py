"""How the formats that are not protobuf messages show themselves, with none of their readers imported."""

from __future__ import annotations

import re
from contextlib import suppress
from weakref import WeakKeyDictionary

from ckptscope.errors import CorruptFileError
from ckptscope.readers.common.text import leading_text
from ckptscope.sources import Source

GGUF_MAGIC = b"GGUF"
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
NPY_MAGIC = b"\x93NUMPY"
TFLITE_MAGIC = b"TFL3"
_LEGACY_PYTORCH_NUMBER = 0x1950A86A20F9469CFC6C
_BESIDE_PYTORCH_PICKLE = re.compile(r"(\.data/)?version|data/[0-9]+")
_ZIP_NAMES: WeakKeyDictionary[Source, list[str]] = WeakKeyDictionary()


def is_safetensors(source: Source) -> bool:
    """The header's size (u64, far below 2**32), then its JSON."""
    return re.match(rb'(?s).{4}\0{4}\s*\{\s*["}]', source.head) is not None


def is_shard_index(source: Source) -> bool:
    text = leading_text(source)
    return text.startswith("{") and '"weight_map"' in text


def is_safetensors_index(source: Source) -> bool:
    return is_shard_index(source) and ".safetensors" in leading_text(source)


def is_gguf(source: Source) -> bool:
    return source.head.startswith(GGUF_MAGIC)


def is_tflite(source: Source) -> bool:
    return source.head[4:8] == TFLITE_MAGIC


def is_npy(source: Source) -> bool:
    return source.head.startswith(NPY_MAGIC)


def is_npz(source: Source) -> bool:
    names = _zip_names(source)
    return bool(names) and all(name.endswith(".npy") for name in names)


def is_keras(source: Source) -> bool:
    """HDF5, perhaps with its line ends changed, or a zip with that at its top."""
    names = _zip_names(source)
    is_zipped = names[:1] == ["metadata.json"] and len(names) == 1
    return (
        source.head.startswith(HDF5_MAGIC[:4])
        or is_zipped
        or {"metadata.json", "model.weights.h5"} <= {*names}
    )


def is_legacy_pytorch(source: Source) -> bool:
    """A pickle of one number, in binary or in decimal."""
    number = _LEGACY_PYTORCH_NUMBER
    return number.to_bytes(10, "little") in source.head[:24] or source.head.startswith(b"L%d" % number)


def is_tar_pytorch(source: Source) -> bool:
    """A tar file whose first member, perhaps after an extended header, is `sys_info`."""
    head = source.head
    return head[257:262] == b"ustar" and b"sys_info\0" in (head[:9], head[1024:1033])


def is_pytorch(source: Source) -> bool:
    """An archive of someone's project may have a `data.pkl` too, but not what PyTorch puts beside it."""
    names = [name.partition("/")[2] for name in _zip_names(source)]
    is_zipped = "data.pkl" in names and (len(names) == 1 or any(map(_BESIDE_PYTORCH_PICKLE.fullmatch, names)))
    return is_zipped or is_legacy_pytorch(source) or is_tar_pytorch(source)


def _zip_names(source: Source) -> list[str]:
    """The names of a zip's files; of one that is cut short, only the first."""
    head = source.head
    if not head.startswith(b"PK\x03\x04"):
        return []
    if source not in _ZIP_NAMES:
        from ckptscope.sources.zip import read_directory

        names = [head[30 : 30 + int.from_bytes(head[26:28], "little")].decode(errors="replace")]
        with suppress(CorruptFileError):
            names = list(read_directory(source))
        _ZIP_NAMES[source] = names
    return _ZIP_NAMES[source]
