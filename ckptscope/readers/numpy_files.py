"""numpy's `.npy`, and `.npz`, a zip of them. Arrays of objects are pickles, and are listed only.

Layout: magic, version (2 bytes), the header's size (u16; u32 from version 2), the header as a Python
literal, the values.
"""

from __future__ import annotations

import ast
import math
import re
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.limits import check_limit
from ckptscope.model import DType, Kind, Model, RawStorage, Storage, Tensor, TensorMap
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.model.storage.base import ConvertedStorage, Values
from ckptscope.model.storage.strided import Elements, c_axes
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import (
    explain,
    lost_storage,
    problem_of,
    wrong_size,
    zero_tail_warning,
)
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.roles import guess_usage
from ckptscope.readers.common.zipped import sound_members
from ckptscope.readers.locating.signatures import NPY_MAGIC
from ckptscope.sources import Location, Source, Span
from ckptscope.sources.checksum import Checksum, Digest

_MAX_HEADER_NBYTES = 1 << 16
_ML_DTYPES = "ml_dtypes."
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_OPAQUE_KINDS = {"O": "object", "M": "datetime64", "m": "timedelta64", "V": "void"}


@dataclass(frozen=True, slots=True)
class Layout:
    """How numpy lays an array out, in a file or in a pickle."""

    descr: str
    """The element type, such as `<f4` or, in a pickle, `<ml_dtypes.bfloat16`."""
    shape: tuple[int, ...]
    is_fortran: bool

    @property
    def itemsize(self) -> int:
        if _ML_DTYPES in self.descr:
            return self.dtype.bits // 8
        found = re.fullmatch(r"[<>|=]?([a-zA-Z])([0-9]{1,9})(\[\w+\])?", self.descr)
        return int(found[2]) * (4 if found[1] == "U" else 1) if found and found[1] != "O" else 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def dtype(self) -> DType:
        code = re.sub(r"^[<>|=]", "", self.descr)
        if _ML_DTYPES in code:
            name = code.removeprefix(_ML_DTYPES)
            return DTYPES[name] if name in DTYPES and DTYPES[name].bits >= 8 else opaque(name)
        if code == "b1":
            return DTYPES["bool"]
        if re.fullmatch(r"[SU][1-9][0-9]{0,7}", code):
            return DTYPES["string"]
        if code[:1] in _KINDS and code[1:].isdecimal() and self.itemsize:
            name = f"{_KINDS[code[0]]}{8 * self.itemsize}"
            return DTYPES.get(name) or opaque(name)
        return opaque(_OPAQUE_KINDS.get(code[:1], code))

    def storage(self, data: Span, checksum: Checksum | None = None) -> Storage:
        dtype = self.dtype
        order: Literal["little", "big"] = "big" if self.descr.startswith(">") else "little"
        storage: Storage = RawStorage(data, dtype, checksum, order)
        if dtype.kind is Kind.STRING:
            storage = _PaddedStrings(RawStorage(data, DTYPES["uint8"], checksum), self)
        if not self.is_fortran or dtype.kind is Kind.OPAQUE:
            return storage
        return Elements(storage, dtype, math.prod(self.shape)).view(0, c_axes(self.shape[::-1])[::-1])


@dataclass(frozen=True, slots=True)
class _PaddedStrings(ConvertedStorage):
    """Bytes, or UTF-32 text, filled up with zeros to one width. Text is read as UTF-8."""

    layout: Layout

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        width, descr = self.layout.itemsize, self.layout.descr
        data = self.stored.read(start * width, stop * width, digest).tobytes()
        items = [data[at : at + width] for at in range(0, len(data), width)]
        if "U" in descr:
            encoding = "utf-32-be" if descr.startswith(">") else "utf-32-le"
            items = [item.decode(encoding, "replace").encode() for item in items]
        return np.array([item.rstrip(b"\0") for item in items], object)

    @property
    def stored_nbytes(self) -> int:
        return self.layout.nbytes


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    is_npy = source.head.startswith(NPY_MAGIC) or location.name.lower().endswith(".npy")
    if is_npy and not source.head.startswith(b"PK"):
        model = _read_npy(re.sub(r"(?i)(?<=.)\.npy$", "", location.name), source)
    else:
        model = _read_npz(source)
    return replace(model, usage=guess_usage(model.tensors), sources=(source,))


def read_arrays(location: Location, kind: Literal["npy", "npz"]) -> dict[str, Values]:
    """Every array of a file that must be whole and of that kind, such as a run's feeds."""
    hint = f"Save it with numpy.{'save' if kind == 'npy' else 'savez'}, with no Python objects in it."
    with closing(location.open()) as source:
        if not source.head.startswith(NPY_MAGIC if kind == "npy" else b"PK"):
            message = f"is not an .{kind} file"
            if source.head.startswith(NPY_MAGIC):
                message = "is an .npy file, with one unnamed array, not an .npz file"
            raise CorruptFileError(message, where=source.path, hint=hint)
        model = _read_npy(location.name, source) if kind == "npy" else _read_npz(source)
        if problem := next((each for each in model.problems if not each.is_warning), None):
            raise CorruptFileError(problem.message, hint=problem.hint)
        for name, tensor in model.tensors.items():
            if tensor.dtype.kind is Kind.OPAQUE:
                message = f"cannot be read as .{kind}: {name!r} is of type {tensor.dtype}"
                raise UnsupportedError(message, where=source.path, hint=hint)
        return {name: tensor.numpy() for name, tensor in model.tensors.items()}


def _read_npy(name: str, source: Source) -> Model:
    try:
        layout, start = _read_header(source)
    except CkptscopeError as error:
        raise explain(source, error) from None
    end = start + layout.nbytes
    # Arrays that were saved to one open file follow each other.
    follows = Span(source, end, min(source.size - end, len(NPY_MAGIC))).read() if end < source.size else b""
    fault = (
        wrong_size(source, end) if layout.itemsize and end != source.size and follows != NPY_MAGIC else None
    )
    if fault and fault.kind != "long-file":
        tensor = Tensor(name, layout.dtype, layout.shape, lost_storage(fault, source.path, name))
        return Model(source.path, "npy", TensorMap([tensor]), problems=(fault.problem(source.path, [name]),))
    tensor = Tensor(name, layout.dtype, layout.shape, layout.storage(Span(source, start, layout.nbytes)))
    warning = zero_tail_warning(source, [tensor])
    if fault:
        hint = "numpy ignores what follows the values. If bytes were added among them, they are wrong."
        warning = replace(replace(fault, hint=hint).problem(source.path), is_warning=True)
    notes = ("more arrays follow the first in this file, and are not shown",) if follows == NPY_MAGIC else ()
    return Model(source.path, "npy", TensorMap([tensor]), problems=(warning,) if warning else (), notes=notes)


def _read_npz(source: Source) -> Model:
    members, fault = sound_members(source)
    tensors, errors = [], []
    for path, member in members.items():
        if not path.endswith(".npy"):
            continue
        try:
            tensors.append(_read_member(path.removesuffix(".npy"), member.open(), member.checksum))
        except CkptscopeError as error:
            errors.append(error)
    if not tensors and (fault or errors):
        raise fault.error(source.path) if fault else errors[0]
    problems = list(map(problem_of, errors))
    if fault:
        message = f"{fault.message}; any arrays after the first {len(tensors):,} are lost"
        problems.append(replace(fault, message=message).problem(source.path))
    return Model(source.path, "npz", TensorMap(tensors), problems=tuple(problems))


def _read_member(name: str, source: Source, checksum: Checksum | None) -> Tensor:
    layout, start = _read_header(source)
    if layout.itemsize and start + layout.nbytes != source.size:
        message = f"expected {layout.nbytes:,} bytes of values, found {source.size - start:,}"
        raise CorruptFileError(message, where=source.path, hint=AGAIN)
    if checksum is not None:  # A CRC is linear, so the header's share can be taken out of the member's.
        header = checksum.crc.of(Span(source, 0, start).read())
        checksum = Checksum(checksum.crc, checksum.value ^ checksum.crc.join(header, 0, layout.nbytes))
    return Tensor(
        name, layout.dtype, layout.shape, layout.storage(Span(source, start, layout.nbytes), checksum)
    )


def _read_header(source: Source) -> tuple[Layout, int]:
    """The layout, and where the values start."""
    lead = source.span(0, 12, "header").read()
    if not lead.startswith(NPY_MAGIC):
        raise CorruptFileError(f"is not an .npy file: it starts with {lead!r}", where=source.path, hint=AGAIN)
    start = 10 if lead[6] == 1 else 12
    nbytes = int.from_bytes(lead[8:start], "little")
    check_limit("the size of the header", nbytes, _MAX_HEADER_NBYTES, where=source.path)
    text = source.span(start, nbytes, "header").read().decode(errors="replace")
    try:
        header = ast.literal_eval(re.sub(r"(?<=[0-9])L(?=[,)])", "", text))  # Python 2 wrote `3L`.
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        header = None
    match header:
        case {"descr": str() | list() as descr, "fortran_order": bool(is_fortran), "shape": tuple(dims)} if (
            set(map(type, dims)) <= {int}
        ):
            shape = checked_shape(dims, where=source.path)
            return Layout(descr if isinstance(descr, str) else "record", shape, is_fortran), start + nbytes
    raise CorruptFileError("its header is damaged", where=source.path, hint=AGAIN)
