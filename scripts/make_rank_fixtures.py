"""Write `fixtures/ranks/`: one state dict that four ranks on a 2 by 2 mesh saved in each of PyTorch's ways.

Needs torch and safetensors:  python scripts/make_rank_fixtures.py
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

FOLDER = Path(__file__).resolve().parent.parent / "fixtures" / "ranks"
LAYOUTS = {
    "grid": ((5, 3), [Shard(0), Shard(1)]),
    "nested": ((7, 2), [Shard(0), Shard(0)]),
    "hybrid": ((3, 4), [Replicate(), Shard(1)]),
    "short": ((1,), [Shard(0), Replicate()]),
    "strided": ((8, 2), [_StridedShard(0, split_factor=2), Shard(0)]),
}
"""`short` leaves two ranks with nothing, and `strided` is what FSDP makes of a tensor-parallel weight."""


def save(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=4)
    mesh = init_device_mesh("cpu", (2, 2))
    torch.manual_seed(0)
    whole = {name: torch.randn(shape) for name, (shape, _) in LAYOUTS.items()}
    model = {name: distribute_tensor(whole[name], mesh, LAYOUTS[name][1]) for name in whole}
    model["plain"] = whole["plain"] = torch.randn(3, 2).T
    state = {"model": model, "optim": {"state": {"grid": {"exp_avg": model["grid"] * 2}}}, "step": 7}
    tensors_only = {"model": {name: each.contiguous() for name, each in model.items()}}

    dcp.save(state, checkpoint_id="distcp")
    dcp.save(tensors_only, checkpoint_id="uncoordinated", use_collectives=False)
    writer = dcp.FileSystemWriter("distcp-safetensors", serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save(tensors_only | {"step": 7}, storage_writer=writer)
    dcp.save(tensors_only, storage_writer=dcp.HuggingFaceStorageWriter("safetensors", save_distributed=True))
    os.makedirs("dtensors", exist_ok=True)
    torch.save(state, f"dtensors/model_rank_{rank}.pt")
    if rank == 0:
        np.savez("whole.npz", **{f"model.{name}": each.contiguous().numpy() for name, each in whole.items()})
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    os.chdir(FOLDER)  # The files record the paths that they were given.
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(save, (f"{scratch}/store",), 4, start_method="fork")


if __name__ == "__main__":
    main()
