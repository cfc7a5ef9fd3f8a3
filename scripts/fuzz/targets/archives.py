"""Archives around a tiny model."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

from scripts.fuzz.mutation import NUMBERS, WORDS, damage, mutate_bytes, rounds
from scripts.fuzz.targets import target, try_on_disk
from scripts.fuzz.zips import zipped

_HEADER = b'{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}'
_MODEL = len(_HEADER).to_bytes(8, "little") + _HEADER + b"1234"
_NAME = "d/m.safetensors"
_TAR_NUMBERS = ((100, 8), (124, 12), (124, 12), (136, 12), (386, 12), (483, 12))
"""The offset and width of a header's mode, size, time and the fields of a sparse file."""


@target
def zip_archive():
    seeds = [zipped({_NAME: _MODEL}, method) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w") as archive,
        archive.open(zipfile.ZipInfo(_NAME), "w", force_zip64=True) as member,
    ):
        member.write(_MODEL)
    seeds.append(file.getvalue())

    def attempt(rng, folder):
        if rng.random() < 0.1:
            name = (
                rng.choice(("d/", "d", "", f"{_NAME}/")) + rng.choice(WORDS).encode(errors="replace").decode()
            )
            return try_on_disk(rng, folder, {"a.zip": zipped({name: b"x", _NAME: _MODEL})})
        return try_on_disk(rng, folder, {"a.zip": damage(rng, rng.choice(seeds))})

    return attempt


def _tar(layout, name, link):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=layout) as archive:
        entry = tarfile.TarInfo(name)
        entry.size = len(_MODEL)
        archive.addfile(entry, io.BytesIO(_MODEL))
        if link:
            entry = tarfile.TarInfo("l.safetensors")
            entry.type, entry.linkname = link, name
            archive.addfile(entry)
        end = archive.offset + tarfile.BLOCKSIZE
    return file.getvalue()[:end]


def _mutate_tar(rng, data):
    blocks = [bytearray(data[at : at + tarfile.BLOCKSIZE]) for at in range(0, len(data), tarfile.BLOCKSIZE)]
    for _ in rounds(rng):
        block = rng.choice(blocks[:-1])
        is_header = block[257:262] == b"ustar"
        if is_header and rng.random() < 0.4:
            at, width = rng.choice(_TAR_NUMBERS)
            block[at : at + width] = tarfile.itn(
                max(rng.choice(NUMBERS), -2) % 256**7 - rng.choice((0, 512)), width, tarfile.GNU_FORMAT
            )
        elif is_header and rng.random() < 0.4:
            block[156] = rng.choice(b"0125LKSxgX")
        else:
            block[:] = mutate_bytes(rng, bytes(block), rng.choice((20, 270)))[:512].ljust(512, b"\0")
        if is_header:
            block[148:156] = b"%06o\0 " % (sum(block[:148]) + sum(b" " * 8) + sum(block[156:]))
    return b"".join(blocks)


@target
def tar_archive():
    seeds = [
        _tar(tarfile.USTAR_FORMAT, _NAME, None),
        _tar(tarfile.PAX_FORMAT, f"é/{_NAME}", None),
        _tar(tarfile.GNU_FORMAT, f"{'d' * 100}/{_NAME}", None),
        _tar(tarfile.GNU_FORMAT, "blob", tarfile.SYMTYPE),
        _tar(tarfile.GNU_FORMAT, "blob", tarfile.LNKTYPE),
    ]
    packed = [pack(data) for data in (seeds[0], _MODEL) for pack in (_gzip, _gzip, bz2.compress, _xz)]

    def attempt(rng, folder):
        if rng.random() < 0.2:
            return try_on_disk(rng, folder, {"a.tar.gz": damage(rng, rng.choice(packed))})
        data = _mutate_tar(rng, rng.choice(seeds))
        return try_on_disk(rng, folder, {"a.tar.gz": _gzip(data)} if rng.random() < 0.1 else {"a.tar": data})

    return attempt


def _gzip(data):
    return gzip.compress(data, 1, mtime=0)


def _xz(data):
    return lzma.compress(data, preset=0)
