"""How the formats that are not protobuf messages show themselves, with none of their readers imported."""

import re
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

from ckptscope.errors import CorruptFileError
from ckptscope.readers.common.text import leading_text
from ckptscope.sources import Source

GGUF_MAGIC = b"GGUF"
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
NPY_MAGIC = b"\x93NUMPY"
_LEGACY_PYTORCH_NUMBER = 0x1950A86A20F9469CFC6C
_BESIDE_PYTORCH_PICKLE = re.compile(r"(\.data/)?version|data/[0-9]+")
_PT2_START = re.compile(rb"(?s)PK\x03\x04.{26}(serialized_exported|[^/]+/(data/\w+|models)/[\w./]+FB)")
"""A first member, with PyTorch's padding mark. A cut `.pt2` may end with the directory of a zip inside it."""
_ZIP_NAMES: WeakKeyDictionary[Source, list[str]] = WeakKeyDictionary()


def has_magic(magic: bytes, offset: int = 0) -> Callable[[Source], bool]:
    return lambda source: source.head.startswith(magic, offset)


is_gguf = has_magic(GGUF_MAGIC)
is_npy = has_magic(NPY_MAGIC)
is_ort = has_magic(b"ORTM", 4)
is_tflite = has_magic(b"TFL3", 4)


def is_safetensors(source: Source) -> bool:
    """The header's size (u64, far below 2**32), then its JSON."""
    return re.match(rb'(?s).{4}\0{4}\s*\{\s*["}]', source.head) is not None


def is_rank_file(source: Source) -> bool:
    """One rank's pieces of tensors. Only its name tells a `.distcp`, which is PyTorch's zips end to end.

    PyTorch also marks safetensors files of whole tensors, but names them otherwise and gives no offsets.
    """
    if is_safetensors(source) and b'"DCP_SHARDING_INFO"' in source.head:
        has_offset = re.search(rb'saved_offsets\\": ?\[[0, ]*[1-9]', source.head)
        return bool(has_offset or re.search(r"shard-[0-9]{5}-[^/\\]*$|\.distcp$", source.path))
    return source.path.endswith(".distcp")


def is_shard_index(source: Source) -> bool:
    text = leading_text(source)
    return text.startswith("{") and '"weight_map"' in text


def is_npz(source: Source) -> bool:
    names = _zip_names(source)
    return bool(names) and all(name.endswith(".npy") for name in names)


def is_keras(source: Source) -> bool:
    """HDF5, perhaps with its line ends changed, or a zip with that at its top."""
    names = _zip_names(source)
    is_zipped = names == ["metadata.json"] or (
        "metadata.json" in names and not {"model.weights.h5", "model.weights.json"}.isdisjoint(names)
    )
    return is_zipped or source.head.startswith(HDF5_MAGIC[:4])


def is_flax(source: Source) -> bool:
    """A map with a text key, and soon an array: an extension that holds a list of a shape and more."""
    starts_map = re.match(rb"(?s)(?:[\x81-\x8f]|\xde..)[\xa1-\xbf\xd9]", source.head)
    array = rb"(?s)(?:\xc7.|\xc8..|\xc9....|\xd8)[\x01\x03]\x93[\x90-\x9f]"
    return bool(starts_map and re.search(array, source.head))


def is_pickle(source: Source) -> bool:
    """From protocol 2 on. Only its name tells an older one."""
    return re.match(rb"\x80[\x02-\x05][]}(c\x95]", source.head) is not None


def is_legacy_pytorch(source: Source) -> bool:
    """A pickle of one number, in binary or in decimal."""
    number = _LEGACY_PYTORCH_NUMBER
    return number.to_bytes(10, "little") in source.head[:24] or source.head.startswith(b"L%d" % number)


def is_tar_pytorch(source: Source) -> bool:
    """A tar file whose first member, perhaps after an extended header, is `sys_info`."""
    return source.head[257:262] == b"ustar" and b"sys_info\0" in (source.head[:9], source.head[1024:1033])


def is_pytorch(source: Source) -> bool:
    """An archive of someone's project may have a `data.pkl` too, but not what PyTorch puts beside it."""
    names = [name.partition("/")[2] for name in _zip_names(source)]
    is_zipped = "data.pkl" in names and (len(names) == 1 or any(map(_BESIDE_PYTORCH_PICKLE.fullmatch, names)))
    return is_zipped or is_legacy_pytorch(source) or is_tar_pytorch(source)


def is_torch_export(source: Source) -> bool:
    """Before PyTorch 2.8 it had no top folder."""
    is_old = "serialized_exported_program.json" in _zip_names(source)
    return is_old or _top_has(source, "archive_format") or _PT2_START.match(source.head) is not None


def is_torch_package(source: Source) -> bool:
    return _top_has(source, ".data/extern_modules")


def _top_has(source: Source, name: str) -> bool:
    """Whether a zip is one folder, with that file in it."""
    tops = {each.partition("/")[0] for each in _zip_names(source)}
    return len(tops) == 1 and f"{tops.pop()}/{name}" in _zip_names(source)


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
