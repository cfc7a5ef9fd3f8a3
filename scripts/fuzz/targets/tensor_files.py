"""Files that hold only tensors."""

import io
import itertools
import json
import struct
import zipfile

import h5py
import numpy as np

from scripts import FIXTURES
from scripts.fuzz.mutation import NUMBERS, damage, mutate_json, mutate_text, rounds, saved_text
from scripts.fuzz.targets import chooser, target, try_files
from scripts.fuzz.zips import zipped


def mutated_json(rng, value, words=()):
    if rng.random() < 0.15:
        return mutate_text(rng, json.dumps(value), words)
    for _ in rounds(rng):
        value = mutate_json(rng, value, words)
    return json.dumps(value)


def _safetensors_file(header, data):
    return len(header).to_bytes(8, "little") + header + data


def _safetensors_pairs():
    """Headers of two of the fixture's tensors, each with its data."""
    file = (FIXTURES / "safetensors/model.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    entries = [(name, entry) for name, entry in json.loads(file[8:start]).items() if name != "__metadata__"]
    for pair in itertools.pairwise(entries):
        header, data = {"__metadata__": {"format": "pt"}}, b""
        for name, entry in pair:
            first, last = entry["data_offsets"]
            header[name] = entry | {"data_offsets": [len(data), len(data) + last - first]}
            data += file[start + first : start + last]
        yield header, data


@target
def safetensors():
    seeds = list(_safetensors_pairs())
    words = ("F4", "F6_E2M3", "F8_E8M0", "C64", "BOOL", "U8", "I64", "shape", "dtype", "__metadata__")

    def attempt(rng, folder):
        header, data = rng.choice(seeds)
        if rng.random() < 0.2:
            file = damage(rng, _safetensors_file(json.dumps(header).encode(), data))
        else:
            file = _safetensors_file(mutated_json(rng, header, words).encode(errors="surrogatepass"), data)
        return try_files(rng, folder, {"m.safetensors": file})

    return attempt


@target
def safetensors_index():
    header, data = next(_safetensors_pairs())
    shard = _safetensors_file(json.dumps(header).encode(), data)
    names = dict.fromkeys(list(header)[1:], "a.safetensors")
    index = {"metadata": {"total_size": len(data)}, "weight_map": names}
    words = ("a.safetensors", "b.safetensors", "m.safetensors.index.json", "weight_map", *names)

    def attempt(rng, folder):
        text = saved_text(rng, mutated_json(rng, index, words))
        return try_files(rng, folder, {"m.safetensors.index.json": text, "a.safetensors": shard})

    return attempt


def _npy_seeds():
    arrays = [
        np.ones((2, 3), ">f4").T,
        np.array(["a", "é"]),
        np.array([b"ab"]),
        np.zeros(2, "i1,f2"),
        np.array(True),
    ]
    for array in arrays:
        np.save(file := io.BytesIO(), array)
        header, _, data = file.getvalue()[10:].partition(b"\n")
        yield header.decode().strip(), data


def _npy_file(rng, seeds):
    header, data = rng.choice(seeds)
    words = (
        "U0",
        "S0",
        "V8",
        "O",
        "M8",
        "f16",
        "c8",
        "b1",
        "U99999999",
        "True",
        "None",
        "3L",
        "()",
        "[]",
        "{}",
    )
    text = (mutate_text(rng, header, words) if rng.random() < 0.8 else header).encode(errors="surrogatepass")
    version = rng.choice((1, 1, 2, 3))
    file = (
        b"\x93NUMPY"
        + bytes([version, 0])
        + (len(text) % 2**16).to_bytes(2 if version == 1 else 4, "little")
        + text
        + data
    )
    return damage(rng, file) if text == header.encode() else file


@target
def npy():
    seeds = list(_npy_seeds())
    return lambda rng, folder: try_files(rng, folder, {"m.npy": _npy_file(rng, seeds)})


@target
def npz():
    seeds = list(_npy_seeds())
    np.save(sound := io.BytesIO(), np.arange(3))
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    archives = [zipped({"w.npy": sound.getvalue()}, method) for method in methods]

    def attempt(rng, folder):
        if rng.random() < 0.6:
            return try_files(rng, folder, {"m.npz": damage(rng, rng.choice(archives))})
        return try_files(
            rng, folder, {"m.npz": zipped({"w.npy": _npy_file(rng, seeds)}, rng.choice(methods))}
        )

    return attempt


def _gguf_file(rng):
    """Sound, but for its tensor's type and shape and now and then its alignment."""

    def string(text):
        return struct.pack("<Q", len(text)) + text

    def number(usual):
        return rng.choice(NUMBERS) % 2**32 if rng.random() < 0.05 else usual

    pairs = [
        string(b"general.alignment") + struct.pack("<II", 4, number(32)),
        string(b"split.count") + struct.pack("<IH", 2, 1),
        string(b"words") + struct.pack("<IIQIQ", 9, 9, 1, 8, 1) + string(b"a"),
    ]
    tensor = string(b"w") + struct.pack("<IQQIQ", 2, number(256), number(1), rng.randrange(42), number(0))
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, len(pairs)) + b"".join(pairs) + tensor
    return header + bytes(-len(header) % 32), rng.randbytes(rng.choice((96, 160, 192, 224, 288, 512, 1024)))


@target
def gguf():
    real = (FIXTURES / "gguf-split/model-00001-of-00002.gguf").read_bytes()

    def attempt(rng, folder):
        header, data = _gguf_file(rng) if rng.random() < 0.8 else (real, b"")
        is_kept = data and rng.random() < 0.3
        return try_files(rng, folder, {"m.gguf": (header if is_kept else damage(rng, header)) + data})

    return attempt


@target
def tflite():
    seeds = [file.read_bytes() for file in sorted(FIXTURES.glob("**/tflite*/model.tflite"))]
    choose = chooser(seeds, lambda seed: len(seed) ** 2)
    return lambda rng, folder: try_files(rng, folder, {"m.tflite": damage(rng, choose(rng))})


def _hdf5_file(path, config=None, **layout):
    with h5py.File(file := io.BytesIO(), "w") as store:
        store.create_dataset(path, data=np.ones((2, 2), "f4"), track_times=False, **layout)
        if config:
            store.attrs["model_config"] = json.dumps(config)
    return file.getvalue()


@target
def keras():
    """Most changes are to what ckptscope reads itself; the rest try the HDF5 library and the calls to it."""
    layer = {"class_name": "Dense", "config": {"name": "fc", "use_bias": False}}
    config = {"class_name": "Sequential", "config": {"name": "net", "layers": [layer]}}
    weights = _hdf5_file("layers/dense/vars/0")
    files = [_hdf5_file("kernel:0", config), _hdf5_file("w", compression="gzip")]
    archive = zipped({"config.json": json.dumps(config), "model.weights.h5": files[0]})
    words = ("layers", "config", "Functional", "BatchNormalization", "class_name")

    def attempt(rng, folder):
        luck = rng.random()
        if luck < 0.4:
            return try_files(
                rng, folder, {"m.h5": damage(rng, rng.choice(files), rng.choice((200, 1200, None)))}
            )
        if luck < 0.8:
            return try_files(
                rng,
                folder,
                {
                    "m.keras": damage(rng, archive[::-1], 150)[::-1]
                    if luck < 0.6
                    else damage(rng, archive, 250)
                },
            )
        text = mutated_json(rng, config, words).encode(errors="surrogatepass")
        return try_files(rng, folder, {"m.keras": zipped({"config.json": text, "model.weights.h5": weights})})

    return attempt
