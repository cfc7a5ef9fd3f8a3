"""Commands that read every value, against reading alone; and quantized weights against their libraries."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import ckptscope as library
from benchmarks import files
from benchmarks.files import cached
from benchmarks.measure import Row, agree, ckptscope, duration, faster, time_calls, time_processes, within

_SHAPE = (4096, 4096)


@cached("model.safetensors")
def half_precision(path: Path, seed: int) -> None:
    """2 GiB of bfloat16."""
    from safetensors.numpy import save_file

    rng = np.random.default_rng(seed)
    values = ((rng.standard_normal(_SHAPE, np.float32) * 0.02).astype(ml_dtypes.bfloat16) for _ in range(64))
    save_file({f"layers.{at}.weight": each for at, each in enumerate(values)}, path)


@cached("model.safetensors")
def one_shape(path: Path, count: int, is_converted: bool) -> None:
    """The converted one has other names in another order, and a little noise."""
    from safetensors.numpy import save_file

    rng = np.random.default_rng(0)
    values = rng.standard_normal((count, 16, 16), np.float32)
    if is_converted:
        values = rng.permutation(values) + rng.standard_normal(values.shape, np.float32) * 0.01
    save_file(
        {f"val_{at}" if is_converted else f"experts.{at}.w": each for at, each in enumerate(values)}, path
    )


@cached("model.pt")
def list_of_floats(path: Path) -> None:
    import torch

    torch.save({"w": torch.ones(4), "losses": np.random.default_rng(0).random(1_700_000).tolist()}, path)


def scan() -> Iterator[Row]:
    a, b = half_precision(0), half_precision(1)
    read = "/bin/sh", "-c", 'for file; do dd if="$file" of=/dev/null bs=256K; done', "sh"
    check, stats, bare = time_processes(ckptscope("check", a), ckptscope("inspect", a, "--stats"), (*read, a))
    yield within("`check`, 2 GiB of bfloat16", check.seconds, "`dd`", bare.seconds, 3)
    yield within("`inspect --stats`, the same", stats.seconds, "`dd`", bare.seconds, 5)
    diff, both = time_processes(ckptscope("diff", a, b), (*read, a, b), statuses=(0, 1))
    yield within(
        "`diff`, two such files that differ everywhere", diff.seconds, "`dd` of both", both.seconds, 5
    )


def pairing() -> Iterator[Row]:
    commands = (
        ckptscope("diff", one_shape(count, False), one_shape(count, True), "--pair", "auto", "--json")
        for count in (18_000, 1800)
    )
    large, small = time_processes(*commands, repeats=2, statuses=(1,))
    agree("pairs", len(large.json()["pairs"]), 18_000)
    ratio, work = large.seconds / small.seconds, "`diff --pair auto`, 18,000 tensors of one shape, none equal"
    peer = f"a tenth of them: {duration(small.seconds)}"
    yield Row(work, duration(large.seconds), peer, f"{ratio:.1f}x", "at most 13x", ratio <= 13)


def pickles() -> Iterator[Row]:
    import torch

    ours, theirs = time_calls(
        partial(library.open, list_of_floats()), partial(torch.load, list_of_floats()), repeats=2
    )
    yield within("opening a pickled list of 1.7 million floats", ours, "PyTorch", theirs, None)


@cached("model.gguf")
def q4_k(path: Path) -> None:
    import gguf

    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (11008, 4096 // 256, 144), np.uint8)
    blocks[..., :4] = rng.uniform(1e-4, 1e-3, (*blocks.shape[:2], 2)).astype(np.float16).view(np.uint8)
    writer = gguf.GGUFWriter(path, "none")
    writer.add_tensor("w", blocks.reshape(11008, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()


def _gptq_in_torch(stored: dict) -> object:
    """The steps of GPTQModel's and AutoGPTQ's PyTorch layer, for 4 bits."""
    import torch

    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    zeros = ((stored["qzeros"][:, :, None] >> shifts).to(torch.int8) & 15).reshape(stored["scales"].shape) + 1
    codes = ((stored["qweight"][:, None] >> shifts[:, None]).to(torch.int8) & 15).flatten(0, 1)
    groups = stored["g_idx"].long()
    return stored["scales"][groups] * (codes - zeros[groups])


def decoding() -> Iterator[Row]:
    """Ours reads the file and takes the statistics. The library only dequantizes what is in memory."""
    import gguf
    from safetensors import safe_open

    (packed,) = gguf.GGUFReader(q4_k()).tensors
    with safe_open(files.four_bit("gptq") / "model.safetensors", "pt") as file:
        stored = {
            key: file.get_tensor(f"layers.0.{key}").clone()
            for key in ("qweight", "qzeros", "scales", "g_idx")
        }
    for name, path, key, peer, decode in (
        ("Q4_K", q4_k(), "w", "`gguf`", partial(gguf.dequantize, np.array(packed.data), packed.tensor_type)),
        ("GPTQ", files.four_bit("gptq"), "layers.0.weight", "PyTorch", partial(_gptq_in_torch, stored)),
    ):
        describe = partial(library.stats, library.open(path).weights[key], distribution=False)
        agree(name, describe().std, np.asarray(decode()).std(dtype=np.float64), 1e-3)
        ours, theirs = time_calls(describe, decode)
        yield faster(
            f"statistics of 45 million {name} weights", ours, f"dequantizing them in {peer}", theirs, 1
        )
