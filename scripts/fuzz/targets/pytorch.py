"""PyTorch's containers, around pickles that are changed opcode by opcode."""

import io
import pickle
import pickletools
import struct
import tarfile
import zipfile
from functools import cache
from itertools import pairwise

from scripts import FIXTURES
from scripts.fuzz.mutation import NUMBERS, WORDS, damage, mutate_bytes, mutate_list, rounds
from scripts.fuzz.targets import target, try_files
from scripts.fuzz.zips import zipped

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DATA = struct.pack("<6q", 0, 1, 1, 0, 1, 2)
_STACK_OPCODES = [
    b"0",
    b"1",
    b"2",
    b"(",
    b"t",
    b"l",
    b"d",
    b"a",
    b"e",
    b"s",
    b"u",
    b"R",
    b"b",
    b"Q",
    b"o",
    b"q\0",
    b"h\0",
]
_STACK_OPCODES += [bytes([code]) for code in (0x81, 0x85, 0x86, 0x87, 0x8F, 0x90, 0x91, 0x92, 0x93, 0x94)]


class _Code(list):
    """The opcodes that leave one value on the stack."""


def _code(value):
    if isinstance(value, _Code):
        return value
    if isinstance(value, tuple | list):
        return _Code(
            [b"(", *(op for item in value for op in _code(item)), b"t" if type(value) is tuple else b"l"]
        )
    if isinstance(value, dict):
        return _Code(
            [b"}", b"(", *(op for pair in value.items() for item in pair for op in _code(item)), b"u"]
        )
    return _Code([pickletools.optimize(pickle.dumps(value, 3))[2:-1]])


def _named(name):
    return _Code([b"c%s\n%s\n" % tuple(name.encode().rsplit(b".", 1))])


def _call(name, *arguments, state=None):
    built = [] if state is None else [*_code(state), b"b"]
    return _Code([*_named(name), *_code(arguments), b"R", *built])


def _small_pickles(*legacy):
    """One of each kind of thing that the reader rebuilds."""

    def stored(kind, count):
        return _Code([*_code(("storage", _named(f"torch.{kind}Storage"), "0", "cpu", count, *legacy)), b"Q"])

    def tensor(kind, count, shape, strides):
        return _call("torch._utils._rebuild_tensor_v2", stored(kind, count), 0, shape, strides, False, {})

    matrix, row, indices = (
        tensor("Long", 6, *view) for view in (((2, 3), (1, 2)), ((2,), (0,)), ((2, 2), (2, 1)))
    )
    dtype = _call("numpy.dtype", "i8", False, True, state=(3, "<", None, None, None, -1, -1, 0))
    quantizer = (_named("torch.per_tensor_affine"), 0.5, 1)
    layout = _call("torch.serialization._get_layout", "torch.sparse_coo")
    values = [
        tensor("Float", 12, (3, 4), (4, 1)),
        _call("torch._utils._rebuild_parameter", matrix, True, {}),
        _call(
            "torch._utils._rebuild_tensor_v3",
            stored("Byte", 48),
            1,
            (4,),
            (2,),
            False,
            {},
            _named("torch.uint16"),
        ),
        _call("torch._utils._rebuild_qtensor", stored("QInt8", 48), 0, (4,), (1,), quantizer, False, {}),
        _call(
            "torch._utils._rebuild_sparse_tensor", layout, (indices, row, _call("torch.Size", (2, 2)), False)
        ),
        _call(
            "numpy.core.multiarray._reconstruct",
            _named("numpy.ndarray"),
            (0,),
            b"b",
            state=(1, (2, 3), dtype, True, _DATA),
        ),
        _call("numpy.core.multiarray.scalar", dtype, _call("_codecs.encode", "\1\0\0\0\0\0\0\0", "latin1")),
        _call(
            "net.Net", state={"_parameters": _call("collections.OrderedDict", [["w", row]]), "_modules": {}}
        ),
        {"state": {0: {"exp_avg": row, "step": 3}}, "param_groups": [{"lr": 0.1, "params": [0]}]},
    ]
    return [_code({"optimizer" if isinstance(value, dict) else "w": value, "step": 3}) for value in values]


def _opcodes(data):
    starts = [position for *_, position in pickletools.genops(data)]
    return [data[start:stop] for start, stop in pairwise(starts[1:])]


@cache
def _real_opcodes():
    files = [
        zipfile.ZipFile(FIXTURES / f"torch-{case}/model.pt")
        for case in ("varieties", "whole-module", "script")
    ]
    pickles = [file.read(name) for file in files for name in file.namelist() if name.endswith("/data.pkl")]
    return list(dict.fromkeys(opcode for data in pickles for opcode in _opcodes(data)))


def _mutated(rng, seed):
    def value():
        return b"".join(
            _code(
                rng.choice(
                    (*rng.choices(NUMBERS, k=6), rng.choice(WORDS), None, 1.5, True, (), [1], {}, b"x")
                )
            )
        )

    opcodes = list(seed)
    for _ in rounds(rng):
        at = rng.randrange(len(opcodes) or 1)
        if (
            opcodes and rng.random() < 0.6
        ):  # The stack keeps its shape, so the change reaches what reads the value.
            is_value = opcodes[at][:1] in b"KXCGNc\x88\x89"
            opcodes[at] = (
                value() if is_value else opcodes[at] + rng.choice((b"0" + value(), b"\x85", b"q\0", b"0h\0"))
            )
        else:
            mutate_list(rng, opcodes, lambda: rng.choice(rng.choice((_STACK_OPCODES, _real_opcodes(), seed))))
    data = b"\x80\2" + b"".join(opcodes) + b"."
    return mutate_bytes(rng, data) if rng.random() < 0.08 else data


def mutated_pickle(rng, data):
    return _mutated(rng, _opcodes(data))


@target
def pytorch_zip():
    seeds = _small_pickles()

    def attempt(rng, folder):
        seed, is_pickle_kept = rng.choice(seeds), rng.random() < 0.15
        pickled = b"".join([b"\x80\2", *seed, b"."]) if is_pickle_kept else _mutated(rng, seed)
        data = zipped({"m/data.pkl": pickled, "m/data/0": _DATA})
        return try_files(rng, folder, {"m.pt": damage(rng, data) if is_pickle_kept else data})

    return attempt


@target
def pytorch_legacy():
    seeds = _small_pickles(None)
    start = b"".join(pickle.dumps(each, 2) for each in (_LEGACY_MAGIC, 1001, {"little_endian": True}))
    keys = pickle.dumps(["0"], 2)

    def attempt(rng, folder):
        seed = rng.choice(seeds)
        counts = {b"Float": 12, b"Long": 6}
        count = next((count for kind, count in counts.items() if kind in b"".join(seed)), 48)
        data = start + _mutated(rng, seed) + keys + count.to_bytes(8, "little") + _DATA
        return try_files(rng, folder, {"m.pth": damage(rng, data) if rng.random() < 0.2 else data})

    return attempt


@target
def pytorch_tar():
    with tarfile.open(FIXTURES / "torch-tar/model.pth") as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}

    def attempt(rng, folder):
        name, file = rng.choice(list(members)), io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for key, data in (members | {name: mutate_bytes(rng, members[name])}).items():
                entry = tarfile.TarInfo(key)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        data = file.getvalue()
        return try_files(rng, folder, {"m.pth": damage(rng, data) if rng.random() < 0.1 else data})

    return attempt
