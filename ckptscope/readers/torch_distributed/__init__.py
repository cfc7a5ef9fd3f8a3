"""What `torch.distributed.checkpoint` writes: a folder with each rank's pieces of the tensors."""

from __future__ import annotations

from dataclasses import replace

from ckptscope.errors import NotFoundError
from ckptscope.model import Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.pytorch.usage import named_owners, stored_step
from ckptscope.readers.torch_distributed.distcp import read_distcp
from ckptscope.readers.torch_distributed.pieces import FORMAT
from ckptscope.readers.torch_distributed.safetensors_ranks import read_ranks
from ckptscope.sources import Location, Source


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    """For a rank's file that was renamed, or whose folder cannot be listed."""
    if not location.name.endswith(".distcp"):
        raise NotFoundError(
            "is one rank's part of a PyTorch distributed checkpoint, and the others were not found",
            where=source.path,
            hint="Name a folder that can be listed, with every rank's file under its original name.",
        )
    source.close()
    return read_folder(Claim(FORMAT, location.parent, (location,)), options)


def read_folder(claim: Claim, options: OpenOptions) -> Model:
    is_distcp = any(file.name.endswith(".distcp") for file in claim.files)
    model = read_distcp(claim.location, options) if is_distcp else read_ranks(claim, options)
    step = stored_step(model.metadata)
    return replace(model, usage={**model.usage, **named_owners(model.tensors)}, step=step, global_step=step)
