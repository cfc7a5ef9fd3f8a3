"""Carrying out an export's plan, a block at a time."""

from collections.abc import Iterator

from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values
from ckptscope.progress import OnProgress
from ckptscope.transforms.export.casting import can_overflow, cast_blocks
from ckptscope.transforms.export.plan import Plan
from ckptscope.writers.payload import reporting


def write_export(plan: Plan, *, force: bool = False, on_progress: OnProgress | None = None) -> list[str]:
    """Nothing appears unless every checksum holds and every value fits. Returns notes on the files."""
    sources = {item.written: item.source for item in plan.items}

    def blocks_of(written: Tensor) -> Iterator[Values]:
        source = sources[written]
        is_cast = source.dtype.to_numpy() != written.dtype.to_numpy()
        return cast_blocks(source, written.dtype) if is_cast else source.blocks()

    return plan.target.write(reporting(blocks_of, sources, on_progress), force=force)


def dry_run_export(plan: Plan, on_progress: OnProgress | None = None) -> None:
    """Raise what `force` would not get past. Only the tensors whose cast could overflow are read."""
    plan.target.check(force=True)
    casts = {source: new.dtype for source, new in plan.items if can_overflow(source.dtype, new.dtype)}
    blocks_of = reporting(lambda source: cast_blocks(source, casts[source]), casts, on_progress)
    for source in casts:
        for _ in blocks_of(source):
            pass
