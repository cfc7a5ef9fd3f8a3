"""Write the fixtures for the less usual PyTorch, Keras, TFLite and GGUF files, with their answers.

Needs torch, tensorflow, keras, h5py and gguf:  python scripts/make_format_fixtures.py [CASE...]
"""

import hashlib
import io
import json
import os
import pickle
import struct
import sys
import tarfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


def entry(values, dtype=None):
    data = values.tobytes(order="C")
    return {
        "dtype": dtype or values.dtype.name,
        "shape": list(values.shape),
        "sha256": hashlib.sha256(data).hexdigest(),
    }


def torch_entries(value, prefix=""):
    import torch

    if isinstance(value, torch.Tensor):
        dense = (
            value.int_repr() if value.is_quantized else value.detach().to_dense().resolve_conj().resolve_neg()
        )
        values = (dense.view(torch.int16) if dense.dtype == torch.bfloat16 else dense).numpy()
        return {prefix: entry(values, str(value.dtype).removeprefix("torch."))}
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list | tuple)
        else ()
    )
    return {
        k: v for key, item in items for k, v in torch_entries(item, f"{prefix}.{key}".lstrip(".")).items()
    }


def small_net():
    import torch
    from torch import nn

    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


def torch_varieties():
    """Sparse, quantized and lazily conjugated tensors, and numpy's arrays, in pickle protocol 4."""
    import torch

    torch.manual_seed(0)
    x = torch.randn(4, 6).relu()
    z = torch.randn(2, 3, dtype=torch.complex64)
    scales, zero_points = torch.tensor([0.5, 0.25, 0.125, 1.0]), torch.tensor([0, 1, 2, 3])
    saved = {
        "coo": x.to_sparse(),
        "repeated": torch.sparse_coo_tensor([[0, 0, 2]], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], (3, 2)),
        "csr": x.to_sparse_csr(),
        "csc": x.to_sparse_csc(),
        "bsr": x.to_sparse_bsr((2, 3)),
        "bsc": x.to_sparse_bsc((2, 2)),
        "batched": torch.stack([x, 2 * x]).to_sparse_csr(),
        "per_tensor": torch.quantize_per_tensor(x, 0.125, 3, torch.quint8),
        "per_channel": torch.quantize_per_channel(x, scales, zero_points, 0, torch.qint8),
        "conjugate": z.conj(),
        "negated": z.clone().conj().imag,
        "bfloat16": x.bfloat16().t(),
    }
    table = np.asfortranarray(np.arange(1200, dtype=np.int16).reshape(30, 40))
    torch.save(saved | {"table": table, "mean": np.array([0.5, 0.25])}, "model.pt", pickle_protocol=4)
    return "model.pt", "torch", torch_entries(saved) | {"table": entry(table)}, None


def torch_lightning():
    """A checkpoint laid out as Lightning's, whose optimizer has a group for weights and one for the rest."""
    import torch

    net = small_net()
    named = [(f"state_dict.{name}", value) for name, value in net.named_parameters()]
    groups = [[pair for pair in named if pair[1].ndim == rank] for rank in (2, 1)]
    optimizer = torch.optim.AdamW([{"params": [value for _, value in group]} for group in groups])
    net(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    saved = {
        "epoch": 2,
        "global_step": 70,
        "state_dict": net.state_dict(),
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.5), "dirpath": Path("runs")}},
        "optimizer_states": [optimizer.state_dict()],
        "hyper_parameters": {"width": 4, "tags": {"a"}, "device": torch.device("cpu")},
    }
    torch.save(saved, "last.ckpt")
    return (
        "last.ckpt",
        "torch",
        torch_entries(saved),
        {"owners": [name for group in groups for name, _ in group]},
    )


def torch_script():
    """A TorchScript archive."""
    import torch

    scripted = torch.jit.trace(small_net().eval(), torch.zeros(2, 3))
    scripted.save("model.pt")
    return "model.pt", "torch", torch_entries(scripted.state_dict()), None


def torch_scripted_lstm():
    """A scripted LSTM, which also keeps its parameters in a list."""
    import torch

    torch.manual_seed(0)
    scripted = torch.jit.script(torch.nn.LSTM(2, 3))
    scripted.save("model.pt")
    return "model.pt", "torch", torch_entries(scripted.state_dict()), None


def torch_tar():
    """The tar format of 2016, put together by this script, with the values that torch.load reads from it."""
    import torch

    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    def storage(key, kind, values):
        return pickled((key, "cpu", kind)) + struct.pack("<q", values.size) + values.tobytes()

    def tensor(key, storage_key, kind, *layout):
        return pickled((key, storage_key, kind)) + struct.pack(
            f"<{len(layout) + 1}q", len(layout) // 2, *layout
        )

    members = {
        "sys_info": pickled({"protocol_version": 1000, "little_endian": True}),
        "pickle": b"(Vweight\nctorch.nn.parameter\nParameter\n(P11\ntRVview\nP12\nVtail\nP13\nVids\nP14\nd.",
        "tensors": pickled(4)
        + tensor(11, 1, torch.FloatTensor, 3, 4, 4, 1, 0)
        + tensor(12, 1, torch.FloatTensor, 2, 3, 1, 4, 1)
        + tensor(13, 3, torch.FloatTensor, 4, 1, 2)
        + tensor(14, 2, torch.LongTensor, 3, 1, 0),
        "storages": pickled(2)
        + storage(1, torch.FloatStorage, np.arange(1, 13, dtype="<f4") / 8)
        + storage(2, torch.LongStorage, np.arange(5, 8, dtype="<i8"))
        + pickled([(3, 1, 5, 7)]),
    }
    with tarfile.open("model.pth", "w", format=tarfile.PAX_FORMAT) as file:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5  # A fraction takes an extended header, as it did then.
            file.addfile(member, io.BytesIO(data))
    return "model.pth", "torch", torch_entries(torch.load("model.pth", weights_only=False)), None


def torch_big_endian():
    """torch.save's file, with its storages then swapped as a big-endian machine leaves them."""
    import torch

    torch.manual_seed(0)
    saved = {"float": torch.randn(2, 3).t(), "bfloat16": torch.randn(3).bfloat16(), "long": torch.arange(3)}
    saved["complex"] = torch.randn(2, dtype=torch.complex64)
    torch.save(saved, "model.pt")
    with zipfile.ZipFile("model.pt") as file:
        members = {name: file.read(name) for name in file.namelist()}
    members["model/byteorder"] = b"big"
    for key, width in enumerate((4, 2, 8, 4)):
        members[f"model/data/{key}"] = (
            np.frombuffer(members[f"model/data/{key}"], f"u{width}").byteswap().tobytes()
        )
    with zipfile.ZipFile("model.pt", "w") as file:
        for name, data in members.items():
            file.writestr(name, data)
    return "model.pt", "torch", torch_entries(torch.load("model.pt")), None


def torch_sharded():
    """A Hugging Face folder: two `.bin` shards, their index, a configuration and a trainer's own files."""
    import torch

    state, weight_map = small_net().state_dict(), {}
    for number, names in enumerate((list(state)[:4], list(state)[4:]), 1):
        file = f"pytorch_model-{number:05}-of-00002.bin"
        torch.save({name: state[name] for name in names}, file)
        weight_map |= dict.fromkeys(names, file)
    Path("pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    Path("config.json").write_text(json.dumps({"hidden_size": 4, "model_type": "tiny"}))
    torch.save({"seed": 42}, "training_args.bin")
    return ".", "torch", torch_entries(state), None


def keras_weights():
    """A Keras 3 `.weights.h5` with recurrent, attention and nested layers."""
    import h5py
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    ids = keras.Input((3,), dtype="int32")
    x = layers.LSTM(2, return_sequences=True, name="reader")(layers.Embedding(5, 2, name="words")(ids))
    x = layers.MultiHeadAttention(1, 2, name="attend")(x, x)
    head = keras.Sequential(
        [layers.LayerNormalization(name="norm"), layers.Dense(1, name="score")], name="head"
    )
    model = keras.Model(ids, head(x))
    model.save_weights("model.weights.h5")
    tensors = {}
    with h5py.File("model.weights.h5") as file:
        file.visititems(
            lambda name, item: tensors.update({name: entry(item[()])} if hasattr(item, "shape") else {})
        )
    return (
        "model.weights.h5",
        "keras",
        tensors,
        {"variables": {v.path: entry(v.numpy())["sha256"] for v in model.weights}},
    )


def tflite_loop():
    """A TFLite model with a WHILE loop, whose body has a constant of its own, and with strings."""
    import tensorflow as tf

    weights = np.arange(9, dtype=np.float32).reshape(3, 3)

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([], tf.int32)])
    def step(x, count):
        for _ in tf.range(count):
            x = tf.nn.relu(x @ weights)
        return {"y": x, "label": tf.gather(tf.constant(["cat", "", "zebra"]), count)}

    converter = tf.lite.TFLiteConverter.from_concrete_functions([step.get_concrete_function()], tf.Module())
    Path("model.tflite").write_bytes(converter.convert())
    ops = [op["op_name"] for op in tf.lite.Interpreter("model.tflite")._get_ops_details()]
    return "model.tflite", "tensorflow", None, {"ops": ops, "weights": weights.tolist()}


def gguf_split():
    """A GGUF model in two files, with a type that is only listed."""
    import gguf

    rng, kinds = np.random.default_rng(0), gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter("model.gguf", "llama", split_max_tensors=2)
    plain, blocks = (
        rng.normal(size=(2, 3)).astype(np.float32),
        gguf.quantize(rng.normal(size=(2, 64)), kinds.Q8_0),
    )
    writer.add_tensor("plain", plain)
    writer.add_tensor("listed", rng.integers(0, 256, (2, 18), np.uint8), raw_dtype=kinds.Q1_0)
    writer.add_tensor("blocks", blocks, raw_dtype=kinds.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    truth = {"plain": entry(plain)["sha256"], "blocks": entry(gguf.dequantize(blocks, kinds.Q8_0))["sha256"]}
    return "model-00002-of-00002.gguf", "gguf", None, truth


def gguf_blocks():
    """Random bytes as blocks of each IQ, ternary and FP4 type."""
    import gguf

    rng, writer, tensors = np.random.default_rng(0), gguf.GGUFWriter("model.gguf", "test"), {}
    for kind in (each for each in gguf.GGMLQuantizationType if each.name[:2] in ("IQ", "TQ", "MX", "NV")):
        blocks = rng.integers(0, 256, gguf.quant_shape_to_byte_shape((16, 256), kind), np.uint8)
        with np.errstate(all="ignore"):
            blocks = blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(1)][:6]
        writer.add_tensor(kind.name, blocks, raw_dtype=kind)
        tensors[kind.name] = entry(gguf.dequantize(blocks, kind), kind.name)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "model.gguf", "gguf", tensors, None


CASES = (
    torch_varieties,
    torch_lightning,
    torch_script,
    torch_scripted_lstm,
    torch_tar,
    torch_big_endian,
    torch_sharded,
    keras_weights,
    tflite_loop,
    gguf_split,
    gguf_blocks,
)

if __name__ == "__main__":
    for case in CASES:
        folder = FIXTURES / case.__name__.replace("_", "-")
        if folder.name in (sys.argv[1:] or [folder.name]):
            folder.mkdir(exist_ok=True)
            os.chdir(folder)
            typed, package, tensors, truth = case()
            writer = f"{package} {version(package)}"
            facts = {"about": case.__doc__, "written_by": writer, "answers_by": writer, "open": typed}
            facts |= {key: value for key, value in (("tensors", tensors), ("truth", truth)) if value}
            Path("expected.json").write_text(json.dumps(facts, indent=1) + "\n")
