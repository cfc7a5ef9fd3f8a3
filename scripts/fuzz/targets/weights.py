"""Quantized checkpoints, adapters, and the containers of PyTorch's ranks and of JAX."""

import json
import pickle
import shutil
from functools import partial

import numpy as np

import ckptscope
from scripts import FIXTURES
from scripts.fuzz.mutation import damage, mutate_bytes, mutate_json
from scripts.fuzz.oracle import exercise
from scripts.fuzz.targets import target, try_files
from scripts.fuzz.targets.pytorch import mutated_pickle
from scripts.fuzz.targets.tensor_files import mutated_json
from scripts.fuzz.zips import unzipped, zipped

_WEIGHTS = FIXTURES / "weights"
_WORDS = ("gptq", "awq", "fp8", "mxfp4", "compressed-tensors", "bits", "group_size", "re:(", "block", "nvfp4")
_TYPES = {1: ("U8", "I8", "F8_E4M3", "BOOL"), 2: ("F16", "I16"), 4: ("I32", "U32", "F32"), 8: ("I64", "F64")}


def _files(folder):
    return {
        str(each.relative_to(folder)): each.read_bytes()
        for each in sorted(folder.rglob("*"))
        if each.is_file()
    }


def _try_folder(rng, folder, files, opened="", **options):
    top = folder / "model"
    shutil.rmtree(top, ignore_errors=True)
    for name, data in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(data)
    return exercise(partial(ckptscope.open, top / opened, **{k: top / v for k, v in options.items()}), rng)


def _json(rng, data, key=None):
    values = json.loads(data)
    if key in values:
        return json.dumps({key: mutate_json(rng, values[key], _WORDS)}).encode()
    return mutated_json(rng, values, _WORDS).encode(errors="surrogatepass")


def _relabelled(rng, data):
    """Still valid safetensors, in which a tensor has another name, shape or type."""
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    name = rng.choice([key for key in header if key != "__metadata__"])
    entry, size = header[name], int(np.prod(header[name]["shape"]))
    nbytes = entry["data_offsets"][1] - entry["data_offsets"][0]
    match rng.randrange(4 if size else 2):
        case 0:
            header[f"{name}_"] = header.pop(name)
        case 1:
            entry["shape"] = rng.choice(
                [[size], [1, size], [size, 1], entry["shape"][::-1], [1, *entry["shape"]]]
            )
        case 2:
            entry["dtype"] = rng.choice(_TYPES[nbytes // size])
        case _:
            at = start + rng.randrange(*entry["data_offsets"])
            data = data[:at] + rng.randbytes(1) + data[at + 1 :]
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[start:]


def _changed(rng, name, data):
    if name.endswith(".safetensors"):
        return _relabelled(rng, data) if rng.random() < 0.9 else damage(rng, data)
    if data.startswith(b"{"):
        return _json(rng, data, "quantization" if b'"quantization"' in data else "quantization_config")
    if name.endswith(".metadata"):
        return mutated_pickle(rng, data)
    if name.endswith(".pt"):
        members = unzipped(data)
        return zipped(
            {key: mutated_pickle(rng, v) if key.endswith(".pkl") else v for key, v in members.items()}
        )
    return rng.choice([damage, mutate_bytes])(rng, data)


def _folders(folders, **options):
    seeds = list(map(_files, folders))

    def attempt(rng, folder):
        files = dict(rng.choice(seeds))
        name = rng.choice(list(files))
        files[name] = _changed(rng, name, files[name])
        if rng.random() < 0.05:
            del files[rng.choice(list(files))]
        return _try_folder(rng, folder, files, **options)

    return attempt


@target
def quantized_safetensors():
    return _folders(sorted(_WEIGHTS.glob("*/model")))


@target
def adapters():
    return _folders(
        [each.parent for each in sorted(_WEIGHTS.glob("*/adapter"))], opened="base", adapter="adapter"
    )


@target
def torch_distributed():
    return _folders(sorted(each for each in (FIXTURES / "ranks").iterdir() if each.is_dir()))


@target
def orbax():
    return _folders([FIXTURES / "jax" / name for name in ("zarr", "zarr3", "items")])


@target
def keras_shards():
    return _folders([_WEIGHTS / "keras-sharded"], opened="model.weights.json")


def _single_files(paths):
    seeds = [(path.name, path.read_bytes()) for path in paths]

    def attempt(rng, folder):
        name, data = rng.choice(seeds)
        return try_files(rng, folder, {name: _changed(rng, name, data)})

    return attempt


@target
def quantized_graphs():
    return _single_files(
        [*sorted((FIXTURES / "onnx-quantizers").iterdir()), *sorted(_WEIGHTS.glob("*/*.tflite"))]
    )


@target
def quantized_modules():
    return _single_files(sorted(_WEIGHTS.glob("torch*/*.pt")))


@target
def torch_export():
    files = unzipped((FIXTURES / "containers/model.pt2").read_bytes())

    def attempt(rng, folder):
        name = rng.choice([name for name in files if "weights" in name or rng.random() < 0.2])
        data = zipped(files | {name: _changed(rng, name, files[name] or b"0")})
        return try_files(rng, folder, {"m.pt2": damage(rng, data) if rng.random() < 0.1 else data})

    return attempt


@target
def flax():
    data = (FIXTURES / "jax/state.msgpack").read_bytes()

    def attempt(rng, folder):
        at = rng.choice([0, data.index(b"chunks"), len(data) - 300])
        changed = data[:at] + mutate_bytes(rng, data[at : at + 300]) + data[at + 300 :]
        return try_files(rng, folder, {"m.msgpack": damage(rng, data) if rng.random() < 0.2 else changed})

    return attempt


@target
def plain_pickle():
    seeds = [
        (FIXTURES / name).read_bytes()
        for name in ("jax/state.pkl", "weights/pickle-of-torch-tensors/model.pkl")
    ]
    seeds += [pickle.dumps({"w": np.ones((2, 3, 40)).swapaxes(0, 1)}, protocol) for protocol in (2, 5)]
    return lambda rng, folder: try_files(rng, folder, {"m.pkl": mutated_pickle(rng, rng.choice(seeds))})
